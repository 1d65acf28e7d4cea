"""Replaces matches in a text that arrives in pieces. Where the pieces are cut never changes the result.

Every rule scans the model's own text, so no rule hides a match from another, and a replacement is never
scanned. Text is held only while it could still be part of a match.
"""

from collections.abc import Sequence

from gateway.guard.rules.policy import Decision, Policy, Rule

_SEARCH_BLOCK = 1024  # characters; keeps the cost of one search apart from the length of the text

_Span = tuple[int, int]


class _Scanner:
    """Finds one rule's matches. Positions count from the start of the whole text."""

    def __init__(self, rule: Rule) -> None:
        assert rule.pattern is not None
        self._pattern = rule.pattern
        self.settled = 0  # no further match starts before this
        self._pieces: list[str] = []  # the text from there on, after one character of context
        self._length = 0
        self._next_look = 0

    def feed(self, piece: str, ended: bool) -> list[_Span]:
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length < self._next_look and not ended:
            return []
        text = "".join(self._pieces)
        offset = self._length - len(text)
        at, spans = self.settled - offset, []
        while at < len(text):
            block_end = min(at + _SEARCH_BLOCK, len(text))
            at = self._pattern.next_start(text, at, block_end)
            if at == block_end:
                continue
            end = self._match_end(text, at, ended)
            if end is None:
                break
            if end > at:
                spans.append((offset + at, offset + end))
            at = end if end > at else self._skip(text, at + 1)
        self.settled = offset + at
        self._pieces = [text[max(at - 1, 0) :]]
        # Each look reads a growing match from its start, so a long one is looked at less and less often.
        held = len(text) - at
        self._next_look = self._length + (held // 8 if held > _SEARCH_BLOCK else 0)
        return spans

    def _skip(self, text: str, start: int) -> int:
        """Pass a long run of near misses in one step, as a very long word is for `\\w+@`."""
        reach = self._pattern.max_length + 1
        end = min(start + reach + _SEARCH_BLOCK, len(text))
        if end - reach <= start:
            return start
        return min(self._pattern.next_whole(text, start, end), end - reach)

    def _match_end(self, text: str, start: int, ended: bool) -> int | None:
        """The end of the match at `start`: `start` itself if there is none, None if it is too early to say.

        The match must show within `max_length`, and then go on growing each time that window doubles.
        """
        pattern, reach, grown = self._pattern, self._pattern.max_length, start
        while True:
            cut = min(start + reach + 1, len(text))  # one more character, to decide `\b` and `$`
            end = pattern.match_so_far(text, start, cut)
            if end != cut:
                return grown if end is None else end
            if cut <= start + reach:
                return (pattern.match(text, start, cut) or grown) if ended else None
            end = pattern.match(text, start, start + reach)
            if end is None or end <= grown:
                return grown
            reach, grown = reach * 2, end


def finds(rule: Rule, texts: list[str]) -> bool:
    """Whether the rule would mask some part of one of these texts."""
    return any(_Scanner(rule).feed(text, ended=True) for text in texts)


class Masker:
    def __init__(self, policies: Sequence[Policy]) -> None:
        self.decisions: list[Decision] = []  # one for each rule that has matched
        self._rules = [(policy, rule, _Scanner(rule)) for policy in policies for rule in policy.masks]
        self._matched: set[int] = set()
        self._spans: list[tuple[int, int, int]] = []  # start, rule number and end; not yet replaced
        self._pieces: list[str] = []  # the text from `_released` on
        self._released = 0
        self._hidden_until = 0
        self._length = 0

    @property
    def held(self) -> int:
        """Characters in memory. An audited rule keeps a copy of its growing match, and delays nothing."""
        return self._length - min((scanner.settled for _, _, scanner in self._rules), default=self._length)

    def feed(self, text: str) -> str:
        return self._advance(text, ended=False)

    def finish(self) -> str:
        return self._advance("", ended=True)

    def _advance(self, text: str, ended: bool) -> str:
        self._pieces.append(text)
        self._length += len(text)
        settled = self._length
        for number, (policy, rule, scanner) in enumerate(self._rules):
            spans = scanner.feed(text, ended)
            if spans and number not in self._matched:
                self._matched.add(number)
                self.decisions.append(
                    Decision(policy.name, policy.hash, rule.name, "mask", None, policy.enforcing)
                )
            if policy.enforcing:
                self._spans += [(start, number, end) for start, end in spans]
                settled = min(settled, scanner.settled)
        return self._release(settled) if settled > self._released else ""

    def _release(self, settled: int) -> str:
        """Matches that overlap are all hidden; one that lies inside an earlier one adds no message."""
        text, offset = "".join(self._pieces), self._released
        at, output = max(offset, self._hidden_until), []
        for start, number, end in sorted(span for span in self._spans if span[0] < settled):
            if end > at:
                output += [text[at - offset : start - offset], str(self._rules[number][1].message[0])]
                at = end
        output.append(text[at - offset : settled - offset])
        self._spans = [span for span in self._spans if span[0] >= settled]
        self._pieces = [text[settled - offset :]]
        self._released, self._hidden_until = settled, at
        return "".join(output)

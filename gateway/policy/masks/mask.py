"""Replaces matches in a text that arrives in pieces. Where the pieces are cut never changes the result.

Every rule scans the model's own text, so no rule hides a match from another, and a replacement is never
scanned. Text is held only while it could still be part of a match.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from gateway.fastpaths import FAST
from gateway.policy.policy import Decision, Policy

if TYPE_CHECKING:  # this loads RE2
    from gateway.policy.masks.pattern import Pattern
    from gateway.policy.masks.sieve import Sieve

_SEARCH_BLOCK = 1024  # characters; keeps the cost of one search apart from the length of the text

_Span = tuple[int, int]


class MaskScanner:
    """Finds one rule's matches. Positions count from the start of the whole text."""

    def __init__(self, pattern: "Pattern", context: str = "") -> None:
        self._pattern = pattern
        self.settled = len(context)  # no further match starts before this
        self._pieces = [context]  # the text from there on, after one character of context
        self._length = len(context)
        self._next_look = 0

    def feed(self, piece: str, ended: bool) -> list[_Span]:
        """Add a piece of the text, and return the matches that no later text can change."""
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length < self._next_look and not ended:
            return []
        text = "".join(self._pieces)
        offset = self._length - len(text)
        at = self.settled - offset
        spans = []
        while at < len(text):
            block_end = min(at + _SEARCH_BLOCK, len(text))
            at = self._pattern.next_start(text, at, block_end)
            if at == block_end:
                continue
            end = self._match_end(text, at, ended)
            if end is None:
                break
            if end > at and (start := self._pattern.hidden_from(text, at, end)) < end:
                spans.append((offset + start, offset + end))
            at = end if end > at else self._skip(text, at + 1)
        self.settled = offset + at
        self._pieces = [text[max(at - 1, 0) :]]
        # Each look reads a growing match from its start, so a long one is looked at less and less often.
        held = len(text) - at
        self._next_look = self._length + (held // 8 if held > _SEARCH_BLOCK else 0)
        return spans

    def _skip(self, text: str, start: int) -> int:
        """Skip a long run of near misses in one step, as a very long word is for `\\w+@`."""
        reach = self._pattern.max_length + 1
        end = min(start + reach + _SEARCH_BLOCK, len(text))
        if end - reach <= start:
            return start
        return min(self._pattern.next_whole(text, start, end), end - reach)

    def _match_end(self, text: str, start: int, ended: bool) -> int | None:
        """Return the end of the match at `start`: `start` if there is none, None if more text is needed.

        The match must show within `max_length`, and then go on growing each time that window doubles.
        """
        pattern = self._pattern
        reach = pattern.max_length
        grown = start  # the end of the match in the last window
        while True:
            cut = min(start + reach + 1, len(text))  # one more character, to decide `\b` and `$`
            end = pattern.match_so_far(text, start, cut)
            if end != cut:
                return grown if end is None else end
            if cut <= start + reach:
                if not ended:
                    return None
                return pattern.match(text, start, cut) or grown
            end = pattern.match(text, start, start + reach)
            if end is None or end <= grown:
                return grown
            reach *= 2
            grown = end


class Masker:
    """Masks one text. While no match is near, one search for all rules stands in for their scanners."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self.held = 0  # characters in memory; an audited rule keeps its growing match, and delays nothing
        self._policies = policies
        self._scan: _Scan | None = None
        self._matched: dict[int, Decision] = {}  # by rule number
        self._context = ""  # the character before what waits
        self._waiting = ""  # what the sieve has not cleared yet
        patterns: tuple[Pattern, ...] = ()
        modes = set()
        for policy in policies:
            if policy.masks:
                patterns += policy.patterns
                modes.add(policy.enforcing)
        self._enforcing = True in modes
        # One sieve cannot serve masks that hold text back and masks that do not.
        self._sieve = sieve_of(patterns) if len(modes) == 1 and FAST.mask_sieve else None

    @property
    def decisions(self) -> list[Decision]:
        """One for each rule that has matched, in the order of the rules."""
        return [self._matched[number] for number in sorted(self._matched)]

    def feed(self, text: str) -> str:
        sieve = None if self._scan else self._sieve
        if sieve and (split := sieve.split(self._context, self._waiting + text)):
            clear, self._context, self._waiting = split
            self.held = len(self._waiting)
            return clear if self._enforcing else text
        return self._scan_on(text, ended=False)

    def finish(self) -> str:
        if not self.held:
            return ""
        if self._sieve and not self._scan and self._sieve.is_clear(self._waiting):
            rest = self._waiting
            self._waiting = ""
            self.held = 0
            return rest if self._enforcing else ""
        return self._scan_on("", ended=True)

    def _scan_on(self, text: str, ended: bool) -> str:
        scan = self._scan or _Scan(self._policies, self._context, self._matched)
        unread = self._waiting + text
        released = scan.advance(unread, ended)
        if self._sieve and unread:
            self._context = self._sieve.context_after(unread)
        self._waiting = ""
        self.held = scan.held
        self._scan = None if self._sieve and not self.held else scan
        return released if self._enforcing else text


def masked(policies: Sequence[Policy], text: str) -> str:
    """Return a whole text with the enforced masks of replies applied."""
    masker = Masker(policies)
    return masker.feed(text) + masker.finish()


@lru_cache(maxsize=64)
def sieve_of(patterns: "tuple[Pattern, ...]") -> "Sieve | None":
    from gateway.policy.masks.sieve import Sieve

    try:
        return Sieve(patterns)
    except ValueError:  # together they are too large for RE2
        return None


class _Scan:
    """Runs a scanner for each rule, and replaces what they find. Adds the rules that match to `matched`."""

    def __init__(self, policies: Sequence[Policy], context: str, matched: dict[int, Decision]) -> None:
        self._rules = [
            (policy, rule, MaskScanner(pattern, context))
            for policy in policies
            for rule, pattern in zip(policy.masks, policy.patterns, strict=True)
        ]
        self._matched = matched
        self._spans: list[tuple[int, int, int]] = []  # start, rule number and end; not yet replaced
        self._pieces: list[str] = []  # the text from `_released` on
        self._released = self._hidden_until = self._length = len(context)

    @property
    def held(self) -> int:
        return self._length - min((scanner.settled for _, _, scanner in self._rules), default=self._length)

    def advance(self, text: str, ended: bool) -> str:
        self._pieces.append(text)
        self._length += len(text)
        settled = self._length
        for number, (policy, rule, scanner) in enumerate(self._rules):
            spans = scanner.feed(text, ended)
            if spans:
                self._matched[number] = policy.masked_by(rule)
            if policy.enforcing:
                self._spans += [(start, number, end) for start, end in spans]
                settled = min(settled, scanner.settled)
        return self._release(settled) if settled > self._released else ""

    def _release(self, settled: int) -> str:
        """Return the masked text up to `settled`. A match inside an earlier one adds no replacement."""
        text = "".join(self._pieces)
        offset = self._released
        at = max(offset, self._hidden_until)
        output = []
        for start, number, end in sorted(span for span in self._spans if span[0] < settled):
            if end > at:
                output += [text[at - offset : start - offset], str(self._rules[number][1].message[0])]
                at = end
        output.append(text[at - offset : settled - offset])
        self._spans = [span for span in self._spans if span[0] >= settled]
        self._pieces = [text[settled - offset :]]
        self._released = settled
        self._hidden_until = at
        return "".join(output)

"""Searches a text for several masks at once, so that their scanners run only where a match is near."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

from gateway.fastpaths import FAST
from gateway.jsontext import well_formed
from gateway.policy.masks.pattern import Pattern, compile_re2

Split = tuple[str, str, str]  # the text that is clear, the context of the rest, and the rest

_MAX_UNDECIDED = 256  # characters; they are read again with every piece
_MAX_WALKED = 128  # characters; one search of a longer text is quicker
_MAX_STATE_LENGTH = 4  # of a state's undecided text
_MAX_TRANSITIONS = 8192
_MISSES_BEFORE_RESTART = 8  # for each transition; a full automaton that misses so often is out of date
_REMEMBERED_SEARCHES = 1024
_MAX_REMEMBERED = 24  # characters


class _State(dict[str, "_State"]):
    """A state of the sieve's automaton. It maps a character to the next state, and learns it on first use."""

    __slots__ = ("_learn", "context", "undecided")

    def __init__(self, context: str, undecided: str, learn: Callable[["_State", str], "_State"]) -> None:
        self.context = context
        self.undecided = undecided
        self._learn = learn

    def __missing__(self, character: str) -> "_State":
        return self._learn(self, character)


def _stay(state: _State, _: str) -> _State:
    return state


_NEEDS_SEARCH = _State("", "", _stay)  # the automaton cannot tell, whatever follows


class Sieve:
    """Several patterns in one.

    A call into RE2 costs more than all other work on a token. So a short text is first run through an
    automaton of dicts, which remembers what RE2 has said about each character in each state.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._twins = compile_re2("|".join(f"(?:{pattern.twin_source})" for pattern in patterns))
        self._loose = compile_re2("|".join(f"(?:{pattern.loose_source})" for pattern in patterns))
        self._reach = min(_MAX_UNDECIDED, *(pattern.max_length for pattern in patterns))
        self._remembered_search = lru_cache(_REMEMBERED_SEARCHES)(self._search)
        self._start_afresh()

    def is_clear(self, text: str) -> bool:
        """Return whether no match can lie in this text, wherever it was cut out."""
        return not self._loose.search(well_formed(text).encode())

    def split(self, context: str, text: str) -> Split | None:
        """Split a text where a match could begin that it is too early to judge. None if it needs a scanner.

        `context` comes from the last split, or from `context_after`.
        """
        if not FAST.sieve_automaton:
            return self._search(context, text)
        if len(text) > _MAX_WALKED:
            return self._split_long(context, text)
        state = reduce(_State.__getitem__, text, self._starts[context])
        if state is _NEEDS_SEARCH:
            search = self._remembered_search if len(text) <= _MAX_REMEMBERED else self._search
            return search(context, text)
        return text.removesuffix(state.undecided), state.context, state.undecided

    @staticmethod
    def context_after(text: str) -> str:
        """Return a text's last character, with one stand-in for all that look the same to `\\b` and `^`."""
        last = text[-1:]
        if last in ("", "\n"):
            return last
        return "a" if last.isascii() and (last.isalnum() or last == "_") else " "

    def _split_long(self, context: str, text: str) -> Split | None:
        """Leave the last word to the automaton, because a search is slow where a text ends inside a word."""
        space = text.rfind(" ", -_MAX_REMEMBERED)
        first_step = self._search(context, text[: space + 1]) if space >= 0 else None
        if first_step is None or len(first_step[2]) > _MAX_REMEMBERED:
            return self._search(context, text)
        clear, context, undecided = first_step
        second_step = self.split(context, undecided + text[space + 1 :])
        if second_step is None:
            return None
        more_clear, context, undecided = second_step
        return clear + more_clear, context, undecided

    def _search(self, context: str, text: str) -> Split | None:
        seen = context + text
        found = self._twins.search(seen.encode() if seen.isascii() else well_formed(seen), len(context))
        first, last = found.span()
        if last < len(seen) or last - first > self._reach:
            return None
        return seen[len(context) : first], self.context_after(seen[:first]), seen[first:]

    def _start_afresh(self) -> None:
        self._states: dict[tuple[str, str], _State] = {}
        self._starts = {context: self._state(context, "") for context in ("", "\n", "a", " ")}
        self._misses = 0

    def _learn(self, state: _State, character: str) -> _State:
        self._misses += 1
        if self._misses > _MISSES_BEFORE_RESTART * _MAX_TRANSITIONS:
            self._start_afresh()
            return _NEEDS_SEARCH
        if self._misses > _MAX_TRANSITIONS:
            return _NEEDS_SEARCH
        state[character] = self._state_after(state.context + state.undecided + character, len(state.context))
        return state[character]

    def _state_after(self, seen: str, start: int) -> _State:
        """Find the first match of the twins by trying each start.

        A search would also run them backwards, where any atom can be the last. With many patterns RE2 then
        builds a large new state for most words.
        """
        for first in range(start, len(seen)):
            if found := self._twins.match(well_formed(seen), first):
                is_too_long = len(seen) - first > min(self._reach, _MAX_STATE_LENGTH)
                if is_too_long or found.end() < len(seen):
                    return _NEEDS_SEARCH
                return self._state(self.context_after(seen[:first]), seen[first:])
        return self._state(self.context_after(seen), "")

    def _state(self, context: str, undecided: str) -> _State:
        return self._states.setdefault((context, undecided), _State(context, undecided, self._learn))

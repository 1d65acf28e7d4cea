"""RE2 patterns. Each has a variant, its twin, that also matches a text which could still become a match."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import re2

from gateway.jsontext import well_formed
from gateway.policy.masks.match_length import measure, window_for
from gateway.policy.masks.unless import Unless

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True  # but for named groups

_LINE_START = {"^": "(?m:^)", r"\A": "(?m:^)"}
_AT_LINES = _LINE_START | {"$": "(?m:$)", r"\z": "(?m:$)"}
_ANY_END = _LINE_START | dict.fromkeys(["$", r"\z", r"\b", r"\B"], "(?:)")

# Splits a pattern that RE2 has accepted. An atom is what matches one character, or one position.
_TOKEN = re.compile(
    r"""
      \\Q (?P<quoted> .*? ) (?: \\E | \Z )
    | (?P<group> \( (?: \?P?<\w+> | (?!\?) ) )
    | (?P<syntax> \(\? [imsU-]* [:)] | [)|*+?] | \{ (?:0|[1-9][0-9]*) (?: , (?:0|[1-9][0-9]*)? )? \} )
    | (?P<atom>
        \[ \^?+ \]?+ (?: \[:\^?[a-z]+:\] | \\. | [^]] )* \]
      | \\[pPx] \{ [^}]* \} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\. | .
    )
    """,
    re.VERBOSE | re.DOTALL,
)


def compile_re2(source: str) -> Any:
    try:
        compiled = re2.compile(source, _OPTIONS)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None
    re2.purge()  # its cache would keep the patterns that are compiled only to check them
    return compiled


def any_of(sources: str | Sequence[str]) -> str:
    """Return one pattern for a list of alternatives."""
    if isinstance(sources, str):
        return sources
    for source in sources:
        compile_re2(source)  # alone, so that a stray bracket cannot pair with another's
    return "|".join(f"(?:{source})" for source in sources)


class Pattern:
    """A mask's compiled pattern.

    Positions are those of `text`. The character before `start` is context for `\\b` and `^`.
    """

    def __init__(
        self, source: str, max_length: int | None, after: str = "", unless: Unless | None = None
    ) -> None:
        self._unless = unless
        self._parts = None
        if after:
            compile_re2(source)  # alone, so that a stray bracket cannot pair with one of these
            self._parts = compile_re2(f"(?:{after})(?P<turngate_hidden>{source})")
            source = f"(?:{after})(?:{source})"
        if "\b" in source:
            raise ValueError(r"in double quotes YAML reads \b as a backspace; use single quotes")
        self._exact = compile_re2(source)
        self.max_length = window_for(measure(_outline(source)), max_length)
        self.is_anchored = any(token["atom"] in _AT_LINES for token in _TOKEN.finditer(source))
        # In the twin the end of the text satisfies every atom. So its match ends before the end of the
        # text only if it is a true match that no further text can change.
        self.twin_source = _TOKEN.sub(_or_end, source)
        self._twin = compile_re2(self.twin_source)
        # Without its tests of position, the pattern finds every match that some cut of the text would give.
        self.loose_source = _TOKEN.sub(partial(_replace, _ANY_END), source)
        self._source = source

    # These two are needed only once a sieve has found something, and take memory.

    @cached_property
    def _loose(self) -> Any:
        return compile_re2(self.loose_source)

    @cached_property
    def _in_lines(self) -> Any:
        return compile_re2(_TOKEN.sub(partial(_replace, _AT_LINES), self._source))

    def may_match(self, lines: bytes, longest: int) -> bool:
        """Return whether some text could match. `lines` is the texts joined, `longest` their top length."""
        is_never_cut = longest <= self.max_length
        return bool((self._in_lines if is_never_cut else self._loose).search(lines))

    def hidden_from(self, text: str, start: int, end: int) -> int:
        """Return where the part of a match begins that follows `after`; `end` if `unless` spares it."""
        if self._unless and self._unless.fits(text[start:end]):
            return end
        base = max(start - 1, 0)
        found = self._parts and self._parts.fullmatch(well_formed(text[base:end]), start - base)
        return base + int(found.start(found.re.groupindex["turngate_hidden"])) if found else start

    def next_start(self, text: str, start: int, end: int) -> int:
        """Return the first place where a match could begin; `end` if there is none before it."""
        span = _find(self._twin.search, text, start, end)
        return span[0] if span else end

    def next_whole(self, text: str, start: int, end: int) -> int:
        """Return a position before which no match begins that is complete by `end`."""
        span = _find(self._loose.search, text, start, end)
        return span[0] if span else end

    def match(self, text: str, start: int, end: int) -> int | None:
        """Return where the match at `start` ends, if the text stops at `end`."""
        span = _find(self._exact.match, text, start, end)
        return span and span[1]

    def match_so_far(self, text: str, start: int, end: int) -> int | None:
        """Return the same as `match` for a text that goes on; `end` itself if more text is needed."""
        span = _find(self._twin.match, text, start, end)
        return span and span[1]


def _find(method: Any, text: str, start: int, end: int) -> tuple[int, int] | None:
    base = start - 1 if start else 0
    window = text[base:end]
    # RE2 is quicker on bytes, and in ASCII their positions are those of the characters.
    found = method(window.encode() if window.isascii() else well_formed(window), start - base)
    if not found:
        return None
    first, last = found.span()
    return base + first, base + last


def _outline(source: str) -> Iterator[int | str]:
    """Yield what decides the length of a match: the atoms' widths, brackets, bars and quantifiers."""
    for token in _TOKEN.finditer(source):
        if token["quoted"] is not None:
            yield from [1] * len(token["quoted"])
        elif token["atom"]:
            yield 0 if token["atom"] in _ANY_END else 1
        elif not token[0].startswith("("):
            yield token[0]
        elif not token[0].endswith(")"):  # `(?i)` opens no group
            yield "("


def _replace(positions: dict[str, str], token: re.Match[str]) -> str:
    return positions.get(token["atom"], token[0])


def _or_end(token: re.Match[str]) -> str:
    if token["quoted"] is not None:
        return "".join(rf"(?:\x{{{ord(character):x}}}|\z)" for character in token["quoted"])
    if token["atom"] == r"\C":
        raise ValueError(r"\C would match a part of a character")
    return "(?:" if token["group"] else token["syntax"] or rf"(?:{token['atom']}|\z)"

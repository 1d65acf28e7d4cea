"""RE2 patterns, and for each a twin that also tells when the text so far could still become a match."""

import re
from typing import Any

import re2

from gateway.jsontext import well_formed

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True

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
        return re2.compile(source, _OPTIONS)
    except re2.error as error:
        raise ValueError(f"not an RE2 pattern: {error.args[0].decode(errors='replace')}") from None


class Pattern:
    """Positions are those of `text`. The character before `start` is context for `\\b` and `^`."""

    def __init__(self, source: str, max_length: int) -> None:
        if "\b" in source:
            raise ValueError(r"in double quotes YAML reads \b as a backspace; use single quotes")
        self.max_length = max_length
        self._exact = compile_re2(source)
        # In the twin the end of the text satisfies every atom. So its match ends before the end of the
        # text only if it is a true match that no further text can change.
        self._twin = compile_re2(_TOKEN.sub(_or_end, source))
        # Without its tests of position, the pattern finds every match that some cut of the text would give.
        self._loose = compile_re2(_TOKEN.sub(_without_positions, source))

    def next_start(self, text: str, start: int, end: int) -> int:
        """The first place where a match could begin; `end` if there is none before it."""
        span = _find(self._twin.search, text, start, end)
        return span[0] if span else end

    def next_whole(self, text: str, start: int, end: int) -> int:
        """No match that is complete by `end` begins before the result."""
        span = _find(self._loose.search, text, start, end)
        return span[0] if span else end

    def match(self, text: str, start: int, end: int) -> int | None:
        """Where the match at `start` ends, if the text stops at `end`."""
        span = _find(self._exact.match, text, start, end)
        return span and span[1]

    def match_so_far(self, text: str, start: int, end: int) -> int | None:
        """The same if the text goes on; `end` itself means that it is too early to say."""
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


def _without_positions(token: re.Match[str]) -> str:
    return "(?:)" if token["atom"] in ("$", r"\z", r"\b", r"\B") else token[0]


def _or_end(token: re.Match[str]) -> str:
    if token["quoted"] is not None:
        return "".join(rf"(?:\x{{{ord(character):x}}}|\z)" for character in token["quoted"])
    if token["atom"] == r"\C":
        raise ValueError(r"\C would match a part of a character")
    return "(?:" if token["group"] else token["syntax"] or rf"(?:{token['atom']}|\z)"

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
        self.max_length = max_length
        self._exact = compile_re2(source)
        # In the twin the end of the text satisfies every atom. So its match ends before the end of the
        # text only if it is a true match that no further text can change.
        self._twin = compile_re2(_TOKEN.sub(_or_end, source))

    def next_start(self, text: str, start: int, end: int) -> int:
        """The first place where a match could begin; `end` if there is none before it."""
        base = max(start - 1, 0)
        return base + int(self._twin.search(well_formed(text[base:end]), start - base).start())

    def match(self, text: str, start: int, end: int) -> int | None:
        """Where the match at `start` ends, if the text stops at `end`."""
        return _match_end(self._exact, text, start, end)

    def match_so_far(self, text: str, start: int, end: int) -> int | None:
        """The same if the text goes on; `end` itself means that it is too early to say."""
        return _match_end(self._twin, text, start, end)


def _match_end(regex: Any, text: str, start: int, end: int) -> int | None:
    base = max(start - 1, 0)
    found = regex.match(well_formed(text[base:end]), start - base)
    return base + found.end() if found else None


def _or_end(token: re.Match[str]) -> str:
    if token["quoted"] is not None:
        return "".join(rf"(?:\x{{{ord(character):x}}}|\z)" for character in token["quoted"])
    if token["atom"] == r"\C":
        raise ValueError(r"\C would match a part of a character")
    return "(?:" if token["group"] else token["syntax"] or rf"(?:{token['atom']}|\z)"

"""Decodes a large JSON body in slices, so that the event loop is not blocked. The result is the same.

A regular expression finds how many whole members of a list or object fit in a slice, and the usual decoder
parses those. A member that is larger than a slice is decoded recursively in the same way, and a long
string in parts.
"""

import json
import re
from codecs import BOM_UTF8
from typing import Any

from gateway import jsontext
from gateway.server.limits.pacing import SLICE_BYTES, Pacer

_STRING_CONTENT = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_PATTERN_DEPTH = 16  # a member that is nested deeper is also decoded recursively


def _members_pattern() -> re.Pattern[bytes]:
    """Return a pattern that matches any number of members, each with its comma."""
    enclosed = b'"%s"' % _STRING_CONTENT
    for _ in range(_PATTERN_DEPTH):
        enclosed = rb'"%s"|[\[{](?:[^"\[\]{}]++|%s)*+[\]}]' % (_STRING_CONTENT, enclosed)
    return re.compile(rb'(?:[^"\[\]{}]*,|(?:[^"\[\]{},]++|%s)++,)*+' % enclosed, re.DOTALL)


_MEMBERS = _members_pattern()
_STRING_PART = re.compile(_STRING_CONTENT, re.DOTALL)
# Where a string may be cut: not inside an escape, a pair of escaped surrogates, or a UTF-8 sequence.
_BETWEEN_CHARACTERS = re.compile(
    rb"(?<=[^\\]{6})[^\x80-\xbf]"  # a character's first byte, well after any escape: the longest has 6 bytes
    rb"|(?<!\\)\\(?:[^u]|u[^dD]|u[dD][0-9abAB])"  # the start of an escape, unless of a low surrogate
)
_CUT_REACH = 32  # bytes that are searched for such a place
_WORD = re.compile(rb"[\w.+-]*")
_SPACE = re.compile(rb"[ \t\r\n]*")
_CLOSERS = {b"[": b"]", b"{": b"}"}


class MalformedJsonError(ValueError):
    """Its message has the problem and its position, and never quotes the body."""


async def loads_in_slices(data: bytes, max_depth: int) -> Any:
    """Decode a JSON document, yielding to the event loop between slices. Raises ValueError."""
    try:
        return await _SlicedDecoder(data).document(max_depth)
    except jsontext.TooDeepError:
        raise jsontext.TooDeepError(f"JSON is nested more than {max_depth} deep") from None


class _SlicedDecoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
        self._pacer = Pacer()

    async def document(self, max_depth: int) -> Any:
        value = await self._value(max_depth)
        if await self._peek():
            raise self._malformed("Extra data")
        return value

    async def _value(self, depth_left: int) -> Any:
        first = await self._peek()
        if first in _CLOSERS:
            return await self._container(first, depth_left)
        if first == b'"':
            return await self._string()
        start = self._position
        await self._skip(_WORD)
        return self._decode(self._data[start : self._position], start, depth_left)

    async def _string(self) -> str:
        start = self._position + 1  # of the part that is still to decode
        await self._skip_string()
        end = self._position
        if self._data[end - 1 : end] != b'"':
            self._position = start - 1
            raise self._malformed("Unterminated string")
        parts = []
        for near in range(start + SLICE_BYTES, end - _CUT_REACH, SLICE_BYTES):
            if cut := _BETWEEN_CHARACTERS.search(self._data, near, near + _CUT_REACH):
                parts.append(self._decode_part(start, cut.start()))
                start = cut.start()
            await self._pacer.pause_if_due()
        parts.append(self._decode_part(start, end - 1))
        return "".join(parts)

    def _decode_part(self, start: int, end: int) -> Any:
        """Decode a part of a string's content."""
        return self._decode(b'"%s"' % self._data[start:end], start - 1, 1)

    async def _container(self, opener: bytes, depth_left: int) -> Any:
        if not depth_left:
            raise jsontext.TooDeepError
        closer = _CLOSERS[opener]
        members: Any = [] if opener == b"[" else {}
        add = members.extend if opener == b"[" else members.update
        self._position += 1
        if await self._consume(closer):
            return members
        while True:
            while batch := self._small_members(opener, depth_left):
                add(batch)
                await self._pacer.pause_if_due()
            if opener == b"[":
                members.append(await self._value(depth_left - 1))
            else:
                name = await self._name()
                members[name] = await self._value(depth_left - 1)
            if await self._consume(closer):
                return members
            if not await self._consume(b","):
                raise self._malformed("Expecting ',' delimiter")

    def _small_members(self, opener: bytes, depth_left: int) -> Any:
        """Decode the members that end, with their commas, within the next slice. None if there are none."""
        start = self._position
        if not self._advance(_MEMBERS):
            return None
        text = opener + self._data[start : self._position - 1] + _CLOSERS[opener]
        members = self._decode(text, start - 1, depth_left)
        if not members:
            raise self._malformed("Expecting value")
        return members

    async def _name(self) -> Any:
        if await self._peek() != b'"':
            raise self._malformed("Expecting property name enclosed in double quotes")
        name = await self._value(1)
        if not await self._consume(b":"):
            raise self._malformed("Expecting ':' delimiter")
        return name

    def _decode(self, text: bytes, start: int, depth_left: int) -> Any:
        try:
            return jsontext.loads(text, max(depth_left, 1))
        except json.JSONDecodeError as error:
            self._position = start + len(error.doc[: error.pos].encode())
            raise self._malformed(error.msg) from None

    async def _skip_string(self) -> None:
        quote = self._data.find(b'"', self._position + 1)
        if quote > 0 and self._data[quote - 1 : quote] != b"\\":  # no escaped quote, as in base64
            self._position = quote
        else:
            self._position += 1
            await self._skip(_STRING_PART)
        self._position += 1

    async def _consume(self, mark: bytes) -> bool:
        is_next = await self._peek() == mark
        if is_next:
            self._position += 1
        return is_next

    async def _peek(self) -> bytes:
        await self._skip(_SPACE)
        return self._data[self._position : self._position + 1]

    async def _skip(self, pattern: re.Pattern[bytes]) -> None:
        await self._pacer.pause_if_due()
        while self._advance(pattern):
            await self._pacer.pause_if_due()

    def _advance(self, pattern: re.Pattern[bytes]) -> bool:
        """Advance past the pattern's match within the next slice. Returns whether it matched anything."""
        match = pattern.match(self._data, self._position, self._position + SLICE_BYTES)
        if match is None or match.end() <= self._position:
            return False
        self._position = match.end()
        return True

    def _malformed(self, problem: str) -> MalformedJsonError:
        return MalformedJsonError(f"{problem} at byte {self._position}")

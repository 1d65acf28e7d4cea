"""JSON in and out. orjson does the bulk; `json` covers its two gaps, long integers and lone surrogates."""

import gc
import json
import math
import re
from collections.abc import Callable, Collection
from typing import Any

import orjson

Json = dict[str, Any]
Encoded = orjson.Fragment  # JSON text that is already encoded; `dumps` copies it unchanged

MAX_DEPTH = 128
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_ORJSON_INTEGER_LIMIT = 2.0**63
_FLOAT = frozenset({float})
_CONTAINERS = frozenset({list, dict})
_SHORT = 8192
_SLICE_ITEMS = 512
_SLICE_CHARACTERS = 2**16
_SLICED_DEPTH = 6  # deep enough to reach an image's data, and the lists in a tool's schema
_SHAPES = bytes.maketrans(b"{123456789", b"[000000000")
_LONG_NUMBER = b"0" * 19


class TooDeepError(ValueError):
    """The value is nested deeper than allowed."""


def finite_float(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError("JSON numbers must be finite")
    return number


_EXACT = json.JSONDecoder(parse_float=finite_float, parse_constant=finite_float)
_COMPACT = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda encoded: loads(orjson.dumps(encoded))
)
_SPACED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)


def loads(data: str | bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Decode JSON without rounding integers. Of duplicate keys the last wins. Raises ValueError."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    else:
        if _needs_no_inspection(data, max_depth) or not _inspect(value, max_depth):
            return value
    try:
        value = _EXACT.decode(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except RecursionError:
        raise TooDeepError(f"JSON is nested more than {max_depth} deep") from None
    _inspect(value, max_depth)
    return value


def _needs_no_inspection(data: str | bytes, max_depth: int) -> bool:
    """Return whether a short text has too few brackets to be too deep and too few digits to be rounded."""
    if len(data) > _SHORT:
        return False
    shapes = (data.encode() if isinstance(data, str) else data).translate(_SHAPES)
    return shapes.count(b"[") <= max_depth and _LONG_NUMBER not in shapes


def _inspect(value: Any, max_depth: int) -> bool:
    """Raise if the value is nested too deeply. Return whether a float in it may be a rounded integer."""
    rounded = False
    level = [value]
    for _ in range(max_depth):
        if not _FLOAT.isdisjoint(map(type, level)):
            rounded |= any(type(item) is float and abs(item) >= _ORJSON_INTEGER_LIMIT for item in level)
        # This lists the members of all lists and dicts in C. A Python loop costs as much as decoding.
        level = gc.get_referents(*level)
        if not level:
            return rounded
    if any(isinstance(item, list | dict) for item in level):
        raise TooDeepError(f"JSON is nested more than {max_depth} deep")
    return True


def loads_object(text: str | bytes) -> Json | None:
    """Return the JSON object in `text`, or None if it holds anything else."""
    try:
        value = loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def loads_prefix(text: str, start: int) -> tuple[Any, int]:
    """Return the JSON value that begins at `start`, and where it ends. Raises ValueError."""
    try:
        value, end = _EXACT.raw_decode(text, start)
    except RecursionError:
        raise TooDeepError(f"JSON is nested more than {MAX_DEPTH} deep") from None
    if end - start > 2 * MAX_DEPTH:
        _inspect(value, MAX_DEPTH)
    return value, end


def dumps(value: Any) -> bytes:
    """Encode as compact UTF-8. A lone surrogate becomes U+FFFD, which tokenizers and servers accept."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(_COMPACT.encode(value)).encode()


def dumps_in_slices(value: Any) -> bytes:
    """Encode as `dumps` does, in many short steps, so that a worker thread releases the GIL often."""
    blocks: list[bytes] = []  # joining them releases the GIL, which growing one buffer would not
    last = bytearray()

    def write(data: bytes) -> None:
        last.extend(data)
        if len(last) > _SLICE_CHARACTERS:
            blocks.append(bytes(last))
            last.clear()

    _write_in_slices(value, write, _SLICED_DEPTH)
    return b"".join([*blocks, bytes(last)])


def _write_in_slices(value: Any, write: Callable[[bytes], object], depth: int) -> None:
    if isinstance(value, str) and len(value) > _SLICE_CHARACTERS:
        write(b'"')
        for start in range(0, len(value), _SLICE_CHARACTERS):
            write(dumps(value[start : start + _SLICE_CHARACTERS])[1:-1])
        write(b'"')
    elif isinstance(value, list) and len(value) > _SLICE_ITEMS:
        for start in range(0, len(value), _SLICE_ITEMS):
            write(b"," if start else b"[")
            write(dumps(value[start : start + _SLICE_ITEMS])[1:-1])
        write(b"]")
    elif isinstance(value, list) and depth and _may_be_long(value):
        for index, item in enumerate(value):
            write(b"," if index else b"[")
            _write_in_slices(item, write, depth - 1)
        write(b"]")
    elif isinstance(value, dict) and depth and _may_be_long(value.values()):
        for index, (key, item) in enumerate(value.items()):
            write(b"," if index else b"{")
            write(dumps({key: 0})[1:-2])  # the key and its colon
            _write_in_slices(item, write, depth - 1)
        write(b"}")
    else:
        write(dumps(value))


def _may_be_long(members: Collection[Any]) -> bool:
    if not _CONTAINERS.isdisjoint(map(type, members)):
        return True
    return sum(len(member) for member in members if isinstance(member, str)) > _SLICE_CHARACTERS


def dumps_arguments(value: Any) -> str:
    """Encode with the spaces that models write, so that a call in the history hits the prefix cache."""
    return well_formed(_SPACED.encode(value))


def well_formed(text: str) -> str:
    """Replace lone surrogates with U+FFFD."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)

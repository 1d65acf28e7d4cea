"""JSON in and out. orjson does the bulk; `json` covers its two gaps, long integers and lone surrogates."""

import gc
import json
import math
import re
from typing import Any

import orjson

Json = dict[str, Any]
Encoded = orjson.Fragment  # JSON text that stands in a value, and that `dumps` copies as it is

MAX_DEPTH = 128
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_ORJSON_INTEGER_LIMIT = 2.0**63
_FLOAT = frozenset({float})
_SHORT = 8192
_SLICE_ITEMS = 512
_SLICED_DEPTH = 6  # as far as the values in a tool's schema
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
    """Decode with every digit kept; of duplicate keys the last wins. Raises ValueError."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    else:
        if _is_harmless(data, max_depth) or not _inspect(value, max_depth):
            return value
    try:
        value = _EXACT.decode(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except RecursionError:
        raise TooDeepError(f"JSON is nested more than {max_depth} deep") from None
    _inspect(value, max_depth)
    return value


def _is_harmless(data: str | bytes, max_depth: int) -> bool:
    """Whether a short text has too few brackets to be too deep, and too few digits to have been rounded."""
    if len(data) > _SHORT:
        return False
    shapes = (data.encode() if isinstance(data, str) else data).translate(_SHAPES)
    return shapes.count(b"[") <= max_depth and _LONG_NUMBER not in shapes


def _inspect(value: Any, max_depth: int) -> bool:
    """Refuse deep nesting, and say whether some float is so large that it may have been an integer."""
    rounded, level = False, [value]
    for _ in range(max_depth):
        if not _FLOAT.isdisjoint(map(type, level)):
            rounded |= any(type(item) is float and abs(item) >= _ORJSON_INTEGER_LIMIT for item in level)
        # The members of all lists and dicts at once, in C. A loop in Python costs as much as the decoding.
        level = gc.get_referents(*level)
        if not level:
            return rounded
    if any(isinstance(item, list | dict) for item in level):
        raise TooDeepError(f"JSON is nested more than {max_depth} deep")
    return True


def loads_object(text: str | bytes) -> Json | None:
    """The object that `text` holds, or None if it holds anything else."""
    try:
        value = loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def loads_prefix(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends. Raises ValueError."""
    try:
        value, end = _EXACT.raw_decode(text, start)
    except RecursionError:
        raise TooDeepError(f"JSON is nested more than {MAX_DEPTH} deep") from None
    if end - start > 2 * MAX_DEPTH:
        _inspect(value, MAX_DEPTH)
    return value, end


def dumps(value: Any) -> bytes:
    """Compact UTF-8. A lone surrogate becomes U+FFFD, because tokenizers and most servers refuse it."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return well_formed(_COMPACT.encode(value)).encode()


def dumps_in_slices(value: Any) -> bytes:
    """Give the same as `dumps`, in many short steps. One long step in a thread would stop all the others."""
    return dumps(_with_long_lists_encoded(value, _SLICED_DEPTH))


def _with_long_lists_encoded(value: Any, depth: int) -> Any:
    if isinstance(value, list) and len(value) > _SLICE_ITEMS:
        slices = (value[start : start + _SLICE_ITEMS] for start in range(0, len(value), _SLICE_ITEMS))
        return Encoded(b"[%s]" % b",".join([dumps(each)[1:-1] for each in slices]))
    if depth and isinstance(value, list):
        return [_with_long_lists_encoded(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _with_long_lists_encoded(item, depth - 1) for key, item in value.items()}
    return value


def dumps_arguments(value: Any) -> str:
    """Spaced as models write it, so that a call echoed in the history keeps the prefix cache hitting."""
    return well_formed(_SPACED.encode(value))


def well_formed(text: str) -> str:
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)

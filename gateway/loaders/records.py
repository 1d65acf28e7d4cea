"""Reads text files, and files of records: one JSON document, or JSON Lines."""

import json
from pathlib import Path
from typing import Any

from gateway import jsontext
from gateway.errors import SetupError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def read_records(path: Path) -> list[tuple[int, Any]]:
    """Each value, with the number of the line on which it starts. Raises SetupError."""
    text = read_text(path)
    # Not `splitlines`, which also breaks at characters that JSON allows inside a string.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        return []
    try:
        first = jsontext.loads(lines[0][1])
    except ValueError:
        return [(lines[0][0], _decode(path, 1, text))]
    return [(lines[0][0], first), *((number, _decode(path, number, line)) for number, line in lines[1:])]


def _decode(path: Path, line: int, text: str) -> Any:
    try:
        return jsontext.loads(text)
    except json.JSONDecodeError as error:
        place = f"{path}:{line + error.lineno - 1}"
        raise SetupError(f"{place}: not JSON: {error.msg} (column {error.colno})") from None
    except ValueError as error:
        raise SetupError(f"{path}:{line}: {error}") from None

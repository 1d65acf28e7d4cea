"""The one place where an operator's file becomes text.

Every file is UTF-8, with or without a byte order mark, and with any line ends.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from gateway.errors import SetupError

STANDARD_INPUT = Path("-")
NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"

_INVALID_BYTE = re.compile("[\udc80-\udcff]")  # as `surrogateescape` decodes one


def expand_home(path: str | Path) -> Path:
    """Expand a leading `~`, which no shell does in a settings file or after `--flag=`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own method raises for an unknown user)


def read_text(path: Path) -> str:
    """Return a file's text. Raises SetupError."""
    return decode_text(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    """Return a file's content, for `decode_text`. Raises SetupError."""
    with _open_text(path) as file:
        return file.buffer.read()


def decode_text(content: bytes, path: Path) -> str:
    """Return the text of the file at `path`, which has been read already. Raises SetupError."""
    with _open_text(path, io.BytesIO(content)) as file:
        text = file.read()
    if invalid := _INVALID_BYTE.search(text):
        line = text.count("\n", 0, invalid.start()) + 1
        raise SetupError(f"{path}:{line}: {NOT_UTF8}")
    return text


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file, or of standard input for `-`. Raises SetupError.

    A line that is not UTF-8 is yielded too, so that the caller can go on after it: test each with `is_utf8`.
    """
    stream = sys.stdin.buffer if path == STANDARD_INPUT else None
    with _open_text(path, stream) as file:
        for line in file:
            yield line.removeprefix("\ufeff")  # files joined with `cat` have a byte order mark each


def is_utf8(line: str) -> bool:
    """Return whether a line was valid. The NULs of UTF-16 are valid UTF-8, but no text file has them."""
    return "\0" not in line and not _INVALID_BYTE.search(line)


@contextmanager
def _open_text(path: Path, stream: BinaryIO | None = None) -> Iterator[TextIO]:
    try:
        stream = stream or expand_home(path).open("rb")
        with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None

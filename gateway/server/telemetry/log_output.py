"""Writes log lines without ever blocking or failing the caller. Lines that cannot be written are dropped."""

import os
import select
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_MAX_QUEUED_BYTES = 4 * 2**20
_BATCH_SECONDS = 0.02  # waking a thread for each line would cost more than the line
_LAST_LINES_SECONDS = 2


class LogOutput:
    """Writes to a file directly, and to a pipe, socket or terminal from a thread, since those can block."""

    def __init__(self, descriptor: int, count_dropped: Callable[[int], None]) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._descriptor = descriptor
        self._count_dropped = count_dropped
        self._queued = bytearray()
        self._changed = threading.Condition()
        self._closed = False
        self._mid_line = False  # a write has failed half way
        self._writer: threading.Thread | None = None
        with suppress(OSError):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._writer = threading.Thread(target=self._write_batches, name="log", daemon=True)
                self._writer.start()

    def write(self, line: bytes) -> None:
        """Write or queue one line or more, given without the last newline. Thread-safe."""
        if self._writer is None:
            self._write(line + b"\n")
            return
        with self._changed:
            if len(self._queued) >= _MAX_QUEUED_BYTES:
                self._count_dropped(line.count(b"\n") + 1)
                return
            if not self._queued:
                self._changed.notify()
            self._queued += line + b"\n"

    def close(self) -> None:
        """Wait briefly for the queued lines to be written."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._writer:
            self._writer.join(_LAST_LINES_SECONDS)

    def _write_batches(self) -> None:
        while batch := self._next_batch():
            self._write(batch)
            time.sleep(_BATCH_SECONDS)

    def _next_batch(self) -> bytes:
        """Wait for lines and return them. Returns b"" once the output is closed and the queue is empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._queued or self._closed)
            batch = bytes(self._queued)
            self._queued.clear()
        return batch

    def _write(self, lines: bytes) -> None:
        written = 0
        try:
            if self._mid_line:
                self._write_some(b"\n")
                self._mid_line = False
            while written < len(lines):
                written += self._write_some(memoryview(lines)[written:])
        except OSError:
            self._count_dropped(lines.count(b"\n", written))
            if written:
                self._mid_line = not lines.endswith(b"\n", 0, written)

    def _write_some(self, data: bytes | memoryview) -> int:
        while True:
            try:
                return os.write(self._descriptor, data)
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])

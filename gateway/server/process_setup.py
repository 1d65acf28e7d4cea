"""Prepares a process for serving: its signals, its limit on open files and its interpreter."""

import asyncio
import gc
import os
import resource
import signal
import sys
from contextlib import suppress

_GIL_SWITCH_SECONDS = 0.0005  # the event loop waits this long for a busy thread, after each system call
_GC_THRESHOLD = 10_000  # at Python's default of 700, long conversations trigger collections that free nothing


def stop_signals() -> asyncio.Queue[None]:
    """Return a queue that gets an item for each SIGTERM and SIGINT."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    return signals


def raise_open_file_limit(requests: int) -> None:
    """Raise the soft limit on open files, which is usually 1,024. Each request needs two sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(4 * requests, 2**16) if hard == resource.RLIM_INFINITY else hard
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def tune_interpreter() -> None:
    """Tune garbage collection and threads. Call it once start-up is over."""
    gc.freeze()  # start-up's objects are never freed, and would slow every full collection
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    # The tokenizer's own threads, one for each core, would not have the low priority of ours.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

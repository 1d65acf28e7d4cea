"""Thread pools for building prompts, arranged so that quick work never waits behind slow work.

The cost of a template is not known in advance. So work starts in a pool (a lane) with a short deadline, and
restarts in the next lane if it misses that. Few threads run at once, which also bounds the tokenizer's
memory.

Only the tokenizer, which needs the GIL only for an instant, has a low priority. If such a thread held the
GIL on a busy machine, the event loop would wait until that thread got a core again.
"""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gateway.errors import bad_request
from gateway.prompt.deadline import Deadline, DeadlinePassed
from gateway.prompt.tokens.tokenizer import TOKENIZER_THREADS
from gateway.server.limits.memory import CLAIM

T = TypeVar("T")

_THREADS = 2 if (os.cpu_count() or 1) > 4 else 1  # the event loop needs a core too
# Each lane's deadline in seconds, its clock, and its number of threads. The last lane counts only CPU time,
# so that a busy machine is never the reason to refuse a prompt.
_LANES = ((0.1, time.monotonic, _THREADS), (2, time.monotonic, _THREADS), (30, time.thread_time, 1))
_NICENESS = 10


class ThreadPools:
    def __init__(self) -> None:
        lane_threads = sum(threads for _, _, threads in _LANES)
        self._tokenizing = ThreadPoolExecutor(lane_threads, initializer=_lower_priority)
        start_lane = partial(TOKENIZER_THREADS.set, self._tokenizing)
        self._lanes = [
            (seconds, clock, ThreadPoolExecutor(threads, initializer=start_lane))
            for seconds, clock, threads in _LANES
        ]
        self._linear = ThreadPoolExecutor(1)

    async def run_linear(self, work: Callable[[], T]) -> T:
        """Run work whose time is linear in the request's size. It never waits behind a template."""
        return await asyncio.get_running_loop().run_in_executor(self._linear, work)

    async def run(self, work: Callable[[], T], *, is_large: bool = False) -> T:
        """Run work that is safe to restart, in the lanes. Raises a 400 if it misses the last deadline."""
        lanes = self._lanes[1:] if is_large else self._lanes
        for seconds, clock, threads in lanes:
            deadline = Deadline(seconds, clock)
            try:
                with suppress(DeadlinePassed):
                    return await asyncio.get_running_loop().run_in_executor(threads, deadline.run, work)
            finally:
                deadline.end_now()
        problem = f"The prompt took over {seconds:g} s to render. Shorten the conversation."
        raise bad_request("messages", problem, "prompt_too_slow")

    async def run_if_large(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run work in a thread if the current request is large, and inline otherwise."""
        if CLAIM.get().is_large:
            return await self.run_linear(partial(work, *arguments))
        return work(*arguments)

    def close(self) -> None:
        self._linear.shutdown(wait=False)
        self._tokenizing.shutdown(wait=False)
        for _, _, threads in self._lanes:
            threads.shutdown(wait=False)


def _lower_priority() -> None:
    """Lower this thread's priority, so that the event loop runs first. Only Linux can do so per thread."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_NICENESS)

"""Starts and stops one worker's process, for the supervisor."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gateway.server.telemetry.log_output import LogOutput
from gateway.server.workers.logs import copy_lines
from gateway.server.workers.messages import Channel

EXIT_SECONDS = 5  # for a worker to end its requests with an error, once its channel has closed
_WORKER_MODULE = "gateway.server.workers.worker"
# By default glibc keeps freed blocks of up to 32 MiB. Workers take turns with one memory budget, so each
# would come to keep most of it.
_MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(6 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(12 * 2**20)}


@dataclass
class WorkerProcess:
    process: asyncio.subprocess.Process
    channel: Channel
    policy_version: int | None = None  # None until it serves

    @property
    def is_serving(self) -> bool:
        """Whether it has got through its start-up."""
        return self.policy_version is not None


@asynccontextmanager
async def worker_process(
    connections: socket.socket, shared_directory: Path, log_output: LogOutput
) -> AsyncIterator[WorkerProcess]:
    """Run a worker that receives its connections from this socket. It has ended when the block has.

    A worker stops when its channel closes, which the kernel also does when the supervisor is killed.
    It is a new interpreter, because forking a process that has threads and an event loop is not safe.
    """
    own_end, worker_end = socket.socketpair()
    channel = await Channel.on(own_end)
    descriptors = (worker_end.fileno(), connections.fileno())
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", _WORKER_MODULE, *map(str, descriptors), str(shared_directory)),
            env={**_MALLOC_SETTINGS, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            # Ctrl-C is for the supervisor, which then drains all workers. They stay in its session, since
            # Linux compares priorities only within one, and a tokenizer must yield to every event loop.
            preexec_fn=os.setpgrp,  # uvloop has no `process_group`; this call takes no lock, so it is safe
        )
    except OSError:
        channel.close()
        raise
    finally:
        worker_end.close()
    assert process.stderr
    copying = asyncio.create_task(copy_lines(process.stderr, log_output))
    try:
        yield WorkerProcess(process, channel)
    finally:
        channel.close()
        await _wait_or_kill(process)
        await copying


async def _wait_or_kill(process: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(process.wait(), EXIT_SECONDS)
    except TimeoutError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()

"""Probes the backend once for all workers, so that they agree on its state and do not multiply the load."""

import asyncio
import copy
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gateway.backends.http import HttpClient
from gateway.config import Settings
from gateway.errors import ApiError
from gateway.server.telemetry.logs import describe_exception, log
from gateway.server.upstream.probe import BackendProbe, ProbeResult
from gateway.server.workers.messages import Channel, ProbeOutcome, ProbeWanted


class Prober:
    """The supervisor's side. It probes when a worker asks, and sends the outcome to every worker."""

    def __init__(self, probe: BackendProbe, broadcast: Callable[[ProbeOutcome], None]) -> None:
        self._probe = probe
        self._broadcast = broadcast
        self._latest: ProbeOutcome | None = None
        self._number = 0
        self._restarts = 0
        self._identity: object = None
        self._changes = 0  # how often the backend has begun to serve something else
        self._last_success: ProbeResult | None = None
        self._task: asyncio.Task[None] | None = None

    def answer(self, wanted: ProbeWanted, channel: Channel) -> None:
        if wanted.restarts > self._restarts:  # all workers may notice the same restart, and it counts once
            self._restarts = wanted.restarts
            self._probe.forget_backend()
        is_probing = self._task is not None and not self._task.done()
        if self._latest and not wanted.last_seen:
            channel.send(self._latest)
        elif wanted.last_seen == self._number and not is_probing:  # or else an outcome is on its way
            self._task = asyncio.create_task(self._run())

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        result: ProbeResult | ApiError
        try:
            result = self._last_success = self._with_counted_identity(await self._probe.run())
        except ApiError as error:
            result = error
            if error.code == "backend_unreachable":
                self._last_success = None
        except Exception as error:  # the workers wait for an outcome, whatever happens
            log.error("task_failed", task="backend", **describe_exception(error))
            result = ApiError(503, "turngate failed to probe the model server.", code="backend_not_ready")
        self._number += 1
        contexts = dict(self._probe.contexts)
        self._latest = ProbeOutcome(self._number, result, contexts, self._restarts, self._last_success)
        self._broadcast(self._latest)

    def _with_counted_identity(self, result: ProbeResult) -> ProbeResult:
        """Identify the backend by counts, so that nothing known of an earlier one ever applies again.

        A restart that one worker suspects thus makes all of them drop what they know of the models.
        """
        if result.identity != self._identity:
            self._identity = result.identity
            self._changes += 1
        return result._replace(identity=(self._changes, self._restarts))


class SharedProbe(BackendProbe):
    """A worker's side. It fetches each model's description itself, since that happens only once."""

    def __init__(self, settings: Settings, client: HttpClient, channel: Channel, directory: Path) -> None:
        super().__init__(settings, client)
        self._channel = channel
        self._directory = directory
        self._last_seen = 0
        self._restarts = 0
        self._last_read: ProbeOutcome | None = None
        self._unread: ProbeOutcome | None = None
        self._has_arrived = asyncio.Event()

    def receive(self, outcome: ProbeOutcome) -> None:
        if outcome.number > self._last_seen:
            self._last_seen = outcome.number
            self._unread = outcome
            self._has_arrived.set()

    def forget_backend(self) -> None:
        super().forget_backend()
        if self._last_read:  # a new worker has no reason to suspect anything
            self._restarts = self._last_read.restarts + 1

    def share_finding(self, finding: str) -> None:
        """Leave an empty file. Unlike a message, it holds at once, and for workers that start later."""
        with suppress(OSError):  # the others then find out from their own replies
            (self._directory / finding).touch()

    def is_shared_finding(self, finding: str) -> bool:
        return os.access(f"{self._directory}/{finding}", os.F_OK)  # for each request, and Path is slower

    async def run(self) -> ProbeResult:
        if self._unread is None:
            self._channel.send(ProbeWanted(self._last_seen, self._restarts))
        outcome = await self._wait_for_outcome()
        self._unread = None
        self.inherited_result = None if self._last_read else outcome.last_success
        self._last_read = outcome
        if isinstance(outcome.result, ApiError):
            raise copy.copy(outcome.result)
        self.contexts = outcome.contexts
        return outcome.result

    async def wait(self, seconds: float) -> None:
        """Return early with the outcome of a probe that another worker has asked for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wait_for_outcome()

    async def _wait_for_outcome(self) -> ProbeOutcome:
        while self._unread is None:
            self._has_arrived.clear()
            await self._has_arrived.wait()
        return self._unread

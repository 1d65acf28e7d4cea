"""Keeps the workers running, and answers their messages."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gateway.backends.models.folder import ModelFolder
from gateway.config import Settings
from gateway.errors import SetupError
from gateway.policy.loading.policy_set import PolicySet
from gateway.policy.question import SEAL_KEY
from gateway.server.telemetry.log_output import LogOutput
from gateway.server.telemetry.logs import describe_exception, log
from gateway.server.telemetry.metrics import Metrics
from gateway.server.upstream.named_tokenizers import NamedTokenizers
from gateway.server.upstream.probe import BackendProbe
from gateway.server.workers import messages
from gateway.server.workers.connections import Distributor
from gateway.server.workers.logs import CommonLines
from gateway.server.workers.metrics import CombinedMetrics
from gateway.server.workers.probing import Prober
from gateway.server.workers.process import WorkerProcess, worker_process
from gateway.server.workers.shared_memory import SharedCounts
from gateway.server.workers.startup_files import StartupFiles

_SILENCE_SECONDS = 60  # a worker that sends no sign of life for this long is replaced
_MAX_RETRY_SECONDS = 60  # the pause after a failed start doubles up to this, since each start is costly
_POLICY_SECONDS = 5  # the longest wait for the workers to compile a new policy
_POLL_SECONDS = 0.01


class WorkerPool:
    def __init__(
        self,
        settings: Settings,
        files: StartupFiles,
        policies: PolicySet,
        metrics: Metrics,
        probe: BackendProbe,
        log_output: LogOutput,
        directory: Path,
    ) -> None:
        self.counts = SharedCounts(directory)
        self.distributor = Distributor(self.counts)
        self.started = asyncio.Event()  # all workers serve
        self._settings = settings
        self._files = files
        self._named_tokenizers = NamedTokenizers[ModelFolder]()
        self._policies = policies
        self._log_output = log_output
        self._directory = directory
        self._restarts = metrics.worker_restarts
        self._workers: dict[int, WorkerProcess] = {}
        self._policy_version = messages.PolicyVersion(0, policies.texts())
        self._prober = Prober(probe, self._publish_probe)
        self._metrics = CombinedMetrics(metrics, directory, self._pids)
        self._common_lines = CommonLines()
        self._is_ending = asyncio.Event()  # by a drain or a stop; no worker is replaced any more
        self._is_stopping = False

    async def run(self) -> None:
        """Run the workers until they have drained or were stopped. Raises SetupError if they cannot start."""
        tasks = [asyncio.create_task(self._keep_running(index)) for index in range(self._settings.workers)]
        try:
            await asyncio.gather(*tasks)
        finally:
            self.stop()
            await asyncio.wait(tasks)
            self._prober.close()
            self.distributor.close()

    def drain(self) -> None:
        self._is_ending.set()
        self._broadcast(messages.Drain())
        # systemd signals every process, so all may be retiring. A drain still takes new connections.
        for index, worker in self._workers.items():
            self.counts.is_accepting[index] = worker.is_serving

    def stop(self) -> None:
        """Make the workers end their requests with an error, and exit."""
        self._is_ending.set()
        self._is_stopping = True
        for worker in self._workers.values():
            worker.channel.close()

    async def publish_policies(self) -> None:
        """Send the policies in force, and wait until every worker applies them."""
        number = self._policy_version.number + 1
        self._policy_version = messages.PolicyVersion(number, self._policies.texts())
        self._broadcast(self._policy_version)
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLICY_SECONDS):
                while any(each.policy_version not in (None, number) for each in self._workers.values()):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)

    async def _keep_running(self, index: int) -> None:
        retry_seconds = 1
        while not self._is_ending.is_set():
            try:
                worker = await self._run_worker(index)
            except (SetupError, OSError) as error:
                if not (self.started.is_set() and self._is_any_serving()):
                    raise SetupError(str(error)) from None
                log.error(
                    "worker_start_failed", worker=index, message=str(error), retry_seconds=retry_seconds
                )
            else:
                self._note_ended(index, worker)
                if worker.is_serving:
                    retry_seconds = 1
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_ending.wait(), retry_seconds)
            retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)

    async def _run_worker(self, index: int) -> WorkerProcess:
        """Run one worker until it ends. Raises SetupError if it reports that it cannot start."""
        connections = self.distributor.worker_end(index)
        try:
            async with worker_process(connections, self._directory, self._log_output) as worker:
                self._workers[index] = worker
                if not self._is_stopping:
                    self._send_setup(index, worker)
                    await self._answer_messages(index, worker)
                self.counts.is_accepting[index] = False
        finally:
            self._workers.pop(index, None)
            self.counts.clear(index)
            self.distributor.take_back(index)
            self._common_lines.forget(index)
        return worker

    def _note_ended(self, index: int, worker: WorkerProcess) -> None:
        status = worker.process.returncode
        is_expected = self._is_stopping or (self._is_ending.is_set() and status == 0)
        if is_expected:
            return
        log.error("worker_ended", worker=index, pid=worker.process.pid, status=status)
        if not self.started.is_set():
            raise SetupError(f"A worker ended with status {status} while turngate was starting.")
        self._restarts.inc()

    def _send_setup(self, index: int, worker: WorkerProcess) -> None:
        is_terminal = self._log_output.is_terminal
        tokenizers = self._named_tokenizers.by_name | self._files.tokenizers
        setup = messages.Setup(
            index,
            self._settings,
            replace(self._files, tokenizers=tokenizers),
            self._policy_version,
            self._directory,
            is_terminal,
            bytes(SEAL_KEY),
        )
        worker.channel.send(setup)
        if self._is_ending.is_set():
            worker.channel.send(messages.Drain())

    async def _answer_messages(self, index: int, worker: WorkerProcess) -> None:
        """Answer a worker until it ends or falls silent. Start-up has no deadline, as it may be slow."""
        while True:
            receiving = asyncio.create_task(worker.channel.receive())
            if worker.is_serving and not await _ends_within(receiving, _SILENCE_SECONDS):
                log.error("worker_silent", worker=index, pid=worker.process.pid, seconds=_SILENCE_SECONDS)
                return
            message = await receiving
            if message is None:
                return
            self._answer(message, index, worker)

    def _answer(self, message: messages.Message, index: int, worker: WorkerProcess) -> None:
        match message:
            case messages.StartFailed():
                raise SetupError(message.message)
            case messages.Serving():
                self._note_serving(index, worker, message.policy_version)
            case messages.Retiring() if not self._is_ending.is_set():
                self.counts.is_accepting[index] = False
            case messages.ProbeWanted():
                self._prober.answer(message, worker.channel)
            case messages.MetricsWanted():
                worker.channel.send(messages.MetricsText(self._scrape()))
            case messages.TokenizerRead():
                self._named_tokenizers.keep(message.name, message.folder)
            case messages.CommonLogLine():
                self._common_lines.report(message, index)

    def _scrape(self) -> bytes | None:
        try:
            return self._metrics.exposition()
        except Exception as error:  # a scrape must not cost a worker its requests
            log.error("task_failed", task="metrics", **describe_exception(error))
            return None

    def _note_serving(self, index: int, worker: WorkerProcess, policy_version: int) -> None:
        if not worker.is_serving:
            if policy_version != self._policy_version.number:
                return  # the policies changed while it started; it reports again when it has the new ones
            log.info("worker_started", worker=index, pid=worker.process.pid)
            self.counts.is_accepting[index] = True
        worker.policy_version = policy_version
        if all(self.counts.is_accepting):
            self.started.set()

    def _publish_probe(self, outcome: messages.ProbeOutcome) -> None:
        if outcome.last_success is None:  # the backend may be restarting
            self._named_tokenizers.forget_folders()
        self._broadcast(outcome)

    def _broadcast(self, message: messages.ToWorker) -> None:
        for worker in self._workers.values():
            worker.channel.send(message)

    def _is_any_serving(self) -> bool:
        return any(worker.is_serving for worker in self._workers.values())

    def _pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers.values()]


async def _ends_within(task: asyncio.Task[object], seconds: int) -> bool:
    """Wait a second at a time, so that time in which this process was itself paused does not count."""
    for _ in range(seconds):
        await asyncio.wait([task], timeout=1)
        if task.done():
            return True
    return False

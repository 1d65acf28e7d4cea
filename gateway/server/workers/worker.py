"""A worker's process: the same server as without workers, on connections that the supervisor hands it."""

import asyncio
import select
import shutil
import signal
import socket
import sys
import threading
from collections import deque
from contextlib import AsyncExitStack, suppress
from functools import partial
from ssl import SSLContext

import uvloop
from aiohttp import web

from gateway.backends.http import HttpClient
from gateway.backends.models.files import ModelFiles, load_tokenizer
from gateway.backends.models.folder import read_folder
from gateway.errors import ApiError, SetupError
from gateway.policy.loading.policy_set import PolicySet
from gateway.policy.question import SEAL_KEY
from gateway.server.background import start_background_task, watch_loop_lag
from gateway.server.http.listener import Listener, has_temporary_connection
from gateway.server.http.self_check import check_small_replies
from gateway.server.limits.admission import Admission
from gateway.server.limits.cgroup import memory_limit
from gateway.server.limits.counter import LimitCounter
from gateway.server.limits.memory import MemoryBudget
from gateway.server.process_setup import stop_signals, tune_interpreter
from gateway.server.routes import Routes
from gateway.server.startup import make_services
from gateway.server.telemetry.logs import configure_logging
from gateway.server.telemetry.metrics import Metrics
from gateway.server.workers import messages
from gateway.server.workers.connections import Kind, received_connections
from gateway.server.workers.logs import divert_common_events
from gateway.server.workers.metrics import keep_values_in
from gateway.server.workers.probing import SharedProbe
from gateway.server.workers.process import EXIT_SECONDS
from gateway.server.workers.shared_memory import SharedCounts

_SIGN_OF_LIFE_SECONDS = 5


class Worker:
    def __init__(self, setup: messages.Setup, channel: messages.Channel, stack: AsyncExitStack) -> None:
        """Build the server. Raises SetupError."""
        settings = setup.settings
        self._setup = setup
        self._channel = channel
        self._stack = stack
        self._loop = asyncio.get_running_loop()
        self._counts = counts = SharedCounts(setup.shared_directory)
        SEAL_KEY[:] = setup.seal_key
        keep_values_in(setup.shared_directory, setup.index)
        metrics = Metrics()
        log_output = configure_logging(
            settings.log_level,
            settings.log_format,
            metrics.dropped_lines.inc,
            is_terminal=setup.logs_to_terminal,
            divert=partial(divert_common_events, channel),
        )
        stack.callback(log_output.close)
        self._tls = setup.files.tls_context(settings, setup.shared_directory)
        self._policy_version = setup.policies.number
        policies = PolicySet(settings, setup.policies.texts)
        receiving = LimitCounter(counts.receiving_bytes, setup.index)
        serving = LimitCounter(counts.serving_bytes, setup.index)
        memory = MemoryBudget(settings.max_request_memory, memory_limit(), receiving, serving)
        admission = Admission(settings.max_requests, memory, LimitCounter(counts.requests, setup.index))
        client = HttpClient(settings.backend or "")
        self._probe = SharedProbe(settings, client, channel, setup.shared_directory)
        self._services = make_services(
            settings, metrics, policies, admission, self._probe, stack, workers=self
        )
        routes = Routes(self._services)
        self._listener = Listener(routes.handle, settings.client_timeout)
        self._metrics_listener = Listener(routes.handle_metrics_port, settings.client_timeout)
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self._scrapes: deque[asyncio.Future[bytes | None]] = deque()
        self._drain_wanted = stop_signals()
        self._all_drain = False

    async def run(self, connections: socket.socket) -> None:
        """Serve until drained, or until the supervisor closes the channel or ends."""
        await check_small_replies()
        self._start_serving(connections)
        tune_interpreter()
        self._report_serving()
        waits = [asyncio.create_task(self._follow_supervisor()), asyncio.create_task(self._drain_when_told())]
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()  # an unexpected error ends this worker, and the supervisor replaces it

    async def scrape(self) -> bytes:
        """Return the metrics of all workers."""
        answer: asyncio.Future[bytes | None] = self._loop.create_future()
        self._scrapes.append(answer)
        self._channel.send(messages.MetricsWanted())
        text = await asyncio.shield(answer)
        if text is None:
            raise ApiError(
                500, "turngate failed to read its metrics. Its log has the place.", code="internal_error"
            )
        return text

    def should_close(self, request: web.BaseRequest) -> bool:
        """Return whether this worker took the connection in place of one that is back by now."""
        return has_temporary_connection(request) and all(self._counts.is_accepting)

    def load_tokenizer(self, name: str) -> ModelFiles:
        """Parse the supervisor's copy of a tokenizer. If it has none, read one and pass it on."""
        if folder := self._setup.files.tokenizers.pop(name, None):  # needed once, and large
            return load_tokenizer(name, folder)
        folder = read_folder(name)
        files = load_tokenizer(name, folder)
        self._loop.call_soon_threadsafe(self._channel.send, messages.TokenizerRead(name, folder))
        return files

    def _start_serving(self, connections: socket.socket) -> None:
        services = self._services
        stack = self._stack
        metrics = services.metrics
        for name, listener in (("scrapers", self._metrics_listener), ("clients", self._listener)):
            stack.push_async_callback(listener.close)
            start_background_task(name, listener.watch, metrics, stack)
        start_background_task("backend", services.catalog.watch, metrics, stack)
        start_background_task("loop_lag", partial(watch_loop_lag, metrics), metrics, stack)
        start_background_task("sign_of_life", self._send_signs_of_life, metrics, stack)
        stack.callback(services.admission.end_all)
        connections.setblocking(False)
        self._loop.add_reader(connections, self._receive_connections, connections)
        stack.callback(self._loop.remove_reader, connections)

    def _receive_connections(self, source: socket.socket) -> None:
        for connection, kind in received_connections(source, self._count_closed):
            task = asyncio.create_task(self._serve(connection, kind))
            self._connection_tasks.add(task)
            task.add_done_callback(self._connection_tasks.discard)

    async def _serve(self, connection: socket.socket, kind: Kind) -> None:
        listener = self._listener
        tls: SSLContext | None = self._tls
        if Kind.METRICS_PORT in kind:
            listener = self._metrics_listener
            tls = None
        with suppress(OSError):  # the TLS handshake has failed, or the client has left
            await listener.serve(connection, tls, is_temporary=Kind.TEMPORARY in kind)
        self._count_closed()

    def _count_closed(self) -> None:
        self._counts.closed_connections[self._setup.index] += 1

    async def _follow_supervisor(self) -> None:
        while message := await self._channel.receive():
            match message:
                case messages.PolicyVersion():
                    self._services.policies.replace(message.texts)
                    self._policy_version = message.number
                    self._report_serving()
                case messages.ProbeOutcome():
                    self._probe.receive(message)
                case messages.MetricsText():
                    self._scrapes.popleft().set_result(message.text)
                case messages.Drain():
                    self._all_drain = True
                    self._drain_wanted.put_nowait(None)

    async def _send_signs_of_life(self) -> None:
        while True:
            await asyncio.sleep(_SIGN_OF_LIFE_SECONDS)
            self._report_serving()

    def _report_serving(self) -> None:
        self._channel.send(messages.Serving(self._policy_version))

    async def _drain_when_told(self) -> None:
        """Wait for the supervisor's word or a signal, and then until no request is left.

        When all workers drain, each serves until none has a request, as one process would.
        """
        await self._drain_wanted.get()
        seconds = None  # the supervisor ends a drain of all
        if not self._all_drain:
            self._channel.send(messages.Retiring())
            seconds = self._services.settings.drain_timeout
        admission = self._services.admission
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await admission.drain()
                    await self._listener.flush()
                    others_are_busy = self._all_drain and any(self._counts.requests)
                    if not admission and not others_are_busy:
                        return


async def _work(channel_socket: socket.socket, connections: socket.socket) -> None:
    channel = await messages.Channel.on(channel_socket)
    setup = await channel.receive()
    if not isinstance(setup, messages.Setup):
        return
    async with AsyncExitStack() as stack:
        try:
            worker = Worker(setup, channel, stack)
        except SetupError as error:
            channel.send(messages.StartFailed(str(error)))
            while await channel.receive():  # until the supervisor has read it
                pass
            return
        await worker.run(connections)


def _clean_up_if_orphaned(connections: socket.socket, shared_directory: str, *, wait: bool) -> None:
    """If the supervisor has been killed, remove its files, and end this process soon, even if it hangs."""
    poller = select.poll()
    poller.register(connections, select.POLLHUP)
    if poller.poll(None if wait else 0):
        signal.alarm(EXIT_SECONDS)
        shutil.rmtree(shared_directory, ignore_errors=True)


def _main(channel_descriptor: str, connections_descriptor: str, shared_directory: str) -> None:
    connections = socket.socket(fileno=int(connections_descriptor))
    clean_up = partial(_clean_up_if_orphaned, connections, shared_directory)
    # In a thread, since start-up blocks the event loop.
    threading.Thread(target=partial(clean_up, wait=True), name="supervisor", daemon=True).start()
    try:
        uvloop.run(_work(socket.socket(fileno=int(channel_descriptor)), connections))
    finally:
        clean_up(wait=False)


if __name__ == "__main__":
    _main(*sys.argv[1:])

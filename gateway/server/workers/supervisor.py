"""The supervisor's life cycle: start the workers, accept connections, drain."""

import asyncio
import socket
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from gateway.backends.http import HttpClient
from gateway.config import Settings
from gateway.server.background import start_background_task
from gateway.server.http.listener import listening_sockets
from gateway.server.http.tls import tls_context
from gateway.server.limits.cgroup import memory_limit
from gateway.server.limits.memory import MemoryBudget
from gateway.server.policies import Policies
from gateway.server.process_setup import raise_open_file_limit, stop_signals
from gateway.server.startup import require_model, url_of, with_embedded_model
from gateway.server.telemetry.logs import configure_logging, log
from gateway.server.telemetry.metrics import Metrics
from gateway.server.upstream.probe import BackendProbe
from gateway.server.workers.connections import Kind
from gateway.server.workers.pool import WorkerPool
from gateway.server.workers.shared_memory import shared_directory
from gateway.server.workers.startup_files import StartupFiles, with_copied_templates

_Ports = dict[Kind, list[socket.socket]]


async def supervise_workers(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, then drain. A second signal ends the drain."""
    require_model(settings)
    tls_context(settings)  # report a wrong certificate before a model is downloaded
    raise_open_file_limit(settings.max_requests)
    async with AsyncExitStack() as stack:
        metrics = Metrics()
        log_output = configure_logging(settings.log_level, settings.log_format, metrics.dropped_lines.inc)
        stack.callback(log_output.close)
        policies = Policies(settings, metrics)
        settings = with_embedded_model(settings, stack)
        ports = await _open_ports(settings, stack)
        files = StartupFiles.read(settings)
        client = HttpClient(settings.backend or "")
        stack.callback(client.close)
        directory = Path(stack.enter_context(shared_directory(settings.workers)))
        settings = with_copied_templates(settings, directory)
        probe = BackendProbe(settings, client)
        pool = WorkerPool(settings, files, policies, metrics, probe, log_output, directory)
        counts = pool.counts
        metrics.in_flight.set_function(lambda: sum(counts.requests))
        metrics.request_memory.set_function(lambda: sum(counts.receiving_bytes) + sum(counts.serving_bytes))

        signals = stop_signals()
        running = asyncio.create_task(pool.run())
        signalled = asyncio.create_task(signals.get())
        try:
            await _first_of(running, signalled, asyncio.create_task(pool.started.wait()))
            if pool.started.is_set():
                _accept(settings, ports, pool, metrics, stack)
                watch_policies = partial(policies.watch, pool.publish_policies)
                start_background_task("policies", watch_policies, metrics, stack)
                await _first_of(running, signalled)
                await _drain(settings, pool, running, signals)
        finally:
            pool.stop()
            await running


async def _open_ports(settings: Settings, stack: AsyncExitStack) -> _Ports:
    """Open the ports. Connections wait in the kernel until the workers have started."""
    ports = {Kind.PLAIN: await stack.enter_async_context(listening_sockets(settings.host, settings.port))}
    if settings.metrics_port:
        opening = listening_sockets(settings.host, settings.metrics_port)
        ports[Kind.METRICS_PORT] = await stack.enter_async_context(opening)
    return ports


def _accept(
    settings: Settings, ports: _Ports, pool: WorkerPool, metrics: Metrics, stack: AsyncExitStack
) -> None:
    for kind, sockets in ports.items():
        for each in sockets:
            start_background_task("accept", partial(pool.distributor.accept_from, each, kind), metrics, stack)
    url = url_of(settings, ports[Kind.PLAIN][0].getsockname()[1])
    memory = MemoryBudget(settings.max_request_memory, memory_limit())
    log.info("listening", url=url, backend=settings.backend, max_request_memory=memory.total)


async def _drain(
    settings: Settings, pool: WorkerPool, running: asyncio.Task[None], signals: asyncio.Queue[None]
) -> None:
    log.info("draining", in_flight=sum(pool.counts.requests))
    pool.drain()
    await _first_of(running, asyncio.create_task(signals.get()), seconds=settings.drain_timeout)
    log.info("stopping", ended_early=sum(pool.counts.requests))


async def _first_of(*tasks: asyncio.Task[object], seconds: float | None = None) -> None:
    await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

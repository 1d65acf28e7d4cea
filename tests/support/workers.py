"""The real command with `--workers`, and clients whose connection is known to be on one worker."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil

from tests.support.gateway import Gateway, eventually, gateway_process


@dataclass
class Workers:
    gateway: Gateway
    log: Path
    count: int
    stack: AsyncExitStack
    expected_faults: set = field(default_factory=set)  # events that may carry an exception

    def lines(self, event=None):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [line for line in lines if event in (None, line["event"])]

    def processes(self):
        return psutil.Process(self.gateway.process.pid).children()

    def client_ports(self, worker):
        port = int(self.gateway.url.rpartition(":")[2])
        connections = worker.net_connections("tcp")
        return {each.raddr.port for each in connections if each.raddr and each.laddr.port == port}

    async def connect(self):
        """Return a client with one kept-alive connection, and the worker that has it."""
        connector = aiohttp.TCPConnector(limit=1, keepalive_timeout=300)
        http = await self.stack.enter_async_context(
            aiohttp.ClientSession(self.gateway.url, connector=connector)
        )
        before = {worker: self.client_ports(worker) for worker in self.processes()}
        await (await http.get("/health")).read()
        [worker] = [worker for worker, ports in before.items() if self.client_ports(worker) - ports]
        return Gateway(self.gateway.url, http), worker

    async def one_client_each(self):
        """Return a client for each worker, by its process."""
        clients = {}
        for _ in range(20 * self.count):
            client, worker = await self.connect()
            clients.setdefault(worker, client)
            if len(clients) == self.count:
                return clients
        raise AssertionError("A worker got no connection.")

    async def replace(self, worker):
        """Kill a worker, and wait until its successor serves."""
        started = len(self.lines("worker_started"))
        worker.kill()
        await eventually(lambda: len(self.lines("worker_started")) > started, seconds=120)


@asynccontextmanager
async def workers_running(backend, folder, *flags, count=2, **spawn):
    log = folder / "log"
    flags = ("--backend", backend.url, "--tool-call-parser", "hermes", "--workers", count, *flags)
    async with gateway_process(*flags, log=log, **spawn) as gateway, AsyncExitStack() as stack:
        workers = Workers(gateway, log, count, stack)
        yield workers
        if gateway.process.returncode is None:
            gateway.process.terminate()
            assert await asyncio.wait_for(gateway.process.wait(), 60) == 0, log.read_text()
    faults = [line for line in workers.lines() if "exception" in line or line["event"] == "library_message"]
    assert not [line for line in faults if line["event"] not in workers.expected_faults]

"""Everything that is costly, all at once, through a real turngate process under a memory watchdog.

    python -m stress.overload [--seconds 90] [--scale 1] [--workers 1] [--tokenizer REPO|DIR]

Nobody reads the gateway's log. Prints its figures as JSON, and exits 1 if the process passed its limit,
a request got neither its answer nor a 503, or `/health` was late.
"""

import argparse
import asyncio
import base64
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import psutil
import uvloop

from gateway.server.limits.memory import MemoryBudget
from tests.support.backend import DONE, Backend, open_stream
from tests.support.faults import CHAT, Flood, chat_body, event, request_bytes, token_settings, wire
from tests.support.gateway import TURNGATE, Gateway, eventually, free_port
from tests.support.prompts import assistant, user

MIB = 2**20
LIMIT = 2048 * MIB  # the manifests'
RESET_PEAK = "5"  # see proc_pid_clear_refs(5)
CONTEXT = 2**20
GENERATION_SECONDS = 2
ARRIVAL_SECONDS = 5  # over which the clients start
# The clients and the backend stand in for other machines, so they must not take an event loop's core.
CLIENTS_NICENESS = 5
CLIENTS = {"small": 16, "unique": 16, "image": 28, "too_long": 4, "rollout": 8, "slow_reader": 200}


class ForgetfulBackend(Backend):
    """Keeps and decodes nothing, so that the cores are left to the gateway."""

    async def _handle(self, request):
        self.seen.clear()
        if request.method != "POST" or not request.path.endswith("completions"):
            return await super()._handle(request)
        while await request.content.readany():
            pass
        body = {"messages": []} if request.path == CHAT else {}
        kind = request.headers["x-kind"]
        if kind == "slow_reader":
            return await Flood("x" * 2**16)(request, body)
        await asyncio.sleep(0.1 if kind == "small" else GENERATION_SECONDS)
        response = await open_stream(request)
        await response.write(event(body, request.headers["x-request-id"], "stop") + DONE)
        return response


class Crowd:
    """Clients of each kind, each of which asks again and again."""

    def __init__(self, gateway, scale):
        self.outcomes = defaultdict(Counter)
        self._gateway = gateway
        self._scale = scale
        self._dice = dice = random.Random(0)
        self._words = [dice.randbytes(dice.randint(1, 3)).hex() for _ in range(5000)]
        image = "data:image/png;base64," + base64.b64encode(dice.randbytes(int(7.5 * MIB * scale))).decode()
        images = [{"type": "image_url", "image_url": {"url": image}}] * 3
        ids = [dice.randrange(257, 300) for _ in range(int(64_000 * scale))]
        rollout = [user("Go.")]
        for turn in range(1, 51):
            echoed = {"prompt_token_ids": ids[: len(ids) * turn // 50], "generation_token_ids": ids[:20]}
            rollout += [assistant("Yes.", **echoed), user("Go on.")]
        self._bodies = {
            "small": chat_body(stream=True),
            "image": chat_body(stream=True, messages=[user(images)]),
            "too_long": chat_body(stream=True, model="t", messages=[user(self._prose(1_500_000))]),
            "rollout": chat_body(stream=True, model="t", messages=rollout),
        }

    async def run(self, seconds):
        until = time.monotonic() + seconds
        counts = {kind: max(round(count * self._scale), 2) for kind, count in CLIENTS.items()}
        await asyncio.gather(*(self._client(kind, until) for kind in CLIENTS for _ in range(counts[kind])))

    async def _client(self, kind, until):
        await asyncio.sleep(self._dice.uniform(0, ARRIVAL_SECONDS * self._scale))
        while time.monotonic() < until:
            try:
                async with asyncio.timeout(180):
                    outcome = await (self._read_slowly(until) if kind == "slow_reader" else self._ask(kind))
            except Exception as error:
                outcome = f"wrong: {error!r:.200}"
            self.outcomes[kind][outcome] += 1
            if outcome != "answered":
                await asyncio.sleep(1)  # as `Retry-After` asks

    async def _ask(self, kind):
        name = self._dice.randbytes(8).hex()
        body = self._bodies.get(kind) or chat_body(
            stream=True, model="t", messages=[user(self._prose(20_000))]
        )
        headers = {"x-kind": kind, "x-request-id": name, "content-length": str(len(body))}
        reply = await self._gateway.post(in_pieces(body), headers=headers)
        if reply.status == 503 and "retry-after" in reply.headers:
            return "503"
        if kind == "too_long":
            assert reply.error["code"] == "context_length_exceeded", reply.text
        else:
            assert reply.said.content == name, reply.text
        return "answered"

    async def _read_slowly(self, until):
        sent = request_bytes(CHAT, self._bodies["small"], x_kind="slow_reader")
        async with wire(self._gateway, sent) as client:
            status, _ = await client.head()
            if status == 503:
                return "503"
            while time.monotonic() < until:
                data = await client.read(2**14)
                assert data
                assert b'"error"' not in data, data[-300:]
                await asyncio.sleep(1)
        return "answered"

    def _prose(self, words):
        return " ".join(self._dice.choices(self._words, k=int(words * self._scale)))


async def in_pieces(body):
    """Given a whole body, aiohttp would copy it, and so take much of a core from the gateway."""
    for start in range(0, len(body), MIB):
        yield memoryview(body)[start : start + MIB]


def watch(pid, url, peak_memory, longest_wait):
    """Ask for `/health`, and kill the gateway at the limit. It has a process, so no client can delay it."""
    gateway = psutil.Process(pid)
    processes = [gateway, *gateway.children()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while peak_memory.value <= LIMIT:
        began = time.monotonic()
        direct.open(f"{url}/health", timeout=60).close()
        longest_wait.value = max(longest_wait.value, time.monotonic() - began)
        peak_memory.value = max(peak_memory.value, sum(map(peak_of, processes)))
        time.sleep(0.02)
    gateway.kill()


def peak_of(process):
    """Return the peak since the last look, where Linux knows it.

    Workers share one budget, so each has its highest peak at another time. Those must not be added up.
    """
    with suppress(OSError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        Path(f"/proc/{process.pid}/clear_refs").write_text(RESET_PEAK)
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return process.memory_info().rss


@asynccontextmanager
async def gateway_with_blocked_log(backend, options, folder):
    tokens = token_settings(folder)
    if options.tokenizer:
        tokens["tokenizer"] = options.tokenizer
    settings = {
        "backend": backend.url,
        "port": free_port(),
        "tool_call_parser": "hermes",
        "policy": "strict-tools",
        "workers": options.workers,
        "max_request_memory": int(MemoryBudget(None, LIMIT).total * options.scale),  # as in a container
        "models": {"t": tokens},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    unread, log = os.pipe()
    os.set_blocking(log, False)
    with suppress(BlockingIOError):
        while os.write(log, b"\n" * 4096):
            pass
    os.set_blocking(log, True)
    command = (*TURNGATE, "serve", "--config", folder / "config.yaml")
    process = await asyncio.create_subprocess_exec(*command, stderr=log)
    url = f"http://127.0.0.1:{settings['port']}"
    try:
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http:

            async def is_ready():
                assert process.returncode is None, "the gateway did not start"
                with suppress(aiohttp.ClientError):
                    return (await http.get("/ready")).ok

            await eventually(is_ready, seconds=120)
            yield Gateway(url, http, process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        os.close(unread)
        os.close(log)


async def measure(gateway, options):
    crowd = Crowd(gateway, options.scale)
    processes = multiprocessing.get_context("spawn")
    peak_memory, longest_wait = processes.Value("d"), processes.Value("d")
    watchdog = processes.Process(
        target=watch, args=(gateway.process.pid, gateway.url, peak_memory, longest_wait)
    )
    watchdog.start()
    os.nice(CLIENTS_NICENESS)
    try:
        at_start = await eventually(lambda: peak_memory.value, seconds=60)
        await crowd.run(options.seconds)
        watched_throughout = watchdog.is_alive()
    finally:
        watchdog.kill()
    with suppress(ProcessLookupError):
        gateway.process.terminate()
    outcomes = crowd.outcomes
    checks = {
        "the memory limit was passed": peak_memory.value <= LIMIT,
        "/health failed": watched_throughout,
        "/health was late": longest_wait.value <= options.health_seconds,
        "a request went wrong": all(set(each) <= {"answered", "503"} for each in outcomes.values()),
        "some kind was never served": all(outcomes[kind]["answered"] for kind in CLIENTS),
        "a small request was turned away": not outcomes["small"]["503"],
        "the exit was not clean": await asyncio.wait_for(gateway.process.wait(), 30) == 0,
    }
    return {
        "requests": outcomes,
        "start_mib": round(at_start / MIB),
        "peak_mib": round(peak_memory.value / MIB),
        "longest_health_ms": round(longest_wait.value * 1000),
        "problems": [problem for problem, holds in checks.items() if not holds],
    }


async def main(options, folder):
    backend = ForgetfulBackend()
    backend.models = ["m", "t"]
    backend.context_length = int(CONTEXT * options.scale)
    await backend.start()
    try:
        async with gateway_with_blocked_log(backend, options, folder) as gateway:
            figures = await measure(gateway, options)
    finally:
        await backend.stop()
    print(json.dumps(figures, indent=1))
    return bool(figures["problems"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--scale", type=float, default=1, help="of sizes, clients and --max-request-memory")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--health-seconds", type=float, default=0.25)
    parser.add_argument("--tokenizer", help="a real one, in place of the tests' own")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(uvloop.run(main(parser.parse_args(), Path(scratch))))

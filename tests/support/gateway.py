"""A running gateway, in this process or in its own, and a client that is strict about what it gets."""

import asyncio
import json
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from gateway.config import Settings
from gateway.server.app import running

TURNGATE = (sys.executable, "-m", "gateway")
USER = [{"role": "user", "content": "Go on."}]


def tool(name, **properties):
    schemas = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": schemas}},
    }


def hermes(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Said:
    """One choice, the same whether it came whole or streamed."""

    content: str | None = None
    reasoning: str | None = None
    calls: list = field(default_factory=list)  # of (name, decoded arguments)
    finish: str | None = None


@dataclass
class Reply:
    status: int
    headers: dict
    text: str
    events: list  # the chunks of a stream, or the one whole body

    @property
    def error(self):
        return self.events[-1].get("error") if self.events else None

    @property
    def usage(self):
        return self.events[-1].get("usage")

    @property
    def said(self):
        assert self.error is None, self.error
        [only] = self.choices
        return only

    @property
    def choices(self):
        """Also of a stream that ended in an error."""
        parts = {}
        for choice in (choice for event in self.events for choice in event.get("choices", ())):
            parts.setdefault(choice["index"], []).append(choice)
        return [_fold(parts[index]) for index in sorted(parts)]


def _fold(parts):
    deltas = [part.get("message") or part["delta"] for part in parts]
    assert [delta.get("role") for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
    assert not any(part["finish_reason"] for part in parts[:-1])
    said, calls = Said(finish=parts[-1]["finish_reason"]), []
    for delta in deltas:
        if delta.get("content") is not None:
            said.content = (said.content or "") + delta["content"]
        if reasoning := delta.get("reasoning") or delta.get("reasoning_content"):
            said.reasoning = (said.reasoning or "") + reasoning
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                assert (call["type"], call.get("index", len(calls))) == ("function", len(calls))
                calls.append([call["function"]["name"], ""])
            calls[call.get("index", -1)][1] += call["function"]["arguments"]
    said.calls = [(name, json.loads(text) if said.finish else text) for name, text in calls]
    return said


@dataclass
class Gateway:
    url: str
    http: aiohttp.ClientSession
    process: asyncio.subprocess.Process | None = None

    async def post(self, body, path="/v1/chat/completions", headers=None):
        data = body if isinstance(body, bytes | AsyncIterator) else json.dumps(body).encode()
        async with self.http.post(path, data=data, headers=headers) as response:
            text = await response.text()
        if response.content_type == "text/event-stream":
            lines = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
            events = [json.loads(line) for line in lines if line != "[DONE]"]
        else:
            events = [json.loads(text)]
        return Reply(response.status, response.headers, text, events)

    async def chat(self, headers=None, **fields):
        return await self.post({"model": "m", "messages": USER, **fields}, headers=headers)

    async def both(self, **fields):
        """The choice that a whole and a streamed reply agree on."""
        whole, streamed = await self.chat(**fields), await self.chat(stream=True, **fields)
        assert whole.said == streamed.said
        return whole.said

    async def readiness(self):
        async with self.http.get("/ready") as response:
            return response.status

    async def metric(self, name, **labels):
        """The sum of the samples of `turngate_NAME` that have these labels."""
        async with self.http.get("/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        samples = [
            sample for family in families for sample in family.samples if sample.name == f"turngate_{name}"
        ]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@asynccontextmanager
async def gateway_here(**settings):
    """Logs go to this process's stderr."""
    async with running(Settings(**{"port": 0, **settings})) as url, _session(url) as http:
        yield Gateway(url, http)


@asynccontextmanager
async def gateway_process(*flags, log, wait_for="/ready", tls=None, **spawn):
    """The real command. `log` is the path of a file for its output, and `tls` a client's context."""
    port = free_port()
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
    with log.open("wb") as sink:
        command = [*TURNGATE, "serve", "--port", str(port), *map(str, flags)]
        process = await asyncio.create_subprocess_exec(*command, stdout=sink, stderr=sink, **spawn)
    try:
        async with _session(url, tls) as http:

            async def answers():
                assert process.returncode is None, log.read_text()
                with suppress(aiohttp.ClientError):
                    async with http.get(wait_for) as response:
                        return response.status == 200

            await eventually(answers, seconds=300)
            yield Gateway(url, http, process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def eventually(check, seconds=10):
    """Wait until `check`, plain or async, gives something true."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)


def _session(url, tls=None):
    return aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0, ssl=tls or True))

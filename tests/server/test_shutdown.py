"""SIGTERM, sent to the real command."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import pytest

from tests.support.faults import (
    CALL,
    CHAT,
    END,
    TOOLS,
    Flood,
    Generation,
    chat_body,
    request_bytes,
    token_settings,
    wire,
)
from tests.support.gateway import eventually, gateway_process

# One process serves both modes, since starting it is most of each test's time.
TURNS = [
    {"model": model, "stream": stream, "tools": TOOLS} for model in ("m", "t") for stream in (True, False)
]


@pytest.fixture
def start(backend, tmp_path):
    @asynccontextmanager
    async def started(*flags):
        config = tmp_path / "config.yaml"
        settings = {"backend": backend.url, "tool_call_parser": "hermes"}
        config.write_text(json.dumps(settings | {"models": {"t": token_settings(tmp_path)}}))
        async with gateway_process("--config", config, *flags, log=tmp_path / "log") as gateway:
            yield gateway
            assert await asyncio.wait_for(gateway.process.wait(), 30) == 0
        lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
        assert not [line for line in lines if line["event"] == "library_message"]

    return started


async def begin_drain(gateway, number=signal.SIGTERM):
    async def is_draining():
        return (await gateway.http.get("/ready")).status == 503

    gateway.process.send_signal(number)
    await eventually(is_draining)


async def test_running_turns_finish_and_so_do_latecomers(start, backend):
    backend.say(generation := Generation(CALL, rest=""))
    async with start() as gateway, wire(gateway), wire(gateway, b"POST /v1/ch"):
        turns = [asyncio.create_task(gateway.chat(**fields)) for fields in TURNS]
        await eventually(lambda: generation.started == len(turns))
        await begin_drain(gateway)
        assert (await gateway.http.get("/health")).status == 200
        turns.append(asyncio.create_task(gateway.chat(tools=TOOLS)))
        await eventually(lambda: generation.started == len(turns))
        generation.go.set()
        replies = await asyncio.gather(*turns)
        assert [reply.said.calls for reply in replies] == [[("get_tide", {"port": "Brest"})]] * len(turns)
        assert replies[-1].headers["connection"] == "close"


@pytest.mark.parametrize("by", ["the-timeout", "a-second-signal"])
async def test_the_rest_end_with_an_error(start, backend, by):
    backend.say(flood := Flood(), generation := Generation(CALL))
    backend.routes["/v1/embeddings"] = relayed = Generation()
    async with (
        start("--drain-timeout", 0.1 if by == "the-timeout" else 300) as gateway,
        wire(gateway, request_bytes(CHAT, chat_body(stream=True))),
    ):
        await flood.until_blocked()
        turns = [asyncio.create_task(gateway.chat(**fields)) for fields in TURNS]
        turns.append(asyncio.create_task(gateway.post({}, "/v1/embeddings")))
        await eventually(lambda: generation.started + relayed.started == len(turns))
        if by == "a-second-signal":
            await begin_drain(gateway, signal.SIGINT)
        gateway.process.terminate()
        for reply in await asyncio.gather(*turns):
            assert reply.error["code"] == "shutting_down"
            assert reply.status == (200 if reply.headers["content-type"] == "text/event-stream" else 503)
            assert all(not said.calls and not said.finish for said in reply.choices)
        await eventually(lambda: generation.stopped + relayed.stopped == len(turns) and flood.stopped)
        await asyncio.wait_for(gateway.process.wait(), 30)


async def test_slow_readers_get_the_ends_of_their_replies(start, backend):
    backend.say(flood := Flood(), "x" * 30_000)
    async with start() as gateway, wire(gateway, request_bytes(CHAT, chat_body(stream=True))) as streamed:
        await flood.until_blocked()
        # These replies wait in the gateway after their turns have ended.
        async with wire(gateway, request_bytes(CHAT, chat_body()) * 20) as whole:
            await eventually(lambda: len(backend.requests) > 5)
            await begin_drain(gateway)
            flood.enough = True
            body = await streamed.until(b"\r\n" + END)
            assert body.count(b"xx") * 2 == flood.pieces * len(flood.PIECE)
            assert b"error" not in body
            for _ in range(20):
                assert (await gateway.http.get("/ready")).status == 503
            assert [(await whole.reply())[0] for _ in range(5)] == [200] * 5

"""Backends that misbehave, and a client that is a bare socket. Both modes get the same scripts."""

import asyncio
import json
import socket
import struct
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import pytest

from tests.support.backend import DONE, chunk, open_stream, sse, text_chunk
from tests.support.gateway import USER, eventually, hermes, tool
from tests.support.prompts import definition
from tests.support.templates import CHATML, CHATML_TOKENS

CHAT = "/v1/chat/completions"
TOOLS = [tool("get_tide", port="string")]
CALL = hermes("get_tide", port="Brest")

streamed_and_whole = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


def token_settings(folder):
    (folder / "tokenizer.json").write_text(definition())
    config = {"chat_template": CHATML, "eos_token": "<|im_end|>", "extra_special_tokens": CHATML_TOKENS}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return {"mode": "tokens", "tokenizer": str(folder), "reasoning_parser": "none"}


def event(body, text, finish=None):
    """One event on the route that `body` was sent to."""
    return chunk({"content": text}, finish) if "messages" in body else text_chunk(text, finish)


def whole_reply(body, text, finish="stop"):
    said = {"message": {"role": "assistant", "content": text}} if "messages" in body else {"text": text}
    return json.dumps({"choices": [{"index": 0, **said, "finish_reason": finish}]}).encode()


def reset(transport):
    no_linger = struct.pack("ii", 1, 0)
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    transport.abort()


async def forever():
    await asyncio.Event().wait()


def raw(data, then="close"):
    """A script entry or route that writes these very bytes, then does "close", "reset" or "wait"."""

    async def entry(request, body=None):
        transport = request.transport
        transport.write(data(body) if callable(data) else data)
        if then == "reset":
            await eventually(lambda: not transport.get_write_buffer_size())
            reset(transport)
        elif then == "close":
            transport.close()
        await forever()

    return entry


def head(content_type, framing=b"transfer-encoding: chunked", status=b"200 OK"):
    return b"HTTP/1.1 %s\r\ncontent-type: %s\r\n%s\r\n\r\n" % (status, content_type, framing)


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""


END = b"0\r\n\r\n"


def after_a_call(streamed, whole, then="close", text="Wait. " + CALL):
    """The model has written a whole call when the fault comes.

    `streamed` is the bytes that follow in the chunked body; `whole` spoils the bytes of a whole reply.
    """

    def data(body):
        if body.get("stream"):
            return head(b"text/event-stream") + framed(event(body, text)) + streamed
        return head(b"application/json") + whole(whole_reply(body, text))

    return raw(data, then)


def _half(reply):
    return framed(reply[: len(reply) // 2])


def faults(text="Wait. " + CALL):
    """By name: a script entry, and the code that the client must get. `text` is quoted wherever it can be."""
    error = {"error": {"message": f"Engine died at: {text}", "code": 500}}
    quoted, json_type = text.encode(), b"application/json"
    broke, garbage, failed = "backend_broke_off", "backend_garbage", "backend_failed"

    def late(streamed, whole, then="close"):
        return after_a_call(streamed, whole, then, text)

    def instead(streamed, whole):
        return late(framed(streamed) + END, lambda _: framed(whole) + END)

    def finishing(reason):
        def data(body):
            if body.get("stream"):
                return head(b"text/event-stream") + framed(event(body, text, reason) + DONE) + END
            return head(json_type) + framed(whole_reply(body, text, reason)) + END

        return raw(data)

    return {
        "closes-at-once": (raw(b""), broke),
        "resets-at-once": (raw(b"", "reset"), broke),
        "cuts-its-head": (raw(b"HTTP/1.1 200 OK\r\ncontent-"), broke),
        "is-not-http": (raw(b"SSH-2.0 " + quoted + b"\r\n", "wait"), garbage),
        "endless-head": (raw(b"HTTP/1.1 200 OK\r\nx: " + b"x" * 2**17, "wait"), garbage),
        "status-500": (raw(head(json_type, status=b"500 X") + framed(quoted) + END), failed),
        "html": (raw(head(b"text/html") + framed(b"<p>" + quoted) + END), garbage),
        "closes": (late(b"", _half), broke),
        "resets": (late(b"", _half, "reset"), broke),
        "cuts-an-event": (late(framed(b'data: {"choices": [{"ind'), framed), broke),
        "bad-chunk": (late(b"zz\r\n", lambda reply: _half(reply) + b"zz\r\n", "wait"), garbage),
        "endless-trailer": (
            late(b"0\r\nx: " + b"x" * 2**19, lambda reply: _half(reply) + b"0\r\nx: " + b"x" * 2**19, "wait"),
            garbage,
        ),
        "no-finish-reason": (finishing(None), broke),
        "aborts": (finishing("abort"), "backend_aborted"),
        "error-event": (instead(sse(error) + DONE, json.dumps(error).encode()), failed),
        "error-event-alone": (instead(sse(error), json.dumps(error).encode()), failed),
        "not-json": (instead(b"data: {" + quoted[:20] + b"\n\n", b"{" + quoted), garbage),
        "not-utf-8": (instead(b'data: "\xff"\n\n', b'"\xff"'), garbage),
        "wrong-shape": (instead(sse({"choices": [text]}), json.dumps({"choices": [text]}).encode()), garbage),
    }


class Generation:
    """A script entry or route that says `text`, then waits for `go`. `stopped` counts closed requests."""

    def __init__(self, text=None, rest="Done."):
        self.text, self.rest = text, rest
        self.go = asyncio.Event()
        self.started = self.stopped = 0

    async def __call__(self, request, body=None):
        body = body or {"stream": True}
        self.started += 1
        try:
            response = None
            if self.text is not None and body.get("stream"):
                response = await open_stream(request)
                await response.write(event(body, self.text))
            await self.go.wait()
        except asyncio.CancelledError:
            self.stopped += 1
            raise
        if body.get("stream"):
            response = response or await open_stream(request)
            await response.write(event(body, self.rest, "stop") + DONE)
        else:
            response = await open_stream(request, **{"content-type": "application/json"})
            await response.write(whole_reply(body, (self.text or "") + self.rest))
        return response


class Flood:
    """A script entry or route that streams as fast as it is read, until `enough` is set."""

    PIECE = "x" * 8192

    def __init__(self, start=""):
        self.start = start
        self.pieces = self.stopped = 0
        self.enough = False
        self._transport = None

    @property
    def is_blocked(self):
        return bool(self._transport) and self._transport.get_write_buffer_size() > 2**16

    async def until_blocked(self):
        """Blocked, and so far with no progress in several looks."""
        seen = []

        def stands_still():
            seen.append(self.pieces)
            return self.is_blocked and seen[-5:] == [self.pieces] * 5

        await eventually(stands_still, seconds=15)

    async def __call__(self, request, body=None):
        body, self._transport = body or {}, request.transport
        response = await open_stream(request)
        try:
            await response.write(event(body, self.start))
            piece = event(body, self.PIECE)
            while not self.enough:
                self.pieces += 1
                await response.write(piece)
                await asyncio.sleep(0)
        except (asyncio.CancelledError, ConnectionError):
            self.stopped += 1
            raise asyncio.CancelledError from None
        await response.write(event(body, "", "stop") + DONE)
        return response


def request_bytes(target, body=b"", method="POST", version="1.1", **headers):
    """A header's name is given with underscores. None leaves one out."""
    headers = {"host": "gateway", "content_length": len(body)} | headers
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"{method} {target} HTTP/{version}\r\n{''.join(lines)}\r\n".encode("latin-1") + body


def chat_body(**fields):
    return json.dumps({"model": "m", "messages": USER, **fields}).encode()


@dataclass
class Wire:
    """A client that reads only when told to."""

    socket: socket.socket
    received: bytes = b""

    async def send(self, data):
        await asyncio.get_running_loop().sock_sendall(self.socket, data)

    async def read(self, size=2**20):
        async with asyncio.timeout(15):
            return await asyncio.get_running_loop().sock_recv(self.socket, size)

    async def until(self, marker):
        """Takes all up to and including `marker`."""
        data, searched = bytearray(self.received), 0
        while (at := data.find(marker, searched)) < 0:
            searched = max(len(data) - len(marker), 0)
            more = await self.read()
            assert more, f"closed before {marker!r}: {data[-300:]!r}"
            data += more
        end = at + len(marker)
        self.received = bytes(data[end:])
        return bytes(data[:end])

    async def rest(self):
        """Raises ConnectionResetError if the connection is reset, and not closed."""
        pieces, self.received = [self.received], b""
        while more := await self.read():
            pieces.append(more)
        return b"".join(pieces)

    async def until_dropped(self):
        with suppress(ConnectionResetError):
            await self.rest()

    async def head(self):
        """The status, and the headers by their names in lower case."""
        first, *lines = (await self.until(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
        pairs = (line.partition(":") for line in lines)
        return int(first.split()[1]), {name.lower(): value.strip() for name, _, value in pairs}

    async def reply(self):
        """The status, headers and body of a reply that has a length."""
        status, headers = await self.head()
        length = int(headers["content-length"])
        while len(self.received) < length:
            more = await self.read()
            assert more
            self.received += more
        body, self.received = self.received[:length], self.received[length:]
        return status, headers, body


@asynccontextmanager
async def wire(gateway, data=b""):
    with socket.socket() as connection:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        address = "127.0.0.1", int(gateway.url.rpartition(":")[2])
        await asyncio.get_running_loop().sock_connect(connection, address)
        client = Wire(connection)
        await client.send(data)
        yield client


async def exchange(gateway, data):
    async with wire(gateway, data) as client:
        return await client.reply()


async def until_at_rest(gateway):
    async def is_at_rest():
        return await gateway.metric("requests_in_flight") == 0

    await eventually(is_at_rest)

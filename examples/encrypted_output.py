"""Parse model output that only the client can read. Needs the package `cryptography`.

    python examples/encrypted_output.py

A stand-in model server encrypts two fixed outputs to the client's key. turngate, with both parsers `none`,
passes on the ciphertext and the key headers. The client decrypts, and then parses with the library.

The keys are not authenticated here. A real client checks the server's key, by attestation for example.
"""

import asyncio
import json
import socket
import sys
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import gateway
from gateway.library import Delta

CLIENT_KEY, SERVER_KEY = "x-client-public-key", "x-server-public-key"
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}}}
REQUEST = {
    "model": "sealed",
    "n": 2,
    "messages": [{"role": "user", "content": "When is high water in Oban?"}],
    "tools": [{"type": "function", "function": {"name": "tide", "parameters": PARAMETERS}}],
}
OUTPUTS = [
    '<think>I need the table.</think><tool_call>{"name": "tide", "arguments": {"port": "Oban"}}</tool_call>',
    "<think>I know this one.</think>At noon.",
]


class Keys:
    """One side's keys, for one request."""

    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw().hex()

    def channel(self, peer: str, choice: int) -> "Channel":
        secret = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(peer)))
        return Channel(HKDF(SHA256(), 32, salt=None, info=f"choice {choice}".encode()).derive(secret))


class Channel:
    """Seals or opens the pieces of one choice. The nonce counts them, so they cannot be reordered."""

    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)
        self._count = 0

    def seal(self, text: str) -> str:
        return b64encode(self._cipher.encrypt(self._next_nonce(), text.encode(), None)).decode()

    def open(self, sealed: str | None) -> str:
        return self._cipher.decrypt(self._next_nonce(), b64decode(sealed), None).decode() if sealed else ""

    def _next_nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)


# The client


class ByteTokenizer:
    """In place of the model's own tokenizer, which would also count reasoning tokens correctly."""

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def get_vocab(self) -> dict[str, int]:
        return {}


PARSER = gateway.get_parser("hermes", "qwen3", enable_auto_tools=True)


def new_summary() -> dict[str, Any]:
    return {"reasoning": "", "content": "", "calls": [], "finish_reason": None}


def add(summary: dict[str, Any], part: gateway.ParsedMessage | Delta) -> None:
    summary["reasoning"] += part.reasoning or ""
    summary["content"] += part.content or ""
    summary["calls"] += [[call.function.name, call.function.arguments] for call in part.tool_calls]


async def ask_whole(http: aiohttp.ClientSession) -> list[dict[str, Any]]:
    keys, parser = Keys(), gateway.build_parser(PARSER, ByteTokenizer())
    assert parser is not None
    request = parser.adjust_request(REQUEST)
    async with http.post("/v1/chat/completions", json=request, headers={CLIENT_KEY: keys.public}) as response:
        response.raise_for_status()
        choices = (await response.json())["choices"]
    summaries = []
    for choice in choices:
        text = keys.channel(response.headers[SERVER_KEY], choice["index"]).open(choice["message"]["content"])
        message = gateway.parse_message(parser, request, text, choice["finish_reason"])
        reason = gateway.tool_call_finish_reason(choice["finish_reason"], message.tools_called, None)
        summaries.append(new_summary() | {"finish_reason": reason})
        add(summaries[-1], message)
    return summaries


async def ask_streamed(http: aiohttp.ClientSession) -> list[dict[str, Any]]:
    keys, parser = Keys(), gateway.StreamingParser(PARSER, ByteTokenizer())
    request = REQUEST | {"stream": True, "skip_special_tokens": False}
    summaries = [new_summary() for _ in OUTPUTS]
    async with http.post("/v1/chat/completions", json=request, headers={CLIENT_KEY: keys.public}) as response:
        response.raise_for_status()
        channels = [keys.channel(response.headers[SERVER_KEY], index) for index in range(len(summaries))]
        async for line in response.content:
            event = json.loads(line[6:]) if line.startswith(b"data: {") else {"choices": []}
            if "error" in event:
                raise RuntimeError(event["error"]["message"])
            for choice in event["choices"]:
                index, reason = choice["index"], choice["finish_reason"]
                text = channels[index].open(choice["delta"].get("content"))
                if delta := parser.delta_for_choice(request, index, text, finished=reason):
                    add(summaries[index], delta)
                summaries[index]["finish_reason"] = parser.finish_reason(request, index, reason)
    return summaries


# The stand-in model server


async def complete(request: web.Request) -> web.StreamResponse:
    keys = Keys()
    channels = [keys.channel(request.headers[CLIENT_KEY], index) for index in range(len(OUTPUTS))]
    head, headers = {"id": "chatcmpl-1", "created": 0, "model": "sealed"}, {SERVER_KEY: keys.public}
    if not (await request.json()).get("stream"):
        messages = [
            {"role": "assistant", "content": channels[n].seal(text)} for n, text in enumerate(OUTPUTS)
        ]
        choices = [{"index": n, "message": said, "finish_reason": "stop"} for n, said in enumerate(messages)]
        return web.json_response({**head, "object": "chat.completion", "choices": choices}, headers=headers)

    response = web.StreamResponse(headers={"content-type": "text/event-stream", **headers})
    await response.prepare(request)
    for start in range(0, max(map(len, OUTPUTS)), 5):
        for index, text in enumerate(OUTPUTS):
            if piece := text[start : start + 5]:
                reason = None if text[start + 5 :] else "stop"
                delta = {"content": channels[index].seal(piece)}
                chunk = {**head, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]}
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
    await response.write(b"data: [DONE]\n\n")
    return response


async def list_models(_: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "sealed", "owned_by": "vllm"}]})


@asynccontextmanager
async def model_server() -> AsyncIterator[str]:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete)])
    app.add_routes([web.get(path, list_models) for path in ("/v1/models", "/health")])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


# The gateway between them


@asynccontextmanager
async def turngate(backend: str) -> AsyncIterator[aiohttp.ClientSession]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--backend {backend} --port {port} --tool-call-parser none --reasoning-parser none"
    command = [sys.executable, "-m", "gateway", "serve", *flags.split()]
    process = await asyncio.create_subprocess_exec(*command, stdout=sys.stderr)
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
            async with asyncio.timeout(60):
                while process.returncode is None and not await is_ready(http):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
            yield http
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def is_ready(http: aiohttp.ClientSession) -> bool:
    with suppress(aiohttp.ClientConnectionError):
        async with http.get("/ready") as response:
            return response.ok
    return False


async def main() -> None:
    async with model_server() as backend, turngate(backend) as http:
        print(json.dumps({"whole": await ask_whole(http), "streamed": await ask_streamed(http)}, indent=2))


if __name__ == "__main__":
    asyncio.run(main())

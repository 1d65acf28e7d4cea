"""Reads a request's body and sends a non-streamed reply, each within its limits of size, time and memory."""

import asyncio
import io
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from gateway import jsontext
from gateway.config import Settings
from gateway.errors import ApiError, bad_request
from gateway.jsontext import Json
from gateway.server.http.listener import MAX_UNSENT_BYTES
from gateway.server.http.stream import SmallReply, open_response
from gateway.server.limits.costs import PER_REQUEST, json_cost
from gateway.server.limits.large_json import MalformedJsonError, loads_in_slices
from gateway.server.limits.memory import CLAIM
from gateway.server.limits.pacing import LARGE_BYTES, Pacer, slices_of

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_FITS_SOCKET_BUFFER = 2**15
_UNRESERVED_BYTES = 2**16  # this much of a body is read without reserving memory
# Errors that would recur. SDKs retry after any 5xx, and the model would generate the whole reply again.
_NOT_RETRYABLE = frozenset({"held_limit_exceeded"})
_DISCARD_SECONDS = 2

Receiver = Callable[[bytes], None]  # is given each piece of a body as it arrives


def _ignore(_: bytes) -> None:
    pass


async def read_body(request: web.BaseRequest, settings: Settings) -> bytes:
    """Read a body that is passed on as it is."""
    body = await _receive(request, settings, _ignore)
    await CLAIM.get().reserve_request_memory(PER_REQUEST + len(body))
    return body


async def read_json(request: web.BaseRequest, settings: Settings, receiver: Receiver = _ignore) -> Any:
    """Read a body, reserve the memory that serving it will take, and decode it."""
    body = await _receive(request, settings, receiver)
    if len(body) > settings.max_json_brackets:
        await _check_brackets(body, settings.max_json_brackets)
    await CLAIM.get().reserve_request_memory(await json_cost(body, settings))
    try:
        if len(body) > LARGE_BYTES:
            return await loads_in_slices(body, settings.max_json_depth)
        return jsontext.loads(body, settings.max_json_depth)
    except jsontext.TooDeepError as error:
        raise bad_request(None, f"The request's {error} (--max-json-depth).", "too_deep") from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except MalformedJsonError as error:
        problem = str(error)
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    except ValueError:
        problem = "a number is out of range"
    raise bad_request(None, f"The request's body is not valid JSON: {problem}.", "invalid_json")


async def discard_body(request: web.BaseRequest, settings: Settings, receiver: Receiver) -> None:
    """Pass the unread part of a body to `receiver`, keeping none of it. Gives up on a slow or large one."""
    limit = settings.max_body_bytes
    if (request.content_length or 0) > limit:
        return
    with suppress(TimeoutError, ConnectionError, HttpProcessingError, web.RequestPayloadError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while request.content.total_bytes <= limit and (piece := await request.content.readany()):
                receiver(piece)


async def _check_brackets(body: bytes, limit: int) -> None:
    """Raise a 400 for too many brackets. Those in strings count too: past arguments are decoded later."""
    count = 0
    async for piece in slices_of(body):
        count += sum(piece.count(mark) for mark in (b"[", b"{") if mark in piece)  # `in` is far quicker
    if count > limit:
        message = f"The request has more than {limit} opening brackets (--max-json-brackets)."
        raise bad_request(None, message, "too_many_brackets")


async def _receive(request: web.BaseRequest, settings: Settings, receiver: Receiver) -> bytes:
    limit = settings.max_body_bytes
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    try:
        body = request.content.read_nowait()
        receiver(body)
        if not request.content.at_eof():
            body = await _read_rest(request, body, settings, receiver)
    except TimeoutError:
        message = f"The request was not finished in {settings.client_timeout:g} s (--client-timeout)."
        raise ApiError(408, message, code="request_timeout") from None
    except (HttpProcessingError, web.RequestPayloadError):
        raise bad_request(
            None, "The request's body does not match its Content-Length or its chunked encoding."
        ) from None
    encoding = request.headers.get("content-encoding", "").lower()
    if body and encoding not in ("", "identity"):
        body = await _decompress(body, encoding, limit)
    if len(body) > limit:
        raise _too_large(limit)
    CLAIM.get().is_large = len(body) > LARGE_BYTES
    return body


async def _read_rest(request: web.BaseRequest, start: bytes, settings: Settings, receiver: Receiver) -> bytes:
    limit = settings.max_body_bytes
    max_size = request.content_length or limit
    if "content-encoding" in request.headers:
        max_size = limit
    expects_continue = request.headers.get("expect", "").lower() == "100-continue"
    if expects_continue and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    async with asyncio.timeout(settings.client_timeout):
        # Reserve only after this, so that a small body never waits and headers alone hold no memory.
        while len(start) <= min(limit, _UNRESERVED_BYTES):
            piece = await request.content.readany()
            if not piece:
                return start
            receiver(piece)
            start += piece
        if len(start) > limit:
            raise _too_large(limit)
        await CLAIM.get().reserve_body_memory(max_size)
        return await _read_long_body(request, start, limit, receiver)


async def _read_long_body(request: web.BaseRequest, start: bytes, limit: int, receiver: Receiver) -> bytes:
    """Read into one buffer. Joining pieces, or growing a buffer, would block the loop for a large copy."""
    body = io.BytesIO(bytes(request.content_length or 0))
    size = body.write(start)
    pacer = Pacer()
    while size <= limit:
        piece = await request.content.readany()
        if not piece:
            body.truncate()
            return body.getvalue()
        receiver(piece)
        size += body.write(piece)
        if size > LARGE_BYTES:
            await pacer.pause_if_due()
    raise _too_large(limit)


async def _decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Decompress up to just over `limit`. aiohttp's own decompression would continue past it."""
    if encoding not in ("gzip", "deflate"):
        raise ApiError(415, "Content-Encoding must be gzip or deflate.", code="unsupported_encoding")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        inflated = inflater.decompress(body, _UNRESERVED_BYTES)
        if not inflater.eof and len(inflated) <= limit:
            await CLAIM.get().reserve_body_memory(limit)
            rest = inflater.unconsumed_tail
            inflated += await asyncio.to_thread(inflater.decompress, rest, limit + 1 - len(inflated))
        if len(inflated) > limit or (inflater.eof and not inflater.unused_data):
            return inflated
    raise bad_request(
        None, f"The request's body is not valid {encoding}: it is cut off, damaged or has extra bytes."
    )


def _too_large(limit: int) -> ApiError:
    return ApiError(
        413, f"The request's body is over {limit} bytes (--max-body-bytes).", code="body_too_large"
    )


def json_response(status: int, body: bytes, headers: CIMultiDict[str]) -> web.Response:
    headers["Content-Type"] = "application/json"
    return web.Response(status=status, body=body, headers=headers)


def error_response(
    error: ApiError, headers: CIMultiDict[str], body_of: Callable[[ApiError], Json] = ApiError.body
) -> web.Response:
    headers.update(error.headers)
    if error.code in _NOT_RETRYABLE:
        headers["x-should-retry"] = "false"
    response = json_response(error.status, jsontext.dumps(body_of(error)), headers)
    if error.status in (408, 413):
        response.force_close()
    return response


async def send_whole(request: web.BaseRequest, body: bytes, headers: CIMultiDict[str]) -> web.StreamResponse:
    """Send a JSON reply that is not streamed."""
    if len(body) <= _FITS_SOCKET_BUFFER:
        if SmallReply.applies_to(request, headers):
            return SmallReply(body, headers)
        return json_response(200, body, headers)
    # A large body is sent here, while the request still holds its slot. An idle connection would keep a
    # returned `Response` in memory.
    headers["Content-Type"] = "application/json"
    response = await open_response(request, 200, headers, len(body))
    # TLS would buffer one large write whole, and so hide a stalled client.
    for start in range(0, len(body), MAX_UNSENT_BYTES):
        await response.write(body[start : start + MAX_UNSENT_BYTES])
    await response.write_eof()
    return response

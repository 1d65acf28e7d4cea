"""Reads a request's body and sends a whole reply, each within its limits of size and time."""

import asyncio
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
from gateway.server.listener import MAX_UNSENT_BYTES
from gateway.server.stream import SmallReply, open_response

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_FITS_SOCKET_BUFFER = 2**15
_DECODES_QUICKLY = 2**20
# SDKs send a request again after any 5xx, and the model would write all of it again.
_CERTAIN_TO_RECUR = frozenset({"held_limit_exceeded"})


async def read_body(request: web.BaseRequest, settings: Settings) -> bytes:
    limit, content = settings.max_body_bytes, request.content
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    try:
        body = content.read_nowait()
        if not content.at_eof():
            body = await _read_rest(request, body, settings)
    except TimeoutError:
        message = f"The request was not finished in {settings.client_timeout:g} s (--client-timeout)."
        raise ApiError(408, message, code="request_timeout") from None
    except (HttpProcessingError, web.RequestPayloadError):
        raise bad_request(None, "The request's body is not framed correctly.") from None
    if body and (encoding := request.headers.get("content-encoding")):
        body = await asyncio.to_thread(_decompressed, body, encoding.lower(), limit)
    if len(body) > limit:
        raise _too_large(limit)
    return body


async def _read_rest(request: web.BaseRequest, start: bytes, settings: Settings) -> bytes:
    expects = request.headers.get("expect", "").lower() == "100-continue"
    if expects and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces, size = [start], len(start)
    async with asyncio.timeout(settings.client_timeout):
        while size <= settings.max_body_bytes and (piece := await request.content.readany()):
            pieces.append(piece)
            size += len(piece)
    if size > settings.max_body_bytes:
        raise _too_large(settings.max_body_bytes)
    return b"".join(pieces)


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    """Done here, since aiohttp would go on inflating the rest of a body that has been refused."""
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise ApiError(415, "Content-Encoding must be gzip or deflate.", code="unsupported_encoding")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        inflated = inflater.decompress(body, limit + 1)
        if len(inflated) > limit or (inflater.eof and not inflater.unused_data):
            return inflated
    raise bad_request(None, f"The request's body is not one whole {encoding} stream.")


def _too_large(limit: int) -> ApiError:
    return ApiError(
        413, f"The request's body is over {limit} bytes (--max-body-bytes).", code="body_too_large"
    )


async def read_json(request: web.BaseRequest, settings: Settings) -> Any:
    body = await read_body(request, settings)
    if len(body) > _DECODES_QUICKLY:
        return await asyncio.to_thread(_decoded, body, settings)
    return _decoded(body, settings)


def _decoded(body: bytes, settings: Settings) -> Any:
    # Each costs a hundred bytes, and no other request runs while they are made. Those inside strings
    # count too, because past arguments and results are decoded in their turn.
    limit = settings.max_json_brackets
    if len(body) > limit and body.count(b"[") + body.count(b"{") > limit:
        message = f"The request has more than {limit} opening brackets (--max-json-brackets)."
        raise bad_request(None, message, "too_many_brackets")
    try:
        return jsontext.loads(body, settings.max_json_depth)
    except jsontext.TooDeepError as error:
        raise bad_request(None, f"The request's {error} (--max-json-depth).", "too_deep") from None
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        problem = "it is not UTF-8"
    except ValueError:
        problem = "a number is out of range"
    raise bad_request(None, f"The request's body is not valid JSON: {problem}.", "invalid_json")


def json_response(status: int, body: bytes, headers: CIMultiDict[str]) -> web.Response:
    headers["Content-Type"] = "application/json"
    return web.Response(status=status, body=body, headers=headers)


def error_response(
    error: ApiError, headers: CIMultiDict[str], body_of: Callable[[ApiError], Json] = ApiError.body
) -> web.Response:
    headers.update(error.headers)
    if error.code in _CERTAIN_TO_RECUR:
        headers["x-should-retry"] = "false"
    response = json_response(error.status, jsontext.dumps(body_of(error)), headers)
    if error.status in (408, 413):
        response.force_close()
    return response


async def send_whole(request: web.BaseRequest, body: bytes, headers: CIMultiDict[str]) -> web.StreamResponse:
    if len(body) <= _FITS_SOCKET_BUFFER:
        return (
            SmallReply(body, headers)
            if SmallReply.suits(request, headers)
            else json_response(200, body, headers)
        )
    # Sent while the request has its slot, and not as a `Response`, which an idle connection would keep.
    headers["Content-Type"] = "application/json"
    response = await open_response(request, 200, headers, len(body))
    for start in range(0, len(body), MAX_UNSENT_BYTES):  # TLS would take it all at once, and hide a stall
        await response.write(body[start : start + MAX_UNSENT_BYTES])
    await response.write_eof()
    return response

"""Passes a listed route through as it is."""

from aiohttp import web
from multidict import CIMultiDict

from gateway.backends.http import Headers, HttpClient
from gateway.config import Settings
from gateway.server.bodies import read_body
from gateway.server.headers import add_from_backend
from gateway.server.stream import while_client_reads


async def relay(
    request: web.BaseRequest,
    path: str,
    client: HttpClient,
    settings: Settings,
    backend_headers: Headers,
    reply_headers: CIMultiDict[str],
) -> web.StreamResponse:
    """`path` is the listed one, never the client's spelling of it."""
    body = await read_body(request, settings)
    query = request.rel_url.raw_query_string
    reply = await client.send(request.method, f"{path}?{query}" if query else path, backend_headers, body)
    try:
        data = await reply.read_some()
        add_from_backend(reply.headers, reply_headers, keep_type=True)
        response = web.StreamResponse(status=reply.status, headers=reply_headers)
        if length := reply.header(b"content-length"):
            response.content_length = int(length)
        await response.prepare(request)
        try:
            while data:
                await while_client_reads(request, response.write(data), settings.client_timeout)
                data = await reply.read_some()
        except BaseException:
            # The status has gone out. Only a broken connection can still say that the body is not whole.
            if request.transport:
                request.transport.abort()
            raise
        return response
    finally:
        reply.close()

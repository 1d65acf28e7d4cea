"""A listening socket, with aiohttp's defaults set on purpose."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from gateway.errors import SetupError

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# Longer than any load balancer's, so that it is never our side that closes a connection about to be reused.
IDLE_CONNECTION_SECONDS = 620
_BACKLOG = 4096
_LAST_WRITES_SECONDS = 1


@asynccontextmanager
async def listening(handler: Handler, host: str, port: int, client_timeout: float) -> AsyncIterator[int]:
    """Yields the port."""
    loop = asyncio.get_running_loop()
    silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}  # connections yet to finish a request's head

    def handle(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        if timer := silent.pop(request.protocol, None):
            timer.cancel()
        return handler(request)

    def drop(connection: web.RequestHandler) -> None:
        del silent[connection]
        connection.force_close()

    def accept() -> web.RequestHandler:
        connection = server()
        silent[connection] = loop.call_later(client_timeout, drop, connection)
        return connection

    server = web.Server(
        handle,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=IDLE_CONNECTION_SECONDS,
        lingering_time=min(client_timeout, 10),
    )
    try:
        socket = await loop.create_server(accept, host, port, backlog=_BACKLOG)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
    try:
        yield socket.sockets[0].getsockname()[1]
    finally:
        socket.close()
        server.pre_shutdown()
        await server.shutdown(_LAST_WRITES_SECONDS)
        for timer in silent.values():
            timer.cancel()

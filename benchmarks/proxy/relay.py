"""The baseline: an aiohttp proxy that copies bytes and parses nothing. `python relay.py PORT BACKEND`."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def application(backend):
    session = aiohttp.ClientSession(backend, connector=aiohttp.TCPConnector(limit=0))

    async def relay(request):
        headers = {"content-type": "application/json"}
        async with session.post(request.path, data=await request.read(), headers=headers) as reply:
            if reply.content_type != "text/event-stream":
                return web.Response(
                    body=await reply.read(), status=reply.status, content_type=reply.content_type
                )
            response = web.StreamResponse(headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", relay)
    return app


if __name__ == "__main__":
    port, backend = sys.argv[1:]
    options = {"access_log": None, "print": None, "backlog": 2048, "loop": uvloop.new_event_loop()}
    web.run_app(application(backend), host="127.0.0.1", port=int(port), **options)

"""Drives one turn: sockets, timers and back-pressure, and nothing else."""

import asyncio

from aiohttp import web
from multidict import CIMultiDict

from gateway.api.wire import Encoder
from gateway.backends.faults import read_error
from gateway.backends.http import Reply
from gateway.errors import ApiError
from gateway.server.bodies import send_whole
from gateway.server.headers import add_from_backend
from gateway.server.model import LiveModel
from gateway.server.services import Services
from gateway.server.stream import ClientStream
from gateway.turn import Ask, Done, Ended, Exchange, Turn, TurnResult

_JSON_BODY = (b"content-type", b"application/json")


class Driver:
    def __init__(
        self,
        services: Services,
        request: web.BaseRequest,
        headers: CIMultiDict[str],
        model: LiveModel,
        turn: Turn,
        encoder: Encoder,
    ) -> None:
        self.turn = turn
        self._services = services
        self._request = request
        self._headers = headers  # of the client's reply
        self._model = model
        self._encoder = encoder
        self._done: Done | None = None
        self._stream: ClientStream | None = None
        if turn.setup.request.stream:
            self._stream = ClientStream(request, headers, services.settings, encoder.keepalive)
        given = services.backend_headers(request, headers["x-request-id"])
        self._backend_headers = [header for header in given if header[0] != b"content-type"] + [_JSON_BODY]

    async def run(self) -> web.StreamResponse:
        if self._stream is None:
            return await send_whole(self._request, await self._converse(), self._headers)
        return await self._stream.finish(await self._stream.keep_alive_during(self._converse()))

    async def fail_stream(self, error: ApiError) -> web.StreamResponse | None:
        """End the client's stream with an error. None if no stream has begun."""
        if self._stream and self._stream.has_begun:
            return await self._stream.finish(self._encoder.fail(error))
        return None

    def result(self) -> TurnResult:
        return self._done.result if self._done else self.turn.result()

    async def _converse(self) -> bytes:
        """Answer the turn's asks. Returns the reply's last bytes."""
        while isinstance(step := self.turn.next(), Ask):
            reply, exchange = await self._send(step)
            try:
                ended = await self._listen(reply, exchange)
            finally:
                reply.close()
            if ended.data and self._stream:
                self._stream.send(ended.data)
            if ended.error:
                raise ended.error
        self._done = step
        self._model.learn_from(step.result)
        return step.data

    async def _send(self, ask: Ask) -> tuple[Reply, Exchange]:
        """Get a 200 from the backend. A refusal that the model learns from leads to one more request."""
        turn = self.turn
        reusable = self._model.profile.dialect.reusable_after_stream or not self._stream
        while True:
            hints = await self._model.hints(ask.conversation, chat_route=not turn.token_mode)
            if turn.token_mode:
                request = await asyncio.to_thread(turn.prepare, ask, hints)
            else:
                request = turn.prepare(ask, hints)
            if ask.opens_turn and request.notes.prefix:
                self._headers["x-turngate-prefix"] = request.notes.prefix
            if self._stream:
                self._stream.follow(None)
            reply = await self._services.client.send(
                "POST", request.path, self._backend_headers, request.body, reusable=reusable
            )
            if reply.status == 200:
                if ask.opens_turn:
                    add_from_backend(reply.headers, self._headers)
                return reply, turn.exchange(request)
            error = await self._read_refusal(reply)
            if hints.parserless or not self._model.learn_from_refusal(error):
                add_from_backend(reply.headers, self._headers)
                raise error

    async def _read_refusal(self, reply: Reply) -> ApiError:
        try:
            return read_error(reply.status, await reply.read(self._services.settings.max_held_bytes))
        finally:
            reply.close()

    async def _listen(self, reply: Reply, exchange: Exchange) -> Ended:
        stream = self._stream
        if stream:
            stream.follow(reply)
        if not (reply.header(b"content-type") or b"").lower().startswith(b"text/event-stream"):
            return exchange.end(await reply.read(self._services.settings.max_held_bytes))

        def on_read(data: bytes) -> Ended | None:
            """Runs in the backend connection's callback."""
            fed = exchange.feed(data)
            if isinstance(fed, Ended):
                return fed
            if fed and stream:
                stream.send(fed)
            return None

        return await reply.pump(on_read) or exchange.end()

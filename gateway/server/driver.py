"""Drives one turn: sockets, timers and back-pressure, and nothing else."""

import asyncio
import time

from aiohttp import web
from multidict import CIMultiDict

from gateway.api.wire import Encoder
from gateway.backends.faults import read_error
from gateway.backends.http import Headers, HttpClient, Reply
from gateway.config import Settings
from gateway.errors import ApiError
from gateway.server.bodies import send_whole
from gateway.server.headers import add_from_backend
from gateway.server.model import Model
from gateway.server.stream import ClientStream
from gateway.telemetry.report import Record
from gateway.turn import Ask, BackendCall, Turn

_JSON_BODY = (b"content-type", b"application/json")


class Driver:
    def __init__(
        self,
        turn: Turn,
        model: Model,
        client: HttpClient,
        settings: Settings,
        record: Record,
        backend_headers: Headers,
        reply_headers: CIMultiDict[str],
    ) -> None:
        self.stream: ClientStream | None = None
        self._turn = turn
        self._model = model
        self._client = client
        self._settings = settings
        self._record = record
        self._backend_headers = [header for header in backend_headers if header[0] != b"content-type"]
        self._backend_headers.append(_JSON_BODY)
        self._reply_headers = reply_headers

    async def whole(self, request: web.BaseRequest) -> web.StreamResponse:
        await self._converse()
        return await send_whole(request, self._turn.close(), self._reply_headers)

    async def streamed(self, request: web.BaseRequest, encoder: Encoder) -> web.StreamResponse:
        self.stream = stream = ClientStream(request, self._reply_headers, self._settings, encoder.keepalive)
        work = asyncio.create_task(self._converse())
        try:
            await stream.attend(work)
        finally:
            if stream.source:
                stream.source.close()  # now, so that nothing can follow an error event
            if not work.cancel() and not work.cancelled():
                work.exception()
        return await stream.finish(self._turn.close())

    async def _converse(self) -> None:
        turn = self._turn
        while ask := turn.next_ask():
            reply = await self._ask_backend(ask)
            try:
                await self._listen(reply)
            finally:
                reply.close()
            if turn.error:
                raise turn.error
        self._model.learn_from(turn)

    async def _ask_backend(self, ask: Ask) -> Reply:
        """Returns a 200, with the turn ready to read it."""
        turn, model, record = self._turn, self._model, self._record
        reusable = model.profile.dialect.reusable_after_stream or not turn.request.stream
        while True:
            hints = await model.hints(ask.conversation, chat_route=not turn.token_mode)
            call = (
                await asyncio.to_thread(turn.prepare, ask, hints)
                if turn.token_mode
                else turn.prepare(ask, hints)
            )
            if not record.attempts:
                self._note(call)
            if self.stream:
                self.stream.source, self.stream.asked_at = None, asyncio.get_running_loop().time()
            turn.begin(ask, call)
            reply = await self._client.send(
                "POST", call.path, self._backend_headers, call.body, reusable=reusable
            )
            call.body = b""  # a stream may outlive its request by minutes
            if reply.status == 200:
                break
            error = await self._read_refusal(reply)
            if hints.parserless or not model.learn_from_refusal(error):
                record.backend_refused = True
                add_from_backend(reply.headers, self._reply_headers)
                raise error
        if not record.attempts:
            add_from_backend(reply.headers, self._reply_headers)
        record.attempts += 1
        return reply

    def _note(self, call: BackendCall) -> None:
        self._record.constraint, self._record.prefix = call.constraint, call.prefix
        if call.prefix:
            self._reply_headers["x-turngate-prefix"] = call.prefix

    async def _read_refusal(self, reply: Reply) -> ApiError:
        try:
            return read_error(reply.status, await reply.read(self._settings.max_held_bytes))
        finally:
            reply.close()

    async def _listen(self, reply: Reply) -> None:
        if self.stream:
            self.stream.source = reply
        if (reply.header(b"content-type") or b"").lower().startswith(b"text/event-stream"):
            await reply.pump(self._on_data)
            last = self._turn.end()
        else:
            last = self._turn.end(await reply.read(self._settings.max_held_bytes))
        if last and self.stream:
            self.stream.send(last)

    def _on_data(self, data: bytes) -> bool:
        """Runs in the backend connection's callback, once for every read."""
        turn = self._turn
        if (out := turn.feed(data)) and self.stream:
            self.stream.send(out)
        if self._record.first_output is None and turn.has_output:
            self._record.first_output = time.perf_counter()
        return turn.has_heard_all

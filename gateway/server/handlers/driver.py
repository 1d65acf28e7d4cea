"""Does the I/O of one turn: it sends each job to the backend, and the turn's bytes to the client."""

import asyncio
from collections.abc import Sequence
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from gateway.backends.faults import read_error
from gateway.backends.http import BackendResponse
from gateway.errors import ApiError
from gateway.server.handlers.api_request import ApiRequest
from gateway.server.handlers.measure import PromptMeasurer
from gateway.server.handlers.open_turn import OpenTurn
from gateway.server.http.bodies import send_whole
from gateway.server.http.headers import add_from_backend
from gateway.server.http.stream import ClientStream
from gateway.server.limits.costs import PER_PROMPT_ID_BYTE, PER_RECORDED_ID, PER_REPLY_BYTE
from gateway.server.limits.memory import CLAIM
from gateway.server.telemetry.observer import RequestObserver
from gateway.turn.exchange import Ended, Exchange
from gateway.turn.job import BackendHints, Job
from gateway.turn.request.backend_request import BackendRequest
from gateway.turn.result import TurnResult
from gateway.turn.turn import Turn

_MEASURE_EVERY_BYTES = 2**14  # of a backend's stream; measuring memory at each token would cost too much
# By these, vllm-router, sglang-router and SMG keep a rollout on one replica.
_ROUTING_HEADERS = (b"x-session-id", b"x-smg-routing-key")


class Driver:
    def __init__(self, incoming: ApiRequest, opened: OpenTurn, observers: Sequence[RequestObserver]) -> None:
        plan = opened.plan
        encoder = opened.encoder
        assert encoder
        self.turn = Turn(plan, encoder, observers)
        self._services = incoming.services
        self._http = incoming.http
        self._reply_headers = incoming.reply_headers
        self._hooks = incoming.hooks
        self._model = opened.model
        self._encoder = encoder
        self._observers = observers
        self._claim = CLAIM.get()
        self._result: TurnResult | None = None  # once the turn has succeeded
        self._stream: ClientStream | None = None
        self._prompt_built: asyncio.Event | None = None
        if plan.request.stream:
            settings = self._services.settings
            self._stream = ClientStream(self._http, self._reply_headers, settings, encoder.keepalive)
            self._prompt_built = asyncio.Event()
        self._backend_headers = incoming.backend_headers()
        if plan.rollout_id:
            others = [header for header in self._backend_headers if header[0] not in _ROUTING_HEADERS]
            self._backend_headers = others + [(name, plan.rollout_id.encode()) for name in _ROUTING_HEADERS]

    async def run(self) -> web.StreamResponse:
        if self._stream is None:
            return await send_whole(self._http, await self._run_jobs(), self._reply_headers)
        last_bytes = await self._stream.keep_alive_during(self._run_jobs(), self._check_overflow)
        return await self._stream.finish(last_bytes)

    async def end_stream(self, error: ApiError) -> web.StreamResponse | None:
        """End the client's stream with an error. Returns None if no stream has started."""
        if self._stream and self._stream.has_started:
            return await self._stream.finish(self._encoder.fail(error))
        return None

    def result(self, error: ApiError | None) -> TurnResult:
        return self._result or self.turn.result(error)

    async def _check_overflow(self) -> None:
        """Raise an overflow while it can still be a 400. Agents compact on that, but fail on an event."""
        assert self._prompt_built
        await self._prompt_built.wait()
        plan = self.turn.plan
        if not plan.token_mode:  # in token mode, building the prompt has checked it
            await PromptMeasurer(self._services, plan, self._backend_headers).check_overflow()

    async def _run_jobs(self) -> bytes:
        """Run the turn's jobs, one after the other. Returns the reply's last bytes."""
        turn = self.turn
        while job := turn.next_job():
            chat_route = not turn.plan.token_mode
            hints = await self._model.hints(job.conversation, self._backend_headers, chat_route=chat_route)
            try:
                await self._run_job(job, hints)
            except ApiError as error:
                has_new_hints = self._model.learn_from_refusal(error, hints)
                self._send_to_client(turn.recover(job, error, retry_as_is=has_new_hints))
        self._result = turn.result()
        self._model.learn_from(self._result)
        for hook in self._hooks:
            await hook.save_turn(self._result)
        return turn.close(self._result)

    async def _run_job(self, job: Job, hints: BackendHints) -> None:
        response, exchange, sent = await self._send_to_backend(job, hints)
        try:
            ended = await self._read_reply(response, exchange, sent)
        finally:
            response.close()
        self._send_to_client(ended.data)
        if ended.error:
            raise ended.error

    async def _send_to_backend(
        self, job: Job, hints: BackendHints
    ) -> tuple[BackendResponse, Exchange, bytes]:
        """Get a 200 from the backend, or raise its error. The bytes are `sent` for `Dialect.fill_reply`."""
        turn = self.turn
        if turn.plan.token_mode or self._claim.is_large:
            request = await self._prepare_in_thread(job, hints)
        else:
            request = turn.prepare(job, hints)
        if job.opens_turn and request.notes.prefix:
            self._reply_headers["x-turngate-prefix"] = request.notes.prefix
        if self._stream and self._prompt_built:
            self._prompt_built.set()
            self._stream.set_source(None)
            # A recorded reply that is not streamed is silent until it is complete, however long that takes.
            self._stream.has_idle_timeout = request.streams or not turn.plan.rollout_id

        turn.report_sent(request)
        headers = self._backend_headers
        for observer in self._observers:
            headers = observer.backend_headers(headers)
        reusable = self._model.profile.dialect.reusable_after_stream or not request.streams
        client = self._services.client
        response = await client.send("POST", request.path, headers, request.body, reusable=reusable)
        if response.status != 200:
            raise await self._read_error(response)
        if job.opens_turn:
            add_from_backend(response.headers, self._reply_headers)
        return response, turn.exchange(request), request.body if turn.plan.returns_ids else b""

    async def _prepare_in_thread(self, job: Job, hints: BackendHints) -> BackendRequest:
        plan = self.turn.plan
        prepare = partial(self.turn.prepare, job, hints)
        if not plan.token_mode:
            return await self._services.threads.run_linear(prepare)
        request = await self._services.threads.run(prepare, is_large=self._claim.is_large)
        if plan.rollout_id:
            self._claim.reserve_reply_memory(PER_RECORDED_ID * (request.prompt_tokens or 0), "prompt_ids")
        elif plan.returns_ids:
            self._claim.reserve_reply_memory(PER_PROMPT_ID_BYTE * len(request.body), "prompt_ids")
        return request

    def _send_to_client(self, data: bytes) -> None:
        if data and self._stream:
            self._stream.send(data)

    async def _read_error(self, response: BackendResponse) -> ApiError:
        try:
            error = read_error(response.status, await response.read(self._services.settings.max_held_bytes))
        finally:
            response.close()
        headers: CIMultiDict[str] = CIMultiDict()
        add_from_backend(response.headers, headers)
        error.headers.update(headers)
        return error

    async def _read_reply(self, response: BackendResponse, exchange: Exchange, sent: bytes) -> Ended:
        stream = self._stream
        if stream:
            stream.set_source(response)
        content_type = response.header(b"content-type") or b""
        if not content_type.lower().startswith(b"text/event-stream"):
            max_bytes = self._services.settings.max_held_bytes
            body = await response.read(max_bytes, self._reserve_for_body)
            plan = self.turn.plan
            if plan.token_mode and plan.returns_ids:
                post = partial(self._services.catalog.probe.fetch_for_caller, headers=self._backend_headers)
                body = await plan.profile.dialect.fill_reply(sent, body, plan.token_mode.tokenizer, post)
            return exchange.end(body)

        received = 0
        measure_at = _MEASURE_EVERY_BYTES

        def on_read(data: bytes) -> Ended | None:
            """Runs in the backend connection's callback, since waking a task costs more than a token."""
            nonlocal received, measure_at
            output = exchange.feed(data)
            if not isinstance(output, bytes):
                return output
            if output and stream:
                stream.send(output)
            received += len(data)
            if received >= measure_at:
                measure_at = received + _MEASURE_EVERY_BYTES
                self._reserve_for_stream(received)
            return None

        return await response.pump(on_read) or exchange.end()

    def _reserve_for_stream(self, received: int) -> None:
        """Reserve memory for what the turn keeps of the backend's stream. Raises a 503 if there is none."""
        self._claim.reserve_reply_memory(self.turn.retained_bytes(), "retained_output")
        if self._stream is None and self.turn.plan.request.logprobs:  # then nearly all of it is kept
            self._reserve_for_body(received)

    def _reserve_for_body(self, size: int) -> None:
        self._claim.reserve_reply_memory(PER_REPLY_BYTE * size)

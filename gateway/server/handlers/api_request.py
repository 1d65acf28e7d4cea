"""What the routes of the three APIs share: the key, the request slot, error replies and the final report."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from aiohttp import web
from msgspec import structs
from multidict import CIMultiDict

from gateway.api.wire import WireFormat
from gateway.backends.http import Headers
from gateway.errors import ApiError
from gateway.server.http.bodies import error_response
from gateway.server.http.headers import trace_id_of
from gateway.server.http.listener import as_api_error, uncancel_with_error
from gateway.server.services import Services
from gateway.server.sessions.hook import RequestContext, SessionHook
from gateway.server.telemetry.request_result import Arrival

_CLIENT_LEFT = 499  # nginx's status for it; nobody receives it


class ApiRequest(ABC):
    """One request. A subclass answers it, usually after `open_turn`, which fills in the later fields."""

    only_counts = False  # it asks for a token count, and generates nothing

    def __init__(
        self,
        services: Services,
        http: web.BaseRequest,
        wire: WireFormat,
        reply_headers: CIMultiDict[str],
        rollout_id: str | None,
    ) -> None:
        self.services = services
        self.http = http
        self.wire = wire
        self.reply_headers = reply_headers
        self.rollout_id = rollout_id
        request_id = reply_headers["x-request-id"]
        self.arrival = Arrival(request_id, trace_id_of(http), wire.name, http.headers, time.perf_counter())
        # Each of these is set once the request has got that far.
        self.hooks: Sequence[SessionHook] = ()
        self.body: Any = None  # only if a sink or an observer reads messages
        self.is_decoded = False
        self.model_name: str | None = None  # as the client gave it
        self.model_label: str | None = None  # for logs and metrics

    async def serve(self) -> web.StreamResponse:
        try:
            key = self.wire.key_of(self.http.headers)
            if client := self.services.access.check_key(key):
                self.arrival = structs.replace(self.arrival, client=client)
            if session_hooks := self.services.session_hooks:  # before admission, so they hear of an overload
                request_id = self.arrival.request_id
                self.hooks = session_hooks(
                    RequestContext(self.http, self.wire, key, request_id, self.rollout_id, self.only_counts)
                )
            with self.services.admission:
                response = await self.respond()
        except asyncio.CancelledError as cause:
            if refusal := uncancel_with_error(cause):
                return await self._fail(refusal)
            self.report(_CLIENT_LEFT, as_api_error(cause))
            raise
        except Exception as cause:
            return await self._fail(cause)
        self.report(200)
        return response

    def receive_body(self, data: bytes) -> None:
        for hook in self.hooks:
            hook.receive_body(data)

    def backend_headers(self) -> Headers:
        return self.services.backend_headers(self.http, self.arrival.request_id, sends_json=True)

    @abstractmethod
    async def respond(self) -> web.StreamResponse:
        """Answer a request whose key has been accepted, or raise."""

    @abstractmethod
    def report(self, status: int, error: ApiError | None = None, crash: Exception | None = None) -> None:
        """Log and count the request. It is called once, however the request ends."""

    def error_for_client(self, error: ApiError) -> ApiError:
        return error

    async def end_stream(self, error: ApiError) -> web.StreamResponse | None:
        """Send the error in the client's stream, if one has started."""
        return None

    async def _fail(self, cause: Exception) -> web.StreamResponse:
        error = self.error_for_client(as_api_error(cause))
        self.services.catalog.record_failure(error)
        status = 200  # the stream has already sent this status
        try:
            for hook in self.hooks:
                await hook.before_error_reply(error)
            if error.status != _CLIENT_LEFT and (response := await self.end_stream(error)) is not None:
                return response
            status = error.status
            return error_response(error, self.reply_headers, self.wire.error_body)
        finally:
            self.report(status, error, cause if error.code == "internal_error" else None)
            _drop_tracebacks(cause)


def _drop_tracebacks(error: BaseException | None) -> None:
    """Break the cycle between an error and its frames, which would keep the conversation in memory."""
    while error:
        error.__traceback__ = None
        error = error.__context__

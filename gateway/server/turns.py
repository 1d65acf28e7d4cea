"""Serves one request on a guarded route, and reports it, however it ends."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from gateway.api.wire import Encoder
from gateway.api.witness import Witnessed
from gateway.backends.http import Headers, HttpClient
from gateway.config import Settings
from gateway.errors import ApiError, bad_request
from gateway.request import ChatRequest
from gateway.server.access import Access, key_of
from gateway.server.admission import Admission
from gateway.server.bodies import error_response, read_json
from gateway.server.catalog import Catalog
from gateway.server.driver import Driver
from gateway.server.headers import bearer, for_backend, trace_id_of
from gateway.server.listener import CLIENT_STALLED
from gateway.server.policies import Policies
from gateway.telemetry.logs import describe_exception
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.redaction import redacted
from gateway.telemetry.report import Record, report
from gateway.turn import Turn


@dataclass(frozen=True)
class Services:
    """What all requests share."""

    settings: Settings
    client: HttpClient
    metrics: Metrics
    catalog: Catalog
    policies: Policies
    access: Access
    admission: Admission

    def backend_headers(self, request: web.BaseRequest, request_id: str) -> Headers:
        # With keys of its own, or a backend of its own, turngate is the backend's only client.
        replaces = self.settings.api_key or self.settings.model
        return for_backend(request, request_id, bearer(self.settings.backend_api_key) if replaces else None)


def as_api_error(error: BaseException) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if error.args == (CLIENT_STALLED,):
        return ApiError(499, "The client stopped reading.", code=CLIENT_STALLED)
    if isinstance(error, asyncio.CancelledError | ConnectionError):
        return ApiError(499, "The client left.", code="client_left")
    return ApiError(500, "turngate failed on this request. Its log has the place.", code="internal_error")


def _drop_frames(error: BaseException | None) -> None:
    """The turn keeps its error, whose frames keep the turn: the conversation would wait for the collector."""
    while error:
        error.__traceback__, error = None, error.__context__


class TurnHandler:
    def __init__(
        self, services: Services, request: web.BaseRequest, api: str, headers: CIMultiDict[str]
    ) -> None:
        self._services = services
        self._request = request
        self._headers = headers
        self._record = Record(headers["x-request-id"], api, trace_id_of(request))
        self._encoder: Encoder | None = None
        self._driver: Driver | None = None

    async def serve(self, decode: Callable[..., tuple[ChatRequest, Encoder]]) -> web.StreamResponse:
        services, record = self._services, self._record
        try:
            services.access.check_key(self._request)
            with services.admission:
                driver, encoder, streamed = await self._start(decode)
                return await (
                    driver.streamed(self._request, encoder) if streamed else driver.whole(self._request)
                )
        except asyncio.CancelledError as error:
            record.error, record.status = as_api_error(error), 499
            raise
        except Exception as error:
            try:
                return await self._fail(error)
            finally:
                _drop_frames(error)
        finally:
            if services.settings.log_bodies:
                self._add_bodies()
            report(record, services.metrics)

    async def _start(
        self, decode: Callable[..., tuple[ChatRequest, Encoder]]
    ) -> tuple[Driver, Encoder, bool]:
        services, settings, record = self._services, self._services.settings, self._record
        body = await read_json(self._request, settings)
        if settings.log_bodies:
            record.details["request_body"] = body
        chat_request, encoder = decode(body, settings.max_held_bytes)
        if isinstance(chat_request.tools, list) and len(chat_request.tools) > settings.max_tools:
            raise bad_request(
                "tools", f"more than {settings.max_tools} tools (--max-tools)", "too_many_tools"
            )
        self._encoder = encoder = (
            Witnessed(encoder, settings.max_held_bytes) if settings.log_bodies else encoder
        )
        record.model = chat_request.model
        record.model_label = services.catalog.key_of(chat_request.model) or record.model_label
        model = await services.catalog.model(chat_request.model)
        record.model_label = model.label
        policies = services.policies.in_force(model.profile.settings)
        record.turn = turn = Turn(chat_request, model.profile, policies, encoder, settings.max_held_bytes)
        backend_headers = services.backend_headers(self._request, record.request_id)
        self._driver = Driver(turn, model, services.client, settings, record, backend_headers, self._headers)
        return self._driver, encoder, bool(chat_request.stream)

    async def _fail(self, cause: Exception) -> web.StreamResponse:
        record, error = self._record, as_api_error(cause)
        record.error = error = record.turn.safe_error(error) if record.turn else error
        if record.turn:
            error.rename(record.turn.request.edge_names)
        if error.code == "internal_error":
            record.details |= describe_exception(cause)
        if error.code == "backend_unreachable":
            self._services.catalog.forget()
        stream = self._driver.stream if self._driver else None
        if stream and stream.has_begun and self._encoder and error.status != 499:
            with suppress(ApiError, ConnectionError):
                return await stream.finish(self._encoder.fail(error))
        record.status = error.status
        return error_response(error, self._headers)

    def _add_bodies(self) -> None:
        record, settings = self._record, self._services.settings
        if record.error:
            record.details["error_body"] = record.error.body()
        if isinstance(self._encoder, Witnessed):
            record.details["reply_body"] = self._encoder.reply()
        keys = [key for key in (*settings.api_key, settings.backend_api_key, key_of(self._request)) if key]
        # A placeholder such as "x" would blot out every word that has that letter.
        record.details = redacted(record.details, [key for key in keys if len(key) >= 6])

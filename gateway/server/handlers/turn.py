"""Serves a request for a reply, and reports its result to hooks, sinks and observers, however it ends."""

import time
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web
from msgspec import structs

from gateway.errors import ApiError
from gateway.server.handlers.api_request import ApiRequest
from gateway.server.handlers.driver import Driver
from gateway.server.handlers.open_turn import open_turn
from gateway.server.sessions.hook import SessionHook
from gateway.server.telemetry.logs import describe_exception, log
from gateway.server.telemetry.observer import RequestObserver
from gateway.server.telemetry.request_result import OTHER_MODEL, RequestResult, Sink


class TurnHandler(ApiRequest):
    _observers: Sequence[RequestObserver] = ()
    _driver: Driver | None = None

    async def serve(self) -> web.StreamResponse:
        if self.services.observers:
            self._start_observers()
        return await super().serve()

    async def respond(self) -> web.StreamResponse:
        self._driver = Driver(self, await open_turn(self), self._observers)
        return await self._driver.run()

    def error_for_client(self, error: ApiError) -> ApiError:
        return self._driver.turn.error_for_client(error) if self._driver else error

    async def end_stream(self, error: ApiError) -> web.StreamResponse | None:
        with suppress(ApiError, ConnectionError):
            if self._driver:
                return await self._driver.end_stream(error)
        return None

    def report(self, status: int, error: ApiError | None = None, crash: Exception | None = None) -> None:
        result = RequestResult(
            self.arrival,
            time.perf_counter() - self.arrival.at,
            status,
            error,
            describe_exception(crash) if crash else {},
            self.model_name,
            self.model_label or self._label_without_model(),
            self.body,
            self._driver.result(error) if self._driver else None,
        )
        receivers: list[SessionHook | Sink | RequestObserver]
        receivers = [*self.hooks, *self.services.sinks, *self._observers]
        for receiver in receivers:
            try:
                receiver.report(result)
            except Exception as failure:
                self.services.metrics.sink_failures.inc()
                log.error("sink_failed", request_id=self.arrival.request_id, **describe_exception(failure))

    def _start_observers(self) -> None:
        path = self.wire.paths[0]
        self._observers = [factory.start(self.arrival, path) for factory in self.services.observers]
        for observer in self._observers:
            if observer.trace_id:
                self.arrival = structs.replace(self.arrival, trace_id=observer.trace_id)

    def _label_without_model(self) -> str:
        """Return the label of a request that ended before its model was resolved."""
        if self.is_decoded and (label := self.services.catalog.label_of(self.model_name)):
            return label
        return OTHER_MODEL

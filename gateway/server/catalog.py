"""What the backend is, whether it is up, and which models it serves. It may come up after turngate."""

import asyncio
from dataclasses import replace
from functools import cache
from typing import Any

from gateway import jsontext
from gateway.backends.dialects import DIALECTS, Dialect, recognize
from gateway.backends.dialects.generic import ServedModel
from gateway.backends.faults import BackendError, backend_fault, read_error
from gateway.backends.http import HttpClient
from gateway.config import Settings
from gateway.errors import ApiError, SetupError
from gateway.jsontext import Json
from gateway.loaders.model import load_model_files
from gateway.profile import Profile, check_parsers, resolve_profile
from gateway.server.headers import bearer
from gateway.server.model import LiveModel
from gateway.sinks.result import OTHER_MODEL
from gateway.telemetry.logs import log
from gateway.telemetry.metrics import Metrics

_PROBE_SECONDS = 5
_MAX_LISTED_MODELS = 256  # each is a metric label
_KEY_REFUSED = "The backend refused turngate's probe as unauthorized: give its key with --backend-api-key."


class Catalog:
    def __init__(
        self, settings: Settings, client: HttpClient, metrics: Metrics, apis: tuple[str, ...]
    ) -> None:
        """Reads the models' files, and raises SetupError for all that can be checked with no backend."""
        self._settings = settings
        self._client = client
        self._metrics = metrics
        self._apis = apis
        self._files = cache(load_model_files)
        self._dialect: Dialect | None = None
        self._listed: dict[str, Json] = {}
        self._models: dict[str | None, LiveModel] = {}
        self._resolving = asyncio.Lock()
        self._probe: asyncio.Task[ApiError | None] | None = None
        self._problem: str | None = "not probed yet"
        self._loop = asyncio.get_running_loop()
        for name in (None, *settings.models):
            own = settings.for_model(name)
            check_parsers(own, self._files(own.tokenizer, own.chat_template), name or settings.model)

    def key_of(self, name: str | None) -> str | None:
        """The name whose settings apply. A request with no name is served by the backend's first model."""
        if not name:
            return next(iter(self._listed), None)
        return name if name in self._settings.models or name in self._listed else None

    async def model(self, name: str | None) -> LiveModel:
        if self._dialect is None and (error := await self.check()) and self._dialect is None:
            raise error
        key = self.key_of(name)
        return self._models.get(key) or await self._resolve(key)

    def forget(self) -> None:
        """The backend has been away, and may have come back as another."""
        self._dialect = None
        self._models.clear()

    async def check(self) -> ApiError | None:
        """Probe the backend. Callers that come meanwhile share the probe. Returns what is wrong."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._check())
        return await asyncio.shield(self._probe)

    async def watch(self) -> None:
        try:
            while True:
                problem = await self.check()
                await asyncio.sleep(1 if problem else _PROBE_SECONDS)
        finally:
            if self._probe:
                self._probe.cancel()

    async def _check(self) -> ApiError | None:
        error = None
        try:
            await self._discover()
            for key in dict.fromkeys((self.key_of(None), *self._settings.models)):
                await self._resolve(key)
        except ApiError as found:
            error = found
            if found.status in (401, 403):
                # Clients may bring a key that works. Every server understands the generic dialect.
                self._dialect = self._dialect or DIALECTS.get(
                    self._settings.backend_kind, DIALECTS["generic"]
                )
                error = ApiError(503, _KEY_REFUSED, code="backend_not_ready")
            elif isinstance(found, BackendError):
                error = backend_fault(
                    f"is not ready, or not at this URL: {found.message[:200]}", "backend_not_ready"
                )
            elif found.code == "backend_unreachable":
                self.forget()
        self._announce(error)
        return error

    def _announce(self, error: ApiError | None) -> None:
        problem = error.message if error else None
        self._metrics.backend_up.set(error is None)
        if problem != self._problem and problem:
            log.warning("not_ready", message=problem)
        elif problem != self._problem and self._dialect:
            log.info("ready", backend_kind=self._dialect.kind, models=list(self._listed))
        self._problem = problem

    async def _discover(self) -> None:
        dialect = DIALECTS.get(self._settings.backend_kind)
        entries: Any = []
        if dialect is None or dialect.lists_models:
            reply = await self._fetch("/v1/models")
            entries = (reply.get("data") or []) if isinstance(reply, dict) else None
            if not isinstance(entries, list):
                raise backend_fault("did not answer /v1/models with a list of models", "backend_garbage")
        listed = {
            e["id"]: e
            for e in entries[:_MAX_LISTED_MODELS]
            if isinstance(e, dict) and isinstance(e.get("id"), str)
        }
        dialect = dialect or recognize(next((entry.get("owned_by") for entry in listed.values()), None))
        if dialect.health_path:
            try:
                await self._fetch(dialect.health_path)
            except BackendError as error:
                if error.status != 404 or not dialect.lists_models:  # a gateway in between may hide the route
                    raise
        if dialect is not self._dialect or _identity(listed) != _identity(self._listed):
            self._models.clear()
        self._dialect, self._listed = dialect, listed

    async def _resolve(self, key: str | None) -> LiveModel:
        async with self._resolving:
            if key in self._models:
                return self._models[key]
            dialect = self._dialect or DIALECTS["generic"]
            try:
                profile = await asyncio.to_thread(self._profile, key, dialect)
            except SetupError as error:
                raise ApiError(503, f"Model {key or '(any)'}: {error}", code="backend_not_ready") from None
            model = LiveModel(key or OTHER_MODEL, profile)
            if dialect is self._dialect:
                self._models[key] = model
        self._metrics.start_model(model.label, self._apis)
        _log_profile(model)
        return model

    def _profile(self, key: str | None, dialect: Dialect) -> Profile:
        """Runs in a thread."""
        settings = self._settings.for_model(key)
        # A server that takes any name has one model. Among several, an unlisted name says nothing.
        only = next(iter(self._listed.values())) if len(self._listed) == 1 else None
        entry = self._listed.get(key or "") or only
        served = dialect.describe(entry, self._fetch_from_thread) if entry else ServedModel(key)
        if settings.mode == "tokens" and not settings.tokenizer and served.root:
            settings = settings.model_copy(update={"tokenizer": served.root})
        files = self._files(settings.tokenizer, settings.chat_template)
        check_parsers(settings, files, None)
        if self._settings.model:
            # The embedded server keeps special tokens in its text, and may have a template with tools added.
            served = replace(served, returns_markers=lambda _: True)
            files = files if settings.chat_template else replace(files, template=None)
        return resolve_profile(settings, files, served, dialect)

    def _fetch_from_thread(self, path: str, body: Json | None = None) -> Any:
        return asyncio.run_coroutine_threadsafe(self._fetch(path, body), self._loop).result(
            2 * _PROBE_SECONDS
        )

    async def _fetch(self, path: str, body: Json | None = None) -> Any:
        headers = [*bearer(self._settings.backend_api_key), (b"content-type", b"application/json")]
        method, data = ("GET", b"") if body is None else ("POST", jsontext.dumps(body))
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                reply = await self._client.send(method, path, headers, data)
                try:
                    answer = await reply.read(self._settings.max_held_bytes)
                finally:
                    reply.close()
        except TimeoutError:
            raise ApiError(
                504, f"The model server did not answer {path} in time.", code="backend_silent"
            ) from None
        if reply.status != 200:
            raise read_error(reply.status, answer)
        return jsontext.loads_object(answer)


def _identity(listed: dict[str, Json]) -> list[tuple[object, ...]]:
    return [(name, entry.get("root"), entry.get("max_model_len")) for name, entry in listed.items()]


def _log_profile(model: LiveModel) -> None:
    profile = model.profile
    log.info(
        "model",
        model=model.label,
        mode=profile.settings.mode,
        tool_call_parser=profile.tool_parser,
        reasoning_parser=profile.reasoning_parser,
        calls_parsed_by="turngate" if profile.tool_parser else "backend",
        reasoning_parsed_by="turngate" if profile.reasoning_parser else "backend",
        template_known=profile.detection is not None,
    )
    for warning in profile.warnings:
        log.warning("parser_advice", model=model.label, message=warning)

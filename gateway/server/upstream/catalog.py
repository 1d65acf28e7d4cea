"""Tracks whether the backend is up and which models it serves. It may start late, or restart with others."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from gateway.backends.dialects import DIALECTS, Dialect
from gateway.backends.dialects.generic import ServedModel
from gateway.backends.dialects.llama_router import ModelUnloadedError
from gateway.backends.faults import BackendError, backend_fault
from gateway.backends.http import Headers
from gateway.backends.models import Profile, check_parsers, resolve_profile
from gateway.backends.models.files import ModelFiles, load_model_files
from gateway.backends.models.names import ModelNames, ResolvedModel
from gateway.backends.models.resolve import check_mode, shortest
from gateway.backends.name_variants import spelled_among
from gateway.config import Settings
from gateway.errors import ApiError, SetupError, did_you_mean
from gateway.jsontext import Json
from gateway.server.telemetry.logs import log
from gateway.server.telemetry.metrics import Metrics
from gateway.server.telemetry.request_result import OTHER_MODEL
from gateway.server.upstream.live_model import LiveModel
from gateway.server.upstream.named_tokenizers import NamedTokenizers
from gateway.server.upstream.probe import PROBE_SECONDS, BackendProbe, ProbeResult
from gateway.server.upstream.token_check import check_token_mode

_MAX_PUBLISHED_MODELS = 32  # models whose series (about 170 each) are published before their first request
_MAX_RELOADS = 2  # other requests may evict a model while it is being probed
_MAX_WARNED_NAMES = 32
_MAX_LOGGED_NAME = 128
_KEY_REFUSED = "The backend refused turngate's probe as unauthorized: give its key with --backend-api-key."

_Loader = Callable[[str | None, str | None], ModelFiles]  # takes a tokenizer and a chat template


class Catalog:
    def __init__(
        self,
        settings: Settings,
        probe: BackendProbe,
        metrics: Metrics,
        apis: tuple[str, ...],
        load_tokenizer: Callable[[str], ModelFiles],
    ) -> None:
        """Read the models' files. Raises SetupError for every mistake that can be found without a backend."""
        self.probe = probe
        self._settings = settings
        self._metrics = metrics
        self._apis = apis
        self._load_tokenizer = load_tokenizer
        self._files = _cached_loader(load_tokenizer)
        self._named_tokenizers = NamedTokenizers[_Loader]()
        self._default_dialect = DIALECTS.get(settings.backend_kind, DIALECTS["generic"])
        self._last_probe = ProbeResult(self._default_dialect, {})
        self.names = ModelNames(settings, self._default_dialect, {})
        self._models: dict[ResolvedModel, LiveModel] = {}
        self._has_answered = False  # since the backend was last unreachable
        self._is_stale = True  # after a failure, the backend may have restarted with other models
        self._resolving = asyncio.Lock()
        self._loading = asyncio.Lock()
        self._probing: asyncio.Task[ApiError | None] | None = None
        self._problem: str | None = "not probed yet"
        self._warned_names: set[str] = set()
        for name in (None, *settings.models):
            own = settings.for_model(name)
            check_mode(own, self._default_dialect)
            check_parsers(own, self._files(own.tokenizer, own.chat_template), name or settings.model)

    def label_of(self, name: str | None) -> str | None:
        """Return the name that metrics and logs use for the model that `name` resolves to."""
        return self.names.resolve(name).label

    async def dialect(self) -> Dialect:
        await self._reprobe_if_stale()
        return self._last_probe.dialect

    async def model(self, name: str | None, caller_headers: Callable[[], Headers] | None = None) -> LiveModel:
        """Return the model for a requested name. `caller_headers` builds that request's backend headers."""
        if self._is_stale:
            await self._reprobe_if_stale()
        resolved = self.names.resolve(name)
        if name and resolved.label is None:
            self._warn_of_unknown(name[:_MAX_LOGGED_NAME])
        if model := self._models.get(resolved):
            return model
        if load := self._load_request(name, resolved):
            headers = caller_headers() if caller_headers else self.probe.own_headers
            return await self._load_and_resolve(resolved, load, headers)
        return await self._resolve(resolved)

    def context_length_of(self, name: str, entry: Json) -> int | None:
        """Return a listed model's context length, if it is known without a request to the backend."""
        resolved = self.names.resolve(name)
        given = self.names.settings_of(resolved).max_model_len
        length = shortest(given, entry.get("max_model_len"), self.probe.contexts.get(name))
        model = self._models.get(resolved)
        return length or (model.profile.context_length if model else None)

    def record_failure(self, error: ApiError) -> None:
        """Mark the catalog stale if this error suggests that the backend is restarting."""
        if error.code == "backend_unreachable":
            self._has_answered = False
            self._is_stale = True
        elif isinstance(error, BackendError) and error.own_status == 503:
            self._is_stale |= "loading" in error.message.lower()

    async def check(self) -> ApiError | None:
        """Probe the backend, and return the error if it is not ready. Concurrent callers share one probe."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._check())
        return await asyncio.shield(self._probing)

    async def watch(self) -> None:
        try:
            while True:
                problem = await self.check()
                await self.probe.wait(1 if problem else PROBE_SECONDS)
        finally:
            if self._probing:
                self._probing.cancel()

    async def _reprobe_if_stale(self) -> None:
        """Probe if the backend may have changed. One that is reachable but busy or paused still gets
        requests.
        """
        if not self._is_stale:
            return
        error = await self.check()
        if error and not self._has_answered:
            raise error

    async def _check(self) -> ApiError | None:
        error = None
        try:
            await self._refresh()
            for name in (None, *self._settings.models):
                resolved = self.names.resolve(name)
                if not self._load_request(name, resolved):  # such a model waits for its first request
                    await self._resolve(resolved)
        except ApiError as found:
            error = _not_ready(found)
            self.record_failure(found)
            if found.status in (401, 403):  # clients may bring a key that works
                self._has_answered = True
                self._is_stale = False
                error = ApiError(503, _KEY_REFUSED, code="backend_not_ready")
        self._report_status(error)
        return error

    async def _refresh(self) -> None:
        """Probe the backend, and drop the cached models unless it is certainly the same as before."""
        if self._is_stale:
            self.probe.forget_backend()
        try:
            result = await self.probe.run()
        except ApiError:
            if self.probe.inherited_result:
                self._adopt(self.probe.inherited_result)
            self._is_stale = True
            raise
        self._adopt(result)

    def _adopt(self, result: ProbeResult) -> None:
        """Take a successful probe's result as the backend's state."""
        if not self._has_answered:  # it may have restarted, with other files at the same path
            self._named_tokenizers.forget_folders()
        has_changed = result.identity != self._last_probe.identity
        if has_changed or self._is_stale:
            self._models = {}
        if has_changed:
            self._last_probe = result
            self.names = ModelNames(self._settings, result.dialect, result.listed)
            for name in islice(result.listed, _MAX_PUBLISHED_MODELS):
                self._metrics.start_model(self.label_of(name) or OTHER_MODEL, self._apis)
            for warning in self.names.warnings():
                log.warning("model_not_served", message=warning)
        self._has_answered = True
        self._is_stale = False

    def _report_status(self, error: ApiError | None) -> None:
        """Set the `backend_up` gauge, and log a change of readiness."""
        problem = error.message if error else None
        self._metrics.backend_up.set(error is None)
        if problem != self._problem and problem:
            log.warning("not_ready", message=problem)
        elif problem != self._problem:
            log.info(
                "ready", backend_kind=self._last_probe.dialect.kind, models=list(self._last_probe.listed)
            )
        self._problem = problem

    def _warn_of_unknown(self, name: str) -> None:
        known = [*self._settings.models, *self._last_probe.listed]
        if known and name not in self._warned_names and len(self._warned_names) < _MAX_WARNED_NAMES:
            self._warned_names.add(name)
            message = "No model is known by this name, so it gets the top-level settings and policy."
            log.warning("unknown_model", model=name, message=message + did_you_mean(name, known))

    def _load_request(self, name: str | None, resolved: ResolvedModel) -> tuple[str, Json] | None:
        """Return the request that loads a model, if the backend must load it before it can describe it."""
        if resolved.listed is None:
            return None
        # A misspelled name is sent unchanged, as in the turn: the backend rejects it, and evicts nothing.
        if name and spelled_among(name, [resolved.listed]):
            return self._last_probe.dialect.load_request(name)
        return self._last_probe.dialect.load_request(resolved.listed)

    async def _load_and_resolve(
        self, resolved: ResolvedModel, load: tuple[str, Json], headers: Headers
    ) -> LiveModel:
        """Load a model on the backend with the caller's headers, one model at a time, and resolve it."""

        async def attempt() -> LiveModel:
            if resolved not in self._models:
                await self.probe.fetch_for_caller(*load, headers)
            return await self._resolve(resolved)

        async with self._loading:
            for _ in range(_MAX_RELOADS):
                with suppress(ModelUnloadedError):
                    return await attempt()
            return await attempt()

    async def _resolve(self, resolved: ResolvedModel) -> LiveModel:
        async with self._resolving:
            models = self._models  # if the backend changes meanwhile, the result is not kept
            if resolved in models:
                return models[resolved]
            identity = (self._last_probe.identity, resolved)
            try:
                profile = await asyncio.to_thread(self._profile, resolved, self._last_probe, self.names)
                if resolved.listed:
                    await check_token_mode(profile, self.probe, records=self._settings.record)
            except SetupError as error:
                problem = f"Model {resolved.label or '(any)'}: {error}"
                raise ApiError(503, problem, code="backend_not_ready") from None
            except BackendError as error:
                raise _not_ready(error) from None
            model = LiveModel(resolved.label or OTHER_MODEL, profile, identity, self.probe, self._metrics)
            models[resolved] = model
        self._metrics.start_model(model.label, self._apis)
        model.log_profile()
        return model

    def _profile(self, resolved: ResolvedModel, result: ProbeResult, names: ModelNames) -> Profile:
        """Build a model's profile. This blocks, so it runs in a thread."""
        settings = names.settings_of(resolved)
        dialect = result.dialect
        check_mode(settings, dialect)
        served = ServedModel(resolved.label)
        entry = result.listed.get(resolved.listed or "")
        if entry is None and len(result.listed) == 1 and not dialect.loads_on_demand:
            [entry] = result.listed.values()  # a gateway in between may know it by other names
        if entry:
            served = dialect.describe(entry, self.probe.fetch_from_thread)
        # With entries under `models:` a request must name its model, or another's entry might apply.
        if dialect.is_generic and len(result.listed) > 1 and not self._settings.models:
            served = replace(served, has_unknown_default=True)
        load = self._files
        if settings.mode == "tokens" and not settings.tokenizer and served.root:
            settings = settings.model_copy(update={"tokenizer": served.root})
            load = self._named_tokenizers.by_name.get(served.root) or _cached_loader(self._load_tokenizer)
            self._named_tokenizers.keep(served.root, load)
        files = load(settings.tokenizer, settings.chat_template)
        check_parsers(settings, files, None)
        if self._settings.model:
            # The embedded server keeps special tokens in its text.
            served = replace(served, returns_markers=lambda _: True, writes_end_token=True)
        name = served.name if resolved.listed else resolved.label
        return replace(resolve_profile(settings, files, served, dialect), name=name)


def _cached_loader(load_tokenizer: Callable[[str], ModelFiles]) -> _Loader:
    """Return a `load_model_files` with a cache, in which several templates share one tokenizer."""
    return cache(partial(load_model_files, load=cache(load_tokenizer)))


def _not_ready(error: ApiError) -> ApiError:
    if not isinstance(error, BackendError):
        return error
    return backend_fault(f"is not ready, or not at this URL: {error.message[:200]}", "backend_not_ready")

"""turngate's own requests to the backend, which find out what it is and whether it is up."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from gateway import jsontext
from gateway.backends.dialects import DIALECTS, Dialect, for_server_mode, recognize
from gateway.backends.dialects.sglang_router import ROUTER_OWNERS, SGLangRouter, routes_to_sglang
from gateway.backends.faults import BackendError, backend_fault, read_error, unless_refused
from gateway.backends.http import Headers, HttpClient
from gateway.config import Settings
from gateway.errors import ApiError, ContextOverflow
from gateway.jsontext import Json
from gateway.server.http.headers import bearer

PROBE_SECONDS = 5
_MAX_LISTED_MODELS = 256  # each is a metric label
# Other servers' names for `max_model_len`, from the length in use to the most that the model allows.
_CONTEXT_FIELDS = ("loaded_context_length", "context_window", "context_length", "max_context_length")


class ProbeResult(NamedTuple):
    """What one probe found."""

    dialect: Dialect
    listed: dict[str, Json]  # the entries of `/v1/models`, by name
    identity: object = None  # changes when the backend serves something else


class BackendProbe:
    def __init__(self, settings: Settings, client: HttpClient) -> None:
        self.contexts: dict[str, int] = {}  # the context lengths of models that were loaded on demand
        # For a worker that starts while the backend is busy: what the other workers found before that.
        self.inherited_result: ProbeResult | None = None
        self._settings = settings
        self.client = client
        self.own_headers = [*bearer(settings.backend_api_key), (b"content-type", b"application/json")]
        self._loop = asyncio.get_running_loop()

    async def run(self) -> ProbeResult:
        """Identify the backend and list its models. Raises ApiError unless it is ready."""
        dialect = DIALECTS.get(self._settings.backend_kind)
        listed = await self._list_models() if dialect is None or dialect.lists_models else {}
        dialect = for_server_mode(dialect or await self._recognize(listed), listed)
        if await self._is_sglang_router(listed):
            dialect = SGLangRouter()
        if dialect.health_path:
            try:
                await self.fetch(dialect.health_path)
            except BackendError as error:
                if error.status != 404 or not dialect.lists_models:  # a gateway in between may hide the route
                    raise
        if dialect.loads_on_demand and not listed:
            raise ApiError(503, "The model server has no model installed.", code="backend_not_ready")
        status: Json = {}
        if dialect.status_path:
            with unless_refused():
                status = await self.fetch(dialect.status_path) or {}
        self.contexts |= dialect.loaded_contexts(listed, status)
        return ProbeResult(dialect, listed, (dialect.kind, dialect.identity(listed, status)))

    async def wait(self, seconds: float) -> None:
        """Wait until it is time for the next probe."""
        await asyncio.sleep(seconds)

    def forget_backend(self) -> None:
        """Forget what earlier probes found, because the backend may have restarted."""
        self.contexts.clear()

    def share_finding(self, finding: str) -> None:
        """Tell the other workers what a reply has shown of the backend. A single process has none."""

    def is_shared_finding(self, finding: str) -> bool:
        """Return whether any worker has passed this to `share_finding`."""
        return False

    async def fetch(
        self,
        path: str,
        body: Json | None = None,
        *,
        headers: Headers | None = None,
        seconds: float = PROBE_SECONDS,
        max_bytes: int | None = None,
    ) -> Any:
        """POST `body`, or GET without one. Returns the JSON object of a 200, if any, and raises otherwise.

        The request uses turngate's own key, unless `headers` are given.
        """
        if headers is None:
            headers = self.own_headers
        method = "GET" if body is None else "POST"
        data = b"" if body is None else jsontext.dumps(body)
        try:
            async with asyncio.timeout(seconds):
                reply = await self.client.send(method, path, headers, data)
                try:
                    answer = await reply.read(max_bytes or self._settings.max_held_bytes)
                finally:
                    reply.close()
        except TimeoutError:
            raise ApiError(
                504, f"The model server did not answer {path} in time.", code="backend_silent"
            ) from None
        if reply.status != 200:
            raise read_error(reply.status, answer)
        return jsontext.loads_object(answer)

    def fetch_from_thread(self, path: str, body: Json | None = None) -> Any:
        return asyncio.run_coroutine_threadsafe(self.fetch(path, body), self._loop).result(2 * PROBE_SECONDS)

    async def fetch_for_caller(self, path: str, body: Json, headers: Headers) -> Any:
        """POST with a caller's headers, so that the caller can do no more than its own key allows.

        The request may load a model, so it has the same timeout as the turn.
        """
        return await self.fetch(path, body, headers=headers, seconds=self._settings.idle_timeout)

    async def overflows(self, dialect: Dialect, chat: Json, headers: Headers) -> bool:
        """Return whether a prompt is too long, for a backend that would otherwise truncate it silently."""
        trial = dialect.overflow_probe(chat, self.contexts.get(chat["model"]))
        if trial is None:
            return False
        try:
            await self.fetch_for_caller(*trial, headers)
        except BackendError as error:  # any other error will recur on the real request
            return isinstance(error, ContextOverflow)
        return False

    async def check_origin(self, origin: str) -> None:
        """Raise a 403 if the backend would refuse a page of this origin."""
        headers = [*self.own_headers, (b"origin", origin.encode(errors="replace"))]
        try:
            await self.fetch("/v1/models", headers=headers)
        except BackendError as error:
            if error.status != 403:
                raise
            message = "The model server refuses pages of this origin. To allow it, give --allow-origin."
            raise ApiError(403, message, code="origin_refused") from None

    async def _list_models(self) -> dict[str, Json]:
        reply = await self.fetch("/v1/models")
        entries = (reply.get("data") or []) if isinstance(reply, dict) else None
        if not isinstance(entries, list):
            raise backend_fault("did not answer /v1/models with a list of models", "backend_garbage")
        return by_name(entries[:_MAX_LISTED_MODELS])

    async def _recognize(self, listed: dict[str, Json]) -> Dialect:
        dialect = recognize([entry.get("owned_by") for entry in listed.values()])
        # Ollama gives a model's publisher as its owner, and a tag in every name.
        if dialect.kind == "generic" and all(":" in name for name in listed):
            with suppress(BackendError):
                if "version" in (await self.fetch("/api/version") or {}):
                    return DIALECTS["ollama"]
        return dialect

    async def _is_sglang_router(self, listed: dict[str, Json]) -> bool:
        """Only token mode needs to know. On the chat route a router is like any other server."""
        settings = self._settings
        has_its_owner = any(entry.get("owned_by") in ROUTER_OWNERS for entry in listed.values())
        if not has_its_owner or settings.backend_kind not in ("auto", "sglang"):
            return False
        if not settings.uses_token_mode:
            return False
        with unless_refused():
            return routes_to_sglang(await self.fetch("/workers"))
        return False


def by_name(entries: list[Any]) -> dict[str, Json]:
    """Index a list of models, each with its context length as `max_model_len`.

    An adapter gets its parent's tokenizer and context, which are its own too.
    """
    listed = {e["id"]: e for e in entries if isinstance(e, dict) and isinstance(e.get("id"), str)}
    for name, entry in listed.items():
        lengths = [entry[field] for field in _CONTEXT_FIELDS if type(entry.get(field)) is int]
        if lengths and not entry.get("max_model_len"):
            listed[name] = entry | {"max_model_len": lengths[0]}
    for name, entry in listed.items():
        parent = entry.get("parent")
        if isinstance(parent, str) and (base := listed.get(parent)):
            length = entry.get("max_model_len") or base.get("max_model_len")
            listed[name] = entry | {"root": base.get("root"), "max_model_len": length}
    return listed

"""What all requests share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from aiohttp import web

from gateway.api.wire import bearer_or_api_key
from gateway.backends.http import Headers, HttpClient
from gateway.backends.models.files import ModelFiles
from gateway.config import Settings
from gateway.policy.loading.policy_set import PolicySet
from gateway.server.http.access import Access
from gateway.server.http.headers import bearer, for_backend
from gateway.server.limits.admission import Admission
from gateway.server.limits.threads import ThreadPools
from gateway.server.sessions.setup import SessionHooks
from gateway.server.telemetry.metrics import Metrics
from gateway.server.telemetry.observer import ObserverFactory
from gateway.server.telemetry.request_result import Sink
from gateway.server.upstream.catalog import Catalog


class WorkerGroup(Protocol):
    """What a server needs from the other processes under `--workers`."""

    async def scrape(self) -> bytes:
        """Return the metrics of all workers."""

    def should_close(self, request: web.BaseRequest) -> bool:
        """Return whether to close the request's connection, so that its client moves to another worker."""

    def load_tokenizer(self, name: str) -> ModelFiles:
        """Load a tokenizer as the other workers have it. The caller caches it, and may be in any thread."""


@dataclass(frozen=True)
class Services:
    settings: Settings
    client: HttpClient
    metrics: Metrics
    catalog: Catalog
    policies: PolicySet
    access: Access
    admission: Admission
    threads: ThreadPools
    sinks: Sequence[Sink]
    observers: Sequence[ObserverFactory]
    session_hooks: SessionHooks | None
    workers: WorkerGroup | None

    @cached_property
    def keeps_messages(self) -> bool:
        return any(sink.reads_messages for sink in self.sinks) or any(
            factory.reads_messages for factory in self.observers
        )

    @cached_property
    def _backend_credentials(self) -> Headers | None:
        """With keys of its own, or a backend of its own, turngate is the backend's only client."""
        settings = self.settings
        is_only_client = settings.api_key or settings.clients or settings.model
        return bearer(settings.backend_api_key) if is_only_client else None

    def backend_headers(self, request: web.BaseRequest, request_id: str, *, sends_json: bool) -> Headers:
        return for_backend(request, request_id, self._backend_credentials, sends_json=sends_json)

    def scrape_headers(self, request: web.BaseRequest) -> Headers:
        """Return the headers for the backend's `/metrics`. Anyone may ask, so the caller brings the key."""
        settings = self.settings
        accept = [header for header in request.raw_headers if header[0].lower() == b"accept"]
        if settings.model:  # the embedded server is part of turngate, and nobody else knows its key
            return accept + bearer(settings.backend_api_key)
        key = bearer_or_api_key(request.headers)
        if self.access.has_key(key) and key != settings.backend_api_key:  # it is for turngate alone
            return accept
        return accept + bearer(key)

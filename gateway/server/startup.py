"""The steps of start-up that a single process, a supervisor and a worker have in common."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from gateway.backends.embedded import embedded_server
from gateway.backends.models.files import load_template, load_tokenizer
from gateway.backends.models.parsers import named_parsers
from gateway.config import Settings
from gateway.errors import SetupError
from gateway.policy.loading.policy_set import PolicySet
from gateway.server.http.access import Access
from gateway.server.limits.admission import Admission
from gateway.server.limits.threads import ThreadPools
from gateway.server.routes import APIS
from gateway.server.services import Services, WorkerGroup
from gateway.server.sessions.setup import SessionHooks
from gateway.server.telemetry.metrics import Metrics
from gateway.server.telemetry.observer import ObserverFactory
from gateway.server.telemetry.sinks import SINKS
from gateway.server.telemetry.traces import start_tracer
from gateway.server.upstream.catalog import Catalog
from gateway.server.upstream.probe import BackendProbe


def require_model(settings: Settings) -> None:
    if not (settings.backend or settings.model):
        raise SetupError("Give --backend URL for a model server, or --model REPO to run a small model here.")


def with_embedded_model(settings: Settings, stack: AsyncExitStack) -> Settings:
    """Start the server for `--model`, if that is set, and return settings that have it as their backend."""
    if not settings.model:
        return settings
    named_parsers(settings)  # report a misspelled parser before the download
    template = load_template(settings.chat_template).source if settings.chat_template else None
    server = stack.enter_context(embedded_server(settings.model, template))
    update = {
        "backend": server.url,
        "backend_api_key": server.api_key,
        "tokenizer": settings.tokenizer or server.tokenizer,
    }
    return settings.model_copy(update=update)


def make_services(
    settings: Settings,
    metrics: Metrics,
    policies: PolicySet,
    admission: Admission,
    probe: BackendProbe,
    stack: AsyncExitStack,
    *,
    observers: Sequence[ObserverFactory] = (),
    workers: WorkerGroup | None = None,
) -> Services:
    stack.callback(probe.client.close)
    threads = ThreadPools()
    stack.callback(threads.close)
    catalog = Catalog(settings, probe, metrics, APIS, workers.load_tokenizer if workers else load_tokenizer)
    access = Access(settings.api_key, settings.allow_origin, settings.clients)
    sinks = [sink for make in SINKS if (sink := make(settings, metrics))]
    has_sessions = settings.remember or settings.record
    session_hooks = SessionHooks(settings, metrics, threads, stack) if has_sessions else None
    if tracer := start_tracer(settings):
        stack.push_async_callback(asyncio.to_thread, tracer.close)  # closing blocks on the trace collector
        observers = [ObserverFactory(tracer.start), *observers]
    return Services(
        settings,
        probe.client,
        metrics,
        catalog,
        policies,
        access,
        admission,
        threads,
        sinks,
        observers,
        session_hooks,
        workers,
    )


def url_of(settings: Settings, port: int) -> str:
    scheme = "https" if settings.ssl_certfile else "http"
    host = settings.host.strip("[]")
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"

"""The scripted backend with vLLM's habits: a key for /v1 only, a health route that can fail, and metrics."""

import asyncio

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from tests.support.backend import DONE, Backend, chunk, open_stream

# Names, types and labels as in vllm/v1/metrics/loggers.py of vLLM 0.32.
METRICS = {
    "vllm:num_requests_running": Gauge,
    "vllm:num_requests_waiting": Gauge,
    "vllm:prefix_cache_queries": Counter,
    "vllm:prefix_cache_hits": Counter,
    "vllm:e2e_request_latency_seconds": Histogram,
    "vllm:time_to_first_token_seconds": Histogram,
    "vllm:request_time_per_output_token_seconds": Histogram,
}


class Vllm(Backend):
    def __init__(self, port=0, api_key=None):
        super().__init__()
        self.url = f"http://127.0.0.1:{port}"
        self.healthy = True
        self._api_key = api_key
        self._registry = CollectorRegistry()
        self._series = [
            kind(name, name, ["model_name", "engine"], registry=self._registry).labels("m", "0")
            for name, kind in METRICS.items()
        ]

    def exposition(self):
        return generate_latest(self._registry)

    def hold_a_stream(self):
        """The next reply stops halfway. Gives an event that says so, and one that lets it finish."""
        held, release = asyncio.Event(), asyncio.Event()

        async def reply(request, body):
            response = await open_stream(request)
            await response.write(chunk({"role": "assistant", "content": "First half, "}))
            held.set()
            await release.wait()
            await response.write(chunk({"content": "second half."}, "stop") + DONE)
            return response

        self.say(reply)
        return held, release

    async def _handle(self, request):
        if request.path == "/metrics":
            return web.Response(body=self.exposition(), content_type="text/plain")
        if request.path == "/health":
            return web.Response(status=200 if self.healthy else 503)
        self.key = self._api_key if request.path.startswith("/v1") else None
        if request.path.endswith("completions"):
            for series in self._series:
                series.observe(0.2) if isinstance(series, Histogram) else series.inc()
        return await super()._handle(request)

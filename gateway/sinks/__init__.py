"""What is done with each request's result, however the request ended."""

from collections.abc import Callable

from gateway.config import Settings
from gateway.sinks.counts import count_sink
from gateway.sinks.log import log_sink
from gateway.sinks.result import Sink
from gateway.telemetry.metrics import Metrics

# Each makes its sink at start-up, or None while its feature is off.
SINKS: list[Callable[[Settings, Metrics], Sink | None]] = [count_sink, log_sink]

"""The result of a request on a guarded route, and the type of the sinks that receive it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.turn.result import TurnResult

OTHER_MODEL = "other"
_OUTCOME_OF_CODE = {
    "client_left": "disconnected",
    "client_stalled": "disconnected",
    "too_many_requests": "overloaded",
    "rollouts_full": "overloaded",
    "shutting_down": "shutdown",
    "internal_error": "internal_error",
}


class Arrival(Struct, frozen=True):
    """What is known of a request from its headers."""

    request_id: str
    trace_id: str | None
    api: str
    headers: Mapping[str, str]  # the client's, with its keys
    at: float  # by `time.perf_counter`
    client: str = ""  # the name that its key has in `clients`


class RequestResult(Struct, frozen=True):
    arrival: Arrival
    duration: float
    status: int  # as sent; a stream that fails has sent 200
    error: ApiError | None
    crash: Json  # the exception and traceback, after an internal error
    model: str | None  # as the client named it
    model_label: str
    body: Any  # only if some sink reads messages
    turn: TurnResult | None  # None if the request was refused before it had one


class Sink(NamedTuple):
    report: Callable[[RequestResult], None]
    reads_messages: bool = False  # a result holds the messages only if some sink needs them


def outcome_of(error: ApiError | None) -> str:
    if error is None:
        return "ok"
    if outcome := _OUTCOME_OF_CODE.get(error.code or ""):
        return outcome
    return "refused" if error.status < 500 else "backend_error"

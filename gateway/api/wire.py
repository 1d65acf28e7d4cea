"""What a wire format provides. A new one is a `decode` function and a route; no stage knows of it."""

from collections.abc import Callable
from typing import Any, Protocol

from gateway.errors import ApiError
from gateway.events import Released
from gateway.jsontext import Json
from gateway.request import ChatRequest


class Encoder(Protocol):
    """Turns one reply's events into bytes. For a whole reply, only `close` returns any."""

    def open(self, head: Json, reasoning_fields: tuple[str, ...]) -> None:
        """Called once, before `write`. `head` has the reply's `id`, `created` and `model`."""

    def write(self, index: int, events: list[Released]) -> bytes:
        """Events of the choice `index`. An empty list says that the backend has begun that choice."""

    def close(self, usage: Json | None) -> bytes:
        """End a reply that succeeded. `usage` is in chat's shape."""

    def fail(self, error: ApiError) -> bytes:
        """End a stream that has begun, so that the client raises. May come before `open`."""

    def keepalive(self) -> bytes:
        """Something harmless for an idle stream. May come before `open`."""


class Wrapper:
    """An encoder that passes everything to another. Subclasses override what they change."""

    def __init__(self, inner: Encoder) -> None:
        self._inner = inner

    def open(self, head: Json, reasoning_fields: tuple[str, ...]) -> None:
        self._inner.open(head, reasoning_fields)

    def write(self, index: int, events: list[Released]) -> bytes:
        return self._inner.write(index, events)

    def close(self, usage: Json | None) -> bytes:
        return self._inner.close(usage)

    def fail(self, error: ApiError) -> bytes:
        return self._inner.fail(error)

    def keepalive(self) -> bytes:
        return self._inner.keepalive()


# Takes the decoded JSON body, and the most that the encoder may hold. Raises a 400 that names the field.
Decode = Callable[[Any, int], tuple[ChatRequest, Encoder]]


def event(payload: bytes) -> bytes:
    return b"data: " + payload + b"\n\n"

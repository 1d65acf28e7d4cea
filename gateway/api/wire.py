"""The interfaces of a wire format. To add one, build a `WireFormat` and list it in `formats.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Struct

from gateway import jsontext
from gateway.errors import ApiError
from gateway.events import Released
from gateway.jsontext import Json
from gateway.request import ChatRequest
from gateway.usage import Usage

END_OF_STREAM = b"data: [DONE]\n\n"
KEEPALIVE_COMMENT = b": keep-alive\n\n"


class ReplyHead(Struct):
    """What is known of a reply before its first event."""

    id: str
    created: int
    model: str
    reasoning_fields: tuple[str, ...]  # the names of reasoning in a chat message
    others: Json  # the backend's own fields, such as `system_fingerprint`
    prompt_tokens: int | None = None  # set if the backend reports it before the first token

    def as_json(self) -> Json:
        return {"id": self.id, "created": self.created, "model": self.model, **self.others}


class Encoder(Protocol):
    """Turns one reply's events into bytes. For a whole reply, only `close` returns any."""

    @property
    def retained_bytes(self) -> int:
        """An estimate of the memory that the encoder keeps of the reply so far."""

    def open(self, head: ReplyHead) -> None:
        """Receive the reply's id, model and other leading fields. Called once, before `write`."""

    def write(self, index: int, events: list[Released]) -> bytes:
        """Encode events of the choice `index`. An empty list means that the backend has started it."""

    def close(self, usage: Usage | None) -> bytes:
        """End a reply that succeeded."""

    def fail(self, error: ApiError) -> bytes:
        """End a started stream so that the client raises an error. May be called before `open`."""

    def keepalive(self) -> bytes:
        """Return bytes that keep an idle stream open and change nothing. May be called before `open`."""


def bearer_key(headers: Mapping[str, str]) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def bearer_or_api_key(headers: Mapping[str, str]) -> str:
    return bearer_key(headers) or headers.get("x-api-key", "").strip()


@dataclass(frozen=True)
class Counting:
    """A format's route that counts the tokens of a prompt, and generates nothing."""

    paths: tuple[str, ...]
    decode: Callable[[Any], ChatRequest]
    reply: Callable[[int], Json]


@dataclass(frozen=True)
class WireFormat:
    name: str  # `api` in logs and metrics
    paths: tuple[str, ...]
    # Called with the decoded JSON body and the encoder's buffer limit. Raises a 400 that names the field.
    decode: Callable[[Any, int], tuple[ChatRequest, Encoder]]
    key_of: Callable[[Mapping[str, str]], str] = bearer_key
    error_body: Callable[[ApiError], Json] = ApiError.body
    counting: Counting | None = None
    opens_with_usage: bool = False  # its stream starts with the size of the prompt


def event(payload: bytes) -> bytes:
    return b"data: " + payload + b"\n\n"


def named_event(kind: str, fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), jsontext.dumps({"type": kind, **fields}))

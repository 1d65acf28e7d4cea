"""The base class that parses a backend's reply into pieces. Subclasses parse a single choice."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import orjson
from msgspec import Struct

from gateway import jsontext
from gateway.backends.faults import backend_fault, reported_error
from gateway.backends.replies.envelope import Envelope
from gateway.backends.replies.sse import EventFramer, payload_of
from gateway.errors import ApiError
from gateway.events import Extra
from gateway.fastpaths import FAST
from gateway.generation import Generation
from gateway.jsontext import Json
from gateway.textbuffer import BYTES_PER_HELD_CHARACTER
from gateway.usage import Usage

_HEAD_FIELDS = ("id", "created", "model", "system_fingerprint", "service_tier")
_REPLY_FIELDS = frozenset({*_HEAD_FIELDS, "object", "choices", "usage"})
_MAX_WASTED_ENVELOPES = 8
TEXT_OR_NONE = (str, type(None))
# Fields that can reveal output which a policy has masked or denied. After a retry, the prompt can too.
_SAMPLED_ENDINGS = ("token_ids", "logprobs", "log_probs")
_SAMPLED_FIELDS = frozenset(
    {"raw_text", "generated_text", "generated_tokens", "tokens", "output_ids", "meta_info", "__verbose"}
    | {"reasoning_details", "thinking_blocks", "prompt_text"}
)


class Piece(Struct):
    """What one event, or a whole reply, holds for one choice."""

    index: int
    text: str = ""
    reasoning: str | None = None
    calls: list[Json] | None = None  # parsed by the backend
    finish: str | None = None
    extras: Sequence[Extra] = ()
    sampled: Sequence[Extra] = ()  # fields that reveal the raw output

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)


class ReplyReader(ABC):
    def __init__(self, max_event_bytes: int, *, joins_texts: bool, hides_ids: bool = False) -> None:
        """With `joins_texts`, texts that arrive in one read become one piece.

        `hides_ids`: token ids are dropped, because turngate requested them and the client did not.
        """
        self.head: Json = {}
        self.usage: Usage | None = None
        self.trailer: Json = {}  # unknown fields that came with no choice
        self.token_counts: dict[int, int] = {}  # by choice, where the backend sends ids
        self.done = False
        self.next_envelope: Envelope | None = None  # set between events, if the next is likely to match
        self._joins_texts = joins_texts
        self._hides_ids = hides_ids
        self._max_event_bytes = max_event_bytes
        self._framer: EventFramer | None = None  # only a stream needs one
        self._envelope: Envelope | None = None
        self._wasted_envelopes = 0

    @property
    def retained_bytes(self) -> int:
        """The memory needed for the incomplete event in the buffer."""
        return BYTES_PER_HELD_CHARACTER * self._framer.pending_bytes if self._framer else 0

    @abstractmethod
    def piece(self, choice: Json, unknown: Json, streamed: bool) -> Piece:
        """Parse one choice. `unknown` has the top-level fields that are neither head nor usage."""

    @abstractmethod
    def text_place(self, choice: Json, piece: Piece) -> tuple[Json, str] | None:
        """Return the object and key that hold a piece's text, or None to disable the fast path."""

    def generation(self, index: int) -> Generation | None:
        """Return what has been sampled for a choice, if this reply is recorded."""
        return None

    def whole(self, body: bytes) -> list[Piece]:
        self.done = True
        return self._read(self.decode(body), streamed=False)

    def feed(self, data: bytes) -> Iterator[Piece]:
        """Yield the pieces that `data` completes, so that those before a faulty event are not lost."""
        self._framer = self._framer or EventFramer(self._max_event_bytes)
        events = self._framer.feed(data)
        start = 0
        tries_runs = True  # a run is a series of events with one envelope, which is parsed in one step
        while start < len(events) and not self.done:
            envelope = self._envelope
            if envelope and events.startswith(envelope.before, start):
                if tries_runs:
                    texts, end = envelope.texts(events, start)
                else:
                    one_event = events[start : events.find(b"\n\n", start) + 2]
                    texts, length = envelope.texts(one_event, 0)
                    end = start + length
                if texts:
                    start = end
                    envelope.has_matched = True
                    if self._joins_texts:
                        texts = ["".join(texts)]
                    for text in texts:
                        if envelope.is_reasoning:
                            yield Piece(envelope.index, "", text)
                        else:
                            yield Piece(envelope.index, text)
                    continue
                # After a run fails, the rest of this read goes event by event, which keeps the work linear.
                tries_runs = False
            end = events.find(b"\n\n", start)
            if end < 0:
                end = len(events)
            yield from self._event(events[start:end])
            start = end + 2
        if self._framer.is_between_events and not self.done:
            self.next_envelope = self._envelope
        else:
            self.next_envelope = None

    def end(self) -> Iterator[Piece]:
        """Parse the last event, which may lack its blank line."""
        try:
            yield from self.feed(b"\n\n")
        except ApiError as error:
            if error.code != "backend_garbage":
                raise
            raise backend_fault("broke off its reply", "backend_broke_off") from None

    def decode(self, payload: bytes) -> Any:
        try:
            return jsontext.loads(payload, max_depth=2 * jsontext.MAX_DEPTH)
        except ValueError:
            raise backend_fault("sent something that is not JSON", "backend_garbage") from None

    def _event(self, event: bytes) -> list[Piece]:
        payload = payload_of(event)
        if payload.strip() in (b"", b"[DONE]"):
            self.done = bool(payload.strip())
            return []
        chunk = self.decode(payload)
        pieces = self._read(chunk, streamed=True)
        if self._envelope and self._envelope.has_matched:
            self._wasted_envelopes = 0
        if len(pieces) == 1 and not chunk.get("usage") and self._wasted_envelopes < _MAX_WASTED_ENVELOPES:
            self._learn_envelope(event, chunk["choices"][0], pieces[0])
        return pieces

    def _learn_envelope(self, event: bytes, choice: Json, piece: Piece) -> None:
        """Cache the envelope of an event that has only content or only reasoning."""
        has_more_than_text = piece.calls or piece.finish or piece.extras or piece.sampled or self.token_counts
        if not FAST.envelopes or has_more_than_text:
            return
        is_only_content = piece.text and piece.reasoning is None
        is_only_reasoning = piece.reasoning and not piece.text
        if not (is_only_content or is_only_reasoning):
            return
        place = self.text_place(choice, piece)
        if not place:
            return
        self._wasted_envelopes += 1
        try:
            self._envelope = Envelope.of(event, *place, piece.index, is_reasoning=not piece.text)
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            self._envelope = None

    def _read(self, reply: Any, *, streamed: bool) -> list[Piece]:
        if isinstance(reply, dict) and (reply.get("error") or reply.get("object") == "error"):
            raise reported_error(reply)
        try:
            if not self.head and reply.get("choices"):
                self.head = {name: value for name in _HEAD_FIELDS if (value := reply.get(name)) is not None}
            if reply.get("usage"):
                self.usage = Usage(dict(reply["usage"]))
            unknown = other_than(_REPLY_FIELDS, reply)
            if reply.get("choices"):
                return [self.piece(choice, unknown, streamed) for choice in reply["choices"]]
            if "choices" not in reply and "usage" not in reply:
                raise KeyError("choices")
        except (AttributeError, LookupError, TypeError, ValueError):
            raise backend_fault("sent a reply of the wrong shape", "backend_garbage") from None
        late_head = {
            name: reply[name] for name in _HEAD_FIELDS[3:] if name in reply and name not in self.head
        }
        self.trailer |= present(unknown | late_head)
        return []

    def _pass_through(
        self, piece: Piece, level: Literal["reply", "choice", "message"], fields: Json, streamed: bool
    ) -> None:
        """Attach unknown fields to the piece, keeping apart those that reveal the raw output."""
        if streamed:
            # A null in a stream has no information, and would erase an earlier value in some clients.
            fields = present(fields)
        sampled = {}
        others = {}
        for name, value in fields.items():
            if value is None or not (name.endswith(_SAMPLED_ENDINGS) or name in _SAMPLED_FIELDS):
                others[name] = value
            elif not (self._hides_ids and name.endswith("token_ids")):
                sampled[name] = value
        if others:
            piece.extras = [*piece.extras, Extra(level, others)]
        if sampled:
            piece.sampled = [*piece.sampled, Extra(level, sampled)]

    def trailing(self, position: int) -> Piece:
        """Return a piece with the unknown fields that came with no choice."""
        piece = Piece(position)
        self._pass_through(piece, "reply", self.trailer, streamed=True)
        return piece


def other_than(known: frozenset[str], fields: Json) -> Json:
    if known.issuperset(fields):
        return {}
    return {name: value for name, value in fields.items() if name not in known}


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def checked(value: Any, kind: Any) -> Any:
    """Return the value, or raise TypeError. A wrong type that is passed on would fail far from its cause."""
    if not isinstance(value, kind):
        raise TypeError
    return value

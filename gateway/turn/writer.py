"""The client's reply while it is written: one head and one encoder, however many exchanges feed it."""

import random
import time

from gateway.api.wire import Encoder, ReplyHead
from gateway.events import Released
from gateway.jsontext import Json
from gateway.turn.ask import TurnSetup


class ReplyWriter:
    def __init__(self, encoder: Encoder, setup: TurnSetup) -> None:
        self.head: ReplyHead | None = None
        self.delivered: dict[int, list[Released]] = {}  # of a stream that is too long to hold, the start
        self._encoder = encoder
        self._setup = setup
        self._room = setup.max_held
        if not setup.keeps_messages:
            self.write = encoder.write  # type: ignore[method-assign]

    def open(self, backend_head: Json) -> None:
        """Begin the reply under the backend's id and model, unless it has begun."""
        if self.head:
            return
        others = dict(backend_head)
        reply_id = others.pop("id", None)
        if not (reply_id and isinstance(reply_id, str)):
            reply_id = f"chatcmpl-{random.getrandbits(96):024x}"
        elif reply_id.startswith("cmpl-"):
            reply_id = "chat" + reply_id
        created = others.pop("created", int(time.time()))
        model = others.pop("model", None)
        if model in (None, "EMPTY"):
            model = self._setup.request.model or ""
        self.head = ReplyHead(reply_id, created, model, self._setup.profile.reasoning_fields, others)
        self._encoder.open(self.head)

    def write(self, index: int, events: list[Released]) -> bytes:
        data = self._encoder.write(index, events)
        if self._room > 0:
            self.delivered.setdefault(index, []).extend(events)
            self._room -= len(data)
        return data

"""Keeps each response, to serve `previous_response_id` and `item_reference`."""

from collections import Counter
from hashlib import sha256
from typing import Any

from gateway import jsontext
from gateway.api.responses import stored
from gateway.api.responses.whole import ResponseWhole
from gateway.api.wire import Encoder
from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.memory.store import Store, pack, unpack
from gateway.request import ChatRequest
from gateway.server.companions.companion import Companion, Visit
from gateway.server.memory import CLAIM
from gateway.turn import TurnResult

_COPIES = 8  # of stored text while a turn is prepared


class KeptResponses(Companion):
    """A response is kept with its own input and the ids of those before it, so no history is kept twice."""

    def __init__(self, store: Store, max_bytes: int, visit: Visit) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._scope = [visit.key, visit.rollout_id]
        self._kept: dict[str, Json] = {}
        self._size = 0
        self._entry: Json | None = None  # None under `store: false`
        self._encoder: ResponseWhole | None = None

    async def expand(self, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        await self._load(stored.named_responses(body))
        earlier = stored.earlier_responses(body, self._kept)
        await self._load(earlier[:-1])
        own = stored.own_items(body, self._kept)
        if body.get("store") is not False:
            self._entry = {"earlier": earlier, "input": own}
        return stored.with_history(body, own, earlier, self._kept) if self._kept or earlier else body

    def amend(self, request: ChatRequest, encoder: Encoder) -> ChatRequest:
        if self._entry and isinstance(encoder, ResponseWhole):
            encoder.mark_stored(next(reversed(self._entry["earlier"]), None))
            self._encoder = encoder
        return request

    async def keep(self, turn: TurnResult) -> None:
        if self._entry and self._encoder:
            response_id, output = self._encoder.output()
            await self._store.put({self._key(response_id): pack(self._entry | {"output": output})})

    async def _load(self, references: list[str]) -> None:
        """Fetch responses. Each reference counts against the limit on a body, as if it were written out."""
        counts = Counter(references)
        found = await self._store.get([self._key(name) for name in counts])
        for (name, count), data in zip(counts.items(), found, strict=True):
            if data and (entry := unpack(data)):
                self._kept[name] = entry
                self._size += len(data) + (count - 1) * len(jsontext.dumps(entry["output"]))
        if self._size > self._max_bytes:
            message = (
                f"With its stored history the request is over {self._max_bytes} bytes (--max-body-bytes)."
            )
            raise ApiError(413, message, code="body_too_large")
        CLAIM.get().cover_reply(_COPIES * self._size)

    def _key(self, response_id: str) -> bytes:
        return sha256(jsontext.dumps(["response", self._scope, response_id])).digest()

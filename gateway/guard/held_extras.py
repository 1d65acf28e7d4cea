"""Fields that wait for policy. Log-probs take many times the room of their text, so they wait compressed."""

import zlib

from gateway import jsontext
from gateway.events import Extra
from gateway.jsontext import Json

_BATCH_BYTES = 2**16


class HeldExtras:
    def __init__(self) -> None:
        self.size = 0
        self._by_level: dict[str, Extra] = {}
        self._batches: list[bytes] = []  # of log-prob entries as JSON text, each with a comma after it
        self._batch = bytearray()

    def add(self, extra: Extra) -> None:
        fields = extra.fields
        scores = fields.get("logprobs") if extra.level == "choice" else None
        if isinstance(scores, dict) and isinstance(entries := scores.get("content"), list) and entries:
            self._add_entries(entries)
            fields = fields | {"logprobs": scores | {"content": []}}
        self.size += sum(len(jsontext.dumps(value)) for name, value in fields.items() if name != "logprobs")
        held = self._by_level.setdefault(extra.level, Extra(extra.level, {}))
        Extra(extra.level, fields).merge_into(held.fields)

    def release(self) -> list[Extra]:
        """Give all that was added, summed up by level."""
        if self._batches or self._batch:
            text = b"".join([b"[", *map(zlib.decompress, self._batches), self._batch[:-1], b"]"])
            self._by_level["choice"].fields["logprobs"]["content"] = jsontext.Encoded(text)
        return list(self._by_level.values())

    def _add_entries(self, entries: list[Json]) -> None:
        if len(self._batch) > _BATCH_BYTES:
            self._batches.append(zlib.compress(self._batch))
            self.size += len(self._batches[-1]) - len(self._batch)
            self._batch.clear()
        text = jsontext.dumps(entries)[1:-1] + b","
        self._batch += text
        self.size += len(text)

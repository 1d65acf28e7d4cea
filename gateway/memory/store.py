"""Where remembered turns are kept: what any store does, and the one in this process."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from cachetools import TTLCache

from gateway import jsontext
from gateway.jsontext import Json

IDLE_SECONDS = 3600
_FORMAT_VERSION = 1
_ENTRY_BYTES = 400  # the key's and the table's share of an entry


class Store(Protocol):
    """A store that fails gives misses and loses entries. It never raises."""

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Read entries, and begin their idle time anew."""

    async def put(self, entries: Mapping[bytes, bytes]) -> None: ...


def pack(entry: Json) -> bytes:
    return jsontext.dumps({"format": _FORMAT_VERSION, **entry})


def unpack(data: bytes | None) -> Json | None:
    """Read an entry. One in another format, from another release, is a miss."""
    entry = jsontext.loads_object(data) if data else None
    return entry if entry and entry.get("format") == _FORMAT_VERSION else None


class LocalStore:
    """Entries and rollouts share one limit. Entries give way, the longest unused first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.reserved = 0  # by rollouts
        self._entries: TTLCache[bytes, bytes] = TTLCache(limit, IDLE_SECONDS, getsizeof=_size_of)

    def used(self) -> float:
        return self.reserved + self._entries.currsize

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found = [self._entries.get(key) for key in keys]
        self._entries.update((key, data) for key, data in zip(keys, found, strict=True) if data)
        return found

    async def put(self, entries: Mapping[bytes, bytes]) -> None:
        for key, data in entries.items():
            if self._make_room(_size_of(data)):
                self._entries[key] = bytes(bytearray(data))  # orjson's own buffer is up to twice as large

    def reserve(self, size: int) -> bool:
        """Set bytes aside for a rollout, if they can be had."""
        has_room = self._make_room(size)
        if has_room:
            self.reserved += size
        return has_room

    def _make_room(self, size: int) -> bool:
        if self.reserved + size > self.limit:
            return False
        while self.used() + size > self.limit:
            self._entries.popitem()
        return True


def _size_of(data: bytes) -> int:
    return len(data) + _ENTRY_BYTES

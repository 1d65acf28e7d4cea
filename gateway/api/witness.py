"""For `--log-bodies`: keeps a whole chat reply beside whatever the client is sent."""

from gateway.api.chat.whole import ChatWhole
from gateway.api.wire import Encoder, Wrapper
from gateway.events import Released
from gateway.jsontext import Json


class Witnessed(Wrapper):
    def __init__(self, inner: Encoder, max_bytes: int) -> None:
        """Of a stream that is longer than `max_bytes`, only the start is kept."""
        super().__init__(inner)
        self._whole = ChatWhole()
        self._usage: Json | None = None
        self._room = max_bytes

    def open(self, head: Json, reasoning_fields: tuple[str, ...]) -> None:
        self._whole.open(head, reasoning_fields)
        super().open(head, reasoning_fields)

    def write(self, index: int, events: list[Released]) -> bytes:
        if self._room > 0:
            self._whole.write(index, events)
        data = super().write(index, events)
        self._room -= len(data)
        return data

    def close(self, usage: Json | None) -> bytes:
        self._usage = usage
        return super().close(usage)

    def reply(self) -> Json:
        return self._whole.reply(self._usage)

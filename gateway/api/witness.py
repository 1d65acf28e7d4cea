"""For `--log-bodies`: keeps a whole chat reply beside whatever the client is sent."""

from gateway.api.chat.whole import ChatWhole
from gateway.api.wire import Encoder, ReplyHead
from gateway.events import Released
from gateway.jsontext import Json
from gateway.usage import Usage


class Witnessed:
    def __init__(self, inner: Encoder, max_bytes: int) -> None:
        """Of a stream that is longer than `max_bytes`, only the start is kept."""
        self._inner = inner
        self.fail = inner.fail
        self.keepalive = inner.keepalive
        self._whole = ChatWhole()
        self._usage: Usage | None = None
        self._room = max_bytes

    def open(self, head: ReplyHead) -> None:
        self._whole.open(head)
        self._inner.open(head)

    def write(self, index: int, events: list[Released]) -> bytes:
        if self._room > 0:
            self._whole.write(index, events)
        data = self._inner.write(index, events)
        self._room -= len(data)
        return data

    def close(self, usage: Usage | None) -> bytes:
        self._usage = usage
        return self._inner.close(usage)

    def reply(self) -> Json:
        return self._whole.reply(self._usage)

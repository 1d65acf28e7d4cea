"""The fast path for a stream. Nearly every event differs from the one before only in one string."""

from dataclasses import dataclass, field

import orjson

from gateway.jsontext import Json

_SENTINEL = "\0turngate\0"
_NEWLINE = ord("\n")


@dataclass(slots=True)
class Envelope:
    """The bytes before and after the text in an event that has only text."""

    before: bytes
    after: bytes
    index: int
    is_reasoning: bool
    has_matched: bool = False
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = len(self.before) + len(self.after)

    @classmethod
    def of(cls, event: bytes, holder: Json, key: str, index: int, *, is_reasoning: bool) -> "Envelope | None":
        """Return the event's envelope, if it can be found. `holder[key]` is the event's text."""
        for separator in (b":", b": "):
            name = orjson.dumps(key) + separator
            before, found, after = event.partition(name + orjson.dumps(holder[key]))
            if found and event.startswith(b"data:"):
                # The same bytes may occur elsewhere in the event. A sentinel confirms the position.
                choice = orjson.loads(before[5:] + name + orjson.dumps(_SENTINEL) + after)["choices"][0]
                if (choice.get("delta") or choice).get(key) == _SENTINEL:
                    return cls(before + name, after + b"\n\n", index, is_reasoning)
        return None

    def only_text(self, data: bytes) -> str:
        """Return the text if `data` is exactly one event with this envelope, and "" otherwise."""
        string = data.removeprefix(self.before).removesuffix(self.after)
        if len(data) - len(string) != self.size or _NEWLINE in string:  # a newline parts several events
            return ""
        try:
            text = orjson.loads(string)
        except orjson.JSONDecodeError:
            return ""
        self.has_matched = True
        return text if type(text) is str else ""

    def texts(self, events: bytes, start: int) -> tuple[list[str], int]:
        """Return the texts of the matching events from `start` on, and the offset where they end."""
        before = self.before
        after = self.after
        if not events.startswith(before, start):
            return [], start
        end = events.rfind(b'"' + after, start + len(before)) + 1
        if end == 0:
            return [], start
        strings = events[start + len(before) : end].split(after + before)
        joined = b",".join(strings)
        try:
            texts = orjson.loads(b"[%s]" % joined)
            "".join(texts)  # raises TypeError unless all are strings
        except (orjson.JSONDecodeError, TypeError):
            return [], start
        if not texts or len(texts) != len(strings) or b"\n" in joined:
            return [], start
        return texts, end + len(after)

"""The fast path for a stream. Nearly every event differs from the one before only in one string."""

from dataclasses import dataclass, field

import orjson

from gateway.jsontext import Json

_SENTINEL = "\0turngate\0"


@dataclass(slots=True)
class Envelope:
    """The bytes around the text of an event that holds nothing else of interest."""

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
        """`holder` is the choice or delta that has the text under `key`."""
        for separator in (b":", b": "):
            name = orjson.dumps(key) + separator
            before, found, after = event.partition(name + orjson.dumps(holder[key]))
            if found and event.startswith(b"data:"):
                # The same characters might stand elsewhere in the event, so try the place out.
                choice = orjson.loads(before[5:] + name + orjson.dumps(_SENTINEL) + after)["choices"][0]
                if (choice.get("delta") or choice).get(key) == _SENTINEL:
                    return cls(before + name, after + b"\n\n", index, is_reasoning)
        return None

    def only_text(self, data: bytes) -> str:
        """The text, if `data` is exactly one event that fits. Otherwise empty."""
        string = data.removeprefix(self.before).removesuffix(self.after)
        if len(data) - len(string) != self.size:
            return ""
        try:
            text = orjson.loads(string)
        except orjson.JSONDecodeError:
            return ""
        self.has_matched = True
        return text if type(text) is str else ""

    def texts(self, events: bytes, start: int) -> tuple[list[str], int]:
        """The texts of the events from `start` on that fit, and where those events end."""
        before, after = self.before, self.after
        if not events.startswith(before, start):
            return [], start
        end = events.rfind(b'"' + after, start + len(before)) + 1
        strings = events[start + len(before) : end].split(after + before) if end > 0 else []
        joined = b",".join(strings)
        try:
            texts = orjson.loads(b"[%s]" % joined)
            "".join(texts)  # refuses what is not a string
        except (orjson.JSONDecodeError, TypeError):
            return [], start
        fits = texts and len(texts) == len(strings) and b"\n" not in joined
        return (texts, end + len(after)) if fits else ([], start)

"""A watcher reads an attempt's text, unmasked, and may stop the attempt."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from gateway.events import Content, Parsed, Reasoning, Text

CHARACTERS_PER_TOKEN = 4  # for a rough count of what was generated before a stop


class Stop(Struct, frozen=True):
    """Ends an attempt inside an event. The place must not depend on how the text was cut into events."""

    kept: int  # the characters of that event that come before the stop
    kind: str | None = None  # as it is reported among the rescues
    tokens: int = 0  # generated up to here, as near as is known
    thought: str | None = None  # the reasoning after which the model may go on to answer
    string: str | None = None  # the client's stop string, if that is what has matched


class Watcher(Protocol):
    """A watcher that keeps text also has `retained_bytes`, which counts towards the memory limit."""

    def watch(self, event: Text) -> Stop | None: ...


class WatcherStage:
    """The stage that shows an attempt's text to its watchers, and passes the events on up to a stop."""

    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self.stop: Stop | None = None  # once a watcher wants no more output
        self._watchers = watchers

    @property
    def retained_bytes(self) -> int:
        return sum(getattr(watcher, "retained_bytes", 0) for watcher in self._watchers)

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        passed: list[Parsed] = []
        for event in events:
            if self.stop:
                break
            if type(event) is Content or type(event) is Reasoning:
                for watcher in self._watchers:
                    if stop := watcher.watch(event):
                        self.stop = stop
                        event = type(event)(event.text[: stop.kept])
                if not event.text:
                    continue
            passed.append(event)
        return passed

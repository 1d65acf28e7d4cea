"""What a watcher is: a stage that reads an attempt's text, unmasked, and may stop the attempt."""

from typing import NamedTuple, Protocol

from gateway.events import Content, Reasoning


class Stop(NamedTuple):
    """Ends an attempt inside an event. The place must not depend on how the text was cut into events."""

    kept: int  # characters of that event


class Watcher(Protocol):
    def watch(self, event: Reasoning | Content) -> Stop | None: ...

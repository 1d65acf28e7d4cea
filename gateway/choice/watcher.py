"""What a watcher is: a stage that reads an attempt's text, unmasked, and may stop the attempt."""

from typing import NamedTuple, Protocol

from gateway.events import Content, Reasoning


class Stop(NamedTuple):
    """Ends an attempt inside an event. The place must not depend on how the text was cut into events."""

    kept: int  # characters of that event
    kind: str | None = None  # as it is reported among the rescues
    tokens: int = 0  # generated up to here, as near as is known
    thought: str | None = None  # the reasoning after which the model may go on to answer


class Watcher(Protocol):
    def watch(self, event: Reasoning | Content) -> Stop | None: ...

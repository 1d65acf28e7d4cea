"""The stage that lets only the named tool's calls through, since a backend may not enforce `tool_choice`."""

from gateway.events import CallArguments, CallBroken, CallEnd, CallStart, Parsed


class OnlyNamedTool:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._is_other = False  # the call that is being written

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        kept: list[Parsed] = []
        for event in events:
            if isinstance(event, CallStart):
                self._is_other = event.name != self._name
            if not (self._is_other and isinstance(event, CallStart | CallArguments | CallEnd)):
                kept.append(event)
            elif isinstance(event, CallEnd):
                kept.append(CallBroken(None, "unwanted"))
        return kept

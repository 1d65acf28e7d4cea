"""One more try, after a reply that is empty or whose only calls cannot be read."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.events import CallBroken, CallEnd, Content, Parsed, Rescue
from gateway.jsontext import Json
from gateway.toolset import Toolset

_AFTER_EMPTY_REPLY = "Your reply was empty. Give your answer now, or call a tool."
_AFTER_BROKEN_CALL = (
    "Your tool call was not run, because {problem}. Make the call again, complete and well formed."
)


class Mistake(Struct, frozen=True):
    """What went wrong in the first try."""

    broken: Sequence[CallBroken]  # none if the reply was empty
    held: list[Parsed]  # all from the first broken call on: the client gets it if the second try fails too
    tool: str | None  # the one offered tool that was being called, if that can be told
    correction: str = _AFTER_EMPTY_REPLY  # what the model is told if there is no broken call

    def messages(self) -> list[Json]:
        """Return the messages that tell the model what was wrong."""
        if not self.broken:
            return [{"role": "user", "content": self.correction}]
        markup = "".join(call.escaped_text or call.text for call in self.broken).strip()
        problem = self.broken[0].problem or "it could not be read"
        return [
            {"role": "assistant", "content": markup},
            {"role": "user", "content": _AFTER_BROKEN_CALL.format(problem=problem)},
        ]


def find_mistake(
    last: list[Parsed], tools: Toolset, *, is_empty: bool
) -> tuple[list[Parsed], Mistake | None]:
    """Check the last events of an attempt without a good call. Also returns those that may go out now."""
    if any(isinstance(event, CallEnd) for event in last):
        return last, None
    unreadable = [event for event in last if isinstance(event, CallBroken) and event.reason == "malformed"]
    broken = [call for call in unreadable if call.begun]
    if not broken:
        has_no_answer = is_empty and not any(map(is_answer, last))
        return last, Mistake((), [], None) if has_no_answer else None
    first = last.index(broken[0])
    name = broken[0].name
    names = [name] if name in tools else tools.resembling(name or "")
    # A named tool allows one call, so several broken ones leave the choice to the model.
    tool = names[0] if len(names) == len(broken) == 1 else None
    return last[:first], Mistake(broken, last[first:], tool)


class SecondTry:
    """The stage that takes from a second try only what the first one lacked."""

    def __init__(self, mistake: Mistake) -> None:
        self._mistake = mistake
        self._has_worked = False

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        kept: list[Parsed] = []
        for event in events:
            if not self._mistake.broken:
                is_dropped = isinstance(event, CallBroken) and event.reason == "unwanted"
                self._has_worked |= is_answer(event) and not is_dropped
                kept.append(event)
            elif isinstance(event, CallBroken):
                kept.append(CallBroken(None, event.reason))  # counted, and not shown
            elif not isinstance(event, Content):
                self._has_worked |= isinstance(event, CallEnd)
                kept.append(event)
        return kept

    def finish(self, reason: str) -> tuple[list[Parsed], str, Rescue]:
        """Return the first try's buffered events, the finish reason, and the rescue to report."""
        mistake = self._mistake
        if not self._has_worked:
            return mistake.held, "stop", Rescue("second_try_failed", mistake.tool)
        broken = set(map(id, mistake.broken))
        rest = [CallBroken(None, "malformed") if id(event) in broken else event for event in mistake.held]
        return rest, reason, Rescue("second_try", mistake.tool)


def is_answer(event: Parsed) -> bool:
    """Return whether an event is more than reasoning or white space."""
    if isinstance(event, Content):
        return bool(event.text.strip())
    return isinstance(event, CallEnd | CallBroken)

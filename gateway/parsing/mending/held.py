"""Passes over all the buffered events of a reply, before and after its calls are mended."""

import re
from itertools import groupby

from msgspec import structs

from gateway.events import CallBroken, CallEnd, CallStart, Content, Parsed
from gateway.parsing.format import ToolFormat
from gateway.parsing.markers import any_of
from gateway.parsing.mending.json_calls import WRAPPERS
from gateway.parsing.mending.outcome import MendedCall

MANY_REPEATS = 20  # equal calls in a run; fewer may be meant
_WRAPPING = re.compile(rf"(?:\s|(?:`{{3,}}+|~{{3,}}+)[\w-]*+|</?(?:{'|'.join(WRAPPERS)}|[^<>]*calls)>)*+")


def with_markup_joined(events: list[Parsed], tool_format: ToolFormat | None) -> list[Parsed]:
    """Append to each malformed call the text that follows it, since parsing may have stopped at the error.

    A call without a closer also absorbs the next malformed one, whose opener may be a wrong tag of the first.
    """
    groups: list[tuple[Parsed, list[str]]] = []
    is_open = False
    for event in events:
        may_continue = isinstance(event, Content) or (is_open and _is_malformed(event))
        if may_continue and groups and _is_malformed(groups[-1][0]):
            assert isinstance(event, Content | CallBroken)
            groups[-1][1].append(event.text)
        else:
            groups.append((event, []))
        if isinstance(event, CallBroken):
            is_open = tool_format is not None and _lacks_closer(event.text, tool_format)
    return [
        structs.replace(event, text=event.text + "".join(more)) if isinstance(event, CallBroken) else event
        for event, more in groups
    ]


def _lacks_closer(text: str, tool_format: ToolFormat) -> bool:
    if not (tool_format.call.close and tool_format.openers.whole.match(text.lstrip())):
        return False
    return not any_of(*tool_format.closers).whole.search(text)


def _is_malformed(event: Parsed) -> bool:
    return isinstance(event, CallBroken) and event.reason == "malformed" and event.begun


def without_wrapping(events: list[Parsed]) -> list[Parsed]:
    """Drop a code fence or an element at the start of the answer, if it holds only complete calls."""
    kinds = set(map(type, events))
    if not isinstance(events[0], Content) or CallEnd not in kinds or CallBroken in kinds:
        return events
    if not _WRAPPING.fullmatch("".join(event.text for event in events if isinstance(event, Content))):
        return events
    return [event for event in events if not isinstance(event, Content)]


def without_repeats(events: list[Parsed], passed: MendedCall | None) -> tuple[list[Parsed], list[str]]:
    """Collapse each long run of equal calls into one call. Return the events and the tool of each run.

    `passed` is the call just before the events, which has already been emitted.
    """
    items: list[tuple[MendedCall | None, int]] = [(passed, -1)]  # None stands for text, which ends a run
    for place, event in enumerate(events):
        if isinstance(event, CallEnd):
            start = events[place - 1]
            call = MendedCall(start.name, event.arguments) if isinstance(start, CallStart) else None
            items.append((call, place))
        elif isinstance(event, Content | CallBroken) and event.text.strip():
            items.append((None, place))
    dropped: set[int] = set()
    tools: list[str] = []
    for call, run in groupby(items, key=lambda item: item[0]):
        ends = [place for _, place in run]
        if call and len(ends) >= MANY_REPEATS:
            tools.append(call.name)
            dropped.update(ends[1:], (end - 1 for end in ends[1:]))
    return [event for place, event in enumerate(events) if place not in dropped], tools

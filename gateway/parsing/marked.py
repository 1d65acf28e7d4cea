"""The common layout of a turn: reasoning between two markers, then content with calls in it."""

import re

from gateway.events import Content, Reasoning
from gateway.parsing.calls import read_calls
from gateway.parsing.format import ReasoningFormat, Start, ToolFormat
from gateway.parsing.grammars.json_calls import ForcedJson
from gateway.parsing.markers import Markers, any_of
from gateway.parsing.reading import Reading
from gateway.parsing.scanner import Steps

_NEWLINES = re.compile(r"\n*")
_FORCED_JSON = ToolFormat(ForcedJson(), bare=("{", "[␣{"), runs_on=True)
_JSON_STARTS = ('{␣"', "{␣}", "[␣{")
_NAME = re.compile(r"[\w.:-]*")


def read_forced_json(reading: Reading) -> Steps[None]:
    """Where a call is required, a plain schema may have made the model leave its own format."""
    if reading.expected.forced and reading.expected.tools:
        blank = yield from reading.scanner.spaces()
        if (yield from reading.scanner.peek(any_of(*_FORCED_JSON.bare))):
            reading.emit(Content, blank)
            yield from read_calls(reading, _FORCED_JSON)
        else:
            reading.scanner.push_back(blank)


class MarkedTurn:
    def __init__(self, reading: Reading, tools: ToolFormat | None, reasoning: ReasoningFormat, start: Start):
        self._reading = reading
        self._scanner = reading.scanner
        self._format = reasoning
        self._start = start
        self._tool_format = tools
        self._tools = tools if reading.wants_calls else None  # if calls are wanted
        self._closers = self._format.closers  # of the span that is open
        self._may_open = start is Start.OUTSIDE or self._format.repeats
        self._closer_due = False  # a call ended the reasoning, and the model may still close it

    def read(self) -> Steps[None]:
        if self._format.prefix and not self._reading.expected.reasoning_off:
            self._reading.emit(Content, self._format.prefix)
        inside = bool(self._format.spans) and (yield from self._lead())
        while True:
            if inside:
                yield from self._read_reasoning()
            inside = yield from self._read_content()
            if not inside:
                return

    def _lead(self) -> Steps[bool]:
        """Read a marker that leads the output. Returns whether reasoning follows."""
        blank = yield from self._scanner.spaces()
        marker = yield from self._scanner.peek(self._format.markers)
        if marker:
            yield from self._cross(marker)
            return marker in self._format.openers
        # A constraint that forces a call may leave out the reasoning, whatever the prompt says.
        is_call = self._reading.expected.forced and (yield from self._scanner.peek(self._call_starts()))
        if self._start is Start.INSIDE and not is_call:
            self._reading.emit(Reasoning, blank.lstrip("\n"), hold_newlines=True)
            return True
        self._reading.emit(Content, blank)
        return False

    def _call_starts(self) -> Markers:
        tools = self._tools
        return any_of(*_JSON_STARTS, *((*tools.openers.markers, *tools.bare) if tools else ()))

    def _cross(self, marker: str) -> Steps[None]:
        """Consume a reasoning marker, and the newlines on both sides of it."""
        opened = self._format.closers_of.get(marker)
        self._closers = opened or self._closers
        self._may_open, self._closer_due = self._format.repeats, False
        self._reading.reasoning_ended = opened is None
        self._reading.held_newlines = 0
        self._scanner.accept()
        yield from self._scanner.run(_NEWLINES)

    def _read_reasoning(self) -> Steps[None]:
        reading, reasoning, tools = self._reading, self._format, self._tool_format
        ends = self._closers
        noise = (*reasoning.noise, *(reasoning.openers if reasoning.repeats else ()))
        call_openers: tuple[str, ...] = ()
        if reasoning.tool_ends:
            call_openers = tuple(tools.openers.markers) if tools else (reasoning.tool_ends,)
        markers = any_of(*ends, *call_openers, *noise)
        while marker := (yield from reading.text_until(Reasoning, markers, hold_newlines=True)):
            if marker in ends:
                yield from self._cross(marker)
                return
            if marker in noise:
                self._scanner.accept()
            elif (yield from self._call_begins()):
                reading.reasoning_ended = self._closer_due = True
                self._may_open = reasoning.repeats
                return

    def _call_begins(self) -> Steps[bool]:
        """Read on from a call's opener in reasoning, which may only be naming it."""
        reading, scanner = self._reading, self._scanner
        if self._tool_format:
            return (yield from read_calls(reading, self._tool_format, in_reasoning=True))
        # With no tool format to ask: in every family a bracket follows, perhaps after the tool's name.
        text = scanner.accept()
        text += yield from scanner.run(_NAME)
        text += yield from scanner.spaces()
        follower = yield from scanner.peek(any_of("{", "[", "<", *self._closers))
        begins = scanner.drained if follower is None else follower not in self._closers
        reading.emit(Content if begins else Reasoning, text, hold_newlines=True)
        return begins

    def _read_content(self) -> Steps[bool]:
        """Returns True where reasoning opens, and False at the end of the output."""
        reading, reasoning, tools = self._reading, self._format, self._tools
        if reading.expected.forced or (tools and tools.bare):
            yield from self._bare_calls()
        openers = reasoning.spans[0].open if self._may_open and reasoning.spans else ()
        of_tools = tools.in_content if tools else ()
        while not (self._scanner.closed and self._scanner.drained):
            late_closers = self._closers if self._closer_due else ()
            markers = any_of(*openers, *late_closers, *reasoning.framing, *of_tools)
            hold = bool(openers or late_closers)
            marker = yield from reading.text_until(Content, markers, hold_newlines=hold)
            if marker is None:
                return False
            if marker in openers or marker in late_closers:
                yield from self._cross(marker)
                if marker in openers:
                    return True
            elif tools and marker in tools.bare_after:
                reading.emit(Content, self._scanner.accept())
                yield from self._bare_calls()
            elif tools and marker in of_tools:
                yield from read_calls(reading, tools)
            else:
                self._scanner.accept()
        return False

    def _bare_calls(self) -> Steps[None]:
        reading, tools = self._reading, self._tools
        yield from read_forced_json(reading)
        if tools and tools.bare and not reading.expected.json_answer:
            reading.emit(Content, (yield from self._scanner.spaces()))
            if (yield from self._scanner.peek(any_of(*tools.bare))):
                yield from read_calls(reading, tools)

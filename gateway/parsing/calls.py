"""Reads a run of calls: the markers around them, with the format's grammar for what stands between."""

from gateway.events import Content
from gateway.parsing.builder import BrokenCallError, CallBuilder
from gateway.parsing.format import Grammar, ToolFormat
from gateway.parsing.grammars.json_calls import JsonCalls
from gateway.parsing.markers import any_of
from gateway.parsing.reading import Reading
from gateway.parsing.scanner import Steps

_JSON_CALLS = JsonCalls()
_JSON_STARTS = any_of("{", "[␣{")
_NEXT_OBJECT = any_of("{", ";", ",␣{")
_SEPARATORS = any_of(";", ",")
_OBJECT = any_of("{")


def read_calls(
    reading: Reading, tool_format: ToolFormat, *, in_reasoning: bool = False, name: str | None = None
) -> Steps[bool]:
    """Read from an opener to the end of the run. Returns whether a real call began.

    `name` is for formats in which a header has named the tool already.
    """
    reading.release_newlines()
    builder = CallBuilder(reading, tool_format, in_reasoning=in_reasoning)
    builder.name = name
    try:
        text_after = yield from _RunReader(builder, tool_format).read()
    except BrokenCallError as error:
        builder.fail(error)
    else:
        builder.commit()
        reading.emit(Content, text_after, hold_newlines=True)
    return not builder.in_reasoning


class _RunReader:
    def __init__(self, builder: CallBuilder, tool_format: ToolFormat) -> None:
        self._builder = builder
        self._format = tool_format
        self._scanner = builder.scanner
        self._in_section = False
        self._marked = False

    def read(self) -> Steps[str]:
        """Returns the white space after the last call, which is content."""
        while True:
            grammar = yield from self._openers()
            gap = yield from self._bodies(grammar)
            gap = yield from self._closers(gap)
            if self._format.all_or_nothing:
                if not self._marked and not self._scanner.drained:
                    raise BrokenCallError
                return gap
            if not (yield from self._scanner.peek(self._format.openers)):
                return gap
            self._builder.drop_framing()
            self._builder.gap = "" if self._in_section else gap

    def _openers(self) -> Steps[Grammar]:
        scanner, tool_format = self._scanner, self._format
        opened = False
        while marker := (yield from scanner.peek(tool_format.openers)):
            if opened and marker not in tool_format.call.open:
                break
            # A marker written twice in a row counts once.
            scanner.accept()
            opened = marker in tool_format.call.open
            self._marked = True
            self._in_section |= not opened
            yield from scanner.spaces()
        if tool_format.needs and not (yield from scanner.peek(any_of(*tool_format.needs))):
            raise BrokenCallError
        if tool_format.or_json and (yield from scanner.peek(_JSON_STARTS)):
            return _JSON_CALLS
        if tool_format.call.open and not opened and not tool_format.bare:
            yield from scanner.peek(tool_format.openers)
            raise BrokenCallError
        return tool_format.body

    def _bodies(self, grammar: Grammar) -> Steps[str]:
        """Read up to and including the call's closer. Returns the white space after it."""
        builder, scanner, closers = self._builder, self._scanner, self._format.call.close
        while True:
            arguments = yield from grammar.read(builder)
            gap = yield from scanner.spaces()
            closed = yield from scanner.take(any_of(*closers))
            if arguments is not None:
                if closers and not closed and builder.reading.cut and scanner.ran_out:
                    raise BrokenCallError
                builder.end(arguments)
            if closed:
                return (yield from scanner.spaces())
            if not (self._format.runs_on and (yield from scanner.peek(_NEXT_OBJECT))):
                return gap
            yield from scanner.take(_SEPARATORS)
            gap = yield from scanner.spaces()
            if not (yield from scanner.peek(_OBJECT)):
                return gap
            builder.drop_framing()

    def _closers(self, gap: str) -> Steps[str]:
        scanner, tool_format = self._scanner, self._format
        while tool_format.trailers and (yield from scanner.take(any_of(*tool_format.trailers))):
            gap = yield from scanner.spaces()
        if tool_format.section.close and (yield from scanner.take(any_of(*tool_format.section.close))):
            self._in_section = False
            gap = yield from scanner.spaces()
        return gap

"""The stage after the parser. It forwards text and valid calls, and buffers what it may mend until the end.

Mending waits for the end, because no call is mended in output that the length limit cuts. Such output only
has its loops of equal calls collapsed, since the limit is what usually ends a loop.
"""

from msgspec import structs

from gateway.events import CallArguments, CallBroken, CallEnd, CallStart, Content, Parsed, Reasoning
from gateway.parsing.engine import Syntax
from gateway.parsing.mending.broken import describe_unmendable, mend_markup
from gateway.parsing.mending.fitting import fit_call
from gateway.parsing.mending.held import with_markup_joined, without_repeats, without_wrapping
from gateway.parsing.mending.leading import HEAD_LENGTH, may_be_only_calls
from gateway.parsing.mending.outcome import MendedCall, UnmendableError
from gateway.parsing.reading import Expectation
from gateway.textbuffer import TextBuffer, append_joined

# After this many calls that no grammar parses, the output is noise, and the rest is tried only as JSON.
MAX_FAILED_SEARCHES = 16


class Mender:
    """Mends the calls of one attempt. `repairs` lists the kind and the tool of each repair."""

    def __init__(self, syntax: Syntax, expected: Expectation) -> None:
        self.repairs: list[tuple[str, str]] = []
        self._format = syntax.tools
        self._tools = expected.tools
        self._streams_arguments = expected.fragments
        # A header marks content as text for the user.
        has_headers = bool(syntax.tools and syntax.tools.headers)
        self._at_start = not (expected.json_answer or has_headers)
        self._leading = TextBuffer()  # the first content, buffered while it may be only a call
        self._next_check = 0
        self._start: CallStart | None = None  # the open call's start, until it is forwarded
        self._is_sent = False  # the open call's start has been forwarded
        self._last_call: MendedCall | None = None  # the last call that was forwarded
        self._held: list[Parsed] = []
        self._unmended = 0  # malformed calls that could not be mended

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        out: list[Parsed] = []
        for event in events:
            if self._held:
                append_joined(self._held, event)
            elif type(event) is Content:
                self._content(event, out)
            elif type(event) is Reasoning:
                out.append(event)
            else:
                self._call_event(event, out)
        return out

    def finish(self, *, cut: bool) -> list[Parsed]:
        if not (self._leading or self._held):
            return []
        leading = self._leading.getvalue()
        events: list[Parsed] = [Content(leading)] if leading else []
        if cut:
            events += self._held
        else:
            events = without_wrapping((self._leading_calls(leading) or events) + self._mended(self._held))
        events, repeated = without_repeats(events, self._last_call)
        self.repairs += [("repeat", tool) for tool in repeated]
        return events

    def _content(self, event: Content, out: list[Parsed]) -> None:
        if not self._at_start:
            out.append(event)
            if not event.text.isspace():
                self._last_call = None
            return
        self._leading.append(event.text)
        if len(self._leading) < self._next_check:
            return
        text = self._leading.getvalue()
        if len(text) > HEAD_LENGTH:  # each check scans the whole text, so checks become rarer
            self._next_check = len(text) * 5 // 4
        if not may_be_only_calls(text, self._format, self._tools):
            self._release_leading(out)

    def _release_leading(self, out: list[Parsed]) -> None:
        if self._leading:
            out.append(Content(self._leading.getvalue()))
            self._leading = TextBuffer()
        self._at_start = False

    def _call_event(self, event: Parsed, out: list[Parsed]) -> None:
        if self._leading and self._leading.getvalue().strip():
            self._held.append(event)  # the buffered content may be a fence around calls, or a call
            return
        if self._at_start:
            self._release_leading(out)
        match event:
            case CallStart() if not self._streams_arguments:
                self._start = event
            case CallEnd() if self._start:
                self._end_call(self._start, event, out)
                self._start = None
            case CallStart() if event.name not in self._tools and self._tools.resembling(event.name):
                self._held.append(event)
            case CallStart():
                self._is_sent = True
                out.append(event)
            case CallBroken(reason="malformed", begun=False) if not self._is_sent:
                self._start = None
                out.append(Content(event.text))  # markup in a sentence is not buffered
            case CallBroken(reason="malformed" | "cut"):
                self._start = None
                self._held.append(structs.replace(event, begun=False) if self._is_sent else event)
            case CallEnd():
                self._is_sent = False
                out.append(event)
            case _:
                out.append(event)

    def _end_call(self, start: CallStart, end: CallEnd, out: list[Parsed]) -> None:
        call = MendedCall(start.name, end.arguments)
        if call == self._last_call or fit_call(call, self._tools, self._format).kinds:
            self._held += (start, end)
        else:
            self._last_call = call
            out += (start, end)

    def _leading_calls(self, text: str) -> list[Parsed]:
        """Return the events of the calls that the first content consists of, if it does.

        If other calls follow, that content must end with the format's closer.
        """
        if not (text.strip() and may_be_only_calls(text, self._format, self._tools)):
            return []
        if self._held and not (self._format and text.rstrip().endswith(self._format.closers)):
            return []
        try:
            calls, _ = mend_markup(text, None, self._format, self._tools)
        except UnmendableError:
            return []
        return self._events_of(calls)

    def _mended(self, events: list[Parsed]) -> list[Parsed]:
        out: list[Parsed] = []
        open_call: list[Parsed] = []
        for event in with_markup_joined(events, self._format):
            if isinstance(event, CallStart | CallArguments):
                open_call.append(event)
            elif isinstance(event, CallEnd):
                out += self._fitted(open_call, event)
                open_call = []
            elif isinstance(event, CallBroken):
                out += self._mend_broken(event)
                open_call = []
            else:
                out.append(event)
        return out

    def _fitted(self, open_call: list[Parsed], end: CallEnd) -> list[Parsed]:
        start = open_call[0]
        assert isinstance(start, CallStart)
        call = fit_call(MendedCall(start.name, end.arguments), self._tools, self._format)
        if not call.kinds:
            return [*open_call, end]
        self._record_repairs(call)
        return [CallStart(call.name, start.id), CallEnd(call.arguments, end.extra)]

    def _mend_broken(self, broken: CallBroken) -> list[Parsed]:
        if broken.reason != "malformed" or not broken.begun:
            return [broken]
        only_json = self._unmended >= MAX_FAILED_SEARCHES
        try:
            calls, prose = mend_markup(broken.text, broken, self._format, self._tools, only_json=only_json)
        except UnmendableError as error:
            self._unmended += 1
            return describe_unmendable(broken, str(error), self._format, self._tools)
        events = self._events_of(calls)
        # The first call keeps the id and the extra fields that the backend gave the broken one.
        events[0] = CallStart(calls[0].name, broken.id)
        events[1] = CallEnd(calls[0].arguments, broken.extra)
        if prose.strip():
            newlines = broken.text.removesuffix(broken.text.lstrip("\n"))
            events.append(Content(newlines + prose))
        return events

    def _events_of(self, calls: list[MendedCall]) -> list[Parsed]:
        events: list[Parsed] = []
        for call in calls:
            self._record_repairs(call)
            events += (CallStart(call.name), CallEnd(call.arguments))
        return events

    def _record_repairs(self, call: MendedCall) -> None:
        self.repairs += [(kind, call.name) for kind in dict.fromkeys(call.kinds)]

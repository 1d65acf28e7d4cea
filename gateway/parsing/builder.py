"""Turns what a grammar reads into the events of calls, and keeps the raw text in case a call is broken."""

from typing import Any

from gateway import jsontext
from gateway.events import CallArguments, CallBroken, CallEnd, CallStart, Content, Parsed
from gateway.jsontext import Json
from gateway.parsing.markup import CallMarkup
from gateway.parsing.reading import Reading
from gateway.toolset import Schema


class BrokenCallError(Exception):
    """What was read is not a call. Parsing never resumes further back than `reread`, so work stays linear
    and text inside a value is not mistaken for a call."""

    def __init__(self, *, read_to_end: bool = False, reread: str = "") -> None:
        self.read_to_end = read_to_end  # of the call, so the list around it can go on
        self.reread = reread


class CallBuilder:
    """Takes the names and arguments of one run of calls from a grammar, and reports them."""

    def __init__(self, reading: Reading, markup: CallMarkup) -> None:
        self.reading = reading
        self.scanner = reading.scanner
        self.markup = markup
        self.tools = reading.expected.tools
        self.name: str | None = None  # of the current call, once known
        self.begun = False  # a call's structure followed the marker, so this is not prose
        self.started = False  # the current call has had its `CallStart`
        self.gap = ""  # text before the current call that is framing only if the call holds
        self._events: list[Parsed] = [] if markup.all_or_nothing else reading.events
        self._written: list[str] = []
        self._last_is_whole = False
        self.scanner.start_recording()

    @property
    def written(self) -> str:
        """The text of the run, up to where recording last stopped."""
        return "".join(self._written)

    def identify(self, name: str) -> str:
        """Note the current call's name. Without a marker, only an offered tool makes a call."""
        namespace, _, rest = name.partition(".")
        if namespace == rest and name not in self.tools and rest in self.tools:
            name = rest
        if not name or (self.markup.bare and name not in self.tools):
            raise BrokenCallError
        self.name = name
        return name

    def start(self, name: str, call_id: str | None = None) -> None:
        name = self.identify(name)
        if not self.tools:
            raise BrokenCallError
        self._events.append(CallStart(name, call_id))
        self.started = True

    @property
    def schema(self) -> Schema:
        return self.tools.schema(self.name or "")

    def fragment(self, json_text: str) -> None:
        if self.reading.expected.fragments:
            self._events.append(CallArguments(json_text))

    def end(self, arguments: Json) -> None:
        self._events.append(CallEnd(self.tools.typed(self.name or "", arguments)))
        self._last_is_whole = True
        self._next_call()
        self.drop_framing()

    def drop_framing(self) -> str:
        """Take what was read since the last call for framing, and return it."""
        self._written.append(self.scanner.stop_recording())
        self.scanner.start_recording()
        return self._written[-1]

    def commit(self) -> None:
        self._written.append(self.scanner.stop_recording())
        self.reading.ends_in_call = self._last_is_whole
        if self._events is not self.reading.events:
            self.reading.events.extend(self._events)

    def can_go_on(self, error: BrokenCallError) -> bool:
        """Whether the calls that follow a broken one in the same list still count."""
        return error.read_to_end and not self.markup.bare

    def fail(self, error: BrokenCallError, *, cut: bool = False, in_sentence: bool = False) -> None:
        """Give the raw text back: as a broken call, or as content if it was only text."""
        text = self.scanner.stop_recording().removesuffix(error.reread)
        self._written.append(text)
        self.scanner.push_back(error.reread)
        if cut:
            self.commit()
        elif self.markup.all_or_nothing:
            text = self.written
            self.gap = ""
        looks_like_call = (self.begun and not in_sentence) or (cut and self.scanner.drained)
        if self._last_is_whole and not cut and self._is_only_an_opener(text):
            self.reading.ends_in_call = True  # it was written in place of a closer
        elif self.tools and (self.name or (looks_like_call and not self.markup.bare)):
            text = self.reading.take_newlines() + self.gap + text
            broken = CallBroken(self.name, "cut" if cut else "malformed", text, begun=not in_sentence)
            self.reading.events.append(broken)
            self.reading.ends_in_call = False
        else:
            self.reading.emit(Content, self.gap + text, hold_newlines=True)
        self._last_is_whole = False
        self._next_call()

    def _is_only_an_opener(self, text: str) -> bool:
        return self.scanner.drained and bool(self.markup.openers.whole.fullmatch(text.strip()))

    def _next_call(self) -> None:
        self.name = None
        self.begun = self.started = False
        self.gap = ""


class Arguments:
    """Collects arguments that come one by one, and reports them as fragments of JSON text."""

    def __init__(self, builder: CallBuilder) -> None:
        self.values: Json = {}
        self.reporting = builder.reading.expected.fragments
        self._builder = builder
        self._reported: int | None = None  # characters of the open string value

    def piece(self, key: str, text: str) -> None:
        """More of a value that is sure to stay a string."""
        if not self.reporting:
            return
        head = self._head(key) + '"' if self._reported is None else ""
        self._reported = (self._reported or 0) + len(text)
        self._builder.fragment(head + jsontext.dumps_arguments(text)[1:-1])

    def put(self, key: str, value: Any) -> None:
        if self._reported is not None:
            self._builder.fragment(jsontext.dumps_arguments(value[self._reported :])[1:])
        elif self.reporting:
            self._builder.fragment(self._head(key) + jsontext.dumps_arguments(value))
        self.values[key], self._reported = value, None

    def close(self) -> Json:
        if self.reporting and self.values:
            self._builder.fragment("}")
        return self.values

    def _head(self, key: str) -> str:
        return (", " if self.values else "{") + jsontext.dumps_arguments(key) + ": "

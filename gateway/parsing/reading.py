"""The state of one output while it is parsed: what is expected of it, and the events so far."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from gateway.events import Content, Parsed, Reasoning
from gateway.jsontext import Json
from gateway.parsing.markers import Markers
from gateway.parsing.prose import MarkdownTracker
from gateway.parsing.scanner import Scanner, Steps
from gateway.request import ChatRequest
from gateway.toolset import Toolset

Options = Mapping[str, Any]  # a request's template options
TextKind = type[Reasoning] | type[Content]


class Expectation(Struct):
    """What the request and its prompt say about the output."""

    tools: Toolset = field(default_factory=Toolset)  # empty when no call is wanted
    options: Options = field(default_factory=dict)
    opening: str | None = None  # what the prompt already holds of this turn, if that is known
    forced: bool = False  # a call is required, so a schema may have made the model write plain JSON
    named_tool: str | None = None
    json_answer: bool = False  # JSON that leads the content is the answer, not a call
    # A schema that the answer must fit, but that the backend does not enforce.
    draft_schema: Json | None = None
    reasoning_off: bool = False  # the backend took the reasoning out, or a constraint allows none
    fragments: bool = False  # stream arguments while they are written
    guesses_format: bool = False  # the model's format is unknown, so any built-in opener may begin a call
    keeps_markup: bool = False  # calls are parsed in a later pass, so their markup stays in the content

    @classmethod
    def of(
        cls, request: ChatRequest, offered: Toolset, options: Options, *, auto_tools: bool = True
    ) -> "Expectation":
        forced = request.forces_call
        wants_calls = forced or (auto_tools and request.tool_choice != "none")
        return cls(
            offered if wants_calls else Toolset(),
            options,
            forced=forced,
            named_tool=request.named_tool if forced else None,
            json_answer=request.wants_json_answer,
            reasoning_off=request.constrains_answer and not forced,
        )


class Reading:
    """The parsing state that the layout and the grammars of one output share."""

    def __init__(self, expected: Expectation, *, has_tool_format: bool, scanner: Scanner | None = None):
        self.wants_calls = has_tool_format and bool(expected.tools)
        self.expected = expected
        self.scanner = scanner or Scanner()
        self.prose = MarkdownTracker()  # receives the content if calls are wanted
        self.events: list[Parsed] = []
        self.prefilled = 0  # how many of the first characters come from the prompt
        self.reasoning_ended = False
        self.plain_text_kind: TextKind | None = None  # set while text is read, for the engine's fast path
        self.last_text = ""  # the last piece of text, held newlines included
        self.held_newlines = 0
        self.ends_in_call = False  # no text has followed the last whole call, so held newlines are framing
        self._newline_kind: TextKind = Content

    def emit(self, kind: TextKind, text: str, *, hold_newlines: bool = False) -> None:
        """Emit text.

        With `hold_newlines`, final newlines are buffered, since a marker after them drops them.
        """
        body = text.rstrip("\n") if hold_newlines else text
        self.last_text = text or self.last_text
        if self.wants_calls and kind is Content:
            self.prose.add(text)
        if body:
            self.ends_in_call = False
            if self.held_newlines:
                self.release_newlines()
            self.events.append(kind(body))
        if body != text:
            self.held_newlines += len(text) - len(body)
            self._newline_kind = kind

    def emit_quoted(self, markup: str) -> None:
        """Emit a quoted call as content. Backticks and line breaks in its values do not end the quotation."""
        self.release_newlines()
        self.ends_in_call = False
        if markup:
            self.events.append(Content(markup))

    def release_newlines(self) -> None:
        if self.held_newlines:
            self.events.append(self._newline_kind(self.take_newlines()))

    def take_newlines(self) -> str:
        newlines = "\n" * self.held_newlines
        self.held_newlines = 0
        return newlines

    def text_until(
        self, kind: TextKind, markers: Markers, *, hold_newlines: bool = False
    ) -> Steps[str | None]:
        """Emit text as it comes, and stop before the next marker."""
        self.plain_text_kind = kind
        marker = yield from self.scanner.seek(
            markers, lambda text: self.emit(kind, text, hold_newlines=hold_newlines)
        )
        self.plain_text_kind = None
        return marker

"""A parser instance: a model's formats, with a tokenizer and the state of one stream."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from msgspec import structs

from gateway.errors import SetupError
from gateway.events import Content, Released
from gateway.jsontext import Json
from gateway.library.messages import Delta, ParsedMessage, delta_of
from gateway.library.output import Output, Request, as_value_error, read_request
from gateway.library.tokens import MarkerIds, MinimalTokenizer, ReasoningSplit, reasoning_markers
from gateway.parsing.choose import choose_syntax
from gateway.parsing.engine import Syntax
from gateway.parsing.format import Start
from gateway.parsing.markers import spelled
from gateway.parsing.reading import Expectation
from gateway.parsing.rewrites import ReasoningAsContent
from gateway.prompt.clean import clean_tools, template_options
from gateway.prompt.forcing.constraint import StrictLevel, constrain
from gateway.request import ChatRequest
from gateway.toolset import Toolset

AnyRequest = TypeVar("AnyRequest", Json, ChatRequest)


def response_template(tokenizer: MinimalTokenizer) -> Any:
    """Return the description of the `hf` format, from where transformers stores it."""
    settings = getattr(tokenizer, "init_kwargs", None) or {}
    return getattr(tokenizer, "response_template", None) or settings.get("response_template")


class Parser:
    """Parses one model's output. `get_parser` makes subclasses of this, and `build_parser` their instances.

    Methods that take a whole text may be called any number of times. The streaming ones serve one stream,
    until `finish_streaming`. `tools` is used for a request that lists none.
    """

    tool_parser_name: ClassVar[str | None] = None
    reasoning_parser_name: ClassVar[str | None] = None
    auto_tools: ClassVar[bool] = True
    strict_level: ClassVar[StrictLevel] = "auto"

    def __init__(self, tokenizer: MinimalTokenizer, tools: Sequence[Json] | None = None) -> None:
        self.tokenizer = tokenizer
        self.tools = None if tools is None else list(tools)
        self._syntax = self._choose_syntax(self.reasoning_parser_name)
        self._opening: str | None = None
        self._reasoning_stream: Output | None = None
        self._call_stream: Output | None = None
        self._latest: Output | None = None  # the last reply in which reasoning was looked for

    def begin_output(self, request: Request, *, mend: bool = False) -> Output:
        """Start parsing a reply for both reasoning and calls, as `parse_message` and `StreamingParser` do."""
        request = read_request(request, self.tools)
        self._latest = Output(self._syntax, self._expectation(request), request, mend=mend)
        return self._latest

    def extract_reasoning(self, text: str, request: Request) -> tuple[str | None, str | None]:
        """Return the reasoning and the content. Tool markup stays in the content."""
        message = _read_whole(self._reasoning_output(request), text)
        return message.reasoning, message.content

    def extract_tool_calls(self, text: str, request: Request) -> ParsedMessage:
        """Return the calls and the remaining content of a text that does not start in reasoning."""
        return _read_whole(self._call_output(request), text)

    def extract_reasoning_streaming(self, delta_text: str, request: Request) -> Delta | None:
        """Return the reasoning and content that a piece adds, or None while text is buffered."""
        self._reasoning_stream = self._reasoning_stream or self._reasoning_output(request)
        return delta_of(self._reasoning_stream.feed(delta_text))

    def extract_tool_calls_streaming(self, delta_text: str, request: Request) -> Delta | None:
        """Return new content, or None while text is buffered. `finish_streaming` returns the calls."""
        self._call_stream = self._call_stream or self._call_output(request)
        return delta_of(self._call_stream.feed(delta_text))

    def finish_streaming(self, finish_reason: str = "stop") -> Delta | None:
        """Return all that is still buffered.

        If both streaming methods are in use, the reasoning stream's last content is fed to the call stream.
        """
        reasoning_stream = self._reasoning_stream
        call_stream = self._call_stream
        self._reasoning_stream = None
        self._call_stream = None
        events = reasoning_stream.finish(finish_reason) if reasoning_stream else []
        if call_stream is None:
            return delta_of(events)
        released: list[Released] = []
        for event in events:
            if isinstance(event, Content):
                released += call_stream.feed(event.text)
            else:
                released.append(event)
        return delta_of(released + call_stream.finish(finish_reason))

    def has_engine_confirmed_reasoning_end(self) -> bool:
        """Return whether the text so far has ended its reasoning, by a closer or a call."""
        return self._latest is not None and self._latest.attempt.reasoning_ended

    def get_streaming_fallback_content(self, text: str, request: Request) -> str | None:
        """Return the reasoning of a whole text, if the format uses it in place of empty content."""
        request = read_request(request, self.tools)
        reasoning = self._syntax.reasoning
        expected = self._expectation(request)
        rewrite = reasoning and reasoning.rewrite and reasoning.rewrite(expected.options)
        if not (reasoning and isinstance(rewrite, ReasoningAsContent)):
            return None
        reply = Output(replace(self._syntax, reasoning=replace(reasoning, rewrite=None)), expected, request)
        message = _read_whole(reply, text)
        if message.tools_called or (message.content or "").strip():
            return None
        return "".join(reply.reasoning) or None

    @property
    def reasoning_start_str(self) -> str | None:
        """The marker that opens reasoning, if the format has one."""
        return next(map(spelled, reasoning_markers(self._syntax).get("opener", ())), None)

    @property
    def reasoning_end_str(self) -> str | None:
        """The marker that closes reasoning, if the format has one."""
        markers = reasoning_markers(self._syntax)
        return next(map(spelled, markers.get("closer") or markers.get("header", ())), None)

    def adjust_initial_state_from_prompt(self, prompt_ids: Sequence[int]) -> None:
        """Let the end of the prompt decide whether the output starts in reasoning."""
        self._opening = self._marker_ids.opening(prompt_ids)

    def is_reasoning_end(self, ids: Sequence[int]) -> bool:
        """Return whether reasoning is over after these ids."""
        return self._split(ids).ended

    def extract_content_ids(self, ids: Sequence[int]) -> list[int]:
        """Return the ids that follow the reasoning."""
        return self._split(ids).content

    def count_reasoning_tokens(self, ids: Sequence[int]) -> int:
        """Return how many of the ids are reasoning. Markers do not count."""
        return self._split(ids).reasoning_tokens

    def adjust_request(self, request: AnyRequest) -> AnyRequest:
        """Return a copy for vLLM that keeps special tokens and constrains forced or strict calls."""
        read = read_request(request, self.tools)
        body = deepcopy(read.given()) | {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if self.tools is not None and read.tools is self.tools:
            del body["tools"]  # these are the parser's default tools, not the request's
        with as_value_error():
            constraint = constrain(
                read,
                self._syntax,
                self._expectation(read),
                level=self.strict_level,
                supports_tags=True,
                vocabulary=self._vocabulary,
            )
        if constraint.tag or constraint.schema:
            body.pop("response_format", None)  # a backend takes one grammar
            body["structured_outputs"] = constraint.structured_outputs()
        return type(request).read(body) if isinstance(request, ChatRequest) else body

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        return frozenset(self.tokenizer.get_vocab())

    @cached_property
    def _marker_ids(self) -> MarkerIds:
        return MarkerIds(self._syntax, self.tokenizer)

    def _split(self, ids: Sequence[int]) -> ReasoningSplit:
        markers = reasoning_markers(self._syntax)
        start = self._syntax.start(Expectation(opening=self._opening)) if markers else Start.OFF
        if "header" in markers:
            start = Start.INSIDE if self._opening else Start.OUTSIDE
        return self._marker_ids.split(ids, start)

    def _choose_syntax(self, reasoning_name: str | None) -> Syntax:
        try:
            described = response_template(self.tokenizer)
            return choose_syntax(self.tool_parser_name, reasoning_name, response_template=described)
        except SetupError as error:
            raise TypeError(str(error)) from None

    def _expectation(self, request: ChatRequest) -> Expectation:
        tools = clean_tools(request.tools, Counter())
        options = template_options(request, Counter())
        auto_tools = self.auto_tools and self.tool_parser_name is not None
        expected = Expectation.of(request, Toolset(tools), options, auto_tools=auto_tools)
        expected.opening = self._opening
        if self._opening is None and request.continue_final_message and request.messages:
            last = request.messages[-1]
            if isinstance(last, dict) and isinstance(last.get("content"), str):
                expected.opening = last["content"]
        return expected

    def _reasoning_output(self, request: Request) -> Output:
        request = read_request(request, self.tools)
        expected = structs.replace(self._expectation(request), tools=Toolset(), keeps_markup=True)
        self._latest = Output(self._syntax, expected, request)
        return self._latest

    def _call_output(self, request: Request) -> Output:
        request = read_request(request, self.tools)
        expected = structs.replace(self._expectation(request), reasoning_off=True)
        return Output(self._choose_syntax(None), expected, request)


def _read_whole(reply: Output, text: str) -> ParsedMessage:
    return ParsedMessage.of(reply.feed(text) + reply.finish("stop"))

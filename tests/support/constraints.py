"""Requests, their constraints, and what the parser makes of an output."""

from dataclasses import dataclass

from gateway.events import CallBroken, CallEnd, CallStart, Content, Reasoning
from gateway.parsing.choose import choose_syntax
from gateway.parsing.engine import OutputParser
from gateway.parsing.reading import Expectation
from gateway.prompt.clean import clean
from gateway.prompt.forcing.constraint import constrain
from gateway.request import ChatRequest
from gateway.toolset import Toolset


def tool(name, properties=None, required=(), *, strict=None, **keywords):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required), **keywords}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function | ({} if strict is None else {"strict": strict})}


def named(name):
    return {"type": "function", "function": {"name": name}}


TIDE = tool("tide", {"port": {"type": "string"}, "days": {"type": "integer"}}, ["port"])
PORTS = tool("ports")


@dataclass
class Read:
    reasoning: str
    content: str
    calls: list
    broken: int


def read(syntax, expected, text):
    parser = OutputParser(syntax, expected)
    result, name = Read("", "", [], 0), None
    for event in (*parser.feed(text), *parser.finish()):
        match event:
            case Reasoning():
                result.reasoning += event.text
            case Content():
                result.content += event.text
            case CallStart():
                name = event.name
            case CallEnd():
                result.calls.append((name, event.arguments))
            case CallBroken():
                result.broken += 1
                result.content += event.text
    return result


class Setting:
    """One request to one model. `parsers` is a syntax, or `tools+reasoning` by name."""

    def __init__(self, parsers, *, level="auto", takes_tags=True, opening=None, vocabulary=None, **body):
        if isinstance(parsers, str):
            tool_parser, _, reasoning_parser = parsers.partition("+")
            parsers = choose_syntax(tool_parser or None, reasoning_parser or None)
        self.syntax = parsers
        request = ChatRequest.read({"tools": [TIDE, PORTS], **body})
        conversation = clean(request)
        self.expected = Expectation.of(request, Toolset(conversation.tools), conversation.options)
        self.expected.opening = opening
        self.constraint = constrain(
            request, self.syntax, self.expected, level=level, takes_tags=takes_tags, vocabulary=vocabulary
        )

    def read(self, text):
        return read(self.syntax, self.expected, text)

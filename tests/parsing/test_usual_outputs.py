"""The fast path for whole outputs gives the engine's events, in every format that has it."""

import random
from itertools import groupby

import pytest

from gateway.events import Text
from gateway.parsing.engine import OutputParser, Syntax, read_if_usual
from gateway.parsing.markers import spelled
from gateway.parsing.reading import Expectation
from gateway.parsing.registry import REASONING_PARSERS, TOOL_PARSERS
from gateway.toolset import Toolset
from tests.support.gateway import tool

TOOLS = Toolset([tool("tide", port="string", days="array")])
PROSE = ["", "", "", "At noon.", "\n", "\n\n", " ", "é 1", "`", ' "', "“", "\n> ", "~~~\n", "<", "f", "{"]
BODIES = [
    *['{"name": "tide", "arguments": {"port": "a</think><tool_call>"}}'] * 6,
    '{"name":"tide","arguments":{"days": "[1]"}}',
    '{"name": "tide", "arguments": {"port": {"type": "string"}}}',
    '{"name": "Tide", "arguments": {}}',
    '{"name": "tide", "arguments": {}, "port": "a"}',
    '{"name": "tide", "arguments": {"port": }}',
]
SYNTAXES = {
    name: [
        syntax
        for reasoning in (None, *REASONING_PARSERS.formats.values())
        if (syntax := Syntax(tools, reasoning)).usual_outputs
    ]
    for name, tools in TOOL_PARSERS.formats.items()
}


def output_of(dice, syntax):
    def maybe(markers, chance):
        return [spelled(dice.choice(markers))] if markers and dice.random() < chance else []

    parts = []
    if syntax.reasoning and dice.random() < 0.7:
        parts += maybe(PROSE, 0.1) + maybe(syntax.reasoning.openers, 0.6) + dice.choices(PROSE[:8], k=2)
        parts += maybe(PROSE, 0.1) + maybe(syntax.reasoning.closers, 0.9)
    parts += dice.choices(PROSE[:8], k=2) + maybe(PROSE, 0.3)
    for _ in range(dice.randrange(3)):
        parts += maybe(syntax.tools.call.open, 1) + maybe(["\n"], 0.5) + [dice.choice(BODIES)]
        parts += maybe(["\n"], 0.5) + maybe(syntax.tools.call.close, 0.9) + maybe(PROSE[:7], 0.4)
    return "".join(parts + maybe(syntax.end_tokens, 0.3))


def joined(events):
    folded = []
    for kind, row in groupby(events, type):
        events = list(row)
        folded += [kind("".join(event.text for event in events))] if issubclass(kind, Text) else events
    return folded


@pytest.mark.parametrize("name", [name for name, syntaxes in SYNTAXES.items() if syntaxes])
def test_the_events_are_the_engines(name):
    dice = random.Random(name)
    taken = 0
    for _ in range(1500):
        syntax = dice.choice(SYNTAXES[name])
        opening = dice.choice([None, None, "", "<think>\n"])
        expected = Expectation(dice.choice([TOOLS] * 5 + [Toolset()]), opening=opening)
        output = output_of(dice, syntax)
        if (events := read_if_usual(output, syntax, expected)) is not None:
            parser = OutputParser(syntax, expected)
            assert events == joined(parser.feed(output) + parser.finish()), output
            taken += 1
    assert taken > 300

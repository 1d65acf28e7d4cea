"""Finds the call that a prompt ends in the middle of."""

from dataclasses import replace

from gateway.events import CallBroken
from gateway.parsing.engine import OutputParser, Syntax
from gateway.parsing.format import Start
from gateway.parsing.reading import Expectation


def begun_call(syntax: Syntax, expected: Expectation) -> str:
    """Give the markup at the end of `expected.opening` that the output may complete, if there is any."""
    opening = expected.opening
    if not (opening and syntax.tools and expected.tools) or syntax.start(expected) is Start.INSIDE:
        return ""
    parser = OutputParser(replace(syntax, reasoning=None), Expectation(expected.tools))
    events = parser.feed(opening) + parser.finish(cut=True)
    match events:
        case [*_, CallBroken(reason="cut", text=markup)] if opening.endswith(markup):
            return markup
    return ""

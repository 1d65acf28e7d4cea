"""Calls in square brackets, with commas between."""

from collections.abc import Callable

from gateway.jsontext import Json
from gateway.parsing.builder import BrokenCallError, CallBuilder
from gateway.parsing.markers import any_of
from gateway.parsing.scanner import Steps

_COMMA = any_of(",")
_CLOSER = any_of("]")


def read_list(builder: CallBuilder, read_call: Callable[[CallBuilder], Steps[Json]]) -> Steps[None]:
    """Read from after the opening bracket. Each call is ended as soon as it is whole."""
    scanner = builder.scanner
    yield from scanner.spaces()
    while True:
        failed = False
        try:
            builder.end((yield from read_call(builder)))
        except BrokenCallError as error:
            if not (builder.can_go_on(error) and (yield from scanner.peek(_COMMA))):
                raise
            builder.fail(error)
            scanner.start_recording()
            failed = True
        yield from scanner.spaces()
        comma = yield from scanner.take(_COMMA)
        yield from scanner.spaces()
        if (yield from scanner.take(_CLOSER)) or scanner.ran_out:
            if failed:  # no good call came after it, so the rest of the list is part of its text
                raise BrokenCallError
            return
        if not comma:
            if builder.markup.all_or_nothing and not builder.markup.closers:
                raise BrokenCallError
            return
        separator = builder.drop_framing()
        builder.gap = separator if failed else ""

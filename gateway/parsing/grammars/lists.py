"""Calls in square brackets, with commas between."""

from collections.abc import Callable

from gateway.jsontext import Json
from gateway.parsing.attempt import Attempt, BrokenCallError
from gateway.parsing.markers import any_of
from gateway.parsing.scanner import Steps

_COMMA = any_of(",")
_NEXT_ITEM = any_of(",")
_CLOSER = any_of("]")


def read_list(attempt: Attempt, read_call: Callable[[Attempt], Steps[Json]]) -> Steps[None]:
    """Read from after the opening bracket. Each call is ended as soon as it is whole."""
    scanner = attempt.scanner
    yield from scanner.spaces()
    while True:
        failed = False
        try:
            attempt.end((yield from read_call(attempt)))
        except BrokenCallError as error:
            if not (attempt.can_go_on(error) and (yield from scanner.peek(_NEXT_ITEM))):
                raise
            attempt.fail(error)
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
            if attempt.format.all_or_nothing and not attempt.format.closers:
                raise BrokenCallError
            return
        separator = attempt.absorb()
        attempt.gap = separator if failed else ""

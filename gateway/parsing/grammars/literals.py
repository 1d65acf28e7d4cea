"""What the grammars of literals share: punctuation, and items with commas between."""

from collections.abc import Callable

from gateway.jsontext import MAX_DEPTH
from gateway.parsing.builder import BrokenCallError
from gateway.parsing.markers import any_of
from gateway.parsing.scanner import Scanner, Steps


def read_items(
    scanner: Scanner, closer: str, read_item: Callable[[], Steps[None]], depth: int
) -> Steps[bool]:
    """Read from after the opening bracket to after `closer`. Returns whether there was a comma."""
    if depth >= MAX_DEPTH:
        raise BrokenCallError
    had_comma = False
    while True:
        yield from scanner.spaces()
        if (yield from scanner.take(any_of(closer))):
            return had_comma
        yield from read_item()
        yield from scanner.spaces()
        if (yield from expect(scanner, ",", closer)) == closer:
            return had_comma
        had_comma = True


def expect(scanner: Scanner, *markers: str) -> Steps[str]:
    yield from scanner.spaces()
    marker = yield from scanner.take(any_of(*markers))
    if marker is None:
        raise BrokenCallError
    return marker

"""The layout in which a turn is a list of messages, and each header says where its body goes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gateway.events import CallBroken, Content, Reasoning
from gateway.parsing.calls import read_calls
from gateway.parsing.format import ToolFormat
from gateway.parsing.marked import FORCED_JSON
from gateway.parsing.markers import any_of
from gateway.parsing.reading import Reading
from gateway.parsing.scanner import Steps

Destination = Literal["reasoning", "content", "call", "nowhere"]

_RECIPIENT = re.compile(r"to=([^\s<]+)")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w+)")


@dataclass(frozen=True)
class Header:
    channel: str | None
    recipient: str | None
    kind: str  # the marker that ended the header


@dataclass(frozen=True)
class Channels:
    route: Callable[[Header], Destination]
    calls: ToolFormat  # of a call message's body
    next_message: tuple[str, ...]  # begins a header, also where a terminator was left out
    terminators: tuple[str, ...]
    header_starts: tuple[str, ...] = ()  # the prompt ends partway through the first header
    header_ends: tuple[str, ...] = ("<|message|>",)
    name_leads: bool = False  # a header may be one bare word
    recipient_prefix: str | None = None  # set if the recipient, less this prefix, names the tool
    drops_unwanted_calls: bool = False

    def prefill(self, opening: str) -> str:
        start = opening.rfind(self.next_message[0])
        message = opening[start:] if start >= 0 else opening
        return message if any(end in message for end in self.header_ends) else ""

    def read(self, reading: Reading) -> Steps[None]:
        scanner = reading.scanner
        if reading.expected.forced and (yield from scanner.peek(any_of(*FORCED_JSON.bare))):
            yield from read_calls(reading, FORCED_JSON)
        while True:
            header = yield from self._header(reading)
            destination = self.route(header) if header else "content"
            if header and destination == "call":
                if (yield from self._call(reading, header)):
                    continue
                destination = "nowhere" if self.drops_unwanted_calls else "content"
            if not (yield from self._text(reading, destination)):
                return

    def _header(self, reading: Reading) -> Steps[Header | None]:
        """Text that is no header is content, as when the backend has parsed the channels itself."""
        scanner = reading.scanner
        blank = yield from scanner.spaces()
        starts = any_of(*self.next_message, *self.header_starts, *self.header_ends)
        announced = yield from scanner.peek(starts)
        first = scanner.matched[:1]
        if announced or self.name_leads:
            stops = self.terminators if announced else (*self.terminators, *self.next_message, " ", "\n")
            text, end = yield from scanner.look(any_of(*self.header_ends, *stops))
            if end in self.header_ends:
                scanner.accept(text)
                channel, recipient = _CHANNEL.search(text), _RECIPIENT.search(text)
                return Header(channel[1] if channel else None, recipient[1] if recipient else None, end)
        # One character is consumed, so that a garbled header is not found again.
        scanner.position += len(first)
        reading.emit(Content, blank + first)
        return None

    def _call(self, reading: Reading, header: Header) -> Steps[bool]:
        """Returns False if the body is still to be read, as text."""
        name = None
        if self.recipient_prefix is not None and header.recipient:
            name = header.recipient.removeprefix(self.recipient_prefix)
        if not (reading.tools and reading.expected.tools):
            return False
        reading.reasoning_ended = True
        blank = yield from reading.scanner.spaces()
        if self.calls.call.open and not (yield from reading.scanner.peek(self.calls.openers)):
            reading.emit(Content, blank)
            return False
        yield from read_calls(reading, self.calls, name=name)
        return True

    def _text(self, reading: Reading, destination: Destination) -> Steps[bool]:
        """Returns False at the end of the output."""
        ends = any_of(*self.terminators, *self.next_message)
        if destination == "nowhere":
            reading.events.append(CallBroken(None, "unwanted"))
            marker = yield from reading.scanner.seek(ends, lambda _: None)
        elif destination == "reasoning":
            reading.reasoning_ended = False
            marker = yield from reading.text_until(Reasoning, ends)
            reading.reasoning_ended = marker is not None
        else:
            marker = yield from reading.text_until(Content, ends)
        if marker in self.terminators:
            reading.scanner.accept()
        return marker is not None

"""One generation for one choice: what the backend sends goes in, and what may reach the client comes out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.choice.backend_calls import BackendCalls, size_of
from gateway.choice.watcher import Stop, Watcher
from gateway.events import Content, Parsed, Reasoning, Released
from gateway.guard.calls import WrittenCall
from gateway.guard.guard import Again, Finished, Guard
from gateway.guard.reply_rules import NORMAL_ENDS
from gateway.guard.rules.policy import Decision
from gateway.jsontext import Json
from gateway.parsing.engine import OutputParser, Syntax
from gateway.parsing.reading import Expectation


class AttemptResult(NamedTuple):
    calls: Sequence[WrittenCall]
    decisions: Sequence[Decision]
    finish_reason: str | None  # the client's; None if another attempt followed, or the turn failed


class Attempt:
    def __init__(
        self, syntax: Syntax, expected: Expectation, watchers: Sequence[Watcher], guard: Guard
    ) -> None:
        self.stop: Stop | None = None  # once a watcher wants no more output
        self.feed_sampled = guard.screen_sampled
        self._syntax = syntax
        self._expected = expected
        self._watchers = watchers
        self._guard = guard
        self._needs_parser = bool(syntax.end_tokens or syntax.tools or syntax.reasoning or expected.forced)
        self._parser: OutputParser | None = None  # made late, since the backend's reasoning sets its start
        self._backend_calls: BackendCalls | None = None
        self._finish_reason: str | None = None

    @property
    def has_backend_calls(self) -> bool:
        return self._backend_calls is not None

    @property
    def reasoning_ended(self) -> bool:
        return self._parser is not None and self._parser.reasoning_ended

    def feed(self, text: str) -> list[Released]:
        """Take raw output."""
        if self._parser is None and self._needs_parser:
            self._parser = OutputParser(self._syntax, self._expected)
        events: list[Parsed] = self._parser.feed(text) if self._parser else [Content(text)]
        if self._watchers:
            events = self._watch(events)
        return self._guard.screen(events, len(text))

    def feed_reasoning(self, text: str) -> list[Released]:
        """Take reasoning that the backend has split off. The rest of the output then starts outside it."""
        if not self._expected.reasoning_off:
            self._expected = replace(self._expected, reasoning_off=True)
        return self._guard.screen(self._watch([Reasoning(text)] if text else []), len(text))

    def feed_calls(self, deltas: list[Json]) -> list[Released]:
        """Take calls, or fragments of calls, that the backend has parsed."""
        if self._backend_calls is None:
            self._backend_calls = BackendCalls(self._expected.tools, live=self._expected.fragments)
        return self._guard.screen(self._backend_calls.add(deltas), sum(map(size_of, deltas)))

    def finish(self, reason: str) -> Finished | Again:
        """End the output, for the backend's `reason`."""
        cut = reason not in NORMAL_ENDS
        events: list[Parsed] = []
        if self._parser and not self.stop:
            events += self._watch(self._parser.finish(cut=cut))
        if self._backend_calls and not self.stop:
            events += self._backend_calls.finish(cut=cut)
        ending = self._guard.finish(events, "length" if self.stop else reason)
        if isinstance(ending, Finished):
            self._finish_reason = ending.reason
        return ending

    def result(self) -> AttemptResult:
        return AttemptResult(self._guard.calls.calls, self._guard.decisions, self._finish_reason)

    def _watch(self, events: list[Parsed]) -> list[Parsed]:
        """Show the text to the watchers. Returns the events up to a stop."""
        if self.stop:
            return []
        for position, event in enumerate(events):
            if not isinstance(event, Reasoning | Content):
                continue
            for watcher in self._watchers:
                if stop := watcher.watch(event):
                    self.stop = stop
                    event = type(event)(event.text[: stop.kept])
            if self.stop:
                return [*events[:position], event] if event.text else events[:position]
        return events

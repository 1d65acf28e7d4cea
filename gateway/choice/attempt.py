"""One generation for one choice: what the backend sends goes in, and what may reach the client comes out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.choice.backend_calls import BackendCalls, size_of
from gateway.choice.ending import Again, Sequel
from gateway.choice.named_tool import OnlyNamedTool
from gateway.choice.second_try import SecondTry, answers, find_slip
from gateway.choice.watcher import Stop, Watcher
from gateway.events import CallBroken, CallEnd, Content, Parsed, Reasoning, Released, Rescue
from gateway.generation import Generation
from gateway.guard.calls import WrittenCall
from gateway.guard.guard import Finished, Guard
from gateway.guard.reply_rules import NORMAL_ENDS, ReplyRules
from gateway.guard.rules.policy import Decision
from gateway.jsontext import Json
from gateway.parsing.engine import OutputParser, Syntax
from gateway.parsing.reading import Expectation
from gateway.rescue import Mender


class AttemptResult(NamedTuple):
    calls: Sequence[WrittenCall]
    decisions: Sequence[Decision]
    rescues: Sequence[Rescue]
    generations: Sequence[Generation]  # only in a rollout; several after an abort
    finish_reason: str | None  # the client's; None if another attempt followed, or the turn failed


class Attempt:
    def __init__(
        self,
        syntax: Syntax,
        expected: Expectation,
        rules: ReplyRules,
        sequel: Sequel,
        watchers: Sequence[Watcher],
        guard: Guard,
    ) -> None:
        self.stop: Stop | None = None  # once a watcher wants no more output
        self.generations: list[Generation] = []
        self.feed_sampled = guard.screen_sampled
        self._syntax = syntax
        self._expected = expected
        self._rules = rules
        self._sequel = sequel
        self._watchers = watchers
        self._guard = guard
        self._needs_parser = bool(syntax.end_tokens or syntax.tools or syntax.reasoning or expected.forced)
        self._parser: OutputParser | None = None  # made late, since the backend's reasoning sets its start
        self._backend_calls: BackendCalls | None = None
        self._mender = Mender(syntax, expected) if rules.mends and expected.tools else None
        self._only_named = OnlyNamedTool(expected.named_tool) if rules.names_tool else None
        self._second_try = SecondTry(sequel.slip) if sequel.slip else None
        self._has_reasoned = bool(sequel.slip or sequel.stop)  # in an earlier attempt, which the client saw
        self._begun_call = ""
        self._early: list[Parsed] = []  # the events of that call's start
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
        return self._guard.screen(self._pass_stages(events), len(text))

    def resume_call(self, markup: str) -> None:
        """Take the start of a call from the end of the prompt, before any output. The client has its text."""
        self._parser = OutputParser(self._syntax, self._expected)
        self._begun_call = markup
        self._early = self._parser.feed(markup)

    def feed_reasoning(self, text: str) -> list[Released]:
        """Take reasoning that the backend has split off. The rest of the output then starts outside it."""
        if not self._expected.reasoning_off:
            self._expected = replace(self._expected, reasoning_off=True)
        return self._guard.screen(self._pass_stages([Reasoning(text)] if text else []), len(text))

    def feed_calls(self, deltas: list[Json]) -> list[Released]:
        """Take calls, or fragments of calls, that the backend has parsed."""
        if self._backend_calls is None:
            self._backend_calls = BackendCalls(self._expected.tools, live=self._expected.fragments)
        events = self._pass_stages(self._backend_calls.add(deltas))
        return self._guard.screen(events, sum(map(size_of, deltas)))

    def finish(self, reason: str) -> Finished | Again:
        """End the output, for the backend's `reason`."""
        guard = self._guard
        last = self._last_events(cut=reason not in NORMAL_ENDS)
        if self.stop:
            reason = "length"
            if self.stop.kind:
                guard.note_rescue(Rescue(self.stop.kind))
            if self._may_go_on(self.stop, last):
                return self._again(last, Sequel(slip=self._sequel.slip, stop=self.stop))
        if self._second_try:
            held, reason, rescue = self._second_try.finish(reason)
            last += held
            guard.note_rescue(rescue)
        elif self._may_try_again(reason):
            last, slip = find_slip(last, self._expected.tools, is_empty=guard.is_empty)
            if slip:
                return self._again(last, Sequel(slip.messages(), slip))
        ending = guard.finish(last, reason)
        if not isinstance(ending, Finished):
            return Again(ending.events, Sequel(ending.messages))
        self._finish_reason = ending.reason
        return ending

    def result(self) -> AttemptResult:
        guard = self._guard
        return AttemptResult(
            guard.calls.calls, guard.decisions, guard.rescues, self.generations, self._finish_reason
        )

    def _pass_stages(self, events: list[Parsed]) -> list[Parsed]:
        """Take events through all that stands between the parser and the guard."""
        if self._begun_call:
            events = self._after_begun_call(events)
        if self._watchers:
            events = self._watch(events)
        if self._mender:
            events = self._mender.feed(events)
        return self._wanted(events)

    def _wanted(self, events: list[Parsed]) -> list[Parsed]:
        if self._only_named:
            events = self._only_named.feed(events)
        return self._without_repeats(events) if self._has_reasoned else events

    def _last_events(self, *, cut: bool) -> list[Parsed]:
        """Collect what the parser and the stages still hold."""
        events: list[Parsed] = []
        if self._parser and not self.stop:
            events += self._parser.finish(cut=cut)
        if self._backend_calls and not self.stop:
            events += self._backend_calls.finish(cut=cut)
        events = self._pass_stages(events)
        if self._mender:
            mended = self._mender.finish(cut=cut or bool(self.stop))
            events += self._wanted(mended)
            for kind, tool in self._mender.repairs:
                self._guard.note_rescue(Rescue(kind, tool))
        return events

    def _after_begun_call(self, events: list[Parsed]) -> list[Parsed]:
        events = self._early + events
        self._early = []
        for event in events:
            if isinstance(event, CallBroken):
                event.text = event.text.removeprefix(self._begun_call)
            if isinstance(event, CallBroken | CallEnd):
                self._begun_call = ""
        return events

    def _without_repeats(self, events: list[Parsed]) -> list[Parsed]:
        """Leave out what the client has had from an earlier attempt."""
        events = [event for event in events if not isinstance(event, Reasoning)]
        return self._second_try.feed(events) if self._second_try else events

    def _may_go_on(self, stop: Stop, last: list[Parsed]) -> bool:
        """Say whether the model can still answer after this stop. It gets one such chance."""
        only_thought = not self._guard.calls.calls and not any(map(answers, last))
        is_unanswered = self._guard.is_empty or bool(self._second_try)
        can_end = self._rules.may_end_thought and stop.thought is not None and not self._sequel.stop
        has_room = self._rules.output_limit is None or stop.tokens < self._rules.output_limit
        return can_end and has_room and only_thought and is_unanswered

    def _may_try_again(self, reason: str) -> bool:
        wants_calls = self._rules.may_try_again and self._expected.tools
        return bool(wants_calls) and reason in NORMAL_ENDS and not self._guard.has_call

    def _again(self, last: list[Parsed], sequel: Sequel) -> Again:
        events = self._guard.screen(last)
        self._guard.set_aside()
        return Again(events, sequel)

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

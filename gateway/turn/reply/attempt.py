"""One generation for one choice: the backend's output goes in, and what may reach the client comes out.

parser -> watchers -> stop strings -> mender -> filters -> guard
"""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import structs

from gateway.events import CallEnd, Content, Parsed, Reasoning, Released, Rescue
from gateway.generation import Generation
from gateway.jsontext import Json
from gateway.parsing.engine import OutputParser, Syntax, read_if_usual
from gateway.parsing.mending import Mender
from gateway.parsing.reading import Expectation
from gateway.parsing.resumed import ResumedCall
from gateway.turn.reply.allowed_tools import NOT_ALLOWED, AllowedTools
from gateway.turn.reply.backend_calls import BackendCalls, size_of
from gateway.turn.reply.draft import Draft
from gateway.turn.reply.guard.guard import Finished, Guard
from gateway.turn.reply.observer import AttemptObserver, AttemptResult
from gateway.turn.reply.options import NORMAL_ENDS, ReplyOptions
from gateway.turn.reply.retry import Retry, RetryPlan
from gateway.turn.reply.second_try import Mistake, SecondTry, find_mistake, is_answer
from gateway.turn.reply.stop_strings import StopStrings
from gateway.turn.reply.unescape import Unescape
from gateway.turn.reply.watchers.watcher import Stop, Watcher, WatcherStage

Stage = Callable[[list[Parsed]], list[Parsed]]


class Attempt:
    def __init__(
        self,
        syntax: Syntax,
        expected: Expectation,
        options: ReplyOptions,
        retry: RetryPlan,
        guard: Guard,
        watchers: Sequence[Watcher],
        stop_strings: Sequence[str],
        observers: Sequence[AttemptObserver],
    ) -> None:
        self.watchers = WatcherStage(watchers)
        self.generations: list[Generation] = []
        self.feed_sampled = guard.screen_sampled
        self._syntax = syntax
        self._expected = expected
        self._options = options
        self._retry = retry
        self._guard = guard
        self._observers = observers
        self._finish_reason: str | None = None

        has_markup = syntax.end_tokens or syntax.tools or syntax.reasoning
        self._needs_parser = bool(has_markup or expected.forced or expected.guesses_format)
        self._parser: OutputParser | None = None  # made late: the backend's reasoning changes its start
        self._backend_calls: BackendCalls | None = None

        # Each stage is None unless this attempt needs it.
        self._stop_strings = StopStrings(stop_strings, self.watchers) if stop_strings else None
        self._mender = Mender(syntax, expected) if options.mends and expected.tools else None
        self._unescape = Unescape(options.escapes) if options.escapes else None
        allowed = {expected.named_tool or ""} if options.names_tool else options.allowed_tools
        self._allowed = AllowedTools(allowed, expected.tools) if allowed else None
        self._second_try = SecondTry(retry.mistake) if retry.mistake else None
        self._draft = None if expected.draft_schema is None else Draft(expected.draft_schema)
        self._filters = self._list_filters()
        self._stages = self._list_stages(has_watchers=bool(watchers))

    @property
    def has_backend_calls(self) -> bool:
        return self._backend_calls is not None

    @property
    def reasoning_ended(self) -> bool:
        return self._parser is not None and self._parser.reasoning_ended

    @property
    def retained_bytes(self) -> int:
        size = self.watchers.retained_bytes + self._guard.retained_bytes
        if self._parser:
            size += self._parser.retained_bytes
        if self._draft:
            size += self._draft.text.retained_bytes
        return size

    def resume_call(self, markup: str) -> None:
        """Start inside a call whose beginning is the end of the prompt. The client already has that text."""
        self._parser = OutputParser(self._syntax, self._expected)
        self._stages.insert(0, ResumedCall(markup, self._parser.feed(markup)).feed)

    def feed(self, text: str) -> list[Released]:
        """Parse a piece of raw output."""
        for observer in self._observers:
            observer.output(text)
        if self._parser is None and self._needs_parser:
            self._parser = OutputParser(self._syntax, self._expected)
        return self._release(self._parser.feed(text) if self._parser else [Content(text)], len(text))

    def feed_last(self, text: str) -> list[Released]:
        """Parse the last piece of an output that has ended normally. It may be the only piece."""
        events = None if self._parser else read_if_usual(text, self._syntax, self._expected)
        if events is None:
            return self.feed(text)
        for observer in self._observers:
            observer.output(text)
        return self._release(events, len(text))

    def feed_reasoning(self, text: str) -> list[Released]:
        """Pass on reasoning that the backend has parsed. The raw output then starts outside reasoning."""
        for observer in self._observers:
            observer.backend_reasoning(text)
        if not self._expected.reasoning_off:
            self._expected = structs.replace(self._expected, reasoning_off=True)
        return self._release([Reasoning(text)] if text else [], len(text))

    def feed_calls(self, deltas: list[Json]) -> list[Released]:
        """Pass on calls, or fragments of calls, that the backend has parsed."""
        for observer in self._observers:
            observer.backend_calls(deltas)
        if self._backend_calls is None:
            self._backend_calls = BackendCalls(self._expected.tools, live=self._expected.fragments)
        return self._release(self._backend_calls.add(deltas), sum(map(size_of, deltas)))

    def finish(self, reason: str) -> Finished | Retry:
        """End the output, for the backend's finish reason. A `fail` rule raises a 403."""
        try:
            return self._finish(reason)
        finally:
            for observer in self._observers:
                observer.finished(reason, self.result())

    def result(self) -> AttemptResult:
        guard = self._guard
        return AttemptResult(
            guard.calls.calls, guard.decisions, guard.rescues, self.generations, self._finish_reason
        )

    def _list_stages(self, *, has_watchers: bool) -> list[Stage]:
        """List all stages between the parser and the guard."""
        stages: list[Stage] = [partial(_show, observer.parsed) for observer in self._observers]
        if has_watchers or self._stop_strings:
            stages.append(self.watchers.feed)
        if self._stop_strings:
            stages.append(self._stop_strings.feed)
        if self._mender:
            stages.append(self._mender.feed)
        if self._unescape:
            stages.append(self._unescape.feed)
        return stages + self._filters

    def _list_filters(self) -> list[Stage]:
        """List the last stages, which drop what the client does not want or has already got."""
        filters: list[Stage] = []
        if self._allowed:
            filters.append(self._allowed.feed)
        if self._retry.mistake or self._retry.stop:
            filters.append(_without_reasoning)
        if self._second_try:
            filters.append(self._second_try.feed)
        filters += [partial(_show, observer.mended) for observer in self._observers]
        if self._draft:
            filters.append(self._draft.feed)
        return filters

    def _release(self, events: list[Parsed], size: int) -> list[Released]:
        """Run events through the stages and the guard. `size` is the length of the output that gave them."""
        if events:
            for stage in self._stages:
                events = stage(events)
        return self._guard.screen(events, size)

    def _finish(self, reason: str) -> Finished | Retry:
        last = self._flush_stages(cut=reason not in NORMAL_ENDS)
        if stop := self.watchers.stop:
            reason = "stop" if stop.string else "length"
            if stop.kind:
                self._guard.add_rescue(Rescue(stop.kind))
            if self._can_answer_after(stop, last):
                return self._retry_with(RetryPlan(mistake=self._retry.mistake, stop=stop), last)
        if self._draft:
            answer = self._draft.finish()
            if answer is None:
                return self._retry_with(RetryPlan(binds_answer=True), last)
            last += answer
        if retry := self._report_disallowed_calls(last, reason):
            return retry
        return self._judge(last, reason)

    def _judge(self, last: list[Parsed], reason: str) -> Finished | Retry:
        """Ask for a second try after a mistake, or else let the guard apply policy."""
        guard = self._guard
        if self._second_try:
            held, reason, rescue = self._second_try.finish(reason)
            last += held
            guard.add_rescue(rescue)
        elif self._allows_second_try(reason):
            last, mistake = find_mistake(last, self._expected.tools, is_empty=guard.is_empty)
            if mistake:
                return self._retry_with(RetryPlan(mistake.messages(), mistake), last)
        ending = guard.finish(last, reason)
        if not isinstance(ending, Finished):
            return Retry(ending.events, RetryPlan(ending.messages))
        self._finish_reason = ending.reason
        return ending

    def _flush_stages(self, *, cut: bool) -> list[Parsed]:
        """Return what the parser and the stages still buffer. `cut` says that the output is incomplete."""
        events: list[Parsed] = []
        if self._parser and not self.watchers.stop:
            events += self._parser.finish(cut=cut)
        if self._backend_calls and not self.watchers.stop:
            events += self._backend_calls.finish(cut=cut)
        if self._stop_strings:
            self._stop_strings.is_last = True
        if events or self._stop_strings:
            events = _run(self._stages, events)
        if stop := self.watchers.stop:
            cut = stop.string is None

        flushed: list[Parsed] = []
        if self._mender and (flushed := self._mender.finish(cut=cut)):
            for kind, tool in self._mender.repairs:
                self._guard.add_rescue(Rescue(kind, tool))
        if self._unescape:
            flushed = self._unescape.feed(flushed) + self._unescape.finish()
        return events + _run(self._filters, flushed)

    def _report_disallowed_calls(self, last: list[Parsed], reason: str) -> Retry | None:
        """Report calls to tools that are not allowed. If there is no other call, ask for a second try."""
        if not (self._allowed and self._allowed.refused):
            return None
        for name in self._allowed.refused:
            self._guard.add_rescue(Rescue("not_allowed", self._guard.offered_name(name)))
        if self._allows_second_try(reason) and not any(isinstance(event, CallEnd) for event in last):
            mistake = Mistake((), [], None, self._allowed.correction())
            return self._retry_with(RetryPlan(mistake.messages(), mistake), last)
        self._guard.add_notice(NOT_ALLOWED)
        return None

    def _can_answer_after(self, stop: Stop, last: list[Parsed]) -> bool:
        """Return whether the model is asked for its answer after a stopped thought. That happens once."""
        if not self._options.answer_after_stop or stop.thought is None or self._retry.stop:
            return False
        limit = self._options.output_limit
        has_room = limit is None or stop.tokens < limit
        has_only_thought = not self._guard.calls.calls and not any(map(is_answer, last))
        is_unanswered = self._guard.is_empty or bool(self._second_try)
        return has_room and has_only_thought and is_unanswered

    def _allows_second_try(self, reason: str) -> bool:
        lacks_call = bool(self._expected.tools) and not self._guard.calls.has_whole_call
        return lacks_call and self._options.rescue_retry and reason in NORMAL_ENDS

    def _retry_with(self, plan: RetryPlan, last: list[Parsed]) -> Retry:
        events = self._guard.screen(last)
        self._guard.reset_for_retry()
        return Retry(events, plan)


def _run(stages: list[Stage], events: list[Parsed]) -> list[Parsed]:
    for stage in stages:
        events = stage(events)
    return events


def _show(observe: Callable[[list[Parsed]], None], events: list[Parsed]) -> list[Parsed]:
    observe(events)
    return events


def _without_reasoning(events: list[Parsed]) -> list[Parsed]:
    return [event for event in events if not isinstance(event, Reasoning)]

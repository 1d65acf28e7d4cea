"""A choice: one answer to the client, which may take the model several attempts."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from gateway.parsing.engine import Syntax
from gateway.parsing.reading import Expectation
from gateway.policy.judge import Judge
from gateway.turn.reply.attempt import Attempt
from gateway.turn.reply.guard.call_ids import CallIds
from gateway.turn.reply.guard.guard import Guard, GuardState
from gateway.turn.reply.guard.text import TextGate
from gateway.turn.reply.observer import AttemptObserver
from gateway.turn.reply.options import ReplyOptions
from gateway.turn.reply.retry import NO_RETRY, RetryPlan
from gateway.turn.reply.watchers.watcher import Watcher


class Choice:
    def __init__(self, syntax: Syntax, options: ReplyOptions, judge: Judge, *, wants_calls: bool) -> None:
        self.attempts: list[Attempt] = []
        self._syntax = syntax
        self._options = options
        self._judge = judge
        holds_content = judge.holds_content and wants_calls
        text = TextGate(judge, include_reasoning=options.include_reasoning, holds_content=holds_content)
        ids = CallIds(options.id_shape, options.earlier_calls, unguessable=options.unguessable_call_ids)
        self._state = GuardState(text, ids)

    def attempt(
        self,
        expected: Expectation,
        watchers: Sequence[Watcher] = (),
        retry: RetryPlan = NO_RETRY,
        *,
        stop_strings: Sequence[str] = (),
        observers: Sequence[AttemptObserver] = (),
    ) -> Attempt:
        """Build the pipeline for the next generation."""
        if retry.mistake:
            self._options = structs.replace(self._options, rescue_retry=False)  # a choice gets one second try
        # After a broken call only the call is taken, and the first attempt's text goes on.
        if self.attempts and not (retry.mistake and retry.mistake.broken):
            self._state.text.start_paragraph()
        guard = Guard(self._judge, self._options, expected, self._state)
        syntax = _after_stopped_thought(self._syntax) if retry.stop else self._syntax
        attempt = Attempt(syntax, expected, self._options, retry, guard, watchers, stop_strings, observers)
        self.attempts.append(attempt)
        return attempt


def _after_stopped_thought(syntax: Syntax) -> Syntax:
    """Return a syntax that drops a reasoning closer, since the model may add one to turngate's."""
    if syntax.reasoning is None:
        return syntax
    noise = (*syntax.reasoning.noise, *syntax.reasoning.closers)
    return replace(syntax, reasoning=replace(syntax.reasoning, noise=noise))

"""A choice: one answer to the client, which may take the model several attempts."""

from collections.abc import Sequence

from gateway.choice.attempt import Attempt
from gateway.choice.watcher import Watcher
from gateway.guard.call_ids import CallIds
from gateway.guard.guard import Guard, GuardState
from gateway.guard.reply_rules import ReplyRules
from gateway.guard.rules.judge import Judge
from gateway.guard.text import TextGate
from gateway.parsing.engine import Syntax
from gateway.parsing.reading import Expectation


class Choice:
    def __init__(self, syntax: Syntax, rules: ReplyRules, judge: Judge, *, wants_calls: bool) -> None:
        self.attempts: list[Attempt] = []
        self._syntax = syntax
        self._rules = rules
        self._judge = judge
        holds_content = judge.holds_content and wants_calls
        text = TextGate(judge, include_reasoning=rules.include_reasoning, holds_content=holds_content)
        self._state = GuardState(text, CallIds(rules.id_shape, rules.earlier_calls))

    def attempt(self, expected: Expectation, watchers: Sequence[Watcher] = ()) -> Attempt:
        """Make the pipeline for the next generation."""
        guard = Guard(self._judge, self._rules, expected, self._state)
        self.attempts.append(Attempt(self._syntax, expected, watchers, guard))
        return self.attempts[-1]

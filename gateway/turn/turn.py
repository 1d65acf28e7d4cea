"""One client request, from its conversation to its last byte. It may take several backend requests.

while isinstance(step := turn.next(), Ask):
    request = turn.prepare(step, hints)
    exchange = turn.exchange(request)  # once the backend has said 200; feed it until it has `Ended`
"""

from collections import deque
from typing import NamedTuple

from gateway.api.wire import Encoder
from gateway.backends.faults import without_quotes
from gateway.choice.choice import Choice
from gateway.choice.watcher import Watcher
from gateway.errors import ApiError
from gateway.guard.reply_rules import ReplyRules
from gateway.guard.rules.judge import Judge
from gateway.prompt.clean import clean
from gateway.toolset import Toolset
from gateway.turn.ask import Ask, BackendHints, TurnSetup, first_asks
from gateway.turn.exchange import Exchange
from gateway.turn.prepare import BackendRequest, chat_request, token_request
from gateway.turn.reasoning_counter import ReasoningCounter
from gateway.turn.result import ChoiceResult, ExchangeResult, PromptNotes, TurnResult
from gateway.turn.steps import REQUEST_STEPS
from gateway.turn.watchers import WATCHERS
from gateway.turn.writer import ReplyWriter
from gateway.usage import Usage


class Done(NamedTuple):
    data: bytes  # the end of a stream, or all of a whole reply
    result: TurnResult


class Turn:
    def __init__(self, setup: TurnSetup, encoder: Encoder) -> None:
        """Raises a 400 for a request that cannot be served."""
        request = setup.request
        profile = setup.profile
        conversation = clean(request, profile.settings.default_chat_template_kwargs)
        for step in REQUEST_STEPS:
            conversation = step(conversation, setup)

        self.setup = setup
        # Images and audio cannot be sent as ids.
        self.token_mode = profile.token_mode if profile.token_mode and not conversation.has_media else None
        self._encoder = encoder
        self._writer = ReplyWriter(encoder, setup)
        self._judge = Judge(setup.policies, conversation, Toolset(conversation.tools), request.model or "")
        self._rules = rules = ReplyRules.of(request, profile.syntax)
        rules.keeps_ids = profile.settings.return_token_ids
        rules.may_retry = setup.may_ask_again and any(policy.has_retries for policy in setup.policies)
        rules.max_held = setup.max_held

        one_at_a_time = bool(self.token_mode and profile.dialect.samples_one_choice)
        self._asks = deque(first_asks(conversation, request.n or 1, one_at_a_time=one_at_a_time))
        self._prompt = PromptNotes(conversation.repairs)
        self._choices: dict[int, Choice] = {}
        self._counters: list[ReasoningCounter] = []
        self._exchange: Exchange | None = None
        self._exchanges: list[ExchangeResult] = []

    def next(self) -> Ask | Done:
        """Say what the backend must generate next, or end the reply."""
        self._put_exchange_away()
        if self._asks:
            return self._asks.popleft()
        result = self.result()
        return Done(self._encoder.close(result.usage), result)

    def prepare(self, ask: Ask, hints: BackendHints) -> BackendRequest:
        """Build the backend's request for one ask. In token mode that is slow, and may run in a thread."""
        if self.token_mode:
            request = token_request(self.setup, ask, self.token_mode)
        else:
            request = chat_request(self.setup, ask, hints)
        if ask.reason == "first":
            self._prompt = request.notes
        return request

    def exchange(self, request: BackendRequest) -> Exchange:
        """Make what reads the backend's reply to a request."""
        ask = request.ask
        attempts = []
        for index in ask.choices:
            if index not in self._choices:
                syntax = self.setup.profile.syntax
                wants_calls = bool(request.expected.tools)
                self._choices[index] = Choice(syntax, self._rules, self._judge, wants_calls=wants_calls)
            attempts.append(self._choices[index].attempt(request.expected, self._watchers(ask)))
        self._exchange = Exchange(self.setup, ask, request.reader, attempts, self._writer)
        return self._exchange

    def result(self) -> TurnResult:
        """Sum the turn up, when it is done or has failed."""
        self._put_exchange_away()
        choices = [
            ChoiceResult([each.result() for each in choice.attempts], self._writer.delivered.get(index, ()))
            for index, choice in self._choices.items()
        ]
        head = self._writer.head
        return TurnResult.of(self.setup.request, self._prompt, self._exchanges, head, choices, self._usage())

    def for_client(self, error: ApiError) -> ApiError:
        """Give the error as the client may see it: in its own field names, and quoting nothing withheld."""
        self._put_exchange_away()
        if self._judge.enforcing:
            error = without_quotes(error, after_output=any(each.had_output for each in self._exchanges))
        error.rename(self.setup.request.edge_names)
        return error

    def _watchers(self, ask: Ask) -> list[Watcher]:
        watchers = [watcher for make in WATCHERS if (watcher := make(self.setup, ask))]
        if tokenizer := self.setup.profile.tokenizer:
            self._counters.append(ReasoningCounter(tokenizer))
            watchers.append(self._counters[-1])
        return watchers

    def _put_exchange_away(self) -> None:
        if self._exchange:
            self._exchanges.append(self._exchange.result())
            self._asks += self._exchange.follow_ups
            self._exchange = None

    def _usage(self) -> Usage | None:
        parts = [exchange.usage for exchange in self._exchanges if exchange.usage]
        if not parts:
            return None
        usage = sum(parts[1:], parts[0])
        # A backend that split the reasoning off has counted the very tokens.
        if self._counters and not usage.reasoning:
            return usage.with_reasoning(sum(counter.total() for counter in self._counters))
        return usage

"""One client request, from its plan to its last byte. It may take several backend requests.

turn = Turn(plan_turn(setup), encoder)
while job := turn.next_job():
    request = turn.prepare(job, hints)
    exchange = turn.exchange(request)  # once the backend has said 200; feed it until it returns `Ended`
last_bytes = turn.close(turn.result())
"""

from collections.abc import Sequence

from msgspec import structs

from gateway.api.wire import Encoder
from gateway.backends.faults import without_quotes
from gateway.errors import ApiError
from gateway.parsing.reading import Expectation
from gateway.parsing.resumed import begun_call
from gateway.turn.exchange import Exchange
from gateway.turn.job import BackendHints, Job
from gateway.turn.observer import TurnObserver
from gateway.turn.plan import TurnPlan, plan_turn
from gateway.turn.recovery import adjust_after_refusal
from gateway.turn.reply.attempt import Attempt
from gateway.turn.reply.choice import Choice
from gateway.turn.reply.watchers.json_answer import JsonAnswerCheck
from gateway.turn.reply.watchers.reasoning_counter import ReasoningCounter
from gateway.turn.reply.watchers.watcher import Watcher
from gateway.turn.request.backend_request import BackendRequest
from gateway.turn.request.chat_request import chat_request
from gateway.turn.request.media import with_placeholders
from gateway.turn.request.prompt_size import estimate
from gateway.turn.request.token_request import token_request
from gateway.turn.result import ChoiceResult, ExchangeResult, PromptNotes, TurnResult
from gateway.turn.usage import total_usage
from gateway.turn.watcher_list import WATCHERS
from gateway.turn.writer import ReplyWriter
from gateway.usage import Usage


class Turn:
    def __init__(self, plan: TurnPlan, encoder: Encoder, observers: Sequence[TurnObserver] = ()) -> None:
        self._observers = observers
        self._writer = ReplyWriter(encoder, plan)
        self._is_waiting = False  # a request has been sent, and observers have not heard of its end
        self._exchange: Exchange | None = None
        self._exchanges: list[ExchangeResult] = []
        self._prompt_notes: PromptNotes | None = None  # of the first job
        self._use(plan)
        self._start()

    def next_job(self) -> Job | None:
        """Return what the backend must generate next. After None, `close` ends the reply."""
        self._end_request()
        if self._jobs:
            return self._jobs.pop(0)
        self._writer.release_deferred()
        return None

    def prepare(self, job: Job, hints: BackendHints) -> BackendRequest:
        """Build the backend's request for a job. In token mode that is slow, and may run in a thread."""
        build = token_request if self.plan.token_mode else chat_request
        request = build(self.plan, job, hints)
        if job.reason == "first":
            self._prompt_notes = request.notes
        return request

    def report_sent(self, request: BackendRequest) -> None:
        """Tell the observers that a request is going to the backend."""
        self._is_waiting = True
        for observer in self._observers:
            observer.request_sent(request)

    def exchange(self, request: BackendRequest) -> Exchange:
        """Return the reader of the backend's reply to a request."""
        attempts = [self._attempt_for(request, index) for index in request.job.choices]
        self._exchange = Exchange(self.plan, request, attempts, self._writer)
        return self._exchange

    def recover(self, job: Job, error: ApiError, *, retry_as_is: bool) -> bytes:
        """Continue after a job has failed, or raise the error. Returns bytes for the client.

        Only a failure before any output is recoverable: the job is retried, perhaps under a new plan, or the
        turn does without an optional attempt.
        """
        if self._exchange and self._exchange.had_output:
            raise error
        self._end_request(error)
        if retry_as_is:
            self._jobs.insert(0, job)
        elif adjustments := adjust_after_refusal(self.plan, job, error):
            self._use(plan_turn(self.plan.setup, adjustments))
            if job.opens_turn:
                self._start()
            else:
                self._jobs.insert(0, job)
        elif job.reason in ("rescue", "budget"):
            return self._finish_without(job)
        else:
            raise error
        return b""

    def result(self, error: ApiError | None = None) -> TurnResult:
        """Sum the turn up, when it is done or has failed with `error`."""
        self._end_request(error)
        choices = [
            ChoiceResult(list(map(Attempt.result, choice.attempts)), self._writer.delivered.get(index, ()))
            for index, choice in self._choices.items()
        ]
        plan = self.plan
        notes = self._prompt_notes or PromptNotes(plan.conversation.repairs)
        if self._json_checks and any(check.saw_prose for check in self._json_checks):
            notes = structs.replace(notes, constraint="unenforced")
        head = self._writer.head
        return TurnResult.of(
            plan.request, notes, self._exchanges, head, choices, self._usage(), plan.mask_decisions
        )

    def close(self, result: TurnResult) -> bytes:
        """Return the end of a stream, or all of a reply that is not streamed."""
        return self._writer.close(result.usage)

    def error_for_client(self, error: ApiError) -> ApiError:
        """Return the error in the client's own field names, and without any quote of withheld output."""
        self._end_request(error)
        if self.plan.judge.enforcing:
            had_output = any(exchange.had_output for exchange in self._exchanges)
            error = without_quotes(error, after_output=had_output)
        error.rename(self.plan.request.translation.field_names)
        return error

    def retained_bytes(self) -> int:
        """Estimate the memory that the turn keeps of the model's output so far."""
        size = self._writer.retained_bytes
        if self._exchange:
            size += self._exchange.retained_bytes
        for choice in self._choices.values():
            size += sum(attempt.retained_bytes for attempt in choice.attempts)
        return size

    def _use(self, plan: TurnPlan) -> None:
        self.plan = plan
        for observer in self._observers:
            observer.planned(plan)

    def _start(self) -> None:
        """Queue the first jobs: one for all choices, or one each if the backend ignores `n`."""
        plan = self.plan
        choices = [range(plan.request.n or 1)]
        if plan.profile.dialect.needs_request_per_choice(as_ids=bool(plan.token_mode)):
            choices = [range(index, index + 1) for index in choices[0]]
        restored = plan.setup.session.ids if plan.setup.session else None
        self._jobs = [Job(plan.conversation, indexes, restored=restored) for indexes in choices]
        self._prompt_notes = None
        self._choices: dict[int, Choice] = {}
        self._reasoning_counters: list[ReasoningCounter] = []
        self._json_checks: list[JsonAnswerCheck] = []

    def _attempt_for(self, request: BackendRequest, index: int) -> Attempt:
        job = request.job
        if job.aborted:
            return self._choices[index].attempts[-1]
        started = [observer.attempt_started(index) for observer in self._observers]
        attempt = self._choice(index, request.expected).attempt(
            request.expected,
            self._watchers(request),
            job.retry,
            stop_strings=request.stop_strings,
            observers=list(filter(None, started)),
        )
        if request.continues and (markup := begun_call(self.plan.profile.syntax, request.expected)):
            attempt.resume_call(markup)
        return attempt

    def _choice(self, index: int, expected: Expectation) -> Choice:
        if index not in self._choices:
            plan = self.plan
            choice = Choice(plan.profile.syntax, plan.reply, plan.judge, wants_calls=bool(expected.tools))
            self._choices[index] = choice
        return self._choices[index]

    def _watchers(self, request: BackendRequest) -> list[Watcher]:
        profile = self.plan.profile
        watchers = [watcher for make in WATCHERS if (watcher := make(self.plan, request))]
        if profile.tokenizer and not request.job.retry.stop:
            self._reasoning_counters.append(ReasoningCounter(profile.tokenizer))
            watchers.append(self._reasoning_counters[-1])
        if request.expected.json_answer and profile.dialect.is_generic:
            self._json_checks.append(JsonAnswerCheck())
            watchers.append(self._json_checks[-1])
        return watchers

    def _finish_without(self, job: Job) -> bytes:
        """End a choice whose optional attempt the backend has refused. An empty attempt takes its place."""
        [index] = job.choices
        attempt = self._choices[index].attempt(Expectation(), retry=job.retry)
        return self._writer.write(index, attempt.finish("length").events)

    def _end_request(self, error: ApiError | None = None) -> None:
        """Collect the result and the follow-up jobs of the last backend request, if that is still to do."""
        result = None
        if self._exchange:
            result = self._exchange.result()
            self._exchanges.append(result)
            self._jobs += self._exchange.follow_ups
            self._exchange = None
        if self._is_waiting:
            self._is_waiting = False
            for observer in self._observers:
                observer.request_ended(result, error)

    def _usage(self) -> Usage | None:
        usage = total_usage(self._exchanges, self._estimate_prompt)
        # A backend that parses the reasoning has counted its tokens exactly.
        if usage and self._reasoning_counters and not usage.reasoning:
            return usage.with_reasoning(sum(counter.total() for counter in self._reasoning_counters))
        return usage

    def _estimate_prompt(self) -> int:
        return estimate(with_placeholders(self.plan.conversation))

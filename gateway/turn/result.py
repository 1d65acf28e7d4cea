"""The result of a turn, whether it has succeeded or failed."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, structs

from gateway.api.wire import ReplyHead
from gateway.events import Released, Rescue
from gateway.jsontext import Json
from gateway.policy.policy import Decision
from gateway.request import ChatRequest
from gateway.turn.reply.observer import AttemptResult
from gateway.usage import Usage


class PromptNotes(Struct, frozen=True):
    """What was done to make the backend's request."""

    repairs: Counter[str]
    constraint: str | None = None  # "tag", "schema" or "unenforced"
    prefix: str | None = None  # in token mode, what became of echoed ids


class ExchangeResult(Struct, frozen=True):
    """One request that the backend answered."""

    usage: Usage | None
    had_output: bool
    first_output_at: float | None  # by `time.perf_counter`; only for a stream
    split_reasoning: bool  # the backend has parsed the reasoning
    parsed_calls: bool
    left_markup: bool  # the content holds the markup of a call, and turngate has no parser for it
    head: Json  # the reply's `id` and `model`, as the backend gave them
    finish_reasons: Sequence[str]  # of the choices that have ended
    is_retry: bool = False  # its prompt repeats that of an earlier attempt
    lacks_prompt_count: bool = False  # the stream was left before the backend had counted the prompt


class ChoiceResult(Struct, frozen=True):
    attempts: Sequence[AttemptResult]
    delivered: Sequence[Released]  # only if the setup keeps messages


class TurnResult(Struct, frozen=True):
    request: ChatRequest
    prompt: PromptNotes
    exchanges: Sequence[ExchangeResult]
    head: ReplyHead | None
    choices: Sequence[ChoiceResult]  # those that were begun
    usage: Usage | None
    # The fields below are totals of those above, computed once for all sinks.
    tokens: dict[str, int]  # by kind, where there are any
    call_outcomes: dict[str, int]
    decisions: Sequence[Decision]
    rescues: Sequence[Rescue]
    first_output_at: float | None

    @classmethod
    def of(
        cls,
        request: ChatRequest,
        prompt: PromptNotes,
        exchanges: Sequence[ExchangeResult],
        head: ReplyHead | None,
        choices: Sequence[ChoiceResult],
        usage: Usage | None,
        mask_decisions: Sequence[Decision] = (),
    ) -> "TurnResult":
        outcomes: dict[str, int] = {}
        decisions = list(mask_decisions)
        rescues: list[Rescue] = []
        for choice in choices:
            for attempt in choice.attempts:
                decisions += attempt.decisions
                rescues += attempt.rescues
                for call in attempt.calls:
                    if call.outcome:
                        outcomes[call.outcome] = outcomes.get(call.outcome, 0) + 1
        if request.forces_call and not (outcomes.keys() - {"unwanted"}) and _stopped(choices):
            # The backend was to force a call, and has not.
            prompt = structs.replace(prompt, constraint="unenforced")
        tokens = usage.by_kind() if usage else {}
        first = None
        for exchange in exchanges:
            first = first or exchange.first_output_at
        return cls(
            request, prompt, exchanges, head, choices, usage, tokens, outcomes, decisions, rescues, first
        )


def _stopped(choices: Sequence[ChoiceResult]) -> bool:
    return any(choice.attempts[-1].finish_reason == "stop" for choice in choices)

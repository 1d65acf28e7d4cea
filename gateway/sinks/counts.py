"""The sink that feeds the metrics."""

from functools import partial

from gateway.backends.faults import BackendError
from gateway.config import Settings
from gateway.guard.rules.policy import Decision
from gateway.sinks.result import RequestResult, Sink, outcome_of
from gateway.telemetry.metrics import Metrics
from gateway.turn import TurnResult

_BACKEND_FAULTS = frozenset(
    {"backend_unreachable", "backend_broke_off", "backend_garbage", "backend_failed", "backend_aborted"}
    | {"backend_silent", "backend_not_ready", "held_limit_exceeded", "broken_call"}
)


def count_sink(_: Settings, metrics: Metrics) -> Sink:
    return Sink(partial(_count, metrics))


def _count(metrics: Metrics, result: RequestResult) -> None:
    model = result.model_label
    error = result.error
    metrics.add(1, metrics.requests, model, result.arrival.api, outcome_of(error))
    if error is None:
        metrics.series(metrics.duration, model).observe(result.duration)
    elif error.code in _BACKEND_FAULTS:
        metrics.add(1, metrics.backend_errors, error.code)
    elif isinstance(error, BackendError):
        metrics.add(1, metrics.backend_errors, "backend_refused")
    if client := result.arrival.client:
        metrics.add(1, metrics.client_requests, client, outcome_of(error))
        for decision in result.turn.decisions if result.turn else ():
            metrics.add(1, metrics.client_decisions, client, *_labels(decision))
    if result.turn:
        _count_turn(metrics, model, result.turn)
        _time_tokens(metrics, result, result.turn)


def _count_turn(metrics: Metrics, model: str, turn: TurnResult) -> None:
    for kind, count in turn.prompt.repairs.items():
        metrics.add(count, metrics.repairs, model, kind)
    if turn.prompt.constraint:
        metrics.add(1, metrics.constraints, model, turn.prompt.constraint)
    if turn.prompt.prefix:
        metrics.add(1, metrics.prefixes, model, turn.prompt.prefix)
    for kind, count in turn.tokens.items():
        metrics.add(count, metrics.tokens, model, kind)
    for outcome, count in turn.call_outcomes.items():
        metrics.add(count, metrics.calls, model, outcome)
    for rescue in turn.rescues:
        metrics.add(1, metrics.rescues, model, rescue.kind)
    for decision in turn.decisions:
        _count_decision(metrics, decision)


def _count_decision(metrics: Metrics, decision: Decision) -> None:
    if decision.failed:
        metrics.add(1, metrics.policy_errors, decision.policy, decision.rule)
    metrics.add(1, metrics.decisions, *_labels(decision))


def _labels(decision: Decision) -> tuple[str, ...]:
    return decision.policy, decision.rule, decision.action, "enforce" if decision.enforced else "audit"


def _time_tokens(metrics: Metrics, result: RequestResult, turn: TurnResult) -> None:
    if turn.first_output_at is None:
        return
    waited = turn.first_output_at - result.arrival.at
    metrics.series(metrics.first_token, result.model_label).observe(waited)
    later_tokens = turn.tokens.get("completion", 0) / len(turn.choices) - 1
    if later_tokens > 0 and result.error is None:
        metrics.series(metrics.per_token, result.model_label).observe(
            (result.duration - waited) / later_tokens
        )

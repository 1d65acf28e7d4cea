"""What is logged and counted when a turn ends, however it ends."""

import re
import time
from dataclasses import dataclass, field

from gateway.errors import ApiError
from gateway.guard.rules.policy import Decision
from gateway.jsontext import Json
from gateway.telemetry.logs import log
from gateway.telemetry.metrics import Metrics
from gateway.turn import Turn
from gateway.turn.usage import count_of

OTHER_MODEL = "other"
_MAX_NAME = 128
_TOOL_NAME = re.compile(r"[\w.-]{1,64}")
_BACKEND_FAULTS = frozenset(
    {"backend_unreachable", "backend_broke_off", "backend_garbage", "backend_failed", "backend_aborted"}
    | {"backend_silent", "backend_not_ready", "held_limit_exceeded", "broken_call"}
)
_OUTCOME_OF_CODE = {
    "client_left": "disconnected",
    "client_stalled": "disconnected",
    "too_many_requests": "overloaded",
    "shutting_down": "shutdown",
    "internal_error": "internal_error",
}


@dataclass(slots=True)
class Record:
    """Filled in as the request goes."""

    request_id: str
    api: str
    trace_id: str | None
    started: float = field(default_factory=time.perf_counter)
    model: str | None = None  # as the client named it
    model_label: str = OTHER_MODEL
    turn: Turn | None = None
    first_output: float | None = None
    status: int = 200  # as sent; a stream that fails has sent 200
    error: ApiError | None = None
    backend_refused: bool = False
    constraint: str | None = None
    prefix: str | None = None
    attempts: int = 0
    details: Json = field(default_factory=dict)  # bodies, or an exception's place


def outcome_of(error: ApiError | None) -> str:
    if error is None:
        return "ok"
    return _OUTCOME_OF_CODE.get(error.code or "") or ("refused" if error.status < 500 else "backend_error")


def report(record: Record, metrics: Metrics) -> None:
    duration, outcome, error = time.perf_counter() - record.started, outcome_of(record.error), record.error
    metrics.tally[metrics.requests, record.model_label, record.api, outcome] += 1
    line: Json = {
        "request_id": record.request_id,
        "api": record.api,
        "model": record.model and record.model[:_MAX_NAME],
        "status": record.status,
        "outcome": outcome,
        "duration_ms": round(duration * 1000, 1),
    }
    if record.trace_id:
        line["trace_id"] = record.trace_id
    if error is None:
        metrics.series(metrics.duration, record.model_label).observe(duration)
    else:
        line["error"] = error.code
        if error.code in _BACKEND_FAULTS or record.backend_refused:
            kind = error.code if error.code in _BACKEND_FAULTS else "backend_refused"
            metrics.tally[metrics.backend_errors, kind] += 1
    if record.turn:
        _report_turn(record, record.turn, metrics, line)
        _report_tokens(record, record.turn, metrics, line, duration)
    if outcome in ("backend_error", "internal_error"):
        log.error("request", **line, **record.details)
    else:
        log.info_line({**line, **record.details, "event": "request"})


def _report_turn(record: Record, turn: Turn, metrics: Metrics, line: Json) -> None:
    model, request = record.model_label, turn.request
    line["stream"] = bool(request.stream)
    line["finish_reason"] = ",".join(turn.finish_reasons)[:_MAX_NAME] or None
    line["repairs"] = dict(turn.repairs)
    for kind, count in turn.repairs.items():
        metrics.tally[metrics.repairs, model, kind] += count
    calls: dict[str, int] = {}
    line["rules"] = rules = []
    for choice in turn.choices.values():
        for outcome in choice.outcomes:
            calls[outcome] = calls.get(outcome, 0) + 1
            metrics.tally[metrics.calls, model, outcome] += 1
        for decision in choice.decisions:
            rules.append(decision.rule)
            _report_decision(decision, record, metrics)
    if calls:
        line["calls"] = calls
    if record.attempts > 1:
        line["attempts"] = record.attempts
    if record.constraint:
        line["constraint"] = record.constraint
        metrics.tally[metrics.constraints, model, record.constraint] += 1
    if record.prefix:
        line["prefix"] = record.prefix
        metrics.tally[metrics.prefixes, model, record.prefix] += 1


def _report_tokens(record: Record, turn: Turn, metrics: Metrics, line: Json, duration: float) -> None:
    usage, model = turn.usage or {}, record.model_label
    generated = count_of(usage, "completion_tokens")
    counts = [("prompt", count_of(usage, "prompt_tokens")), ("completion", generated)]
    if details := usage.get("prompt_tokens_details"):
        counts.append(("cached", count_of(details, "cached_tokens")))
    if details := usage.get("completion_tokens_details"):
        counts.append(("reasoning", count_of(details, "reasoning_tokens")))
    for kind, count in counts:
        if count:
            line[f"{kind}_tokens"] = count
            metrics.tally[metrics.tokens, model, kind] += count
    if record.first_output is not None:
        waited = record.first_output - record.started
        line["first_token_ms"] = round(waited * 1000, 1)
        metrics.series(metrics.first_token, model).observe(waited)
        per_choice = generated / len(turn.choices)
        if per_choice > 1 and record.error is None:
            metrics.series(metrics.per_token, model).observe((duration - waited) / (per_choice - 1))


def _report_decision(decision: Decision, record: Record, metrics: Metrics) -> None:
    if decision.failed:
        metrics.tally[metrics.policy_errors, decision.policy, decision.rule] += 1
    mode = "enforce" if decision.enforced else "audit"
    metrics.tally[metrics.decisions, decision.policy, decision.rule, decision.action, mode] += 1
    # The model writes the name, and could write anything there.
    tool = decision.tool if decision.tool is None or _TOOL_NAME.fullmatch(decision.tool) else "(not a name)"
    log.info(
        "policy_decision",
        request_id=record.request_id,
        policy=decision.policy,
        policy_hash=decision.hash,
        rule=decision.rule,
        action=decision.action,
        tool=tool,
        enforced=decision.enforced,
        condition_failed=decision.failed,
    )

"""A request to the backend, and the steps of building one that the chat route and token mode share."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from gateway import jsontext
from gateway.backends.models import Profile
from gateway.backends.replies.reader import ReplyReader
from gateway.jsontext import Json
from gateway.parsing.reading import Expectation
from gateway.prompt.forcing.constraint import answer_schema, constrain, shuts_calls_out
from gateway.request import CLIENT_GRAMMARS, ChatRequest
from gateway.toolset import Toolset
from gateway.turn.job import Job
from gateway.turn.plan import TurnPlan
from gateway.turn.request.thinking import ask_backend_to_limit, budget_after
from gateway.turn.result import PromptNotes

# With one of these a client could show the model a prompt that policy has not seen.
PROMPT_OVERRIDES = frozenset(
    {"chat_template", "prompt", "prompt_embeds", "input_ids", "prompt_token_ids", "required_prefix_token_ids"}
    | {"template", "input_embeds"}
)
# turngate sends its own version of these, or applies them itself.
_REBUILT = frozenset({"messages", "tools", "chat_template_kwargs", "include_reasoning", "stream_options"})
_NOT_FORWARDED = PROMPT_OVERRIDES | _REBUILT


class BackendRequest(Struct, frozen=True):
    """What to send for a job, and how to read the reply."""

    job: Job
    path: str
    body: bytes
    streams: bool
    notes: PromptNotes
    reader: ReplyReader
    expected: Expectation
    watched_budget: int | None  # the reasoning tokens after which turngate ends the thought
    continues: bool  # the output continues the client's prefill
    stop_strings: Sequence[str]  # those that turngate applies in place of the backend
    prompt_tokens: int | None = None  # known in token mode
    has_running_usage: bool = False  # the stream's events hold token counts
    repeated_prefill: str = ""  # text of the prompt that the reply may begin with


def request_for(plan: TurnPlan, job: Job, *, backend_limits_thought: bool) -> ChatRequest:
    """Return the client's request as this job must send it."""
    request = job.amend(plan.request)
    if request.wants_json_answer and _needs_draft(plan, request, job):
        request = request.model_copy(update={"response_format": None})
    if plan.rollout_id and plan.token_mode:
        return request.model_copy(update={"stream": _rollout_needs_stream(plan)})
    # To end a thought in time, turngate must see it being written. But some streams leave ids out.
    watches_thought = plan.thinking_budget is not None and not backend_limits_thought
    if watches_thought and not request.stream and not plan.returns_ids:
        return request.model_copy(update={"stream": True})
    return request


def forwarded_fields(
    request: ChatRequest, job: Job, repairs: Counter[str], applied_here: str = ""
) -> tuple[Json, Counter[str]]:
    """Return the client's fields that go to the backend, and `repairs` with a count of the dropped ones.

    `applied_here` names a field that is not forwarded, but is not lost either.
    """
    body = request.given()
    overrides = 0
    for name in _NOT_FORWARDED.intersection(body):
        value = body.pop(name)
        if name in PROMPT_OVERRIDES and name != applied_here and value is not None:
            overrides += 1
    transfer = body.get("kv_transfer_params")
    if isinstance(transfer, dict) and "prompt_token_ids" in transfer:
        overrides += 1
        body["kv_transfer_params"] = dict(transfer)
        del body["kv_transfer_params"]["prompt_token_ids"]
    if request.response_format is None:
        body.pop("response_format", None)
    if "n" in body:
        body["n"] = len(job.choices)
    if request.stream:
        body["stream_options"] = (request.stream_options or {}) | {"include_usage": True}
    if job.reason != "first":
        body.pop("continue_final_message", None)
        body.pop("add_generation_prompt", None)
    if overrides:
        repairs = repairs + Counter(prompt_override=overrides)
    return body, repairs


def set_model_and_seed(body: Json, plan: TurnPlan, job: Job) -> None:
    """Name the model as the backend knows it. A choice that is requested alone gets a seed of its own."""
    profile = plan.profile
    if name := profile.backend_name(body.get("model")):
        body["model"] = name
    seed = body.get("seed")
    if not isinstance(seed, int) or seed < 0:
        return
    if job.reason == "first" or profile.dialect.needs_request_per_choice(as_ids=bool(plan.token_mode)):
        body["seed"] += job.choices.start


def set_budget(body: Json, plan: TurnPlan, job: Job, fields: tuple[str, ...]) -> int | None:
    """Put the thinking budget in the backend's `fields`. Returns the budget that turngate must watch."""
    watched = ask_backend_to_limit(body, plan.thinking_budget, fields)
    return budget_after(job.retry.stop) if job.retry.stop else watched


def continues_prefill(request: ChatRequest, job: Job) -> bool:
    return bool(request.continue_final_message) and job.reason == "first"


def expectation(plan: TurnPlan, request: ChatRequest, job: Job, opening: str | None) -> Expectation:
    """Return what the parser is to expect. `opening` is what the prompt holds of the model's turn."""
    settings = plan.profile.settings
    offered = Toolset(job.conversation.tools)
    options = job.conversation.options
    expected = Expectation.of(request, offered, options, auto_tools=settings.enable_auto_tool_choice)
    expected.opening = opening
    expected.fragments = plan.streams_arguments
    has_no_format = settings.tool_call_parser == "auto" and not plan.profile.syntax.tools
    expected.guesses_format = has_no_format and bool(expected.tools)
    if not request.wants_json_answer:
        expected.draft_schema = answer_schema(plan.request)
    return expected


def add_constraint(
    body: Json, request: ChatRequest, profile: Profile, expected: Expectation, *, backend_enforces: bool
) -> str | None:
    """Constrain sampling as the request demands. Returns the kind of constraint, for the metrics."""
    dialect = profile.dialect
    guides_calls = dialect.kind == "llama-server"
    if guides_calls and (request.wants_token_ids or profile.settings.return_token_ids):
        guides_calls = request.wants_json_answer  # otherwise a trainer must see the mistakes
    constraint = constrain(
        request,
        profile.syntax,
        expected,
        level=profile.settings.tool_strict_level,
        supports_tags=dialect.supports_tags,
        guides_calls=guides_calls,
        vocabulary=profile.vocabulary,
    )
    if constraint.grammar:
        body.pop("response_format", None)  # the grammar includes it
        dialect.constrain(body, constraint)
        return "grammar"
    if constraint.schema and backend_enforces:
        return None
    can_send = constraint.tag or (constraint.schema and dialect.supports_schemas)
    if not can_send:
        return "unenforced" if constraint.unenforced or constraint.schema else None
    for name in ("response_format", *CLIENT_GRAMMARS):  # a backend takes one grammar
        body.pop(name, None)
    dialect.constrain(body, constraint)
    if constraint.schema:
        expected.reasoning_off = True  # a schema applies from the first token
    return "tag" if constraint.tag else "schema"


def has_parser(profile: Profile) -> bool:
    """Return whether turngate parses. If not, chunks pass unchanged, as each may be encrypted alone."""
    return bool(profile.syntax.tools or profile.syntax.reasoning)


def encode_body(body: Json, plan: TurnPlan) -> bytes:
    return jsontext.dumps_in_slices(body) if plan.setup.is_large else jsontext.dumps(body)


def _rollout_needs_stream(plan: TurnPlan) -> bool:
    """Return whether turngate may have to stop the model. Nobody else watches a rollout's tokens arrive."""
    may_stop = plan.thinking_budget is not None or plan.stop_loops != "off"
    return may_stop and plan.profile.dialect.streams_ids


def _needs_draft(plan: TurnPlan, request: ChatRequest, job: Job) -> bool:
    """Return whether to try without the JSON `response_format` first, since it would rule calls out."""
    dialect = plan.profile.dialect
    if job.retry.binds_answer or request.continue_final_message:
        return False
    if not (plan.setup.has_backend and dialect.supports_response_format):
        return False
    return shuts_calls_out(
        request,
        plan.profile.syntax,
        expectation(plan, request, job, None),
        supports_tags=dialect.supports_tags,
        supports_grammars=dialect.kind == "llama-server",
    )

"""Decides a turn's options once, from the request, the settings and what is known of the model.

Everything after this reads the plan, and nothing changes it. If the backend refuses the request, the turn
makes a new plan with `Adjustments`.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct, structs

from gateway.backends.models import Profile
from gateway.backends.models.profile import TokenMode
from gateway.backends.refusals import NOTHING_REFUSED, Refused
from gateway.policy.judge import Judge
from gateway.policy.masks.stand_ins import stand_in_policies
from gateway.policy.policy import Decision, Policy
from gateway.prompt.clean import Conversation, clean
from gateway.prompt.escapes import Escapes
from gateway.request import ChatRequest
from gateway.toolset import Toolset
from gateway.turn.conditions import model_names
from gateway.turn.reply.options import ReplyOptions
from gateway.turn.request import media, output_limit
from gateway.turn.request.escaping import escape_request
from gateway.turn.request.refused_media import LeftOut
from gateway.turn.request.steps import REQUEST_STEPS, describe_answer, hide_from_model
from gateway.turn.request.thinking import can_end_thought, thinking_budget
from gateway.turn.setup import TurnSetup


class Adjustments(Struct, frozen=True):
    """What a turn has learned from the backend about its own request."""

    special_tokens: frozenset[str] = frozenset()  # those that occur in the request's text
    left_out: LeftOut = LeftOut()  # media that the backend has refused
    refused: Refused = NOTHING_REFUSED  # fields and values that its chat route has refused
    drops_output_limit: bool = False
    context_length: int | None = None  # the limit that the backend's overflow error gave


class TurnPlan(Struct, frozen=True):
    setup: TurnSetup
    adjustments: Adjustments
    request: ChatRequest  # the client's, less an output limit that does not fit
    profile: Profile
    conversation: Conversation  # as the model gets it: cleaned, masked and escaped
    judge: Judge  # reads the conversation unmasked
    mask_decisions: Sequence[Decision]  # the mask rules that matched the request's text
    token_mode: TokenMode | None  # set if the prompt is sent as token ids
    context_length: int | None
    rollout_id: str | None
    returns_ids: bool  # token ids go to the client, or are recorded for a trainer
    stop_loops: str  # never `auto`
    thinking_budget: int | None
    streams_arguments: bool  # calls go to the client while they are written
    defers_calls: bool  # calls wait until every choice has ended, since any choice can fail the turn
    reply: ReplyOptions

    @property
    def needs_escapes(self) -> bool:
        """Whether the backend tokenizes the prompt, so that text in it could become special tokens."""
        return self.token_mode is None and self.profile.settings.escape_special_tokens


_NO_ADJUSTMENTS = Adjustments()


def plan_turn(setup: TurnSetup, adjustments: Adjustments = _NO_ADJUSTMENTS) -> TurnPlan:
    """Raises a 400 for a request that cannot be served."""
    request = setup.request
    profile = setup.profile
    settings = profile.settings
    conversation = clean(request, settings.default_chat_template_kwargs)
    conversation = media.leave_out(conversation, adjustments.left_out.reasons)
    for step in REQUEST_STEPS:
        conversation = step(conversation, setup)

    context_length = profile.context_length
    if adjustments.context_length:
        context_length = min(adjustments.context_length, context_length or adjustments.context_length)
    if adjustments.drops_output_limit or output_limit.exceeds_context(request, context_length):
        request = output_limit.without_limit(request)
        conversation.repairs["output_limit"] += 1

    masked, mask_decisions = hide_from_model(conversation, setup)
    stand_in_rules = stand_in_policies(setup.policies, conversation, masked, mask_decisions)
    judge = judge_for(conversation, setup, stand_in_rules)

    # Images and audio cannot be sent as ids.
    token_mode = profile.token_mode if profile.token_mode and not conversation.has_media else None
    rollout_id = setup.session.rollout_id if setup.session else None
    returns_ids = settings.return_token_ids or request.wants_token_ids or bool(rollout_id)
    stop_loops = _unless_auto(settings.stop_loops, "reasoning", returns_ids)
    budget = thinking_budget(request, profile)
    stops_thoughts = stop_loops != "off" or budget is not None
    ends_thoughts = stops_thoughts and can_end_thought(profile, as_ids=bool(token_mode))
    plan = TurnPlan(
        setup=setup,
        adjustments=adjustments,
        request=request,
        profile=profile,
        conversation=describe_answer(masked, setup),
        judge=judge,
        mask_decisions=mask_decisions,
        token_mode=token_mode,
        context_length=context_length,
        rollout_id=rollout_id,
        returns_ids=returns_ids,
        stop_loops=stop_loops,
        thinking_budget=budget,
        # A call that may hold a mask's stand-in must be checked before any of it goes out.
        streams_arguments=settings.stream_arguments and bool(request.stream) and not stand_in_rules,
        defers_calls=(request.n or 1) > 1 and any(map(_can_fail, setup.policies)),
        reply=_reply_options(setup, request, judge, returns_ids=returns_ids, ends_thoughts=ends_thoughts),
    )
    if adjustments.special_tokens and plan.needs_escapes:
        return with_escapes(plan, adjustments.special_tokens)
    return plan


def with_escapes(plan: TurnPlan, special_tokens: frozenset[str]) -> TurnPlan:
    """Return a plan in which the request's spellings of these tokens stay text."""
    escapes = Escapes(special_tokens)
    conversation = escape_request(plan.conversation, plan.setup, escapes)
    if not escapes.count:
        return plan
    return structs.replace(
        plan,
        adjustments=structs.replace(plan.adjustments, special_tokens=special_tokens),
        conversation=conversation,
        streams_arguments=False,  # escapes are removed from a complete call
        reply=structs.replace(plan.reply, escapes=escapes),
    )


def judge_for(conversation: Conversation, setup: TurnSetup, extra_policies: Sequence[Policy] = ()) -> Judge:
    """Return the judge of the replies that follow a conversation."""
    model = setup.profile.backend_name(setup.request.model) or ""
    return Judge(
        [*setup.policies, *extra_policies],
        conversation,
        Toolset(conversation.tools),
        model,
        setup.client,
        model_names=partial(model_names, model, setup.profile.name),
        is_subagent=setup.is_subagent,
    )


def _reply_options(
    setup: TurnSetup, request: ChatRequest, judge: Judge, *, returns_ids: bool, ends_thoughts: bool
) -> ReplyOptions:
    settings = setup.profile.settings
    rescue = _unless_auto(settings.rescue, "ask", returns_ids)
    # After a client's prefill, turngate adds no attempts of its own.
    has_prefill = request.continue_final_message or request.add_generation_prompt is False
    may_add_attempts = setup.has_backend and not has_prefill
    rescue_retry = may_add_attempts and rescue == "ask"
    answer_after_stop = may_add_attempts and ends_thoughts
    may_draft = may_add_attempts and request.wants_json_answer and bool(request.tools)
    return ReplyOptions.of(
        request,
        setup.profile.syntax,
        max_held=setup.max_held,
        mends=rescue != "off",
        policy_retry=setup.has_backend and bool(request.tools) and judge.has_retries,
        rescue_retry=rescue_retry,
        answer_after_stop=answer_after_stop,
        always_send_token_ids=settings.return_token_ids,
        defer_token_ids=returns_ids and (rescue_retry or answer_after_stop or may_draft),
        unguessable_call_ids=setup.session is not None,
    )


def _unless_auto(setting: str, usual: str, returns_ids: bool) -> str:
    """Resolve `auto`. It means `off` where ids are returned, since a trainer must see the mistakes."""
    if setting != "auto":
        return setting
    return "off" if returns_ids else usual


def _can_fail(policy: Policy) -> bool:
    return policy.enforcing and any("fail" in (rule.action, rule.then) for rule in policy.rules)

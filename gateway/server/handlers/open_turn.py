"""Reads a request and plans its turn. Every route that builds a prompt starts here."""

from typing import Any

from msgspec import Struct

from gateway import jsontext
from gateway.api.wire import Encoder
from gateway.errors import bad_request
from gateway.policy.authorship import is_subagent
from gateway.prompt.tokens.echo import drop_earlier_ids
from gateway.request import ChatRequest
from gateway.server.handlers.api_request import ApiRequest
from gateway.server.http.bodies import read_json
from gateway.server.limits.costs import json_cost
from gateway.server.limits.memory import CLAIM
from gateway.server.services import Services
from gateway.server.telemetry.logs import log
from gateway.server.upstream.live_model import LiveModel
from gateway.turn.plan import TurnPlan, plan_turn, with_escapes
from gateway.turn.setup import TurnSetup


class OpenTurn(Struct, frozen=True):
    plan: TurnPlan
    model: LiveModel
    encoder: Encoder | None  # of the reply; None if only the prompt's tokens are counted


async def open_turn(incoming: ApiRequest) -> OpenTurn:
    """Raises an ApiError for a request that cannot be served."""
    services = incoming.services
    only_counts = incoming.only_counts
    body = await read_json(incoming.http, services.settings, incoming.receive_body)
    if services.keeps_messages:
        incoming.body = body
    for hook in incoming.hooks:
        body = await hook.expand_body(body)
    request, encoder = await services.threads.run_if_large(_decode, incoming, body, only_counts)
    for hook in incoming.hooks:
        request = hook.amend_request(request, encoder)
    _check_tool_count(request, services.settings.max_tools)
    incoming.is_decoded = True
    incoming.model_name = request.model

    model = await services.catalog.model(request.model, incoming.backend_headers)
    incoming.model_label = model.label
    if model.profile.token_mode:
        await _free_unread_ids(services, request, body)

    setup = TurnSetup(
        request=request,
        profile=model.profile,
        policies=services.policies.in_force(model.profile.settings, incoming.arrival.client),
        max_held=services.settings.max_held_bytes,
        keeps_messages=services.keeps_messages,
        client=incoming.arrival.client,
        is_subagent=is_subagent(incoming.http.headers),
        is_large=CLAIM.get().is_large,
        opens_with_usage=incoming.wire.opens_with_usage,
    )
    for hook in incoming.hooks:
        setup = await hook.restore_state(setup)
    plan = await services.threads.run_if_large(plan_turn, setup)
    if setup.policies and (uncovered := services.policies.newly_uncovered(setup.policies, plan.judge.tools)):
        log.warning("tools_not_covered", policies=[each.name for each in setup.policies], tools=uncovered)
    if plan.needs_escapes:
        plan = await _escape_special_tokens(incoming, plan, model)
    return OpenTurn(plan, model, encoder)


def _decode(incoming: ApiRequest, body: Any, only_counts: bool) -> tuple[ChatRequest, Encoder | None]:
    wire = incoming.wire
    if only_counts and wire.counting:
        return wire.counting.decode(body), None
    return wire.decode(body, incoming.services.settings.max_held_bytes)


def _check_tool_count(request: ChatRequest, limit: int) -> None:
    if isinstance(request.tools, list) and len(request.tools) > limit:
        raise bad_request("tools", f"more than {limit} tools (--max-tools)", "too_many_tools")


async def _free_unread_ids(services: Services, request: ChatRequest, body: Any) -> None:
    """Drop the echoed ids of all but the last turn, and release the memory that was reserved for them."""
    if await services.threads.run_if_large(drop_earlier_ids, request.messages):
        rest = await services.threads.run_if_large(jsontext.dumps_in_slices, body)
        CLAIM.get().shrink_request_memory(await json_cost(rest, services.settings))


async def _escape_special_tokens(incoming: ApiRequest, plan: TurnPlan, model: LiveModel) -> TurnPlan:
    run = incoming.services.threads.run_if_large
    special_tokens = model.special_tokens
    finder = special_tokens.finder or await special_tokens.load()
    spellings = await run(finder.find, plan.conversation, plan.request.documents)
    if spellings and (tokens := await special_tokens.select(spellings, incoming.backend_headers())):
        return await run(with_escapes, plan, tokens)
    return plan

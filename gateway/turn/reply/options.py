"""The options that apply to every choice of a reply. They are part of the turn's plan."""

from typing import Any

from msgspec import Struct

from gateway.parsing.engine import Syntax
from gateway.parsing.format import IdShape
from gateway.prompt.escapes import Escapes
from gateway.prompt.history import count_calls
from gateway.request import ChatRequest

NORMAL_ENDS = frozenset({"stop", "tool_calls", "function_call"})  # finish reasons of a complete output
_DEFAULT_MAX_HELD = 16 * 2**20


class ReplyOptions(Struct, frozen=True):
    # From the request:
    include_reasoning: bool
    only_first_call: bool  # deliver only the first of the calls that policy allows
    forces_call: bool
    names_tool: bool
    allowed_tools: frozenset[str] | None  # None allows all
    output_limit: int | None
    id_shape: IdShape
    earlier_calls: int  # in the conversation, for call ids that are numbered
    # From the settings and the policies:
    max_held: int = _DEFAULT_MAX_HELD  # bytes of one choice that may be buffered
    mends: bool = False
    policy_retry: bool = False  # a rule may retry, so each attempt's text is kept to show it to the model
    rescue_retry: bool = False  # an empty reply or a malformed call gets a second try
    answer_after_stop: bool = False  # the model is asked to answer after its thought has been stopped
    always_send_token_ids: bool = False  # also when policy has changed the reply
    defer_token_ids: bool = False  # until the last attempt, even with no policy
    unguessable_call_ids: bool = False  # a stored reply is looked up by its call ids
    escapes: Escapes | None = None  # of special tokens in the prompt, to be removed from the output

    @classmethod
    def of(cls, request: ChatRequest, syntax: Syntax, **from_settings: Any) -> "ReplyOptions":
        forces_call = request.forces_call
        id_shape = syntax.tools.id_shape if syntax.tools else "any"
        return cls(
            include_reasoning=request.include_reasoning is not False,
            only_first_call=request.parallel_tool_calls is False,
            forces_call=forces_call,
            names_tool=forces_call and request.named_tool is not None,
            allowed_tools=request.allowed_tools,
            output_limit=request.output_limit,
            id_shape=id_shape,
            earlier_calls=count_calls(request.messages) if id_shape == "kimi" else 0,
            **from_settings,
        )


def finish_reason(backend_reason: str, *, calls_delivered: bool, tool_named: bool) -> str:
    """Return the client's finish reason for the backend's."""
    if backend_reason in NORMAL_ENDS:
        return "tool_calls" if calls_delivered and not tool_named else "stop"
    return "length" if backend_reason == "repetition" else backend_reason

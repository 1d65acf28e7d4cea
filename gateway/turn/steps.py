"""The request steps, which take the cleaned conversation in order, before any prompt is built from it."""

from collections.abc import Callable

from gateway.errors import bad_request
from gateway.prompt.clean import Conversation
from gateway.prompt.repairs.effort import with_nearest_effort
from gateway.toolset import Toolset
from gateway.turn.ask import TurnSetup
from gateway.turn.media import replace_media

RequestStep = Callable[[Conversation, TurnSetup], Conversation]  # may raise a 400


def check_tool_choice(conversation: Conversation, setup: TurnSetup) -> Conversation:
    """Refuse a request that forces a call which cannot be made."""
    request = setup.request
    if request.forces_call and not conversation.tools:
        raise bad_request("tool_choice", "forces a call, but the request offers no tools")
    if request.named_tool is not None and request.named_tool not in Toolset(conversation.tools):
        raise bad_request("tool_choice", "names a tool that is not in `tools`")
    return conversation


def fit_effort(conversation: Conversation, setup: TurnSetup) -> Conversation:
    """Choose an effort that the template takes, early, since the parser's start depends on it too."""
    return with_nearest_effort(conversation, setup.profile.quirks.refused_efforts)


REQUEST_STEPS: list[RequestStep] = [check_tool_choice, fit_effort, replace_media]

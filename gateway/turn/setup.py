"""The inputs of a turn, from which `plan_turn` decides everything else."""

import sys
from collections.abc import Mapping, Sequence

from msgspec import Struct

from gateway.backends.models import Profile
from gateway.policy.policy import Policy
from gateway.prompt.tokens.echo import Echo
from gateway.request import ChatRequest


class SessionState(Struct, frozen=True):
    """What the server has stored about a request's conversation, under `--remember` or `--record`."""

    reasoning: Mapping[int, str]  # what the client has dropped, by the position of its message
    rollout_id: str | None = None  # this and the fields below are set for a turn that is recorded
    ids: Echo | None = None  # the recorded ids that the prompt starts with
    prefix: str = "none"  # whether those ids were found: the `outcome` in the prefix metric
    grammar: bool = True  # strict tools are enforced while sampling


class TurnSetup(Struct, frozen=True):
    request: ChatRequest
    profile: Profile
    policies: Sequence[Policy] = ()
    max_held: int = sys.maxsize  # bytes of one choice that may be buffered
    keeps_messages: bool = False  # the result is to include what was delivered
    has_backend: bool = True  # False for a recorded output, which allows no retry
    client: str = ""  # its name under `clients:` in the settings
    is_subagent: bool = False  # another agent reads the reply, so nobody can answer a question
    session: SessionState | None = None
    is_large: bool = False  # its work runs in a thread, so that it does not block other requests
    opens_with_usage: bool = False  # the client's stream starts with the size of the prompt

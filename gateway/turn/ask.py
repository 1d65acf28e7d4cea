"""What a turn starts from, and what it asks of the backend."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from gateway.guard.guard import Again
from gateway.guard.rules.policy import Policy
from gateway.profile import Profile
from gateway.prompt.clean import Conversation
from gateway.request import ChatRequest


class TurnSetup(NamedTuple):
    """All that is fixed for one turn."""

    request: ChatRequest
    profile: Profile
    policies: Sequence[Policy] = ()
    max_held: int = sys.maxsize
    keeps_messages: bool = False  # the result is to hold what was delivered
    may_ask_again: bool = True  # False where there is no model to ask


class Ask(NamedTuple):
    """One generation that the turn needs from the backend."""

    conversation: Conversation
    choices: range  # the client's indexes
    reason: Literal["first", "retry"] = "first"

    @property
    def opens_turn(self) -> bool:
        return self.reason == "first" and self.choices.start == 0

    def follow_up(self, index: int, again: Again) -> "Ask":
        """Make the ask for one choice's next attempt."""
        longer = replace(self.conversation, messages=self.conversation.messages + again.messages)
        return Ask(longer, range(index, index + 1), "retry")


class BackendHints(NamedTuple):
    """What has been seen of the backend's chat route, beyond the profile."""

    opening: str | None = None
    parserless: bool = False  # it has refused tools for lack of a parser
    splits_reasoning: bool = False


def first_asks(conversation: Conversation, count: int, *, one_at_a_time: bool) -> list[Ask]:
    if one_at_a_time:
        return [Ask(conversation, range(index, index + 1)) for index in range(count)]
    return [Ask(conversation, range(count))]

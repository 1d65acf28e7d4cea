"""How an attempt ends when the model is to answer again."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.events import Released
from gateway.jsontext import Json
from gateway.turn.reply.second_try import Mistake
from gateway.turn.reply.watchers.watcher import Stop


class RetryPlan(Struct, frozen=True):
    """What the next attempt is for. If it has only `messages`, a policy rule has asked for it."""

    messages: Sequence[Json] = ()  # to add to the conversation
    mistake: Mistake | None = None  # set for a second try
    stop: Stop | None = None  # set if the model is to answer after its thought was stopped
    binds_answer: bool = False  # it follows a draft that had no call and did not fit the `response_format`


NO_RETRY = RetryPlan()  # the plan of a first attempt


class Retry(Struct, frozen=True):
    events: list[Released]  # for the client, before the next attempt
    plan: RetryPlan

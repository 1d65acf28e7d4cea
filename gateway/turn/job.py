"""A job is one generation that a turn needs from the backend: the first, or a retry."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import Struct

from gateway.generation import Generation
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.prompt.escapes import Escapes
from gateway.prompt.special_tokens import change_message
from gateway.prompt.tokens.echo import Echo
from gateway.request import CLIENT_GRAMMARS, ChatRequest
from gateway.turn.reply.retry import NO_RETRY, RetryPlan

Reason = Literal["first", "retry", "rescue", "budget", "resume"]


@dataclass(slots=True)
class Job:
    conversation: Conversation
    choices: range  # the indexes that the client sees
    retry: RetryPlan = NO_RETRY
    restored: Echo | None = None  # in a rollout, the ids that the prompt starts with
    aborted: Sequence[Generation] = ()  # the output so far, if an aborted attempt is to be resumed
    reason: Reason = field(init=False)
    opens_turn: bool = field(init=False)

    def __post_init__(self) -> None:
        self.reason = self._find_reason()
        self.opens_turn = self.reason == "first" and self.choices.start == 0

    def follow_up(
        self, index: int, retry: RetryPlan, last: Generation | None, escapes: Escapes | None
    ) -> "Job":
        """Return the job for the next attempt of one choice."""
        added = retry.messages
        if escapes and not retry.mistake:  # a second try quotes the model's markup, which is still escaped
            added = [change_message(message, escapes.add) for message in added]
        conversation = replace(self.conversation, messages=[*self.conversation.messages, *added])
        restored = self.restored
        if last and last.ids and added and added[0]["role"] == "assistant":
            restored = Echo(len(self.conversation.messages), last.prompt_ids, last.ids)
        return Job(conversation, range(index, index + 1), retry, restored)

    def amend(self, request: ChatRequest) -> ChatRequest:
        """Return the client's request with this job's forced tool, and what is left of its output limit."""
        if self.reason == "first":
            return request
        changes: Json = {}
        mistake = self.retry.mistake
        if mistake and mistake.broken and not request.named_tool:
            named = {"type": "function", "function": {"name": mistake.tool}}
            changes["tool_choice"] = named if mistake.tool else "required"
        spent = sum(len(generation.ids or ()) for generation in self.aborted)
        if self.retry.stop:
            spent += self.retry.stop.tokens
        for name in ("max_tokens", "max_completion_tokens"):
            limit = getattr(request, name)
            if spent and limit:
                changes[name] = max(limit - spent, 1)
        if self.aborted:  # a grammar would start from its beginning, in the middle of the output
            changes |= dict.fromkeys(("response_format", *CLIENT_GRAMMARS))
        return request.model_copy(update=changes) if changes else request

    def _find_reason(self) -> Reason:
        if self.aborted:
            return "resume"
        if self.retry is NO_RETRY:
            return "first"
        if self.retry.stop:
            return "budget"
        return "rescue" if self.retry.mistake else "retry"


class BackendHints(Struct, frozen=True):
    """What turngate has learned about the backend from earlier traffic and probes, for one job."""

    opening: str | None = None  # the start of the model's turn, as the backend's prompt ends in it
    parserless: bool = False  # it has refused tools for lack of a parser
    splits_reasoning: bool = False  # it returns reasoning in a field of its own
    refuses_budget: bool = False  # it has refused its own field for a thinking budget
    overflows: bool = False  # it would truncate this prompt
    usable_context: int | None = None  # in token mode, if that is less than the context that it lists
    refuses_versions: bool = False  # it has refused to return weight versions

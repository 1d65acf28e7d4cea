"""The interface through which an observer follows one attempt. See `gateway.turn.observer`."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.events import Parsed, Rescue
from gateway.generation import Generation
from gateway.jsontext import Json
from gateway.policy.policy import Decision
from gateway.turn.reply.guard.calls import WrittenCall


class AttemptResult(Struct, frozen=True):
    calls: Sequence[WrittenCall]  # each with its outcome, and the message of any rule that stopped it
    decisions: Sequence[Decision]
    rescues: Sequence[Rescue]
    generations: Sequence[Generation]  # only in a rollout; several after an abort
    finish_reason: str | None  # the client's; None if another attempt followed, or the turn failed


class AttemptObserver:
    """An observer may keep the events that it is shown, but not their list. It must change neither."""

    def output(self, text: str) -> None:
        """Called with each piece of the model's raw output."""

    def backend_reasoning(self, text: str) -> None:
        """Called with each piece of reasoning that the backend has parsed."""

    def backend_calls(self, deltas: list[Json]) -> None:
        """Called with calls, or fragments of calls, that the backend has parsed."""

    def parsed(self, events: list[Parsed]) -> None:
        """Called with the events as the parser read them."""

    def mended(self, events: list[Parsed]) -> None:
        """Called with the events as policy gets them: mended, unescaped and filtered."""

    def finished(self, backend_reason: str, result: AttemptResult) -> None:
        """Called when policy has judged the attempt, also if that fails the turn."""

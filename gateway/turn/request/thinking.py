"""Thinking budgets. The backend enforces one, or turngate stops the thought and has the answer continue."""

from msgspec import Struct

from gateway.backends.models import Profile
from gateway.backends.models.profile import TokenMode
from gateway.jsontext import Json
from gateway.parsing.engine import Syntax
from gateway.parsing.format import Start
from gateway.parsing.markers import spelled
from gateway.parsing.reading import Expectation
from gateway.request import ChatRequest
from gateway.turn.reply.watchers.watcher import Stop

BUDGET_FIELD = "thinking_token_budget"


class ThoughtMarkers(Struct, frozen=True):
    opener: str
    closer: str


def can_end_thought(profile: Profile, *, as_ids: bool) -> bool:
    """Return whether a prompt can be built that continues after a thought's closer."""
    syntax = profile.syntax
    if syntax.layout:  # a chat route would put the template's own header before ours
        return as_ids and bool(syntax.tools and syntax.tools.headers)
    takes_prefill = as_ids or profile.dialect.continues_messages
    return takes_prefill and bool(syntax.reasoning and syntax.reasoning.spans)


def _can_limit_thought(profile: Profile) -> bool:
    """Return whether the model can still answer once a budget has ended its thought."""
    as_ids = profile.token_mode is not None
    return (bool(profile.dialect.budget_fields) and not as_ids) or can_end_thought(profile, as_ids=as_ids)


def thinking_budget(request: ChatRequest, profile: Profile) -> int | None:
    """Return the lower of the operator's budget and the client's.

    Where no answer could follow a thought that turngate ends, the client's is left to the backend.
    """
    budget = profile.settings.thinking_budget
    requested = (request.model_extra or {}).get(BUDGET_FIELD)
    if type(requested) is not int or requested < 0 or not _can_limit_thought(profile):
        return budget
    return requested if budget is None else min(requested, budget)


def thought_markers(profile: Profile) -> ThoughtMarkers:
    """Return what stands around a thought in a prompt, with the white space that the template has there."""
    syntax = profile.syntax
    if syntax.layout and syntax.tools and (headers := syntax.tools.headers):
        end = next(marker for marker in headers.between.close if "call" not in marker)
        return ThoughtMarkers(headers.reasoning, end + headers.between.open[0])
    assert syntax.reasoning
    spacing = profile.thought_spacing
    opener = spelled(syntax.reasoning.openers[0]).rstrip()
    closer = spelled(syntax.reasoning.closers[0]).strip()
    return ThoughtMarkers(
        opener + spacing.after_opener, spacing.before_closer + closer + spacing.after_closer
    )


def ask_backend_to_limit(body: Json, budget: int | None, fields: tuple[str, ...]) -> int | None:
    """Put the budget in those of the backend's fields that take it. Returns the budget to watch for here.

    A backend may ignore its field, so it is watched too, with room for our rougher count.
    """
    if budget is None:
        return None
    body.pop(BUDGET_FIELD, None)
    body |= dict.fromkeys(fields, budget)
    return _with_margin(budget) if fields else budget


def budget_after(stop: Stop) -> int:
    """Return the budget of the attempt that is to answer, in case the model thinks on."""
    return _with_margin(stop.tokens)


def prefill_text(thought: str, markers: ThoughtMarkers) -> str:
    return markers.opener + thought.strip("\n") + markers.closer


def prefill_ids(
    thought: str, markers: ThoughtMarkers, mode: TokenMode, syntax: Syntax, opening: str
) -> list[int]:
    """Return the ids to add to a prompt that ends in `opening`. Only the markers may be special tokens."""
    if syntax.layout:
        is_open = bool(syntax.layout.prefill(opening))
    else:
        is_open = syntax.start(Expectation(opening=opening)) is Start.INSIDE
    return mode.encoder.encode_between("" if is_open else markers.opener, thought.strip("\n"), markers.closer)


def _with_margin(tokens: int) -> int:
    return 2 * tokens + 32

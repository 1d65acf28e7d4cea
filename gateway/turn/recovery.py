"""Decides from a backend's refusal what to change in the request, so that a retry can succeed."""

from msgspec import structs

from gateway.errors import ApiError, ContextOverflow
from gateway.turn.job import Job
from gateway.turn.plan import Adjustments, TurnPlan
from gateway.turn.request import output_limit, refused_media, workarounds


def adjust_after_refusal(plan: TurnPlan, job: Job, error: ApiError) -> Adjustments | None:
    """Return the adjustments for a retry, or None if nothing that turngate can change explains the error."""
    adjustments = plan.adjustments
    if output_limit.may_have_caused(plan.request, error):
        # Without a limit, only the context length can show that a call was cut off.
        context_length = error.limit if isinstance(error, ContextOverflow) else None
        return structs.replace(adjustments, drops_output_limit=True, context_length=context_length)
    if not plan.token_mode and (refused := workarounds.after_refusal(plan, job, error)):
        return structs.replace(adjustments, refused=refused)
    if job.opens_turn and (left_out := refused_media.after_refusal(plan.setup, adjustments.left_out, error)):
        return structs.replace(adjustments, left_out=left_out)
    return None

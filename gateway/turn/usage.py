"""Adds up the usage of a turn's backend requests."""

from collections.abc import Callable, Sequence

from msgspec import structs

from gateway.turn.result import ExchangeResult
from gateway.usage import Usage


def total_usage(exchanges: Sequence[ExchangeResult], estimate_prompt: Callable[[], int]) -> Usage | None:
    """Return the client's usage: one prompt, and the output of all attempts.

    Agents take the input count for the size of their context, so the prompts of later attempts are only in
    `spent`. A prompt that the backend has not counted, since its stream was left early, is estimated.
    """
    usage = None
    retry_prompts = []
    for exchange in exchanges:
        part = exchange.usage
        if part is None:
            continue
        if exchange.is_retry:
            retry_prompts.append(part.only_prompt())
            part = part.without_prompt()
        elif exchange.lacks_prompt_count:
            part += Usage.of(_uncounted_prompt(part, exchanges) or estimate_prompt(), 0)
        usage = usage + part if usage else part
    if usage and retry_prompts:
        return structs.replace(usage, spent=sum(retry_prompts, usage).reported)
    return usage


def _uncounted_prompt(first: Usage, exchanges: Sequence[ExchangeResult]) -> int:
    """Work the first prompt out from the next attempt's, which holds the first output too."""
    for exchange in exchanges:
        if exchange.is_retry and exchange.usage:
            return max(exchange.usage.prompt - first.completion, 0)
    return 0

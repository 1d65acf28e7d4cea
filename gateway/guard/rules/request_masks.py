"""Hides matches in tool results and user messages, before the model sees them.

What becomes of a message depends on nothing but that message, so the backend's prefix cache keeps hitting.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.guard.rules.mask import Masker
from gateway.guard.rules.policy import Decision, Policy
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation

_ECHOED_IDS = ("prompt_token_ids", "generation_token_ids")


class MaskedRequest(NamedTuple):
    conversation: Conversation
    decisions: Sequence[Decision] = ()  # one for each rule that matched
    ids_are_stale: bool = False  # something was hidden before an assistant's turn, whose ids may spell it


def mask_request(conversation: Conversation, policies: Sequence[Policy]) -> MaskedRequest:
    """Apply the masks with `tool` or `user` in `in`, and drop the echoed ids that would undo them."""
    by_role = {role: [policy.masks_in[role] for policy in policies] for role in ("tool", "user")}
    decisions: dict[Decision, None] = {}
    messages = []
    has_hidden = ids_are_stale = False
    for message in conversation.messages:
        if message["role"] in by_role:
            content = _mask_content(message["content"], by_role[message["role"]], decisions)
            if content != message["content"]:
                has_hidden = True
                message = message | {"content": content}
        elif has_hidden and message["role"] == "assistant":
            ids_are_stale = True
            message = {key: value for key, value in message.items() if key not in _ECHOED_IDS}
        messages.append(message)
    return MaskedRequest(replace(conversation, messages=messages), list(decisions), ids_are_stale)


def _mask_content(
    content: str | list[Json], policies: list[Policy], decisions: dict[Decision, None]
) -> str | list[Json]:
    if isinstance(content, list):
        return [
            part | {"text": _mask_content(part["text"], policies, decisions)}
            if isinstance(part.get("text"), str)
            else part
            for part in content
        ]
    masker = Masker(policies)
    text = masker.feed(content) + masker.finish()
    decisions |= dict.fromkeys(masker.decisions)
    return text

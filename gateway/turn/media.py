"""Puts a line of text in place of images, audio and files, for a model that takes only text."""

import re
from collections import Counter
from dataclasses import replace

from gateway.backends.faults import BackendError
from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation, text_of_part
from gateway.turn.ask import TurnSetup

_KINDS = {"image": "An image", "audio": "An audio clip", "video": "A video"}  # by a word in a part's type
# Servers word it in many ways, and some as a failure of their own or of the template.
_ABOUT_MEDIA = re.compile(
    r"image|audio|video|vision|modal|media|mmproj|text.only|\b(?:file|part|content|list)s?\b", re.IGNORECASE
)


def replace_media(conversation: Conversation, setup: TurnSetup) -> Conversation:
    """The request step for `--media placeholder`."""
    if setup.profile.settings.media == "placeholder":
        return with_placeholders(conversation)
    return conversation


def with_placeholders(conversation: Conversation) -> Conversation:
    """Give the conversation as text alone."""
    repairs = conversation.repairs.copy()
    messages = [_as_text(message, repairs) for message in conversation.messages]
    return replace(conversation, messages=messages, repairs=repairs)


def was_refused(setup: TurnSetup, conversation: Conversation, error: ApiError) -> bool:
    """Say whether `--media auto` is to send the request again with placeholders.

    It does so only for media that a tool has returned: a user who attaches an image should see the refusal.
    """
    if setup.profile.settings.media != "auto" or not isinstance(error, BackendError):
        return False
    if error.status not in (400, 413, 415, 422, 502) or error.code == "context_length_exceeded":
        return False
    results = (message for message in conversation.messages if message["role"] == "tool")
    has_media = any(isinstance(result["content"], list) for result in results)
    return has_media and bool(_ABOUT_MEDIA.search(error.message))


def as_text_only(setup: TurnSetup) -> TurnSetup:
    """Give the setup as it would be under `--media placeholder`."""
    settings = setup.profile.settings.model_copy(update={"media": "placeholder"})
    return replace(setup, profile=replace(setup.profile, settings=settings))


def _as_text(message: Json, repairs: Counter[str]) -> Json:
    if isinstance(message["content"], str):
        return message
    lines = []
    for part in message["content"]:
        line = text_of_part(part)
        if line is None:
            repairs["media_placeholder"] += 1
            line = _placeholder(part)
        lines.append(line)
    return message | {"content": "\n".join(lines)}


def _placeholder(part: Json) -> str:
    kind = next((name for word, name in _KINDS.items() if word in str(part.get("type"))), "A file")
    return f"[{kind} was left out here, because this model reads only text.]"

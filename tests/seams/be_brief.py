"""A request step that adds a system message."""

from dataclasses import replace

BE_BRIEF = {"role": "system", "content": "Be brief."}


def be_brief(conversation, setup):
    return replace(conversation, messages=[BE_BRIEF, *conversation.messages])

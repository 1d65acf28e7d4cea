"""`--inline-reasoning`: for templates that keep past reasoning only if it stands in the content."""

from dataclasses import replace

from gateway.jsontext import Json
from gateway.prompt.clean import Conversation


def inline_reasoning(conversation: Conversation, opener: str, closer: str) -> Conversation:
    repairs = conversation.repairs.copy()

    def inlined(message: Json) -> Json:
        if message["role"] != "assistant" or "reasoning" not in message:
            return message
        repairs["reasoning_inlined"] += 1
        message = dict(message)
        thought, content = opener + message.pop("reasoning") + closer, message["content"]
        message["content"] = (
            thought + content if isinstance(content, str) else [{"type": "text", "text": thought}, *content]
        )
        return message

    return replace(conversation, messages=list(map(inlined, conversation.messages)), repairs=repairs)

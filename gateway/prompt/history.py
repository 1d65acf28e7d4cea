"""The calls that a conversation has already made."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gateway.jsontext import Json
from gateway.prompt.clean import Conversation


@dataclass(slots=True)
class PastCall:
    name: str
    arguments: str  # a JSON object
    result: str | None = None


def past_calls(conversation: Conversation) -> list[PastCall]:
    """List the calls in order, each with the text of its result."""
    calls = []
    # Some clients use the same id in every turn, or for every call of a turn.
    waiting: dict[str, list[PastCall]] = {}
    for message in conversation.messages:
        if message["role"] == "assistant" and "tool_calls" in message:
            by_id = defaultdict(list)
            for call in message["tool_calls"]:
                calls.append(PastCall(call["function"]["name"], call["function"]["arguments"]))
                by_id[call["id"]].append(calls[-1])
            waiting.update(by_id)
        elif message["role"] == "tool" and (unanswered := waiting.get(message["tool_call_id"])):
            unanswered.pop(0).result = text_of(message)
    return calls


def count_calls(messages: list[Any]) -> int:
    """Count the calls alone. The messages need not be clean, since the library takes any."""
    count = 0
    for message in messages:
        if isinstance(message, dict):
            calls = message.get("tool_calls")
            count += len(calls) if calls and isinstance(calls, list) else bool(message.get("function_call"))
    return count


def text_of(message: Json) -> str:
    """Give a message's content without its media."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))

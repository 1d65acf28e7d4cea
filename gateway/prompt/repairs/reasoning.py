"""Blank reasoning, for templates that demand the field on every assistant turn. Few clients send it back."""

from gateway.jsontext import Json

REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
_BLANK = dict.fromkeys(REASONING_FIELDS, "")


def lacks_reasoning(message: Json) -> bool:
    return message["role"] == "assistant" and "reasoning" not in message


def with_blank_reasoning(messages: list[Json]) -> list[Json]:
    return [_BLANK | message if lacks_reasoning(message) else message for message in messages]

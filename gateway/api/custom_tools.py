"""Custom tools, which take free text. The model and policy see each as a function of one string, `input`."""

from gateway import jsontext
from gateway.jsontext import Json

CUSTOM_PARAMETERS: Json = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}


def grammar_note(grammar: str | None) -> str | None:
    """Tell the model, for the tool's description, what its input must look like."""
    return f"`input` must follow this grammar:\n{grammar}" if grammar else None


def custom_input(arguments: str) -> str | None:
    """Give a call's free text, or None if the arguments hold anything else: a guess would evade policy."""
    values = jsontext.loads_object(arguments) or {}
    text = values.pop("input", None)
    return text if isinstance(text, str) and all(value is None for value in values.values()) else None

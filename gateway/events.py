"""The events of one choice. Parsers produce them, the guard filters them, and a wire format encodes them.

A parser writes a call as `CallStart`, any number of `CallArguments`, then `CallEnd` or `CallBroken`.
The guard turns that into one `Call`. Under `--stream-arguments` it forwards the start and the fragments
instead, and such a call ends at the next `CallStart` or at the `Finish`.
"""

from typing import Literal, final

from msgspec import Struct, field

from gateway.jsontext import Json


class Reasoning(Struct):
    text: str


# The path of each token tests `type(event) is Content`, since a failed `isinstance` is slow for a struct.
# `final` lets mypy narrow the other branch of that test.
@final
class Content(Struct):
    text: str


class CallStart(Struct):
    name: str
    id: str | None = None


class CallArguments(Struct):
    """A fragment of the arguments' JSON text."""

    text: str


class CallEnd(Struct):
    arguments: Json
    extra: Json = field(default_factory=dict)  # a backend's own fields on the call


class CallBroken(Struct):
    """A call that cannot be delivered, with or without a `CallStart` before it."""

    name: str | None
    reason: Literal["malformed", "cut", "unwanted"]
    text: str = ""  # as the model wrote it
    problem: str = ""  # why it could not be mended, worded for the model
    begun: bool = True  # it opens with the format's own markup, so a retry is worthwhile
    id: str | None = None  # the backend's id for the call; a mended call keeps this and `extra`
    extra: Json = field(default_factory=dict)
    escaped_text: str = ""  # `text` before the escapes of special tokens were removed, for a second try


class Call(Struct):
    """A complete call that policy has allowed."""

    id: str
    name: str
    arguments: str
    extra: Json = field(default_factory=dict)

    def as_json(self) -> Json:
        """Return the call as an entry of a chat message's `tool_calls`."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function, **self.extra}


class Extra(Struct):
    """Fields of a chat reply besides its text and calls: token ids, log-probs and unknown fields."""

    level: Literal["reply", "choice", "message"]
    fields: Json

    def merge_into(self, earlier: Json) -> None:
        """Merge the fields as a client merges deltas: a choice's lists and `arguments` are appended to."""
        if self.level == "reply":
            earlier.update(self.fields)
        else:
            _merge(earlier, self.fields)


def _merge(earlier: Json, fields: Json) -> None:
    for key, value in fields.items():
        before = earlier.get(key)
        if isinstance(value, dict):
            earlier[key] = before if isinstance(before, dict) else {}
            _merge(earlier[key], value)
        elif isinstance(value, list):
            earlier[key] = before if isinstance(before, list) else []
            earlier[key] += value
        elif key == "arguments" and isinstance(before, str) and isinstance(value, str):
            earlier[key] = before + value
        elif value is not None or before is None:
            earlier[key] = value


class Change(Struct):
    """One thing that policy did to a choice."""

    rule: str
    action: str
    tool: str | None


class Rescue(Struct):
    """One recovery from a model's mistake, such as a mended call, a retry or a stopped loop."""

    kind: str
    tool: str | None = None


class Finish(Struct):
    reason: str
    changes: list[Change] = field(default_factory=list)
    rescues: list[Rescue] = field(default_factory=list)


Text = Reasoning | Content
Parsed = Reasoning | Content | CallStart | CallArguments | CallEnd | CallBroken
Released = Reasoning | Content | CallStart | CallArguments | Call | Extra | Finish

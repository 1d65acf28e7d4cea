"""The older `functions` and `function_call` fields. They become tools, so that the guard sees them."""

from msgspec import structs

from gateway.api.wire import Encoder
from gateway.errors import bad_request
from gateway.events import Call, CallArguments, CallStart, Extra, Finish, Released
from gateway.jsontext import Json


def modernized(body: Json) -> Json:
    """Return the body with `functions` and `function_call` rewritten as `tools` and `tool_choice`."""
    body = dict(body)
    functions = body.pop("functions", None)
    choice = body.pop("function_call", None)
    if not functions or body.get("tools"):
        return body
    if not isinstance(functions, list):
        raise bad_request("functions", "must be a list")
    body["tools"] = [{"type": "function", "function": function} for function in functions]
    body["parallel_tool_calls"] = False  # a legacy reply has room for only one call
    if isinstance(choice, dict):
        body["tool_choice"] = {"type": "function", "function": choice}
    elif choice is not None:
        body["tool_choice"] = choice
    return body


class LegacyFunctions:
    """Makes a chat encoder write the call as `function_call`."""

    def __init__(self, inner: Encoder) -> None:
        self._inner = inner
        self.open = inner.open
        self.close = inner.close
        self.fail = inner.fail
        self.keepalive = inner.keepalive

    @property
    def retained_bytes(self) -> int:
        return self._inner.retained_bytes

    def write(self, index: int, events: list[Released]) -> bytes:
        return self._inner.write(index, [_as_legacy(event) for event in events])


def _as_legacy(event: Released) -> Released:
    match event:
        case Call():
            return Extra("message", {"function_call": {"name": event.name, "arguments": event.arguments}})
        case CallStart():
            return Extra("message", {"function_call": {"name": event.name, "arguments": ""}})
        case CallArguments():
            return Extra("message", {"function_call": {"arguments": event.text}})
        case Finish(reason="tool_calls"):
            return structs.replace(event, reason="function_call")
    return event

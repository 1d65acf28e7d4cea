"""`tools` and `tool_choice`, as chat has them."""

from gateway import jsontext
from gateway.api.fields import Fields
from gateway.api.translation import described
from gateway.jsontext import Json

_MODES = {"auto": "auto", "any": "required", "none": "none"}


def tool_fields(body: Fields, named_tools: list[str]) -> Json:
    """Give chat's fields. A deferred tool is offered only if it is forced or among `named_tools`."""
    fields = _choice(body.inner("tool_choice")) if body.values.get("tool_choice") is not None else {}
    if isinstance(fields.get("tool_choice"), dict):
        named_tools = [*named_tools, fields["tool_choice"]["function"]["name"]]
    offered: dict[str, Json] = {}
    deferred: dict[str, Json] = {}
    for tool in body.each("tools"):
        function = _function(tool)
        name = function["name"]
        if name in offered or name in deferred:
            raise tool.error("name", f"another tool is also named {name!r}")
        (deferred if tool.optional("defer_loading", bool) else offered)[name] = function
    # These go last, in the order of their loading, so that the prompt's start stays as it was.
    offered |= {name: deferred[name] for name in named_tools if name in deferred}
    if offered:
        fields["tools"] = [{"type": "function", "function": function} for function in offered.values()]
    return fields


def _function(tool: Fields) -> Json:
    kind = tool.optional("type", str)
    if kind not in (None, "custom"):
        # Left out, a web search would be answered with invented results.
        problem = f"tools of type {kind!r} are not supported: only those with a `name` and an `input_schema`"
        raise tool.error("type", problem, "unsupported")
    examples = tool.optional("input_examples", list)
    note = f"Examples of its arguments: {jsontext.dumps_arguments(examples)}" if examples else None
    function = described(tool.required("name", str), tool.optional("description", str), note)
    return function | {"parameters": tool.required("input_schema", dict)} | tool.picked("strict")


def _choice(given: Fields) -> Json:
    kind = given.required("type", str)
    if kind == "tool":
        fields: Json = {
            "tool_choice": {"type": "function", "function": {"name": given.required("name", str)}}
        }
    elif kind in _MODES:
        fields = {"tool_choice": _MODES[kind]}
    else:
        raise given.error("type", 'must be "auto", "any", "tool" or "none"')
    if given.optional("disable_parallel_tool_use", bool):
        fields["parallel_tool_calls"] = False
    return fields

"""Hypothesis strategies for the untidy conversations and tool schemas that clients send."""

from hypothesis import strategies as st

from tests.support.prompts import assistant, call, result

_SHAPES = ["system", "developer", "user", "user", "answer", "empty", "loop", "loop", "calls", "stray"]
_IDS = st.sampled_from(["call_0", "call_1", "abcDEF123", "chatcmpl-tool-8f3e", "functions.get_tide:0"])


@st.composite
def histories(draw):
    """Messages in any order. Each text is different, and none is part of another."""
    messages = []

    def text():
        return f"Text{len(messages)}End"

    for shape in draw(st.lists(st.sampled_from(_SHAPES), min_size=1, max_size=7)):
        reasoning = {"reasoning": "A thought."} if draw(st.booleans()) else {}
        if shape in ("loop", "calls"):
            ids = draw(st.lists(_IDS, min_size=1, max_size=3))
            calls = [call(call_id, port=f"Port{len(messages)}x{n}") for n, call_id in enumerate(ids)]
            messages.append(assistant(draw(st.sampled_from(["", "\n\n", text()])), *calls, **reasoning))
            for call_id in draw(st.permutations(ids)) if shape == "loop" else ():
                messages.append(result(call_id, text()))
        elif shape == "stray":
            messages.append(result(draw(_IDS), text()))
        elif shape == "empty":
            messages += [assistant("", **reasoning), {"role": "user", "content": f"After{len(messages)}End"}]
        elif shape == "answer":
            messages.append(assistant(text(), **reasoning))
        else:
            messages.append({"role": shape, "content": text()})
    return messages


_TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
_NAMES = st.sampled_from(["port", "items", "type", "description", "properties", "keys", "get"])
_VALUES = st.sampled_from(["a", 1, 1.5, None, True, [1], {"a": 1}])


def _schemas(inner):
    members = {
        "type": st.sampled_from(_TYPES)
        | st.lists(st.sampled_from(_TYPES), min_size=1, max_size=2, unique=True),
        "description": st.sampled_from(["Words.", "", None]),
        "default": _VALUES,
        "enum": st.lists(_VALUES, min_size=1, max_size=2),
        "$ref": st.just("#/$defs/Other"),
        "properties": st.dictionaries(_NAMES, inner, max_size=2),
        "required": st.lists(_NAMES, max_size=2, unique=True),
        "additionalProperties": inner,
        "items": inner | st.lists(inner, min_size=1, max_size=2),
        "anyOf": st.lists(inner, min_size=1, max_size=2),
        "oneOf": st.lists(inner, min_size=1, max_size=2),
    }
    return st.fixed_dictionaries({}, optional=members)


@st.composite
def tool_lists(draw):
    """One legal tool, with any of the keywords that schemas have."""
    schema = st.recursive(st.booleans() | _schemas(st.booleans()), _schemas, max_leaves=3)
    members = {
        "type": st.just("object"),
        "properties": st.dictionaries(_NAMES, schema, max_size=3),
        "required": st.lists(_NAMES, max_size=2, unique=True),
        "additionalProperties": schema,
    }
    optional = {
        "description": st.sampled_from(["Words.", None]),
        "strict": st.sampled_from([True, None]),
        "parameters": st.fixed_dictionaries({}, optional=members),
    }
    function = draw(st.fixed_dictionaries({"name": st.just("get_tide")}, optional=optional))
    return [{"type": "function", "function": function}]

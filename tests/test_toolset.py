import json

import pytest

from gateway.toolset import Toolset
from tests.support.samples import tool


def member(schema, **definitions):
    offered = tool("t", value=schema)
    offered["function"]["parameters"]["$defs"] = definitions
    return Toolset([offered]).schema("t").member("value")


def either(*types):
    return {"type": list(types)}


@pytest.mark.parametrize("text", ["4071", "true", "null", "None", "[1, 2]", '"a"', "1_2", " 1 "])
@pytest.mark.parametrize("schema", ["string", "str", {"enum": ["a"]}, {"const": "a"}, {}, True, "colour"])
def test_a_string_or_a_key_without_a_type_is_never_converted(schema, text):
    assert member(schema).from_text(text) == text


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ("integer", " -17\n", -17),
        ("integer", "2.0", 2),
        ("integer", "007", 7),
        ("integer", "1" * 30, int("1" * 30)),
        ("integer", "1_2", "1_2"),
        ("integer", "many", "many"),
        ("integer", "2.5", 2.5),
        ("integer", "None", None),
        ("int32", "+3", 3),
        ("number", "3", 3),
        ("float", ".5", 0.5),
        ("number", ".", "."),
        ("number", "NaN", "NaN"),
        ("number", "1e999", "1e999"),
        ("number", "9" * 400 + ".", "9" * 400 + "."),
        ("boolean", "True", True),
        ("bool", "FALSE", False),
        ("boolean", "1", True),
        ("object", '{"a": 1}', {"a": 1}),
        ("List[int]", "[1]", [1]),
        ("array", "[1", "[1"),
        (either("boolean", "integer"), "1", 1),
        (either("string", "null"), "17", "17"),
        (either("string", "null"), "null", None),
        (either("string", "null"), "None", None),
        (either("string", "null"), "none", "none"),
        (either("string", "null"), '"a"', '"a"'),
        (either("string", "integer"), "17", 17),
        (either("string", "integer"), "01234", "01234"),
        (either("string", "integer"), "1.5", "1.5"),
        (either("string", "array"), "{}", "{}"),
        ({"type": "string", "nullable": True}, "null", None),
        ({"enum": [1, "a"]}, "1", 1),
        ({"const": False}, "false", False),
        ({"anyOf": [{"type": "string"}, {"oneOf": [{"allOf": [{"type": "object"}]}]}]}, "{}", {}),
        ({"properties": {}}, "{}", {}),
        ({"items": {}}, "[]", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_text_takes_the_first_admitted_type_that_fits(schema, text, value):
    assert json.dumps(member(schema).from_text(text)) == json.dumps(value)


def test_local_references_are_followed_and_no_others():
    definitions = {"a/b": {"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "integer"}]}}
    assert member({"$ref": "#/$defs/a~1b"}, **definitions).types == {"integer"}
    assert member({"$ref": "#/$defs/a~1b/anyOf/1"}, **definitions).types == {"integer"}
    for reference in ("#/$defs/missing", "other.json#/$defs/a~1b", 7):
        assert member({"$ref": reference}, **definitions).types == set()


def test_nested_schemas_are_followed_through_unions():
    rows = {
        "type": "array",
        "items": {"properties": {"n": {"type": "integer"}}, "additionalProperties": {"type": "boolean"}},
    }
    row = member({"anyOf": [rows, {"type": "null"}]}).item()
    assert (row.member("n").types, row.member("other").types) == ({"integer"}, {"boolean"})


@pytest.mark.parametrize(
    "schema", [{"type": 7, "enum": 1, "anyOf": {}}, {"properties": [], "items": [1]}, [1]]
)
def test_a_nonsensical_schema_is_harmless(schema):
    assert member(schema).member("a").item().from_text("1") == "1"


def test_only_containers_that_came_as_strings_are_decoded():
    tools = Toolset([tool("t", a="array", b="object", c=either("array", "string"), d="integer", e="array")])
    given = {"a": " [1]", "b": "[1]", "c": "[1]", "d": "1", "e": "[1", "f": "[1]"}
    assert tools.typed("t", given) == given | {"a": [1]}
    assert tools.typed("unknown", given) == given

"""The tools that a request offers, and how their schemas type the values that a model writes."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from gateway import jsontext
from gateway.jsontext import Json

_LOOSE_TYPE_NAMES = {
    "str": "string",
    "text": "string",
    "char": "string",
    "int": "integer",
    "uint": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "sequence": "array",
    "dict": "object",
    "none": "null",
}
_JSON_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WORDS = {"null": None, "true": True, "false": False}
_LOOSE_NUMBER = re.compile(r"[+-]?(?:[0-9]++|(?P<decimal>[0-9]*+\.[0-9]*+))")
_SEPARATORS = re.compile(r"""[\s_.:/"'-]""")
_QUALIFIED_NAME = re.compile(r"(?i:functions|default_api)[_.:/](?P<numbered>(?P<name>.+?)(?:[_:]\d+)?)")
_SCALARS = ("string", "integer", "number", "boolean")
_CONTAINERS = frozenset({"array", "object"})


class Schema:
    """The places in a tool's schema that can describe one value, with unions and local `$ref` followed."""

    def __init__(self, nodes: Sequence[Any] = (), root: Any = None) -> None:
        self._root = root
        self._branches = list(self._follow(nodes))
        self.types = frozenset(name for branch in self._branches for name in _type_names(branch))

    def _follow(self, nodes: Sequence[Any]) -> Iterator[Json]:
        waiting, seen = list(nodes), set()
        while waiting:
            node = waiting.pop()
            if not isinstance(node, dict) or id(node) in seen:
                continue
            seen.add(id(node))
            yield node
            if "$ref" in node:
                waiting.append(resolve_pointer(node["$ref"], self._root))
            for union in ("anyOf", "oneOf", "allOf"):
                if isinstance(node.get(union), list):
                    waiting.extend(node[union])

    def _properties(self) -> list[Json]:
        return [found for branch in self._branches if isinstance(found := branch.get("properties"), dict)]

    def member(self, key: str) -> "Schema":
        nodes = [properties[key] for properties in self._properties() if key in properties]
        return Schema(nodes or [branch.get("additionalProperties") for branch in self._branches], self._root)

    def item(self) -> "Schema":
        return Schema([branch.get("items") for branch in self._branches], self._root)

    def declared_keys(self) -> set[str]:
        return {key for properties in self._properties() for key in properties}

    def required_keys(self) -> set[str]:
        """Those that the schema itself requires, whatever the branches of a union add."""
        required = self._branches[0].get("required") if self._branches else None
        return {key for key in required if isinstance(key, str)} if isinstance(required, list) else set()

    @property
    def keeps_text(self) -> bool:
        """Whether raw text stays as it is, whatever it says."""
        return self.types <= {"string"}

    @property
    def decodes_strings(self) -> bool:
        return "string" not in self.types and not self.types.isdisjoint(_CONTAINERS)

    def from_text(self, text: str) -> Any:
        """Type a value that the format delivers as raw text."""
        if self.keeps_text:
            return text
        word = text.strip()
        try:
            value = _literal(word, loosely="string" not in self.types)
        except ValueError:
            return text
        kind = _JSON_TYPE_NAMES[type(value)]
        if kind == "number" and "integer" in self.types and value.is_integer():
            return int(value)
        if kind == "integer" and "number" in self.types:
            return value
        if kind in ("integer", "number") and "boolean" in self.types and word in ("0", "1"):
            return value if kind in self.types else bool(value)
        fits = kind != "string" and kind in self.types
        return value if fits or "string" not in self.types else text

    def from_json(self, value: Any) -> Any:
        """A value from a typed format stays, unless it is an array or object that came as a JSON string."""
        if not (isinstance(value, str) and self.decodes_strings):
            return value
        try:
            decoded = jsontext.loads(value)
        except ValueError:
            return value
        return decoded if _JSON_TYPE_NAMES[type(decoded)] in self.types & _CONTAINERS else value


class Toolset(dict[str, Json]):
    """The functions of cleaned tools, by name."""

    def __init__(self, tools: Sequence[Json] = ()) -> None:
        for tool in tools:
            if "function" in tool:
                self[tool["function"]["name"]] = tool["function"]

    def resembling(self, name: str) -> list[str]:
        """The tools that a written name could mean, if its case, separators or namespace are a slip."""
        spellings = [name]
        if qualified := _QUALIFIED_NAME.fullmatch(name.strip()):
            spellings += qualified.group("numbered", "name")
        for spelling in spellings:
            if spelling in self:
                return [spelling]
            if similar := self._by_folded_name.get(_folded(spelling)):
                return similar
        return []

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self:
            index.setdefault(_folded(name), []).append(name)
        return index

    def schema(self, name: str) -> Schema:
        parameters = self.get(name, {}).get("parameters")
        return Schema([parameters], parameters)

    def stated_type(self, name: str, key: str) -> Any:
        """The `type` that a tool's schema itself gives one argument, with no union or reference followed."""
        try:
            return self[name]["parameters"]["properties"][key]["type"]
        except (KeyError, TypeError):
            return None

    def is_definition(self, name: str, arguments: Any) -> bool:
        """Whether what stands in place of a call's arguments is a schema of them."""
        if not (isinstance(arguments, dict) and arguments):
            return False
        if arguments.get("type") == "object" and isinstance(arguments.get("properties"), dict):
            return "properties" not in self.schema(name).declared_keys()
        for key, value in arguments.items():
            if not (isinstance(value, dict) and value.get("type") == self.stated_type(name, key) in _SCALARS):
                return False
        return True

    def typed(self, name: str, arguments: Json) -> Json:
        """Decode the arrays and objects that arrived as strings."""
        schema = None
        typed = arguments
        for key, value in arguments.items():
            if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
                if schema is None:
                    schema, typed = self.schema(name), arguments.copy()
                typed[key] = schema.member(key).from_json(value)
        return typed


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold() or name


def _literal(word: str, *, loosely: bool) -> Any:
    """JSON, or Python's words. `none`, `007` and `+1` are better taken for text wherever text is allowed."""
    lower = word.lower()
    if lower in _WORDS:
        return _WORDS[lower]
    if word == "None" or (loosely and lower == "none"):
        return None
    if loosely and (number := _LOOSE_NUMBER.fullmatch(word)):
        word = repr(float(word) if number["decimal"] else int(word))
    return jsontext.loads(word)


def _type_names(node: Json) -> Iterator[str]:
    declared = node.get("type")
    for name in declared if isinstance(declared, list) else [declared]:
        if isinstance(name, str):
            name = name.partition("[")[0].strip().lower().rstrip("0123456789")  # `List[int]`, `int32`
            name = _LOOSE_TYPE_NAMES.get(name, name)
            if name in _JSON_TYPE_NAMES.values():
                yield name
    listed = node["enum"] if isinstance(node.get("enum"), list) else []
    for value in [*listed, node["const"]] if "const" in node else listed:
        yield _JSON_TYPE_NAMES.get(type(value), "string")
    if node.get("nullable") is True:
        yield "null"
    if declared is None and "properties" in node:
        yield "object"
    if declared is None and "items" in node:
        yield "array"


def resolve_pointer(reference: Any, root: Any) -> Any:
    """Follow a JSON pointer inside the tool's own schema. Any other reference leads nowhere."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node

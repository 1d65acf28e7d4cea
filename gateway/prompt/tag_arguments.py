"""The arguments of a call as part of a structural tag, for the grammars in which they are not JSON.

A schema of None leaves keys and values free.
"""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gateway import jsontext
from gateway.jsontext import Json
from gateway.parsing.grammars.head import Head
from gateway.parsing.grammars.tags import Tags
from gateway.prompt.enforceable import Schemas
from gateway.prompt.tag_parts import (
    GAP,
    Part,
    any_number,
    either,
    json_value,
    listed,
    marker,
    optional,
    regex,
    sequence,
    text_without,
    written,
)

MAX_LITERAL_DEPTH = 4  # deeper values are free: the tag language cannot refer to its own parts

Member = Callable[[str | None, Json], Part]  # from a key, or None for any, and its value's schema

_ANY_OBJECT: Json = {"type": "object", "properties": {}, "additionalProperties": True}
_CDATA = ("<![CDATA[", "]]>")


def head(given: Head, names: list[str] | None, stated_type: Part = "") -> Part:
    """A head with one of the names, or with any."""
    if names is None:
        name: Part = regex(r"""[^<>"'\s]([^<>"'\n]*[^<>"'\s])?""")
    else:
        name = either(
            name.replace("&", "&amp;").replace('"', "&quot;") if given.escaped else name for name in names
        )
    return sequence(written(given.forms, {"name": name, "type": stated_type}), marker(given.end))


def _members(schema: Json, member: Member, separator: str = "") -> Part:
    """An object's members in the schema's order, then those that it leaves open."""
    required = schema.get("required", ())
    others = schema["additionalProperties"]
    parts = [(member(key, value), key in required) for key, value in schema["properties"].items()]
    if others:
        parts.append((listed(member(None, {} if others is True else others), separator), False))
    first = next((position for position, (_, needed) in enumerate(parts) if needed), None)
    if first is None and separator:
        # With no member to hang the separators on, an order would make the tag quadratic.
        return optional(listed(either(part for part, _ in parts), separator)) if parts else ""
    first = first or 0
    before = [optional(part, separator) for part, _ in parts[:first]]
    rest = [
        (sequence if needed else optional)(separator if position else "", part)
        for position, (part, needed) in enumerate(parts[first:])
    ]
    return sequence(*before, *rest)


def _listed_values(schema: Json) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _raw_text(schema: Json, closers: tuple[str, ...]) -> Part:
    """A string that is written with no quotes or escapes."""
    if "pattern" in schema:
        return regex(schema["pattern"])
    least = max(schema.get("minLength", 0), 0)
    rest = text_without(closers)
    if "maxLength" in schema:
        rest["max_chars"] = min(max(schema["maxLength"] - least, 0), 2**31 - 1)
    return sequence(regex(rf"[^\n][\s\S]{{{least - 1}}}") if least else "", rest)


class TaggedArguments:
    """Each argument between tags. Strings are raw text, and other values JSON."""

    def __init__(self, grammar: Tags, schemas: Schemas) -> None:
        self._grammar = grammar
        self._schemas = schemas

    def of(self, schema: Json | None) -> Part:
        if schema is None:
            return any_number(self._pair(None, {}))
        return either(_members(choice, self._pair) for choice in self._objects(schema))

    def _objects(self, schema: Json) -> list[Json]:
        return [found for found in self._schemas.choices(schema) if "properties" in found] or [_ANY_OBJECT]

    def _pair(self, key: str | None, schema: Json) -> Part:
        grammar = self._grammar
        values = [value for choice in self._schemas.choices(schema) for value in self._values(choice)]
        names = None if key is None else [key]
        body = either(sequence(head(grammar.key, names, stated), value) for stated, value in values)
        return sequence(self._tag(grammar.pair.open), body, self._tag(grammar.pair.close), GAP)

    def _tag(self, markers: tuple[str, ...]) -> Part:
        return marker(tuple(given.replace("␣", "") for given in markers))

    def _values(self, schema: Json) -> list[tuple[Part, Part]]:
        """Each with the word that states its type, in formats that have one."""
        words, kind = self._grammar.key.types, schema.get("type")
        as_text, as_json = either(words[:1]), kind if kind in words else either(words[1:])
        newline = "" if self._grammar.trim == "nothing" else optional("\n")
        if (values := _listed_values(schema)) is not None:
            texts = [self._escaped(value) for value in values if isinstance(value, str)]
            others = [jsontext.dumps_arguments(value) for value in values if not isinstance(value, str)]
            kinds = ((as_text, texts), (as_json, others))
            return [(word, sequence(newline, either(found), newline)) for word, found in kinds if found]
        if kind is None:
            return [(either(words), self._text({}))]
        if kind == "string":
            return [(as_text, sequence(newline, self._text(schema), newline))]
        value: Part = json_value(self._schemas.document(schema))
        if kind in ("boolean", "null"):  # some templates print Python's words
            value = either([value, *(("True", "False") if kind == "boolean" else ("None",))])
        return [(as_json, sequence(newline, value, newline))]

    def _escaped(self, text: str) -> str:
        return html.escape(text, quote=False) if self._grammar.xml else text

    def _text(self, schema: Json) -> Part:
        pair = self._grammar.pair
        if not self._grammar.xml:
            return _raw_text(schema, (*pair.close, *pair.open))
        plain = _raw_text(schema, (*pair.close, *pair.open, _CDATA[0]))
        return either([plain, sequence(_CDATA[0], _raw_text(schema, _CDATA[1:]), _CDATA[1])])


class _Literals(ABC):
    """Arguments in a notation that nests as JSON does, but writes strings and keys in its own way."""

    assignment: str  # between an argument's key and its value
    words: dict[str, tuple[str, ...]]  # by JSON's word

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas

    @abstractmethod
    def _string(self, schema: Json) -> Part: ...

    @abstractmethod
    def _quoted(self, text: str) -> Part: ...

    @abstractmethod
    def _key(self, key: str | None) -> Part:
        """Of an inner object."""

    @abstractmethod
    def _rules(self) -> str:
        """EBNF for any `string` and `key`."""

    def _ordered(self, schema: Json) -> Json:
        return schema

    def of(self, schema: Json | None) -> Part:
        def argument(key: str | None, value: Json) -> Part:
            name = regex(r"[A-Za-z0-9_.\-]+") if key is None else key
            return sequence(GAP, name, self.assignment, self._value(value, 1))

        choices = self._schemas.choices(schema or _ANY_OBJECT)
        objects = [found for found in choices if "properties" in found] or [_ANY_OBJECT]
        return either(_members(self._ordered(found), argument, ",") for found in objects)

    def _value(self, schema: Json, depth: int) -> Part:
        return either(self._choice(choice, depth) for choice in self._schemas.choices(schema))

    def _choice(self, schema: Json, depth: int) -> Part:
        def member(key: str | None, value: Json) -> Part:
            return sequence(GAP, self._key(key), ":", GAP, self._value(value, depth + 1))

        values = _listed_values(schema)
        if values and not any(isinstance(value, dict | list) for value in values):
            return either(map(self._constant, values))
        match None if values or depth > MAX_LITERAL_DEPTH else schema.get("type"):
            case "string":
                return self._string(schema)
            case "integer" | "number":
                return json_value(schema)
            case "boolean":
                return either([self._constant(True), self._constant(False)])
            case "null":
                return self._constant(None)
            case "object":
                return sequence("{", _members(self._ordered(schema), member, ","), GAP, "}")
            case "array":
                item = sequence(GAP, self._value(schema.get("items", {}), depth + 1))
                items = listed(item, ",", only_one=schema.get("maxItems") == 1)
                return sequence("[", items if schema.get("minItems") else optional(items), GAP, "]")
        return {"type": "grammar", "grammar": self._any_value()}

    def _constant(self, value: Any) -> Part:
        if isinstance(value, str):
            return self._quoted(value)
        text = jsontext.dumps_arguments(value)
        return either([text, *self.words.get(text, ())])

    def _any_value(self) -> str:
        words = ["true", "false", "null", *(word for others in self.words.values() for word in others)]
        return f"""root ::= string | number | list | object | {" | ".join(f'"{word}"' for word in words)}
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [-+]? [0-9] [0-9]?)?
list ::= "[" (gap root ("," gap root)*)? gap "]"
object ::= "{{" (gap key ":" gap root ("," gap key ":" gap root)*)? gap "}}"
gap ::= [ \\n\\t]{{0,8}}
{self._rules()}
"""


class PythonArguments(_Literals):
    assignment = "="
    words = {"true": ("True",), "false": ("False",), "null": ("None",)}  # noqa: RUF012

    def _string(self, schema: Json) -> Part:
        if schema.keys() & {"pattern", "format", "minLength", "maxLength"}:
            return json_value(schema)
        return {"type": "grammar", "grammar": f"root ::= string\n{self._rules()}"}

    def _quoted(self, text: str) -> Part:
        return either([repr(text), jsontext.dumps_arguments(text)])

    def _key(self, key: str | None) -> Part:
        return self._string({}) if key is None else self._quoted(key)

    def _rules(self) -> str:
        return r"""key ::= string
string ::= "'" ([^'\\\n] | escape)* "'" | "\"" ([^"\\\n] | escape)* "\""
escape ::= "\\" [^UN]"""


class GemmaArguments(_Literals):
    assignment = ":"
    words = {}  # noqa: RUF012

    def __init__(self, schemas: Schemas, delimiter: str) -> None:
        super().__init__(schemas)
        self._delimiter = delimiter

    def _ordered(self, schema: Json) -> Json:
        """Gemma's templates sort the keys, without regard to case."""
        members = sorted(schema["properties"].items(), key=lambda member: member[0].lower())
        return schema | {"properties": dict(members)}

    def _string(self, schema: Json) -> Part:
        return sequence(self._delimiter, _raw_text(schema, (self._delimiter,)), self._delimiter)

    def _quoted(self, text: str) -> Part:
        return self._delimiter + text + self._delimiter

    def _key(self, key: str | None) -> Part:
        if key is None:
            return either([regex(r"[A-Za-z0-9_.\-]+"), self._string({})])
        return either([key, self._quoted(key)])

    def _rules(self) -> str:
        first, *middle, last = (f"\\U{ord(character):08x}" for character in self._delimiter)
        # After the delimiter's first character, the text may go on like the delimiter, but not to its end.
        broken_off = f"([^{first}{last}] [^{first}]*)?"
        for character in reversed(middle):
            broken_off = f"([^{first}{character}] [^{first}]* | [{character}] {broken_off})?"
        delimiter = f'"{first}{"".join(middle)}{last}"'
        return f"""key ::= [^:,{{}}\\[\\]<" \\n]+ | string
string ::= {delimiter} [^{first}]* ([{first}] {broken_off})* {delimiter}"""

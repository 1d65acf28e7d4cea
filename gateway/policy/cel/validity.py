"""Validates arguments against a tool's schema. The schema comes from the client, so it is untrusted.

The validator cannot be interrupted, and twenty `$ref`s that each use the next one twice keep it busy for
minutes. So the work is counted first, and too much of it is a failure.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import orjson

from gateway.fastpaths import FAST
from gateway.jsontext import Json
from gateway.policy.quoting import quote
from gateway.toolset import resolve_pointer

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

MAX_STEPS = 50_000  # a step applies one subschema to one value
MAX_EXPLAINED_STEPS = 2_000  # errors cost far more than a yes or no
MAX_NESTING = 512
MAX_PATTERN_BYTES = 16 << 20  # compiled, for all the patterns of a schema
MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300
_PLAIN_KEY = re.compile(r"[\w$-]{1,64}", re.ASCII)
MAX_SHARED_SCHEMA_BYTES = 4096

_FOR_SAME_VALUE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else"})
_FOR_EACH_ITEM = frozenset({"items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"})
_FOR_EACH_MEMBER = frozenset({"additionalProperties", "propertyNames", "unevaluatedProperties"})


class Validator:
    """Raises ValueError for a schema that cannot be used, and for arguments that cannot be checked."""

    def __init__(self, schema: Json) -> None:
        import jsonschema_rs  # it takes megabytes, and most policies check no schema

        self._schema = schema
        nodes = list(_objects(schema))
        id_key = "id" if "draft-04" in str(schema.get("$schema")) else "$id"
        self._has_inner_ids = any(isinstance(node.get(id_key), str) for node in nodes[1:])
        patterns = sum(("pattern" in node) + len(_members(node.get("patternProperties"))) for node in nodes)
        linear = jsonschema_rs.RegexOptions(size_limit=MAX_PATTERN_BYTES // max(patterns, 1))
        self._validator = jsonschema_rs.validator_for(schema, offline=True, pattern_options=linear)

    def problem(self, arguments: Json, mask: Callable[[str], str]) -> str:
        """Return what is wrong, in words that a model can act on; empty if nothing is."""
        steps = self._count_steps(arguments)
        if self._validator.is_valid(arguments):
            return ""
        if steps > MAX_EXPLAINED_STEPS:
            return "the arguments do not fit the tool's schema"
        errors = islice(self._validator.iter_errors(arguments), MAX_PROBLEMS)
        return "; ".join(_describe(error, mask) for error in errors)

    def _count_steps(self, arguments: Json) -> int:
        """Return an upper bound on the validator's steps, as if it took every branch."""
        steps = 0
        waiting: list[tuple[Any, Any, int]] = [(self._schema, arguments, 0)]
        while waiting:
            node, value, depth = waiting.pop()
            for inner, part in self._applied(node, value):
                steps += 1
                if steps > MAX_STEPS or depth > MAX_NESTING:
                    raise ValueError("too much work")
                waiting.append((inner, part, depth + 1))
        return steps

    def _applied(self, node: Any, value: Any) -> Iterator[tuple[Any, Any]]:
        """Yield the subschemas of `node`, each with the part of `value` that it may be applied to."""
        if isinstance(node, list):
            yield from ((inner, value) for inner in node)
        members = _members(value)
        items = value if isinstance(value, list) else []
        keywords = _members(node)
        # These two make the validator go through the subschemas beside them again.
        passes = 1 + ("unevaluatedProperties" in keywords) + ("unevaluatedItems" in keywords)
        for keyword, inner in [*keywords.items()] * passes:
            if keyword == "properties":
                yield from ((inner[key], part) for key, part in members.items() if key in _members(inner))
            elif keyword in _FOR_SAME_VALUE:
                yield inner, value
            elif keyword in _FOR_EACH_ITEM:
                yield from ((inner, part) for part in items)
            elif keyword in _FOR_EACH_MEMBER:
                yield from ((inner, part) for part in members.values())
            elif keyword == "patternProperties":
                yield from ((each, part) for part in members.values() for each in _members(inner).values())
            elif keyword in ("dependentSchemas", "dependencies"):
                yield list(_members(inner).values()), value
            elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
                yield self._target(inner), value

    def _target(self, reference: Any) -> Any:
        # An inner `$id` changes what a pointer means.
        target = None if self._has_inner_ids else resolve_pointer(reference, self._schema)
        if target is None:
            raise ValueError("only pointers into the schema itself are followed")
        return target


def validator_for(schema: Json) -> Validator:
    """Return a validator. Those of short schemas with no pattern take little memory, and are cached."""
    if not FAST.shared_validators:
        return Validator(schema)
    try:
        text = orjson.dumps(schema)
    except orjson.JSONEncodeError:
        return Validator(schema)
    if len(text) <= MAX_SHARED_SCHEMA_BYTES and b'"pattern' not in text:
        return _shared_validator(text)
    return Validator(schema)


@lru_cache(maxsize=128)
def _shared_validator(schema: bytes) -> Validator:
    return Validator(orjson.loads(schema))


def _members(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> Iterator[Json]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


def _describe(error: "ValidationError", mask: Callable[[str], str]) -> str:
    keys = [str(key) for key in error.instance_path]
    place = ".".join(key if _PLAIN_KEY.fullmatch(key) else quote(key, mask) for key in keys)
    text = f"{place}: {error.message}" if place else error.message
    if len(text) > MAX_PROBLEM_LENGTH:
        text = mask(text)  # now, since no mask would know a secret that has been cut
    if len(text) <= MAX_PROBLEM_LENGTH:
        return text
    half = MAX_PROBLEM_LENGTH // 2  # a long value stands between the place and the cause
    return f"{text[:half]}...{text[-half:]}"

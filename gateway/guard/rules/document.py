"""The shape of a policy file, which is also its published JSON Schema, and how it becomes a `Policy`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from gateway.errors import did_you_mean
from gateway.guard.rules.policy import Action, Policy, Rule

if TYPE_CHECKING:
    from gateway.guard.rules.expression import Expression

Place = tuple[str | int, ...]  # keys and indexes, from the top of the file
_Text = Annotated[str, Field(min_length=1)]
_Object = dict[str, JsonValue]

_PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_DEFAULT_MESSAGES = {
    "deny": "That action is not allowed.",
    "retry": "That call is not allowed.",
    "mask": "[masked]",
}
_KEYS_OF_ACTION = {
    "deny": {"tools", "when"},
    "retry": {"tools", "when", "attempts"},
    "say": {"tools", "when"},
    "mask": {"pattern", "max_length"},
}


class MistakeError(Exception):
    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "hint": did_you_mean(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key.{hint}", context)
        return given


class RuleEntry(_Section):
    name: _Text
    """Unique in the file. It appears in logs, metrics and replies."""
    action: Action
    tools: Annotated[list[_Text], Field(min_length=1)] = ["*"]
    """Globs for the tool names that the rule covers."""
    when: _Text | bool = True
    """A CEL condition. If it cannot be evaluated, `deny` and `retry` apply and `say` does not."""
    message: str = ""
    """What the user or the model is told, with `{{ CEL }}` filled in. For `mask`, the replacement."""
    attempts: Annotated[int, Field(ge=1)] = 1
    """For `retry`: how often the model may answer again before the rule acts as `deny`."""
    pattern: _Text = ""
    """For `mask`: an RE2 pattern."""
    max_length: Annotated[int, Field(ge=1)] = 128
    """For `mask`: the pattern must match within this many characters of the match's start."""


class ExampleCall(_Section):
    name: str
    args: _Object = {}


class PastCall(ExampleCall):
    result: JsonValue = None


class ExpectedOutcome(_Section):
    rules: list[str]
    """Every rule that fires, in any order. `[]` says that the reply passes unchanged."""
    delivered: list[str] | None = None
    """The names of the calls that reach the client."""
    content: str | None = None
    """The content that reaches the client."""
    results: list[str] | None = None
    """After a `retry`: what the model is told about each call."""
    failed: list[str] = []
    """The rules whose condition cannot be evaluated."""


class Example(_Section):
    """One reply of the model, and what the policy should make of it if it were enforced."""

    name: _Text
    model: str = ""
    user: str = ""
    """The last user message."""
    tools: dict[str, _Object] | None = None
    """The offered tools, each name with its schema. Left out, every called tool is offered."""
    history: list[PastCall] = []
    content: str = ""
    """The reply's text."""
    calls: list[ExampleCall] = []
    """The reply's calls."""
    expect: ExpectedOutcome


class Document(_Section):
    """Rules for the tool calls and the text of a model's replies."""

    model_config = ConfigDict(title="turngate policy")

    version: Literal[1] = 1
    mode: Literal["enforce", "audit"] = "enforce"
    """`audit` logs and counts, and changes nothing."""
    rules: list[RuleEntry]
    examples: list[Example] = []
    """The policy's own tests, for `turngate policy test`."""


def build_policy(data: Any, name: str, content_hash: str) -> Policy:
    """Raises MistakeError for the first thing that is wrong."""
    document = _validate(data)
    rules: dict[str, Rule] = {}
    for number, entry in enumerate(document.rules):
        if entry.name in rules:
            raise MistakeError(("rules", number, "name"), f"there is already a rule named {entry.name!r}")
        rules[entry.name] = _build_rule(entry, ("rules", number))
    return Policy(
        name, content_hash, document.mode == "enforce", tuple(rules.values()), tuple(document.examples)
    )


def _validate(data: Any) -> Document:
    try:
        return Document.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
    place, cause = first["loc"], first["msg"].replace("Input should", "must")
    if first["type"] == "unknown_key":
        place += (str(first["ctx"]["key"]),)
    elif first["type"] == "missing":
        place, cause = place[:-1], f"`{place[-1]}` is missing"
    elif first["type"] == "model_type":
        cause = "must be a mapping of keys to values" + ("" if place else ", with `rules` among them")
    elif first["type"] == "literal_error" and place[-1] == "action":
        cause += f".{did_you_mean(str(first['input']), get_args(Action))}"
    raise MistakeError(place, cause)


def _build_rule(entry: RuleEntry, place: Place) -> Rule:
    given = entry.model_fields_set
    for key in sorted(given - {"name", "action", "message"} - _KEYS_OF_ACTION[entry.action]):
        raise MistakeError((*place, key), f"a `{entry.action}` rule does not take this key")
    needed = {"say": "message", "mask": "pattern"}.get(entry.action)
    if needed and needed not in given:
        raise MistakeError(place, f"a `{entry.action}` rule needs a `{needed}`")
    text = entry.message if "message" in given else _DEFAULT_MESSAGES[entry.action]

    if entry.action == "mask":
        from gateway.guard.rules.pattern import Pattern

        with _blame(*place, "pattern"):
            return Rule(entry.name, "mask", (text,), pattern=Pattern(entry.pattern, entry.max_length))
    if not text.strip() and entry.action != "say":
        raise MistakeError((*place, "message"), "must not be empty, since it may be all that the turn holds")
    with _blame(*place, "when"):
        when = None if entry.when is True else _compile(entry.when or "false", condition=True)
    with _blame(*place, "message"):
        parts = enumerate(_PLACEHOLDER.split(text))
        message = tuple(_compile(part) if number % 2 else part for number, part in parts)
    return Rule(entry.name, entry.action, message, tuple(entry.tools), when, entry.attempts)


def _compile(source: str, *, condition: bool = False) -> "Expression":
    from gateway.guard.rules.expression import Expression

    return Expression(source, condition=condition)


@contextmanager
def _blame(*place: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MistakeError(place, str(error)) from None

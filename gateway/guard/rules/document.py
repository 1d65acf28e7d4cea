"""The shape of a policy file, which is also its published JSON Schema."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from pydantic_core import PydanticCustomError

from gateway.errors import did_you_mean

Action = Literal["deny", "retry", "say", "mask"]
_Text = Annotated[str, Field(min_length=1)]
_Object = dict[str, JsonValue]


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
    after: _Text = ""
    """For `mask`: an RE2 pattern that must match right before `pattern`. What it matches is not hidden."""
    max_length: Annotated[int, Field(ge=1)] = 128
    """For `mask`: the pattern must match within this many characters of the match's start."""


class ExampleCall(_Section):
    name: str
    args: _Object = {}


class AnsweredCall(ExampleCall):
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
    history: list[AnsweredCall] = []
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

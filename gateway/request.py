"""The chat request, to which every wire format is translated. Only fields that turngate reads are checked."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError, field_validator

from gateway.errors import bad_request
from gateway.jsontext import Json

MAX_CHOICES = 1024

# Keys on a `user` message that tell policy which of its text is not the user's. A backend never gets them.
AGENT_FIELD = "agent"  # another agent wrote it all: {"author": ..., "recipient": ...}
OWN_TEXT_FIELD = "own_text"  # the user's own words, in a message that also holds files or other foreign text
AUTHORSHIP_FIELDS = frozenset({AGENT_FIELD, OWN_TEXT_FIELD})

JSON_FORMATS = ("json_object", "json_schema")
_STRUCTURED_OUTPUTS = ("json", "json_object", "regex", "choice", "grammar")
_GRAMMAR_FIELDS = ("grammar", "json_schema", "regex", "ebnf")
CLIENT_GRAMMARS = ("structured_outputs", *_GRAMMAR_FIELDS)  # the ways to constrain besides `response_format`

_THINKING_SWITCHES = frozenset({"thinking", "think", "enable_thinking", "thinking_budget", "reasoning"})
_THINKING_TYPES = {"enabled": True, "adaptive": True, "auto": True, "disabled": False}


@dataclass(frozen=True, slots=True)
class Translation:
    """What a wire format knows about a request and the chat fields cannot express."""

    allowed_tools: frozenset[str] | None = None  # the only tools that the model may call; None allows all
    repairs: dict[str, int] = field(default_factory=dict)  # what was repaired or dropped, counted by kind
    field_names: dict[str, str] = field(default_factory=dict)  # the client's names for chat fields


_NO_TRANSLATION = Translation()


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)

    model: str | None = None
    # These three are validated and repaired in one pass by `prompt.clean`.
    messages: list[Any] = Field(default_factory=list)
    tools: Any = None
    chat_template_kwargs: Any = None

    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None
    reasoning_effort: str | None = None
    include_reasoning: bool | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None

    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    documents: list[Json] | None = None

    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=-1)] | None = None
    return_token_ids: bool | None = None
    return_tokenized_data: bool | None = None
    prevent_retokenization: bool | None = None
    return_raw_text: bool | None = None
    return_tokens_as_token_ids: bool | None = None
    required_prefix_token_ids: list[int] | None = None

    @field_validator("tool_choice")
    @classmethod
    def _check_tool_choice(cls, choice: Any) -> Any:
        if choice in (None, "none", "auto", "required") or _function_name(choice):
            return choice
        raise ValueError('use "none", "auto", "required" or {"type": "function", "function": {"name": ...}}')

    @classmethod
    def read(cls, body: Any) -> Self:
        """Validate a decoded body. Raises a 400 that names the field."""
        if not isinstance(body, dict):
            if isinstance(body, cls):
                return body
            raise bad_request(None, "The request body must be a JSON object.")
        if not _THINKING_SWITCHES.isdisjoint(body):
            body = _with_standard_thinking_fields(body)
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            first = error.errors()[0]
            param = ".".join(map(str, first["loc"]))
            given = first["input"]
            is_integral_float = (
                first["type"] == "int_type" and isinstance(given, float) and given.is_integer()
            )
            if is_integral_float and len(first["loc"]) == 1:  # a client that computes a limit may send 512.0
                return cls.read(body | {param: int(given)})
            raise bad_request(param, first["msg"].removeprefix("Value error, ")) from None

    def given(self) -> Json:
        """Return a shallow copy of the fields that the client sent, known or not."""
        extra = self.model_extra or {}
        fields = {name: getattr(self, name) for name in sorted(self.model_fields_set - extra.keys())}
        return fields | extra

    @property
    def translation(self) -> Translation:
        """What the wire format recorded about this request. Empty unless this is a `TranslatedRequest`."""
        return _NO_TRANSLATION

    @property
    def allowed_tools(self) -> frozenset[str] | None:
        """The names of the only tools that the model may call, or None if there is no restriction."""
        return self.translation.allowed_tools

    @property
    def named_tool(self) -> str | None:
        return _function_name(self.tool_choice) if self.tool_choice else None

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in (None, "none", "auto")

    @property
    def output_limit(self) -> int | None:
        return self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens

    @property
    def wants_token_ids(self) -> bool:
        return bool(self.return_token_ids or self.return_tokenized_data or self.prevent_retokenization)

    @property
    def wants_json_answer(self) -> bool:
        return self.response_format is not None and self.response_format.get("type") in JSON_FORMATS

    @property
    def constrains_answer(self) -> bool:
        """Whether the client's own grammar applies from the first token, so the model cannot reason."""
        extra = self.model_extra
        if not extra:
            return self.wants_json_answer
        structured = extra.get("structured_outputs")
        if isinstance(structured, dict) and any(structured.get(name) for name in _STRUCTURED_OUTPUTS):
            return True
        if extra.get("grammar_lazy"):
            return False
        return self.wants_json_answer or any(extra.get(name) for name in _GRAMMAR_FIELDS)


class TranslatedRequest(ChatRequest):
    """A chat request with a `Translation`, which `model_copy` keeps.

    The translation is a private attribute, so a client cannot set it and the backend never receives it.
    Private attributes slow pydantic down, so an ordinary chat request has none.
    """

    _translation: Translation = PrivateAttr(default_factory=Translation)

    @classmethod
    def of(cls, body: Json, translation: Translation) -> Self:
        """Validate a chat body as `read` does, and attach the translation that produced it."""
        request = cls.read(body)
        request._translation = translation
        return request

    @property
    def translation(self) -> Translation:
        return self._translation


def _function_name(choice: Any) -> str | None:
    function = choice.get("function") if isinstance(choice, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else None


def _with_standard_thinking_fields(body: Json) -> Json:
    """Translate the thinking switches of the model makers' own APIs. A standard field that is set wins.

    The switches stay in the body, for a backend that reads them itself.
    """
    thinking = _object_or_empty(body.get("thinking"))
    reasoning = _object_or_empty(body.get("reasoning"))
    think = _as_boolean(body.get("think"))
    switch = _first_of(
        bool,
        _THINKING_TYPES.get(str(thinking.get("type"))),
        _as_boolean(body.get("thinking")),
        _as_boolean(body.get("enable_thinking")),
        think,
        reasoning.get("enabled"),
    )
    fields = {"reasoning_effort": _first_of(str, reasoning.get("effort"), think)}
    budgets = (thinking.get("budget_tokens"), body.get("thinking_budget"), reasoning.get("max_tokens"))
    budget = _first_of(int, *budgets)
    if budget is not None and budget >= 0:  # -1 means no limit
        fields["thinking_token_budget"] = budget
    if reasoning.get("exclude") is True:
        fields["include_reasoning"] = False
    body = body | {
        name: value for name, value in fields.items() if value is not None and body.get(name) is None
    }

    options = {"enable_thinking": switch, "clear_thinking": _first_of(bool, thinking.get("clear_thinking"))}
    options = {name: value for name, value in options.items() if value is not None}
    if options:
        body["chat_template_kwargs"] = options | _object_or_empty(body.get("chat_template_kwargs"))
    return body


def _as_boolean(value: Any) -> Any:
    """Read "true" and "false" as booleans, since settings often reach a client as text."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return value


def _object_or_empty(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _first_of(kind: type, *values: Any) -> Any:
    """Return the first value that has exactly this type, or None."""
    return next((value for value in values if type(value) is kind), None)

"""SGLang. It leaves the tools out of the prompt under `tool_choice: "none"`."""

from collections.abc import Sequence

from gateway.backends.dialects.generic import COMPLETIONS, Dialect, Route
from gateway.backends.replies.tokens import RequestedDetails
from gateway.jsontext import Json
from gateway.prompt.forcing.constraint import Constraint


class SGLang(Dialect):
    kind = owner = "sglang"
    health_path = None  # its /health generates a token
    reasoning_field = "reasoning_content"
    history_reasoning_fields = ("reasoning_content",)
    continues_messages = True
    takes_tags = takes_schemas = True
    returns_markers = True

    def ask_for_markup(self, body: Json, *, tools: bool, reasoning: bool) -> None:
        body["skip_special_tokens"] = False
        if tools and "tools" in body and body.get("tool_choice") != "none":
            body["tool_choice"] = "auto"

    def parses_forced_calls(self, *, parserless: bool, takes_over: bool) -> bool:
        return not takes_over

    def constrain(self, body: Json, constraint: Constraint) -> None:
        schema = {"type": "json_schema", "json_schema": {"name": "call", "schema": constraint.schema}}
        body["response_format"] = constraint.tag or schema

    def completion(self, body: Json, details: RequestedDetails, special_tokens: Sequence[str]) -> Route:
        body["skip_special_tokens"] = False
        if details.prompt_ids is not None or details.top_logprobs is not None:
            body["return_token_ids"] = True
        return COMPLETIONS

"""SGLang. It leaves the tools out of the prompt under `tool_choice: "none"`."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.backends.dialects.generic import Dialect, Fetch, ServedModel
from gateway.backends.replies.tokens import RequestedDetails, TokenReader
from gateway.jsontext import Json
from gateway.prompt.forcing.constraint import Constraint


class SGLang(Dialect):
    kind = owner = "sglang"
    health_path = None  # its /health generates a token
    reasoning_field = "reasoning_content"
    history_reasoning_fields = ("reasoning_content",)
    takes_tags = takes_schemas = True

    def describe(self, listed: Json, fetch: Fetch) -> ServedModel:
        return replace(super().describe(listed, fetch), returns_markers=lambda _: True)

    def ask_for_markup(self, body: Json, *, tools: bool, reasoning: bool) -> None:
        body["skip_special_tokens"] = False
        if tools and "tools" in body and body.get("tool_choice") != "none":
            body["tool_choice"] = "auto"

    def parses_forced_calls(self, *, parserless: bool, takes_over: bool) -> bool:
        return not takes_over

    def constrain(self, body: Json, constraint: Constraint) -> None:
        schema = {"type": "json_schema", "json_schema": {"name": "call", "schema": constraint.schema}}
        body["response_format"] = constraint.tag or schema

    def completion(
        self, body: Json, details: RequestedDetails, special_tokens: Sequence[str]
    ) -> tuple[str, type[TokenReader]]:
        body["skip_special_tokens"] = False
        if details.prompt_ids is not None or details.top_logprobs is not None:
            body["return_token_ids"] = True
        return "/v1/completions", TokenReader

"""Any OpenAI-compatible server, Ollama among them. The other dialects are differences from this one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from gateway.backends.replies.tokens import RequestedDetails, TokenReader
from gateway.errors import ApiError, bad_request
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.prompt.forcing.constraint import Constraint
from gateway.prompt.template import Render

Route = tuple[str, type[TokenReader]]  # a path that takes token ids, and what reads its replies
COMPLETIONS: Route = ("/v1/completions", TokenReader)


class Fetch(Protocol):
    """A blocking request: POST with a body, else GET. Raises BackendError unless the answer is a 200."""

    def __call__(self, path: str, body: Json | None = None) -> Any: ...


@dataclass(frozen=True)
class ServedModel:
    """What a backend can tell of one of its models."""

    name: str | None = None
    root: str | None = None  # the hub repo or folder that it was loaded from
    context_length: int | None = None
    template: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # `eos_token` and its like
    render: Render | None = None  # the backend's own rendering
    returns_markers: Callable[[Sequence[str]], bool] = lambda _: False  # on its chat route


class Dialect:
    kind = "generic"
    owner: str | None = "generic"
    lists_models = True
    health_path: str | None = None
    reasoning_field = "reasoning"
    history_reasoning_fields: tuple[str, ...] = ("reasoning", "reasoning_content")
    takes_tags = False
    takes_schemas = False
    returns_markers = False  # its chat route can leave control tokens in the text
    continues_messages = False  # its chat route takes `continue_final_message`
    budget_fields: tuple[str, ...] = ()  # in which its chat route takes a budget for reasoning
    counts_by_ids = False  # its chat route returns each choice's ids on request
    reusable_after_stream = True
    samples_one_choice = False  # in token mode; then each choice is a request of its own
    strips_special_tokens = False  # from the text of completions, whatever it is asked

    def describe(self, listed: Json, fetch: Fetch) -> ServedModel:
        """Find out about the model whose entry in `/v1/models` is `listed`."""
        length = listed.get("max_model_len")
        root = listed.get("root")
        return ServedModel(
            listed.get("id"),
            root if isinstance(root, str) else None,
            length if isinstance(length, int) else None,
            returns_markers=lambda _: self.returns_markers,
        )

    def chat_fields(self, conversation: Conversation) -> Json:
        fields: Json = {
            "messages": [self._renamed(m) if "reasoning" in m else m for m in conversation.messages]
        }
        if conversation.tools:
            fields["tools"] = conversation.tools
        return fields

    def ask_for_markup(self, body: Json, *, tools: bool, reasoning: bool) -> None:
        """Make the chat route render the tools, and leave in the text what turngate is to parse."""

    def finish_chat(self, body: Json, end_of_turn: Sequence[str]) -> None:
        """Last changes to a request for the chat route, once its constraint is in."""

    def lacks_parser(self, error: ApiError) -> bool:
        """Whether the refusal means that the request must be sent again with `tool_choice: "none"`."""
        return False

    def parses_forced_calls(self, *, parserless: bool, takes_over: bool) -> bool:
        """Whether the chat route is left to enforce `required` or a named tool by itself."""
        return True

    def constrain(self, body: Json, constraint: Constraint) -> None:
        """Put the constraint in the request. It is one that `takes_tags` and `takes_schemas` allow."""

    def completion(self, body: Json, details: RequestedDetails, special_tokens: Sequence[str]) -> Route:
        """Finish a request whose `prompt` is token ids. Returns where to send it."""
        if details.prompt_ids is not None:
            raise bad_request(
                "return_token_ids", f"a {self.kind} server does not return sampled ids", "unsupported"
            )
        return COMPLETIONS

    def _renamed(self, message: Json) -> Json:
        fields = {
            name: value for name, value in message.items() if name not in ("reasoning", "reasoning_content")
        }
        return fields | dict.fromkeys(self.history_reasoning_fields, message["reasoning"])

"""One choice under the server's own reply rules, with no policy."""

from gateway.errors import ApiError
from gateway.guard.choice import Choice, ReplyRules
from gateway.guard.rules.judge import Judge
from gateway.jsontext import Json
from gateway.parsing.engine import Syntax
from gateway.parsing.reading import Expectation
from gateway.prompt.clean import Conversation
from gateway.request import ChatRequest

Request = Json | ChatRequest


def read_request(request: Request) -> ChatRequest:
    try:
        return ChatRequest.read(request)
    except ApiError as error:
        raise ValueError(error.message) from None


class Output(Choice):
    def __init__(self, syntax: Syntax, expected: Expectation, request: ChatRequest) -> None:
        rules = ReplyRules.of(request)
        past = [message.get("tool_calls") for message in request.messages if isinstance(message, dict)]
        rules.earlier_calls = sum(len(calls) for calls in past if isinstance(calls, list))
        super().__init__(syntax, expected, rules, Judge((), Conversation([]), expected.tools, ""))
        self.reasoning: list[str] = []  # all of it, even where the request leaves it out
        self.on_reasoning = self.reasoning.append

    @property
    def reasoning_ended(self) -> bool:
        return self._parser is not None and self._parser.reasoning_ended

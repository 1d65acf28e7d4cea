"""One choice under the server's own reply rules, with no policy."""

from gateway.choice.choice import Choice
from gateway.errors import ApiError
from gateway.events import Content, Reasoning, Released
from gateway.guard.reply_rules import ReplyRules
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


class _Thoughts(list[str]):
    def watch(self, event: Reasoning | Content) -> None:
        if isinstance(event, Reasoning):
            self.append(event.text)


class Output:
    def __init__(
        self, syntax: Syntax, expected: Expectation, request: ChatRequest, *, mend: bool = False
    ) -> None:
        judge = Judge((), Conversation([]), expected.tools, "")
        rules = ReplyRules.of(request, syntax)
        rules.mends = mend
        choice = Choice(syntax, rules, judge, wants_calls=True)
        self.reasoning = _Thoughts()  # all of it, even where the request leaves it out
        self.attempt = choice.attempt(expected, [self.reasoning])
        self.feed = self.attempt.feed

    def finish(self, reason: str) -> list[Released]:
        return self.attempt.finish(reason).events

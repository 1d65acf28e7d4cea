"""The stage for a request whose JSON `response_format` was kept from the backend, to leave room for calls.

The output is a draft. If it has a call, or is an answer that fits the schema, it is delivered. Otherwise the
model is asked again, with the format.
"""

from gateway import jsontext
from gateway.events import CallBroken, CallEnd, Content, Parsed
from gateway.jsontext import Json
from gateway.policy.cel.validity import validator_for
from gateway.textbuffer import TextBuffer


class Draft:
    def __init__(self, schema: Json) -> None:
        self.text = TextBuffer()
        self._schema = schema
        self._has_call = False

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        """Hold the content back, and pass all else on."""
        passed: list[Parsed] = []
        for event in events:
            if isinstance(event, Content):
                self.text.append(event.text)
            else:
                self._has_call |= isinstance(event, CallEnd | CallBroken)
                passed.append(event)
        return passed

    def finish(self) -> list[Parsed] | None:
        """Return the content to deliver, or None if the model must answer again.

        Text beside a call is dropped, since clients decode all content of such a reply as JSON.
        """
        if self._has_call:
            return []
        text = self.text.getvalue()
        return [Content(text)] if self._fits(text) else None

    def _fits(self, text: str) -> bool:
        try:
            answer = jsontext.loads(text)
            return not validator_for(self._schema).problem(answer, mask=str)
        except ValueError:
            return False

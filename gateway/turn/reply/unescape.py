"""The stage that removes the escapes of special tokens from what the model has copied.

It follows the parser and the mender, so that a copied marker is never read as markup, and precedes policy.
"""

from msgspec import structs

from gateway import jsontext
from gateway.events import CallBroken, CallEnd, CallStart, Content, Parsed, Reasoning, Text
from gateway.jsontext import Json
from gateway.prompt.escapes import Escapes, StreamUnescaper
from gateway.prompt.special_tokens import change_key, change_strings
from gateway.textbuffer import append_joined

_STRAY_MARK = (
    "it holds `{stray}`. The `~` in a marker is only shown to you, and is not in the real text: "
    "copy the marker unchanged, or else leave the `~` out"
)
_NOT_DELIVERED = "\nA tool call was not run, because the model did not copy a special token's text exactly."


class Unescape:
    def __init__(self, escapes: Escapes) -> None:
        self._escapes = escapes
        self._texts = {kind: StreamUnescaper(self._escapes) for kind in (Reasoning, Content)}
        self._start = CallStart("")
        self._held: list[Parsed] = []  # from a refused call on: a second try looks only at the last events

    def feed(self, events: list[Parsed]) -> list[Parsed]:
        out: list[Parsed] = []
        for event in events:
            restored = self._restored(event)
            if self._held or (isinstance(event, CallEnd) and isinstance(restored[-1], CallBroken)):
                for each in restored:
                    append_joined(self._held, each)
            else:
                out += restored
        return out

    def finish(self) -> list[Parsed]:
        return self._held + self._flush(Reasoning, Content)

    def _restored(self, event: Parsed) -> list[Parsed]:
        if isinstance(event, Text):
            before = self._flush(Reasoning) if isinstance(event, Content) else []
            text = self._texts[type(event)].feed(event.text)
            return [*before, type(event)(text)] if text else before
        if isinstance(event, CallStart):
            self._start = event
            event = structs.replace(event, name=change_key(event.name, self._escapes.remove))
        elif isinstance(event, CallEnd):
            event = self._restored_call(event)
        elif isinstance(event, CallBroken):
            event = structs.replace(event, text=self._escapes.remove(event.text), escaped_text=event.text)
        return [*self._flush(Reasoning, Content), event]

    def _restored_call(self, end: CallEnd) -> CallEnd | CallBroken:
        """Restore the arguments. A call that would keep a `~` is malformed: it could corrupt a file."""
        arguments = change_strings(end.arguments, self._escapes.remove)
        stray = self._stray_mark(arguments)
        if stray is None:
            return CallEnd(arguments, end.extra)
        written = f"{self._start.name}({jsontext.dumps_arguments(end.arguments)})"
        problem = _STRAY_MARK.format(stray=stray)
        return CallBroken(self._start.name, "malformed", _NOT_DELIVERED, problem, escaped_text=written)

    def _stray_mark(self, arguments: Json) -> str | None:
        texts: list[str] = []

        def collect(text: str) -> str:
            texts.append(text)
            return text

        change_strings(arguments, collect)
        return self._escapes.stray_mark("\n".join(texts))

    def _flush(self, *kinds: type[Text]) -> list[Parsed]:
        return [kind(text) for kind in kinds if (text := self._texts[kind].finish())]

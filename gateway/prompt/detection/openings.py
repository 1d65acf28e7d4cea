"""How the chat route's prompt ends, rendered once for each setting of the thinking switches."""

from hashlib import sha256

from gateway import jsontext
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.prompt.detection.detect import opening
from gateway.prompt.template import Render

_MAX_ENTRIES = 256
_Key = tuple[bytes, bool]


class Openings:
    def __init__(self, render: Render, default_options: Json) -> None:
        self._render = render
        self._default_options = default_options
        self._known: dict[_Key, str | None] = {}

    def is_known(self, conversation: Conversation) -> bool:
        """Whether `find` will answer without rendering, which may mean waiting for the backend."""
        return _key(conversation) in self._known

    def find(self, conversation: Conversation) -> str | None:
        key = _key(conversation)
        try:
            return self._known[key]
        except KeyError:
            options = self._default_options | _switches(conversation)
        found = opening(self._render, options, after_tool_result=key[1])
        if len(self._known) >= _MAX_ENTRIES:
            self._known.clear()
        self._known[key] = found
        return found


def _switches(conversation: Conversation) -> Json:
    """Other options, such as a date, would make every request a new entry."""
    return {
        name: value for name, value in conversation.options.items() if "think" in name or "reason" in name
    }


def _key(conversation: Conversation) -> _Key:
    after_result = bool(conversation.messages) and conversation.messages[-1]["role"] == "tool"
    switches = sha256(jsontext.dumps(_switches(conversation))).digest() if conversation.options else b""
    return switches, after_result

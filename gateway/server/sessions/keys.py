"""The keys under which replies are stored: a hash of the conversation, and of the reply that the client got.

Clients reformat a reply when they send it back, so the hash leaves out everything that they change or drop.
"""

import json
from hashlib import sha256

from msgspec import structs

from gateway import jsontext
from gateway.api.chat.whole import ChatWhole
from gateway.jsontext import Json
from gateway.prompt.clean import clean
from gateway.turn.result import TurnResult
from gateway.turn.setup import TurnSetup


class ConversationHash:
    """The running hash of one request's conversation. Raises a 400 if the conversation is malformed."""

    def __init__(self, setup: TurnSetup, *scope: str) -> None:
        """`scope` identifies the caller. An entry stored in one scope is never found from another."""
        request = setup.request
        conversation = clean(request, setup.profile.settings.default_chat_template_kwargs)
        self.messages = conversation.messages
        self.keys: dict[int, bytes] = {}  # the key of each assistant message, by position
        # The masking policies are hashed too: restored token ids hold the prompt as it was masked then.
        masks = [policy.hash for policy in setup.policies if policy.masks_requests]
        options = sorted(conversation.options.items())
        start = [scope, masks, request.model, conversation.tools, options, request.documents]
        self._hash = sha256(jsontext.dumps(start))
        prefill_at = _prefill_position(self.messages) if request.continue_final_message else None
        self._before_prefill = None
        for position, message in enumerate(self.messages):
            if position == prefill_at:
                self._before_prefill = self._hash.copy()
            self._hash.update(_canonical_message(message))
            if message["role"] == "assistant":
                self.keys[position] = self._hash.digest()

    @property
    def request_key(self) -> bytes:
        return self._hash.digest()

    def key_after(self, reply: Json) -> bytes:
        """Return the key that `reply` will have when the client sends it back."""
        longer = self._hash.copy()
        longer.update(_canonical_message(reply))
        return longer.digest()

    def keys_after(self, reply: Json) -> list[bytes]:
        """Return every key that `reply` may come back under, since a client may join it to its prefill."""
        if self._before_prefill is None:
            return [self.key_after(reply)]
        whole_text = self.messages[-1]["content"] + (reply["content"] or "")
        joined = self._before_prefill.copy()
        joined.update(_canonical_message(reply | {"content": whole_text}))
        return [self.key_after(reply), joined.digest()]


def delivered_messages(turn: TurnResult) -> list[Json]:
    """Return each choice as the chat message that the client got."""
    reply = ChatWhole()
    if turn.head:
        reply.open(structs.replace(turn.head, reasoning_fields=("reasoning",)))
    for index, choice in enumerate(turn.choices):
        reply.write(index, list(choice.delivered))
    return [choice["message"] for choice in reply.reply(None)["choices"]]


def _prefill_position(messages: list[Json]) -> int | None:
    """Return the position of the last message, if it is an assistant message with only text."""
    last = messages[-1]
    is_text = isinstance(last["content"], str) and "tool_calls" not in last
    return len(messages) - 1 if last["role"] == "assistant" and is_text else None


def _canonical_message(message: Json) -> bytes:
    content = message["content"] or ""
    if message["role"] != "assistant":
        return jsontext.dumps([message["role"], content, message.get("tool_call_id"), message.get("name")])
    calls = [
        [call["id"], call["function"]["name"], _canonical_arguments(call["function"]["arguments"])]
        for call in message.get("tool_calls", ())
    ]
    if isinstance(content, str):
        content = content.strip()
    return jsontext.dumps(["assistant", content, calls])


def _canonical_arguments(arguments: str) -> str:
    try:
        return _SORTED.encode(_NUMBERS_BY_VALUE.decode(arguments))
    except RecursionError:  # deeper than any call that turngate delivers
        return arguments


def _number(text: str) -> float | int:
    """Parse a float, and return a whole number as an int: JavaScript sends `1.0` back as `1`."""
    number = float(text)
    return int(number) if number.is_integer() else number


_NUMBERS_BY_VALUE = json.JSONDecoder(parse_float=_number)
_SORTED = json.JSONEncoder(sort_keys=True)

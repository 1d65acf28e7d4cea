"""Replies of a backend's chat route."""

from gateway.backends.replies.reader import Piece, ReplyReader, checked
from gateway.jsontext import Json

_CHOICE_FIELDS = frozenset({"index", "delta", "message", "finish_reason"})
_MESSAGE_FIELDS = frozenset(
    {"role", "content", "reasoning", "reasoning_content", "tool_calls", "function_call"}
)


class ChatReader(ReplyReader):
    def pieces(self, choices: list[Json], unknown: Json, *, streamed: bool) -> list[Piece]:
        return [self._piece(choice, unknown, streamed) for choice in choices]

    def text_place(self, choice: Json, piece: Piece) -> tuple[Json, str] | None:
        delta = choice.get("delta") or {}
        keys = [key for key in ("content", "reasoning", "reasoning_content") if delta.get(key)]
        return (delta, keys[0]) if len(keys) == 1 else None

    def _piece(self, choice: Json, unknown: Json, streamed: bool) -> Piece:
        message = (choice.get("delta") or {}) if streamed else choice["message"]
        reasoning = message.get("reasoning") or message.get("reasoning_content")
        if reasoning is None:
            reasoning = message.get("reasoning")
        piece = Piece(
            checked(choice.get("index", 0), int),
            checked(message.get("content") or "", str),
            checked(reasoning, str | None),
            _calls(message, streamed),
            checked(choice.get("finish_reason") or None, str | None),
        )
        if isinstance(choice.get("token_ids"), list):
            self.token_counts[piece.index] = self.token_counts.get(piece.index, 0) + len(choice["token_ids"])
        if unknown:
            self._carry(piece, "reply", unknown, streamed)
        if not _CHOICE_FIELDS.issuperset(choice):
            self._carry(
                piece, "choice", {k: v for k, v in choice.items() if k not in _CHOICE_FIELDS}, streamed
            )
        if not _MESSAGE_FIELDS.issuperset(message):
            self._carry(
                piece, "message", {k: v for k, v in message.items() if k not in _MESSAGE_FIELDS}, streamed
            )
        return piece


def _calls(message: Json, streamed: bool) -> list[Json] | None:
    calls = message.get("tool_calls") or []
    if message.get("function_call") and not calls:
        calls = [{"function": message["function_call"]}]
    for call in checked(calls, list):
        checked(call.get("id"), str | None)
        checked(call.get("index"), int | None)
        checked((call.get("function") or {}).get("name"), str | None)
    if not streamed:
        calls = [call | {"index": position} for position, call in enumerate(calls)]
    return calls or None

"""A streamed response. Events and items are numbered with no gap; the last event holds the whole reply."""

import sys
from typing import Any

from gateway import jsontext
from gateway.api.responses.items import Item
from gateway.api.responses.request import ReplyForm
from gateway.api.responses.whole import ResponseWhole
from gateway.errors import ApiError
from gateway.events import Released
from gateway.jsontext import Json
from gateway.usage import Usage

# The family of events that carries each kind of item's text.
_TEXT_EVENTS = {
    "reasoning": "response.reasoning_text",
    "message": "response.output_text",
    "function_call": "response.function_call_arguments",
    "custom_tool_call": "response.custom_tool_call_input",
}


class ResponseStream(ResponseWhole):
    def __init__(self, form: ReplyForm, max_held: int = sys.maxsize) -> None:
        super().__init__(form, max_held)
        self._sequence = -1
        self._unsent: list[bytes] = []
        # Nearly every event is one piece of text, so all else in it is built once for each item.
        self._text_delta = b""

    def write(self, index: int, events: list[Released]) -> bytes:
        if len(events) == 1 and type(events[0]) is self._text_type:
            text = events[0].text  # type: ignore[union-attr]
            self._room -= self._text_item.text.write(text)  # type: ignore[union-attr]
            if self._room < 0:
                raise self._too_long()
            self._sequence = sequence = self._sequence + 1
            return self._text_delta % (jsontext.dumps(text), sequence)
        self._announce()
        super().write(index, events)
        return self._take()

    def close(self, usage: Usage | None) -> bytes:
        self._announce()
        response = self._finished(usage)
        self._emit(f"response.{response['status']}", response=response)
        return self._take()

    def fail(self, error: ApiError) -> bytes:
        """Clients raise on the nested `error`; Codex reads only `response.failed`, which offers no call."""
        self._announce()
        nested = error.body()
        self._emit("error", code=error.code, message=error.message, param=error.param, **nested)
        code = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(error.status, "server_error")
        response = self._response("failed", [item for item in self._items if item.has_part])
        self._emit("response.failed", response=response | {"error": {"code": code, "message": error.message}})
        return self._take()

    def keepalive(self) -> bytes:
        """Codex's idle timer ignores comments. Node takes this event for the state so far, so it is that."""
        if not self._announce():
            self._emit("response.in_progress", response=self._response("in_progress", self._items))
        return self._take()

    def _announce(self) -> bool:
        if self._sequence >= 0:
            return False
        response = self._response("in_progress", [])
        self._emit("response.created", response=response)
        self._emit("response.in_progress", response=response)
        return True

    def _begin(self, fields: Json) -> Item:
        item = super()._begin(fields)
        empty = item.as_json()
        if item.has_part:
            empty["content"] = []
        self._emit("response.output_item.added", output_index=item.index, item=empty)
        if item.has_part:
            self._emit("response.content_part.added", **_place(item), part=item.part())
            delta = _framed(f"{_TEXT_EVENTS[item.kind]}.delta", _text_place(item))
            self._text_delta = delta.removesuffix(b"}\n\n") + b',"delta":%b,"sequence_number":%d}\n\n'
        return item

    def _extend(self, item: Item, text: str) -> None:
        super()._extend(item, text)
        self._emit(f"{_TEXT_EVENTS[item.kind]}.delta", **_text_place(item), delta=text)

    def _end(self, item: Item, status: str) -> None:
        super()._end(item, status)
        if item.kind in _TEXT_EVENTS:
            whole = {item.text_field or "text": item.text.getvalue()}
            self._emit(f"{_TEXT_EVENTS[item.kind]}.done", **_text_place(item), **whole)
        if item.has_part:
            self._emit("response.content_part.done", **_place(item), part=item.part())
        self._emit("response.output_item.done", output_index=item.index, item=item.as_json())

    def _emit(self, kind: str, /, **fields: Any) -> None:
        self._sequence += 1
        self._unsent.append(_framed(kind, fields | {"sequence_number": self._sequence}))

    def _take(self) -> bytes:
        data, self._unsent = b"".join(self._unsent), []
        return data


def _framed(kind: str, fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), jsontext.dumps({"type": kind, **fields}))


def _place(item: Item) -> Json:
    place = {"item_id": item.id, "output_index": item.index}
    return place | {"content_index": 0} if item.has_part else place


def _text_place(item: Item) -> Json:
    return _place(item) | {"logprobs": item.logprobs} if item.kind == "message" else _place(item)

"""Folds a reply's events into a response. A stream is this same fold, with each step announced."""

import sys
import time

from gateway import jsontext
from gateway.api.notice import notice
from gateway.api.responses.items import Item, new_id
from gateway.api.responses.request import ReplyForm
from gateway.api.responses.tools import Tool
from gateway.api.wire import ReplyHead
from gateway.errors import ApiError
from gateway.events import Call, CallArguments, CallStart, Content, Extra, Finish, Reasoning, Released
from gateway.jsontext import Json
from gateway.usage import Usage

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter", "abort": None}
_TEXT_ITEMS: dict[type, Json] = {
    Reasoning: {"type": "reasoning", "summary": []},
    Content: {"type": "message", "role": "assistant"},
}
_ITEM_SIZE = 256  # what an item counts for besides its text


class ResponseWhole:
    def __init__(self, form: ReplyForm, max_held: int = sys.maxsize) -> None:
        self._form = form
        self._head: Json = {"id": new_id("resp"), "created_at": int(time.time()), "model": form.model}
        self._items: list[Item] = []
        self._extras: Json = {}
        self._finish = Finish("stop")
        self._max_held = self._room = max_held

        self._text_item: Item | None = None  # the reasoning or message that is being written
        self._text_type: type | None = None  # the event that goes on with it
        # Under --stream-arguments. A function call goes out as it is written; other kinds need it all.
        self._live_call: Item | None = None
        self._waiting_call: tuple[CallStart, list[str]] | None = None

    def open(self, head: ReplyHead) -> None:
        self._head["model"] = head.model

    def write(self, index: int, events: list[Released]) -> bytes:
        # Counted first, so that no item is left half announced.
        self._room -= sum(map(self._size, events))
        if self._room < 0:
            raise self._too_long()
        if self._text_type is Content and any(isinstance(event, Finish) for event in events):
            events = _message_first(events)
        for event in events:
            match event:
                case Reasoning() | Content():
                    self._add_text(event)
                case Call():
                    self._add_call(event)
                case CallStart():
                    self._start_call(event)
                case CallArguments():
                    self._add_arguments(event.text)
                case Extra():
                    event.merge_into(self._extras)
                case Finish():
                    self._end_reply(event)
        return b""

    def close(self, usage: Usage | None) -> bytes:
        return jsontext.dumps(self._finished(usage))

    def fail(self, error: ApiError) -> bytes:
        return jsontext.dumps(error.body())

    def keepalive(self) -> bytes:
        return b""

    def _begin(self, fields: Json) -> Item:
        self._room -= _ITEM_SIZE
        self._items.append(Item(len(self._items), fields, packs_reasoning=self._form.packs_reasoning))
        return self._items[-1]

    def _extend(self, item: Item, text: str) -> None:
        item.text.write(text)

    def _end(self, item: Item, status: str) -> None:
        item.status = status

    def _add_text(self, event: Reasoning | Content) -> None:
        if not event.text:
            return
        if self._text_item is None or self._text_type is not type(event):
            self._end_text()
            if self._call_is_whole():
                self._end_call()
            self._text_item, self._text_type = self._begin(_TEXT_ITEMS[type(event)]), type(event)
        self._extend(self._text_item, event.text)

    def _end_text(self, status: str = "completed") -> None:
        if self._text_item:
            self._end(self._text_item, status)
        self._text_item = self._text_type = None

    def _tool(self, name: str) -> Tool:
        return self._form.tools.get(name) or Tool("function", name)

    def _add_call(self, call: Call) -> None:
        self._end_text()
        fields = self._tool(call.name).call(call.arguments) | {"call_id": call.id}
        # A backend's own fields must not change which tool is called.
        item = self._begin({name: call.extra[name] for name in call.extra if name != "namespace"} | fields)
        if item.text_field:
            self._extend(item, fields[item.text_field])
        self._end(item, "completed")

    def _start_call(self, start: CallStart) -> None:
        self._end_call()
        self._end_text()
        tool = self._tool(start.name)
        if tool.kind == "function":
            self._live_call = self._begin(tool.function_call("") | {"call_id": start.id})
        else:
            self._waiting_call = (start, [])

    def _add_arguments(self, text: str) -> None:
        if self._live_call:
            self._extend(self._live_call, text)
        elif self._waiting_call:
            self._waiting_call[1].append(text)

    def _call_is_whole(self) -> bool:
        """A backend that parses may send text before the last of a call's arguments."""
        call = self._live_call
        return bool(
            call and call is self._items[-1] and jsontext.loads_object(call.text.getvalue()) is not None
        )

    def _end_call(self) -> None:
        live, waiting = self._live_call, self._waiting_call
        self._live_call = self._waiting_call = None
        if live:
            self._end(live, "completed")
        elif waiting:
            start, pieces = waiting
            self._add_call(Call(start.id or "", start.name, "".join(pieces)))

    def _end_reply(self, finish: Finish) -> None:
        self._finish = finish
        self._end_call()
        if not self._items:
            self._text_item = self._begin(_TEXT_ITEMS[Content])
        if self._text_item and self._text_item.kind == "message":
            self._text_item.logprobs = _logprobs(self._extras.pop("logprobs", None))
        self._end_text("incomplete" if finish.reason in _INCOMPLETE else "completed")

    def _size(self, event: Released) -> int:
        match event:
            case Reasoning() | Content() | CallArguments():
                return len(event.text)
            case Call():
                return len(event.name) + len(event.arguments)
            case CallStart():
                return len(event.name)
            case Extra() if event.level != "reply" or not event.fields.keys() <= self._extras.keys():
                return len(jsontext.dumps(event.fields))
        return 0

    def _too_long(self) -> ApiError:
        message = f"The reply is longer than the {self._max_held} bytes that it may be (--max-held-bytes)."
        return ApiError(502, message, code="held_limit_exceeded")

    def _response(self, status: str, items: list[Item]) -> Json:
        output = [item.as_json() for item in items]
        state = {"status": status, "error": None, "incomplete_details": None, "output": output, "usage": None}
        return self._head | {"object": "response"} | self._form.echoed | state

    def _finished(self, usage: Usage | None) -> Json:
        reason = self._finish.reason
        response = self._response("incomplete" if reason in _INCOMPLETE else "completed", self._items)
        if reason in _INCOMPLETE:
            response["incomplete_details"] = {"reason": _INCOMPLETE[reason]}
        if usage is not None:
            response["usage"] = _usage(usage)
        response |= notice({0: self._finish}, numbered=False)
        for name, value in self._extras.items():
            if value is not None:
                response.setdefault(name, value)
        return response


def _message_first(events: list[Released]) -> list[Released]:
    """A mask may hold the end of the reasoning until the finish. That must not cut the message in two."""
    if any(isinstance(event, CallStart | CallArguments) for event in events):
        return events
    return sorted(events, key=lambda event: not isinstance(event, Content))


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.total,
    }


def _logprobs(chat_logprobs: object) -> list[Json]:
    entries = chat_logprobs.get("content") if isinstance(chat_logprobs, dict) else None
    return [
        _with_bytes(entry) | {"top_logprobs": [_with_bytes(top) for top in entry.get("top_logprobs") or ()]}
        for entry in entries or ()
    ]


def _with_bytes(entry: Json) -> Json:
    return entry | {"bytes": entry.get("bytes") or []}

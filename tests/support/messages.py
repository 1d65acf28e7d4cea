"""A Messages client that holds every reply to the `anthropic` package's types and to the order of events."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(RawMessageStreamEvent)
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}
USER = {"role": "user", "content": "Go on."}


def events_in(data):
    events = []
    for block in data.removesuffix("\n\n").split("\n\n"):
        name, payload = block.split("\n")
        events.append(json.loads(payload.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
        if name != "event: error":
            _EVENT.validate_python(events[-1])
    return events


def final_message(events):
    """What the events add up to. Blocks must follow one another, numbered with no gap."""
    start, *middle, last, stop = events
    assert (start["type"], last["type"], stop["type"]) == ("message_start", "message_delta", "message_stop")
    content, block = [], None
    for event in middle:
        assert event["index"] == len(content)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            kind, field = _DELTAS[event["delta"]["type"]]
            assert block["type"] == kind
            block[field] = block.get(field, "") + event["delta"][field]
        else:
            if block["type"] == "tool_use":
                block["input"] = json.loads(block.pop("partial_json"))
            content.append(block)
            block = None
    assert block is None
    others = {name: value for name, value in last.items() if name not in ("type", "delta")}
    return start["message"] | {"content": content} | last["delta"] | others


def outline(message):
    fields = {"text": "text", "thinking": "thinking", "tool_use": "input"}
    return [(block["type"], block[fields[block["type"]]]) for block in message["content"]]


def without_ids(message):
    return message | {"id": None, "content": [block | {"id": None} for block in message["content"]]}


async def post(gateway, headers=None, **fields):
    body = {"model": "m", "max_tokens": 100, "messages": [USER], **fields}
    return await gateway.post(body, "/v1/messages?beta=true", headers)


async def create(gateway, **fields):
    reply = await post(gateway, **fields)
    assert reply.status == 200, reply.text
    message = final_message(events_in(reply.text)) if fields.get("stream") else reply.events[0]
    Message.model_validate(message)
    return message


async def both(gateway, **fields):
    """The message that a whole and a streamed reply agree on."""
    whole = await create(gateway, **fields | {"stream": False})
    assert without_ids(whole) == without_ids(await create(gateway, **fields | {"stream": True}))
    return whole

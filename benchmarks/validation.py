"""Why requests are checked in two ways. Run from the project's root: `python -m benchmarks.validation`.

A format reads its nested items with `Fields`, and pydantic checks the flat `ChatRequest`. This does each
job in both ways. The models for items are the least that could do: three of the kinds, and few fields.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from benchmarks.policy import microseconds
from gateway import jsontext
from gateway.api.fields import Fields
from gateway.api.responses import decode
from gateway.request import ChatRequest


class Checked(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")


class TextPart(Checked):
    text: str


class MessageItem(Checked):
    type: Literal["message"]
    role: str
    content: list[TextPart]


class CallItem(Checked):
    type: Literal["function_call"]
    call_id: str
    name: str


class OutputItem(Checked):
    type: Literal["function_call_output"]
    call_id: str
    output: str


class ResponsesBody(Checked):
    input: list[Annotated[MessageItem | CallItem | OutputItem, Field(discriminator="type")]]


def items_by_fields(body):
    for item in Fields(body).each("input"):
        kind = item.required("type", str)
        if kind == "message":
            item.required("role", str)
            for part in item.each("content"):
                part.required("text", str)
        else:
            item.required("call_id", str)
            item.required("name" if kind == "function_call" else "output", str)


def request_by_fields(chat):
    fields = Fields(chat)
    return ChatRequest.model_construct(**{name: fields.optional(name, type(chat[name])) for name in chat})


def compare(turns):
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go on."}]}
    call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": '{"path": "a"}'}
    result = {"type": "function_call_output", "call_id": "a", "output": "word " * 355}
    items = [said, *[said | {"role": "assistant"}, call, result] * turns]
    text = jsontext.dumps({"model": "m", "stream": True, "max_output_tokens": 512, "input": items})
    body = jsontext.loads(text)
    chat = decode(body)[0].given()
    jobs = {
        "items": (lambda: items_by_fields(body), lambda: ResponsesBody.model_validate(body)),
        "ChatRequest": (lambda: request_by_fields(chat), lambda: ChatRequest.read(chat)),
    }
    for job, ways in jobs.items():
        fields, pydantic = map(microseconds, ways)
        figures = f"Fields {fields:7.1f} µs  pydantic {pydantic:7.1f} µs  ({pydantic / fields:.2f} times)"
        print(f"{len(text):7} bytes  {job:12} {figures}")


if __name__ == "__main__":
    compare(turns=0)
    compare(turns=200)

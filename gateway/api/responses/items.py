"""The items of a response's output, while they are written."""

import random
from io import StringIO

from gateway.api.responses.reasoning import packed
from gateway.jsontext import Json

_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_TEXT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}


def new_id(prefix: str) -> str:
    return f"{prefix}_{random.getrandbits(128):032x}"


class Item:
    def __init__(self, index: int, fields: Json, *, packs_reasoning: bool = False) -> None:
        self.index = index
        self.kind: str = fields["type"]
        self.id = new_id(_ID_PREFIXES.get(self.kind, "tc"))
        self.status = "in_progress"
        self.text = StringIO()
        self.text_field = _TEXT_FIELDS.get(self.kind)  # where a call has its text
        self.logprobs: list[Json] = []
        self._fields = fields
        self._packs_reasoning = packs_reasoning

    @property
    def has_part(self) -> bool:
        return self.kind in ("reasoning", "message")

    def part(self) -> Json:
        text = self.text.getvalue()
        if self.kind == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self.logprobs}

    def as_json(self) -> Json:
        item = self._fields | {"id": self.id, "status": self.status}
        if self.has_part:
            item["content"] = [self.part()]
        elif self.text_field:
            item[self.text_field] = self.text.getvalue()
        if self.kind == "reasoning" and self._packs_reasoning and self.status != "in_progress":
            item["encrypted_content"] = packed(self.text.getvalue())
        return item

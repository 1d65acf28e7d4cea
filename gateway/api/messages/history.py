"""`system` and `messages` become chat messages.

Nothing that a client varies between requests reaches them, so the backend's prefix cache keeps hitting.
"""

import re
from collections import Counter

from gateway.api.fields import Fields
from gateway.api.translation import NO_FILES, PastReply, as_messages, text_or_parts
from gateway.errors import ApiError
from gateway.jsontext import Json

_ROLES = ("user", "assistant", "system")
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")  # Claude Code's; it differs between runs


class MessageHistory:
    def __init__(self, repairs: Counter[str]) -> None:
        self.call_ids: set[str] = set()
        self.named_tools: list[str] = []  # those that were referred to or called, in order
        self.effort: str | None = None  # the latest that a message sets
        self._repairs = repairs
        self._turns: list[Json | PastReply] = []

    def read(self, body: Fields) -> list[Json]:
        self._add_system(_blocks(body, "system"))
        if not body.required("messages", list):
            raise body.error("messages", "must be a list of at least one message")
        for message in body.each("messages"):
            self._add(message)
        return as_messages(self._turns)

    def _add(self, message: Fields) -> None:
        role = message.values.get("role")
        if role not in _ROLES:
            raise message.error("role", f"must be one of {', '.join(_ROLES)}")
        if message.values.get("tool_calls"):
            raise message.error("tool_calls", "belongs to Chat Completions; send `tool_use` blocks")
        if role == "system":
            self.effort = message.inner("output_config").optional("effort", str) or self.effort
            self._add_system(_blocks(message, "content"))
        elif message.values.get("content") is None:
            raise message.error("content", "must be a string or a list of blocks")
        elif role == "user":
            self._add_user(_blocks(message, "content"))
        else:
            self._add_assistant(_blocks(message, "content"))

    def _add_system(self, blocks: list[Fields]) -> None:
        for block in blocks:
            if block.values.get("type") != "text":
                raise _unsupported(block, "a system message")
        texts = [_BILLING_LINE.sub("", block.required("text", str)) for block in blocks]
        if any(texts):
            self._turns.append({"role": "system", "content": "\n".join(filter(None, texts))})

    def _add_user(self, blocks: list[Fields]) -> None:
        """Add each result as a message, and then the rest: nothing may stand between a call and a result."""
        others = []
        for block in blocks:
            if block.values.get("type") == "tool_result":
                self._add_result(block)
            else:
                others.append(block)
        content = text_or_parts(self._parts(others))
        if content or len(others) == len(blocks):
            self._turns.append({"role": "user", "content": content})

    def _add_result(self, block: Fields) -> None:
        call_id = block.required("tool_use_id", str)
        content = text_or_parts(self._parts(_blocks(block, "content")))
        if block.optional("is_error", bool) and not content:
            content = "The tool failed."
        self.call_ids.add(call_id)
        self._turns.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _add_assistant(self, blocks: list[Fields]) -> None:
        """Add the blocks to the assistant's turn, which several messages in a row may make up."""
        reply = self._turns[-1] if self._turns else None
        if not isinstance(reply, PastReply):
            reply = PastReply()
            self._turns.append(reply)
        for block in blocks:
            kind = block.required("type", str)
            if kind == "text":
                reply.content.append(block.required("text", str))
            elif kind == "thinking":
                reply.reasoning.append(block.required("thinking", str))
            elif kind == "tool_use":
                reply.calls.append(self._call(block))
            elif kind == "redacted_thinking":
                self._repairs["reasoning_not_sent"] += 1
            elif kind.endswith(("_tool_use", "_tool_result")):
                self._repairs["hosted_item"] += 1
            else:
                raise _unsupported(block, "an assistant message")

    def _call(self, block: Fields) -> Json:
        call_id = block.required("id", str)
        function = {"name": block.required("name", str), "arguments": block.required("input", dict)}
        self.call_ids.add(call_id)
        self.named_tools.append(block.values["name"])
        return {"id": call_id, "type": "function", "function": function}

    def _parts(self, blocks: list[Fields]) -> list[Json]:
        parts: list[Json] = []
        for block in blocks:
            kind = block.required("type", str)
            if kind == "text":
                parts += _texts(block.required("text", str))
            elif kind == "image":
                parts.append({"type": "image_url", "image_url": {"url": _image_url(block.inner("source"))}})
            elif kind == "document":
                parts += _texts(block.optional("title", str), block.optional("context", str))
                parts += self._document(block.inner("source"))
            elif kind == "search_result":
                parts += _texts(block.optional("title", str), block.optional("source", str))
                parts += self._parts(_blocks(block, "content"))
            elif kind == "tool_reference":
                self.named_tools.append(block.required("tool_name", str))
                parts += _texts(f"The tool {self.named_tools[-1]} can now be called.")
            else:
                raise _unsupported(block, "a user message or a result")
        return parts

    def _document(self, source: Fields) -> list[Json]:
        kind = source.required("type", str)
        if kind == "text":
            return _texts(source.required("data", str))
        if kind == "content":
            return self._parts(_blocks(source, "content"))
        return [{"type": "file", "file": {"file_data": _data_url(source)}}]


def _blocks(holder: Fields, name: str) -> list[Fields]:
    """List the blocks of a field that may be absent. A string is one text block."""
    content = holder.values.get(name)
    if isinstance(content, str):
        return [Fields({"type": "text", "text": content})]
    if not isinstance(content, list | None):
        raise holder.error(name, "must be a string or a list of blocks")
    return list(holder.each(name))


def _texts(*texts: str | None) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts if text]


def _image_url(source: Fields) -> str:
    return source.required("url", str) if source.values.get("type") == "url" else _data_url(source)


def _data_url(source: Fields) -> str:
    if source.required("type", str) != "base64":
        raise source.error("type", NO_FILES, "unsupported")
    return f"data:{source.required('media_type', str)};base64,{source.required('data', str)}"


def _unsupported(block: Fields, place: str) -> ApiError:
    problem = f"blocks of type {block.required('type', str)!r} are not supported in {place}"
    return block.error("type", problem, "unsupported")

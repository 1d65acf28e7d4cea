"""A scripted model server on a real socket, for exact outputs and faults."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from gateway.prompt.clean import Conversation
from gateway.prompt.template import ChatTemplate, TemplateError
from tests.support.models import TEMPLATE

HEAD = {"id": "chatcmpl-1", "created": 1790000000, "model": "m"}
DONE = b"data: [DONE]\n\n"


def sse(payload):
    return f"data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()


def chunk(delta, finish_reason=None, index=0, **fields):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason, **fields}
    return sse({**HEAD, "object": "chat.completion.chunk", "choices": [choice]})


def text_chunk(text, finish_reason=None, index=0, **fields):
    """A chunk of `/v1/completions`."""
    choice = {"index": index, "text": text, "finish_reason": finish_reason, **fields}
    return sse({**HEAD, "object": "text_completion", "choices": [choice]})


async def open_stream(request, **headers):
    response = web.StreamResponse(headers={"content-type": "text/event-stream", **headers})
    await response.prepare(request)
    return response


@dataclass
class Output:
    """What the model says for one choice. `reasoning` and `calls` play a backend that has parsers."""

    text: str = ""
    finish: str = "stop"
    reasoning: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments as text)
    fields: dict = field(default_factory=dict)  # more of the choice; in a stream, on its last chunk
    piece_size: int = 3

    def pieces(self, text):
        return [text[at : at + self.piece_size] for at in range(0, len(text), self.piece_size)]

    def message(self):
        message = {"role": "assistant", "content": self.text or None}
        if self.reasoning:
            message["reasoning"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": text}}
                for number, (name, text) in enumerate(self.calls)
            ]
        return message

    def chat_events(self, index):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning": piece} for piece in self.pieces(self.reasoning)]
        deltas += [{"content": piece} for piece in self.pieces(self.text)]
        for number, (name, text) in enumerate(self.calls):
            parts = [{"id": f"call_{number}", "type": "function", "function": {"name": name}}]
            parts += [{"function": {"arguments": piece}} for piece in self.pieces(text)]
            deltas += [{"tool_calls": [{"index": number, **part}]} for part in parts]
        return [
            *(chunk(delta, index=index) for delta in deltas),
            chunk({}, self.finish, index, **self.fields),
        ]

    def text_events(self, index):
        events = [text_chunk(piece, index=index) for piece in self.pieces(self.text)]
        return [*events, text_chunk("", self.finish, index, **self.fields)]


class Backend:
    """Answers each request with the next of `script`, and the last one from then on.

    An entry is text, an `Output`, a list of those (one a choice), or an `async def (request, body)`.
    """

    def __init__(self, owner="vllm"):
        self.owner = owner
        self.models = ["m"]
        self.context_length = 100_000
        self.script = ["Hello."]
        self.usage = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
        self.key = None
        self.routes = {}  # other paths, as `async def (request)`
        self.requests = []  # the bodies sent to the two generating routes
        self.seen = []  # every request
        self.url = ""
        self._runner = None

    def say(self, *script):
        self.script = list(script)

    async def start(self):
        """After `stop`, on the same port."""
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None), shutdown_timeout=0.01
        )
        await self._runner.setup()
        port = int(self.url.rpartition(":")[2] or 0)
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self):
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def _handle(self, request):
        self.seen.append(request)
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        if request.path in self.routes:
            return await self.routes[request.path](request)
        if request.path in ("/v1/models", "/health"):
            entry = {"object": "model", "owned_by": self.owner, "max_model_len": self.context_length}
            return web.json_response(
                {"object": "list", "data": [{"id": name, **entry} for name in self.models]}
            )
        if request.path in ("/v1/chat/completions", "/v1/completions"):
            return await self._generate(request, json.loads(await request.content.read()))
        return web.json_response({"detail": "Not Found"}, status=404)

    async def _generate(self, request, body):
        self.requests.append(body)
        entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if callable(entry):
            return await entry(request, body)
        return await self.answer(request, body, entry)

    async def answer(self, request, body, entry):
        outputs = [
            Output(o) if isinstance(o, str) else o for o in (entry if isinstance(entry, list) else [entry])
        ]
        is_chat = "messages" in body
        if not body.get("stream"):
            said = [{"message": o.message()} if is_chat else {"text": o.text} for o in outputs]
            choices = [
                {"index": index, **said[index], "finish_reason": output.finish, **output.fields}
                for index, output in enumerate(outputs)
            ]
            return web.json_response(
                {**HEAD, "object": "chat.completion", "choices": choices, "usage": self.usage}
            )
        response = await open_stream(request)
        queues = [
            o.chat_events(index) if is_chat else o.text_events(index) for index, o in enumerate(outputs)
        ]
        for step in range(max(map(len, queues))):
            await response.write(b"".join(events[step] for events in queues if step < len(events)))
            await asyncio.sleep(0)
        if (body.get("stream_options") or {}).get("include_usage"):
            await response.write(sse({**HEAD, "choices": [], "usage": self.usage}))
        await response.write(DONE)
        return response


def answers(body, status=200):
    """A route, or an entry of the script, that always gives this JSON."""

    async def answer(*_):
        return web.json_response(body, status=status)

    return answer


def renders(backend, **own_options):
    """Give the backend vLLM's way of showing a prompt, with code points for tokens."""

    async def tokenize(request):
        body = await request.json()
        messages = [
            m | {"reasoning_content": m.get("reasoning") or m.get("reasoning_content")}
            for m in body["messages"]
        ]
        conversation = Conversation(
            messages, body.get("tools", []), own_options | body["chat_template_kwargs"]
        )
        try:
            text = ChatTemplate(TEMPLATE).render(
                conversation, add_generation_prompt=body["add_generation_prompt"]
            )
        except TemplateError as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        return web.json_response({"tokens": list(map(ord, text))})

    async def detokenize(request):
        return web.json_response({"prompt": "".join(map(chr, (await request.json())["tokens"]))})

    backend.routes |= {"/tokenize": tokenize, "/detokenize": detokenize}


@asynccontextmanager
async def scripted_backend(owner="vllm"):
    backend = Backend(owner)
    await backend.start()
    try:
        yield backend
    finally:
        await backend.stop()

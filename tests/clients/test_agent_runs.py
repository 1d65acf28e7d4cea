"""What the real agents send beside a conversation: a session id, and an output limit."""

import json

import pytest
from aiohttp import web

from tests.support.gateway import eventually, gateway_process, hermes

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("agent", ["claude_code", "codex", "opencode"])
async def test_a_denial_can_be_traced_to_its_run(agents, backend, write_policy, tmp_path, agent):
    async def call_any_tool(request, body):
        return await backend.answer(request, body, hermes(body["tools"][0]["function"]["name"]))

    backend.say(call_any_tool)
    log = tmp_path / "log"  # a file, since the agents write to stderr too
    flags = ["--tool-call-parser", "hermes", "--policy", write_policy({"name": "no", "action": "deny"})]
    async with gateway_process("--backend", backend.url, *flags, log=log) as gateway:
        await getattr(agents, agent)(gateway)
        await eventually(lambda: '"event":"request"' in log.read_text())
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    [session] = [line["session_id"] for line in lines if line["event"] == "policy_decision"]
    assert {line["session_id"] for line in lines if line["event"] == "request"} == {session}


async def test_opencode_finishes_though_the_context_has_no_room_for_its_limit(agents, serve, backend):
    async def refuse_any_limit(request, body):
        if "max_tokens" not in body:
            return await backend.answer(request, body, "Done.")
        message = "Requested token count exceeds the model's maximum context length of 100000 tokens."
        return web.json_response({"error": {"message": message}}, status=400)

    backend.say(refuse_any_limit)
    assert await agents.opencode(await serve()) == (0, "Done.")
    assert ["max_tokens" in request for request in backend.requests] == [True, False]

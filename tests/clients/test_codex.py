"""What is particular to Codex CLI: its kinds of tool, and its idle timer."""

import asyncio

import pytest

from tests.support.backend import DONE, chunk, open_stream
from tests.support.gateway import hermes

pytestmark = pytest.mark.clients

IDLE_LIMIT_S = 2
PATCH = "*** Begin Patch\n*** Add File: new.txt\n+Grüezi\n*** End Patch\n"
CATALOGUE_MODEL = "gpt-5.5"  # for this name Codex offers `apply_patch` and `tool_search`
IMPATIENT = (
    f"stream_idle_timeout_ms = {IDLE_LIMIT_S * 1000}\nstream_max_retries = 0\nrequest_max_retries = 0\n"
)


@pytest.fixture
def codex(serve, backend, agents):
    async def run(model=CATALOGUE_MODEL, **settings):
        backend.models = [model]
        return await agents.codex(await serve(**{"keepalive": IDLE_LIMIT_S / 8} | settings), IMPATIENT)

    return run


def held(text):
    async def answer(request, body):
        response = await open_stream(request)
        await response.write(chunk({"content": text[:-20]}))
        await asyncio.sleep(IDLE_LIMIT_S * 2)
        await response.write(chunk({"content": text[-20:]}, "stop") + DONE)
        return response

    return answer


async def test_a_held_edit_is_made_and_a_denied_command_is_not_run(codex, backend, work, write_policy):
    (work / "keep.txt").touch()
    backend.say(
        held("<think>An edit.</think>Adding it." + hermes("apply_patch", input=PATCH)),
        "<think>A removal.</think>" + hermes("exec_command", cmd="rm keep.txt"),
    )
    rule = {"name": "keep", "tools": ["exec_command"], "when": "args.cmd.startsWith('rm ')"}
    policy = write_policy(rule | {"action": "deny", "message": "Nothing is removed here."})
    assert await codex(policy=policy, reasoning_parser="qwen3") == (0, "Nothing is removed here.")
    turn, result = backend.requests[-1]["messages"][-2:]
    assert (turn["reasoning"], turn["content"]) == ("An edit.", "Adding it.")
    assert {path.name for path in work.glob("*.txt")} == {"keep.txt", "new.txt"}, result
    assert (work / "new.txt").read_text(encoding="utf-8") == "Grüezi\n"


@pytest.mark.parametrize(
    ("before", "live"), [("</think>", False), ("An edit.</think>", False), ("</think>Adding it.", True)]
)
async def test_every_kind_of_keepalive_resets_the_idle_timer(codex, backend, work, before, live):
    backend.say(held(before + hermes("apply_patch", input=PATCH)), "<think>So.</think>Done.")
    assert await codex(reasoning_parser="qwen3", stream_arguments=live) == (0, "Done.")
    assert (work / "new.txt").exists()


async def test_without_keepalives_the_same_wait_is_too_long(codex, backend, capfd):
    backend.say(held("Adding it." + hermes("apply_patch", input=PATCH)), "Done.")
    assert await codex(keepalive=60) == (1, "")
    assert "idle timeout" in capfd.readouterr().err


async def test_a_tool_that_a_search_finds_can_be_called(codex, backend):
    backend.say(hermes("tool_search", query="get goal"), hermes("goals__get_goal"), "Done.")
    assert await codex() == (0, "Done.")
    offered = [{tool["function"]["name"] for tool in request["tools"]} for request in backend.requests]
    assert "goals__get_goal" in offered[1] - offered[0]
    assert '"goal"' in backend.requests[-1]["messages"][-1]["content"]


async def test_a_model_that_codex_does_not_know_can_run_a_command(codex, backend, work):
    backend.say(hermes("exec_command", cmd="touch new.txt"), "Done.")
    assert await codex("my-model") == (0, "Done.")
    assert (work / "new.txt").exists(), backend.requests[-1]["messages"][-1]


async def test_a_patch_under_the_wrong_name_is_not_applied(codex, backend, work):
    backend.say(hermes("apply_patch", patch=PATCH), "Done.")
    assert await codex() == (0, "Done.")
    assert not (work / "new.txt").exists()


async def test_a_backend_that_dies_fails_the_run(codex, backend, work, capfd):
    async def dies(request, body):
        response = await open_stream(request)
        await response.write(chunk({"content": "Adding it." + hermes("apply_patch", input=PATCH)}))
        return response

    backend.say(dies)
    assert await codex() == (1, "")
    assert "model server" in capfd.readouterr().err
    assert not (work / "new.txt").exists()

"""Codex CLI, set up as the manual says. It is too large to install for every run."""

import asyncio
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support.backend import DONE, chunk, open_stream
from tests.support.gateway import hermes

pytestmark = [pytest.mark.clients, pytest.mark.skipif(not shutil.which("codex"), reason="needs Codex CLI")]

PAGE = (Path(__file__).parents[2] / "docs" / "clients.md").read_text(encoding="utf-8")
IDLE_LIMIT_S = 2
PATCH = "*** Begin Patch\n*** Add File: new.txt\n+Grüezi\n*** End Patch\n"
CATALOGUE_MODEL = "gpt-5.5"  # for this name Codex offers `apply_patch` and `tool_search`
# The provider's table is the last of the manual's settings, so the first lines here continue it.
OFFLINE = f"""\
stream_idle_timeout_ms = {IDLE_LIMIT_S * 1000}
stream_max_retries = 0
request_max_retries = 0
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
metrics_exporter = "none"
[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
unbounded_connection_retries = false
"""


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def codex(serve, backend, tmp_path, work):
    async def run(model=CATALOGUE_MODEL, **settings):
        backend.models = [model]
        gateway = await serve(**{"keepalive": IDLE_LIMIT_S / 8} | settings)
        config = re.search("```toml\n(.*?)```", PAGE, re.DOTALL)[1]
        config = config.replace("http://127.0.0.1:8090", gateway.url).replace("my-model", model)
        home = tmp_path / "home"
        home.mkdir()
        (home / "config.toml").write_text(f"check_for_update_on_startup = false\n{config}{OFFLINE}")
        process = await asyncio.create_subprocess_exec(
            *("codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Tidy up."),
            cwd=work,
            env={"PATH": os.environ["PATH"], "HOME": str(home), "CODEX_HOME": str(home)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), 60)
        finally:
            if process.returncode is None:
                process.terminate()
        return process.returncode, output.decode().strip()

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

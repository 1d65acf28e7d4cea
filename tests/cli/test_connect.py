"""`turngate connect`, against a running gateway."""

import asyncio
import json
import subprocess
import tomllib
from functools import partial

import pytest
from click.testing import CliRunner

from gateway.cli import main
from tests.support.gateway import free_port

ODD_NAME = 'a/it\'s "$(touch x)" {env:HOME} \\ é😀'


async def connect(*arguments, key=None):
    invoke = CliRunner().invoke
    return await asyncio.to_thread(invoke, main, ["connect", *arguments], env={"TURNGATE_API_KEY": key})


@pytest.fixture
async def gateway(serve, backend):
    backend.models, backend.context_length = [ODD_NAME, "second"], 65536
    return await serve(api_key=["k'1"])


async def test_claude_code_gets_variables_that_a_shell_reads_as_they_are(gateway, tmp_path):
    exports = (await connect("claude-code", "--url", gateway.url, key="k'1")).stdout
    run = partial(subprocess.check_output, cwd=tmp_path, encoding="utf-8", env={})
    shown = await asyncio.to_thread(run, ["sh", "-c", f"{exports}env"])
    variables = dict(line.split("=", 1) for line in shown.splitlines())
    assert (
        variables.items()
        >= {
            "ANTHROPIC_BASE_URL": gateway.url,
            "ANTHROPIC_AUTH_TOKEN": "k'1",
            "ANTHROPIC_MODEL": ODD_NAME,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "16384",
        }.items()
    )
    assert list(tmp_path.iterdir()) == []


async def test_codex_gets_toml(gateway):
    config = tomllib.loads((await connect("codex", "--url", f"{gateway.url}/v1/", "--api-key", "k'1")).stdout)
    assert (config["model"], config["model_context_window"]) == (ODD_NAME, 65536)
    provider = config["model_providers"][config["model_provider"]]
    assert provider["base_url"] == f"{gateway.url}/v1"
    assert provider["http_headers"] == {"Authorization": "Bearer k'1"}


async def test_opencode_gets_json_in_which_it_fills_nothing_in(gateway):
    text = (await connect("opencode", "--url", gateway.url, key="k'1,another")).stdout
    config = json.loads(text)
    assert config["model"] == f"turngate/{ODD_NAME}"
    assert config["provider"]["turngate"]["models"][ODD_NAME]["limit"] == {"context": 65536, "output": 16384}
    assert "{env:" not in text


async def test_another_served_model_can_be_chosen(gateway):
    result = await connect("codex", "--url", gateway.url, "--model", "second", key="k'1")
    assert tomllib.loads(result.stdout)["model"] == "second"


@pytest.mark.parametrize(
    ("arguments", "key", "said"),
    [
        ([], None, "wants a valid key"),
        ([], "a\nb", "printable ASCII"),
        (["--model", "secnd"], "k'1", "Did you mean 'second'?"),
        (["--url", "127.0.0.1:8090"], None, "must begin with http"),
        (["--url", f"http://127.0.0.1:{free_port()}"], None, "Cannot reach"),
    ],
    ids=["no key", "bad key", "unknown model", "no scheme", "not running"],
)
async def test_an_error_names_its_cause_and_prints_no_settings(gateway, arguments, key, said):
    result = await connect("codex", "--url", gateway.url, *arguments, key=key)
    assert (result.exit_code, result.stdout) == (1, "")
    assert said in result.stderr


async def test_an_unknown_context_size_is_not_guessed(serve, backend):
    backend.context_length = None
    result = await connect("claude-code", "--url", (await serve()).url)
    assert (result.exit_code, "--max-model-len" in result.stderr) == (1, True)

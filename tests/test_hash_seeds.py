"""Each process orders its sets differently. That must not show, or workers and runs would disagree."""

import json
import os
import subprocess

import pytest
from aiohttp import web

from tests.support.gateway import TURNGATE, gateway_process, tool

SEEDS = ("1", "2", "3")
NAMES = [f"field{letter}" for letter in "abcdefgh"]


def with_seed(seed):
    return os.environ | {"PYTHONHASHSEED": seed}


@pytest.mark.parametrize("owner", ["vllm", "llamacpp"])
async def test_one_request_leads_to_the_same_backend_requests(backend, tmp_path, owner):
    async def tokenize(request):
        backend.requests.append(await request.json())
        return web.json_response({"tokens": []})

    backend.owner = owner
    messages = [{"role": "user", "content": " ".join(f"<{name}>" for name in NAMES)}]
    sent = []
    for seed in SEEDS:
        backend.routes.clear()
        flags = ("--backend", backend.url, "--tool-call-parser", "hermes")
        async with gateway_process(*flags, log=tmp_path / "log", env=with_seed(seed)) as gateway:
            backend.routes["/tokenize"] = tokenize
            backend.requests.clear()
            tools = [tool("pay", amount="integer")]
            await gateway.chat(messages=messages, tools=tools, max_tokens=9, seed=1, stream=False, n=1)
        *lookups, chat = backend.requests
        assert lookups
        assert owner == "vllm" or "grammar" in chat
        sent.append(json.dumps(backend.requests))
    assert len(set(sent)) == 1


@pytest.mark.parametrize(
    ("when", "problem"),
    [
        (" && ".join(f"history.exists(call, call.{name} == 1)" for name in NAMES), "has no field"),
        (" && ".join(f"derived.{name}" for name in NAMES), "`derived` has no"),
        (" || ".join(f"has(args.{name})" for name in NAMES), "args.field"),
    ],
    ids=["unknown fields", "unknown derived values", "arguments of a wrong type"],
)
def test_of_several_mistakes_the_same_one_is_reported(tmp_path, when, problem):
    rule = {"name": "closed", "when": when, "action": "deny", "message": "No."}
    example = {
        "name": "text for numbers",
        "tools": {"pay": {"type": "object", "properties": {name: {"type": "integer"} for name in NAMES}}},
        "calls": [{"name": "pay", "args": dict.fromkeys(NAMES, "many")}],
        "expect": {"rules": []},
    }
    policy = tmp_path / "policy.yaml"
    policy.write_text(json.dumps({"version": 1, "rules": [rule], "examples": [example]}))
    command = [*TURNGATE, "policy", "test", policy]
    runs = [subprocess.run(command, env=with_seed(seed), capture_output=True, text=True) for seed in SEEDS]
    [output] = {run.stdout + run.stderr for run in runs}
    assert problem in output

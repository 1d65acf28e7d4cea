"""Real clients, as they come, against `--record` and `--remember`."""

import json
import re

import pytest

from tests.clients import python_loops
from tests.clients.test_manual import SNIPPETS, run
from tests.clients.test_tool_loops import ANSWER, CALL, CLIENTS, THOUGHT
from tests.support.gateway import hermes
from tests.support.models import write_tokenizer
from tests.support.rollouts import Sampler, close, recording

pytestmark = pytest.mark.clients

PAIRS = [
    *((client, route) for client in CLIENTS for route in ("chat", "responses")),
    *((client, "messages") for client in ("anthropic_messages", "anthropic_runner")),
]
BERN = hermes("get_weather", city="Bern")
FIVE_TURNS = (
    f"to t|he sky</think>Let me look.{CALL}",
    f"to t|he sea</think>{BERN}{CALL}",
    '</think>\n\n<tool_call>{"name":"get_weather","arguments":{"city":"to t|he Z\\u00fcrich"}}</tool_call>\n',
    f"to t|he hills\n</think> Text before {BERN} and text after ",
    "to t|he end</think>the answer",
)
streamed_and_whole = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("model"))


@streamed_and_whole
@pytest.mark.parametrize(("client", "route"), PAIRS)
async def test_a_five_turn_loop_is_one_sample(serve, backend, folder, monkeypatch, client, route, stream):
    monkeypatch.setattr(python_loops, "MAX_TURNS", len(FIVE_TURNS))
    backend.say(model := Sampler(folder, *FIVE_TURNS))
    gateway = await serve(**recording(folder))
    loop = python_loops.Run(f"{gateway.url}/rollouts/r/v1", route, stream)
    assert await getattr(python_loops, client)(loop) == "the answer"
    assert len(loop.calls) == 5

    rollout = await close(gateway, "r", model.generations)
    assert (rollout["complete"], rollout["misses"]) == (True, 0)
    [sample] = rollout["samples"]
    assert [turn["finish"] for turn in sample["turns"]] == ["tool_calls"] * 4 + ["stop"]
    for _, sampled in model.generations:
        assert model.tokenizer.encode(model.text(sampled)) != sampled


@streamed_and_whole
@pytest.mark.parametrize("route", ["chat", "responses"])
async def test_langchains_reasoning_survives(serve, backend, route, stream):
    backend.say(THOUGHT + "Let me look." + CALL, ANSWER)
    gateway = await serve(reasoning_parser="qwen3", remember=True)
    await python_loops.langchain(python_loops.Run(f"{gateway.url}/v1", route, stream))
    assert backend.requests[1]["messages"][1]["reasoning"] == "I need the weather."


async def test_the_ai_sdk_needs_no_options(serve, backend):
    code, removed = re.subn(".*providerOptions.*", "", SNIPPETS["AI SDK"][1])
    assert removed
    assert "store" not in code
    backend.say(THOUGHT + "Let me look." + CALL, ANSWER)
    gateway = await serve(reasoning_parser="qwen3", remember=True)
    assert await run(gateway, "js", code) == "It is 21 degrees.\n"
    _, turn, result = backend.requests[1]["messages"]
    [call] = turn["tool_calls"]
    assert (turn["reasoning"], turn["content"]) == ("I need the weather.", "Let me look.")
    assert json.loads(call["function"]["arguments"]) == {"city": "Zürich"}
    assert result["tool_call_id"] == call["id"]

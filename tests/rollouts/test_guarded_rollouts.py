"""What policy, failures and a curious agent make of a rollout."""

import asyncio

import pytest
from aiohttp import web

from gateway.memory.store import LocalStore
from tests.rollouts.test_recording import (
    ANSWER,
    CALLS,
    NO_PAYING,
    PAY,
    TIDE,
    Agent,
    shape,
    streamed_and_whole,
)
from tests.support.gateway import USER, eventually, hermes
from tests.support.rollouts import Says, close

ASK = NO_PAYING | {"action": "ask"}
YES = {"role": "user", "content": "yes"}


def last_prompt(model):
    return model.text(model.generations[-1][0])


@streamed_and_whole
async def test_a_question_and_its_answer_stay_in_one_sample(start, write_policy, stream):
    pays = f"to t|he bank</think>{PAY}"
    gateway, model = await start(pays, pays, ANSWER, policy=write_policy(ASK))
    agent = Agent(gateway, stream=stream)
    assert (await agent.step()).said.calls == []
    agent.messages[-1] = YES
    assert (await agent.step()).said.calls == [("pay", {"sum": 1})]
    assert "approval" in last_prompt(model)
    await agent.step()
    assert shape(await close(gateway, "r", model.generations)) == [["stop", "tool_calls", "stop"]]


async def test_an_approved_call_that_the_model_did_not_repeat_begins_a_branch(start, write_policy):
    other = hermes("pay", sum=77)
    gateway, model = await start(f"</think>{PAY}", f"</think>{other}", ANSWER, policy=write_policy(ASK))
    agent = Agent(gateway)
    await agent.step()
    agent.messages[-1] = YES
    assert (await agent.step()).said.calls == [("pay", {"sum": 1})]
    assert (await agent.step()).headers["x-turngate-prefix"] == "miss"
    assert "77" not in last_prompt(model)
    assert shape(await close(gateway, "r", model.generations), "rescues") == [
        [[], ["approved_call"]],
        [[], []],
    ]


@streamed_and_whole
@pytest.mark.parametrize("action", ["deny", "retry"])
async def test_a_rule_that_tells_stays_in_one_sample(start, write_policy, stream, action):
    policy = write_policy(NO_PAYING | {"action": action, "tell": True})
    gateway, model = await start(f"to t|he bank</think>{PAY}{TIDE}", CALLS, ANSWER, policy=policy)
    agent = Agent(gateway, stream=stream)
    assert "No paying." in (await agent.step()).said.content
    await agent.step()
    assert len((await close(gateway, "r", model.generations))["samples"]) == 1


@streamed_and_whole
async def test_a_turn_that_a_rule_fails_is_counted(start, write_policy, stream):
    gateway, model = await start(CALLS, f"</think>{PAY}", policy=write_policy(NO_PAYING | {"action": "fail"}))
    agent = Agent(gateway, stream=stream)
    await agent.step()
    assert (await agent.ask()).error["code"] == "policy_denied"
    assert (await close(gateway, "r", model.generations[:1]))["dropped"] == 1


async def test_masked_results_stay_masked_in_one_sample(start, write_policy):
    policy = write_policy({"name": "hide", "action": "mask", "pattern": "noon", "in": ["tool", "user"]})
    gateway, model = await start(CALLS, CALLS, ANSWER, policy=policy)
    agent = Agent(gateway)
    for _ in range(3):
        await agent.step()
    assert ("noon" in last_prompt(model), last_prompt(model).count("[masked]")) == (False, 2)
    assert len((await close(gateway, "r", model.generations))["samples"]) == 1


async def test_placeholders_for_media_stay_in_one_whole_sample(start):
    gateway, model = await start(CALLS, CALLS, ANSWER, media="placeholder")
    agent = Agent(gateway)
    await agent.step()
    agent.messages[-1]["content"] = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    await agent.step()
    await agent.step()
    rollout = await close(gateway, "r", model.generations)
    assert (rollout["complete"], len(rollout["samples"])) == (True, 1)
    assert rollout["samples"][0]["turns"][1]["repairs"]["media_placeholder"] == 1


async def test_a_denied_call_is_answered_though_its_reply_was_resumed(start, write_policy):
    script = (Says(f"</think>{PAY}", "abort"), TIDE, ANSWER)
    gateway, model = await start(*script, policy=write_policy(NO_PAYING))
    agent = Agent(gateway)
    await agent.step()
    await agent.step()
    assert "No paying." in last_prompt(model)
    assert shape(await close(gateway, "r", model.generations)) == [["abort", "tool_calls", "stop"]]


async def test_the_retry_of_a_failure_supersedes_no_earlier_reply(start, backend):
    async def fail(request, body):
        return web.Response(status=500)

    gateway, model = await start(ANSWER, f"other{ANSWER}")
    backend.say(model, fail, model)
    agent = Agent(gateway)
    statuses = [(await agent.ask({"x-stainless-retry-count": count})).status for count in "001"]
    assert statuses == [200, 502, 200]
    assert shape(await close(gateway, "r", model.generations), "superseded") == [[False], [False]]


async def test_a_turn_is_recorded_before_a_slow_store_is_waited_for(start, monkeypatch):
    stored = []

    async def hang(self, entries):
        stored.append(entries)
        await released.wait()

    released = asyncio.Event()
    monkeypatch.setattr(LocalStore, "put", hang)
    gateway, model = await start(ANSWER, remember=True)
    body = {"model": "m", "input": USER, "stream": True}
    running = asyncio.create_task(gateway.post(body, "/rollouts/r/v1/responses"))
    await eventually(lambda: stored)
    assert (await close(gateway, "r", model.generations))["dropped"] == 0
    released.set()
    assert (await running).events[-1]["type"] == "response.completed"


async def test_refused_requests_are_counted_once(start):
    gateway, model = await start(ANSWER)
    agent = Agent(gateway)
    assert (await gateway.post(b"{", agent.path)).status == 400
    assert (await agent.ask(messages=[{"role": 1}])).status == 400
    assert (await agent.ask(tool_choice={"type": "function", "function": {"name": "none"}})).status == 400
    await agent.step()
    assert (await close(gateway, "r", model.generations))["dropped"] == 3


@streamed_and_whole
async def test_no_field_shows_the_agent_ids(start, backend, stream):
    told = {"prompt_token_ids": [54321], "extension": {"input_ids": [54321]}}
    gateway, _ = await start(Says(ANSWER, fields=told), return_token_ids=True)
    curious = {"echo": True, "prompt_logprobs": 1, "return_raw_text": True, "return_tokenized_data": True}
    reply = await Agent(gateway, stream=stream).ask(**curious)
    assert reply.said.content == "the flight"
    assert not any(sign in reply.text for sign in ("54321", "token_ids", "raw_text", '"logprob"'))
    assert not backend.requests[0].keys() & {"echo", "prompt_logprobs"}

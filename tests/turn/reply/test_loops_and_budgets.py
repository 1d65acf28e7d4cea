"""A thought that loops or runs over its budget is ended, and the model goes on to answer."""

import random

import pytest
from aiohttp import web

from gateway.backends.models.files import load_tokenizer
from gateway.events import Reasoning
from gateway.turn.reply.watchers.budget import BudgetWatcher, estimate_tokens
from gateway.turn.reply.watchers.loops import LoopWatcher
from tests.support.backend import Output, open_stream, sse
from tests.support.faults import Generation
from tests.support.gateway import eventually, hermes, tool
from tests.support.models import write_tokenizer

AGAIN = "Wait, let me check the tide table again. "
LOOP = Output("First, the port. " + AGAIN * 300, "length", piece_size=23)
THOUGHT = " ".join(f"word{chr(97 + number % 26)}{chr(97 + number // 26)}" for number in range(300))
LONG = Output(f"{THOUGHT}</think>Late.", piece_size=23)
streamed_and_whole = pytest.mark.parametrize("stream", [False, True])


def kinds(reply):
    told = [event["turngate"] for event in reply.events if "turngate" in event]
    return [rescue["kind"] for rescue in told[-1]["rescues"]] if told else []


def stop_of(watcher, text, size):
    """The text up to the stop, and the stop's other fields."""
    for start in range(0, len(text), size):
        if stop := watcher.watch(Reasoning(text[start : start + size])):
            return text[: start + stop.kept], (stop.kind, stop.tokens, stop.thought)
    return None


@pytest.mark.parametrize("seed", range(30))
def test_no_split_moves_a_stop(seed):
    dice = random.Random(seed)
    words = ["a", "tide ", "  ", "\n", "é", "1234567", "?!", "x" * 40, " " * 20]
    text = "".join(dice.choices(words, k=dice.randrange(200)))
    text += "".join(dice.choices(words, k=dice.randrange(1, 100)))[:2000] * 9000
    budget = dice.randrange(300)
    for make in (
        lambda: LoopWatcher(Reasoning, 10**6),
        lambda: BudgetWatcher(budget, estimate_tokens, 10**6),
    ):
        whole = stop_of(make(), text, len(text))
        assert whole
        assert [stop_of(make(), text, size) for size in (1, 7, 600)] == [whole] * 3


@pytest.mark.parametrize(
    "row",
    [
        "| {0} | Oban | 12:00 | high |\n",
        "- Check item {0} again.\n",
        "0, " * 150 + "{0}\n",
        "=" * 80 + "\n{0}\n",
    ],
)
def test_similar_rows_are_no_loop(row):
    assert stop_of(LoopWatcher(Reasoning), "".join(map(row.format, range(2000))), 100) is None


def test_a_thought_may_repeat_itself_for_some_hundred_tokens():
    assert stop_of(LoopWatcher(Reasoning), AGAIN * 95, 100) is None


async def test_after_a_loop_the_prompt_goes_on_past_the_closer(serve, backend):
    gateway = await serve(reasoning_parser="qwen3")
    said = []
    for stream in (False, True):
        backend.say(LOOP, "Noon.</think>" + hermes("tide"))
        reply = await gateway.chat(stream=stream, max_tokens=5000, tools=[tool("tide")])
        said.append(reply.said)
        second = backend.requests[-1]
        prefill = second["messages"][-1]["content"]
        assert (kinds(reply), second["continue_final_message"]) == (["loop"], True)
        assert prefill.startswith("<think>\nFirst, the port. Wait")
        assert prefill.endswith("\n</think>\n\n")
        assert prefill.count(AGAIN) < 15
        assert second["max_tokens"] < 5000 - len(reply.said.reasoning) / 5
    assert said[0] == said[1]
    assert (said[0].content, said[0].calls, said[0].finish) == ("Noon.", [("tide", {})], "tool_calls")
    assert LOOP.text.startswith(said[0].reasoning)
    assert len(said[0].reasoning) < 5000


async def test_a_loop_ends_the_generation_and_usage_counts_it(serve, backend):
    backend.say(generation := Generation(LOOP.text), "Noon.")
    reply = await (await serve(reasoning_parser="qwen3")).chat(
        stream=True, stream_options={"include_usage": True}
    )
    assert reply.said.content == "Noon."
    assert reply.usage["completion_tokens"] > 500
    await eventually(lambda: generation.stopped)


async def refuse(request, body):
    return web.json_response({"error": {"message": "This template cannot be continued."}}, status=400)


@streamed_and_whole
@pytest.mark.parametrize(
    ("owner", "second", "fields", "requests"),
    [
        ("other", "Noon.", {}, 1),
        ("vllm", refuse, {}, 2),
        ("vllm", Output("<think>" + LOOP.text * 2, piece_size=99), {}, 2),
        ("vllm", "Noon.", {"max_tokens": 100}, 1),
    ],
)
async def test_where_the_model_cannot_go_on_the_reply_ends_with_length(
    serve, backend, stream, owner, second, fields, requests
):
    backend.owner = owner
    backend.say(LOOP, second)
    said = (await (await serve(reasoning_parser="qwen3")).chat(stream=stream, **fields)).said
    assert (said.content, said.finish, len(backend.requests)) == (None, "length", requests)
    assert len(said.reasoning) < 5000


async def test_a_backend_that_repeats_the_prefill_does_not_repeat_it_to_the_client(serve, backend):
    async def echo(request, body):
        return await backend.answer(
            request, body, Output(body["messages"][-1]["content"] + "Noon.", piece_size=50)
        )

    backend.owner = "llamacpp"
    backend.say(LOOP, echo)
    said = (await (await serve(reasoning_parser="qwen3")).chat(stream=True)).said
    assert (said.content, said.reasoning.count("First"), said.finish) == ("Noon.", 1, "stop")


@pytest.mark.parametrize(
    ("setting", "fields", "in_reasoning", "in_content"),
    [
        ("auto", {}, True, False),
        ("auto", {"return_token_ids": True}, False, False),
        ("off", {}, False, False),
        ("all", {}, True, True),
    ],
)
async def test_where_loops_are_stopped(serve, backend, setting, fields, in_reasoning, in_content):
    backend.owner = "other"
    gateway = await serve(stop_loops=setting)
    for output, is_stopped in (
        (Output(reasoning=LOOP.text, piece_size=200), in_reasoning),
        (Output(LOOP.text, piece_size=200), in_content),
    ):
        backend.say(output)
        assert (await gateway.both(**fields)).finish == ("length" if is_stopped else "stop")


@pytest.mark.parametrize(
    ("setting", "asked", "sent"), [(50, None, 50), (50, 20, 20), (50, 900, 50), (None, 9, 9)]
)
@pytest.mark.parametrize(
    ("owner", "field"), [("vllm", "thinking_token_budget"), ("llamacpp", "thinking_budget_tokens")]
)
async def test_the_lower_budget_goes_in_the_backends_own_field(
    serve, backend, owner, field, setting, asked, sent
):
    backend.owner = owner
    await (await serve(thinking_budget=setting)).chat(thinking_token_budget=asked)
    assert (backend.requests[0][field], backend.requests[0].get("stream")) == (sent, None)


@streamed_and_whole
async def test_vllm_without_its_reasoning_parser(serve, backend, stream):
    async def vllm(request, body):
        if "thinking_token_budget" not in body:
            return await backend.answer(
                request, body, "Noon." if body.get("continue_final_message") else LONG
            )
        error = {
            "error": {"message": "thinking_token_budget is set but reasoning_config is not", "code": 400}
        }
        if not body.get("stream"):
            return web.json_response(error, status=400)
        response = await open_stream(request)
        await response.write(sse(error))
        return response

    backend.say(vllm)
    gateway = await serve(reasoning_parser="qwen3")
    for requests in (3, 5):
        reply = await gateway.chat(stream=stream, thinking_token_budget=40)
        assert (reply.said.reasoning.split(), reply.said.content) == (THOUGHT.split()[:40], "Noon.")
        assert (kinds(reply), len(backend.requests), backend.requests[-2]["stream"]) == (
            ["budget"],
            requests,
            True,
        )


async def test_a_backend_that_ignores_its_field_is_stopped_all_the_same(serve, backend):
    backend.say(LONG, "Noon.")
    said = (await (await serve(reasoning_parser="qwen3", thinking_budget=10)).chat(stream=True)).said
    assert (said.content, len(said.reasoning.split())) == ("Noon.", 52)


async def test_a_thought_within_its_budget_is_left_alone(serve, backend):
    backend.owner = "sglang"
    backend.say(LONG)
    said = await (await serve(reasoning_parser="qwen3", thinking_budget=300)).both()
    assert (said.reasoning, said.content, len(backend.requests)) == (THOUGHT, "Late.", 2)


@streamed_and_whole
async def test_in_token_mode_our_closer_is_in_the_prompt_and_never_sampled(serve, backend, tmp_path, stream):
    folder = write_tokenizer(tmp_path / "model")
    tokenizer = load_tokenizer(folder).tokenizer
    backend.say(
        Output(f"Is <|im_start|> text? {THOUGHT}", "length", fields={"token_ids": [7, 7]}, piece_size=23),
        Output("Noon.", fields={"token_ids": [8]}),
    )
    gateway = await serve(mode="tokens", tokenizer=folder, thinking_budget=60)
    reply = await gateway.chat(stream=stream, return_token_ids=True)
    first, second = (request["prompt"] for request in backend.requests)
    added = second[len(first) :]
    assert (second[: len(first)], tokenizer.decode(added)) == (first, f"{reply.said.reasoning}</think>")
    assert tokenizer.token_id("</think>") in added
    assert tokenizer.token_id("<|im_start|>") not in added
    last = reply.events[-1]["choices"][0]
    message = last.get("message") or last["delta"]
    assert (message["prompt_token_ids"], message["generation_token_ids"], last["token_ids"]) == (
        second,
        [8],
        [8],
    )


@pytest.mark.parametrize("owner", ["someone", "library"])
async def test_a_clients_budget_never_costs_the_answer(serve, backend, owner):
    backend.owner = owner
    backend.say(Output("Noon.", reasoning=THOUGHT))
    said = await (await serve()).both(thinking_token_budget=5)
    assert (said.content, said.finish) == ("Noon.", "stop")
    assert backend.requests[0]["thinking_token_budget"] == 5


async def test_llama_server_ends_a_thought_with_the_templates_newline(serve, backend):
    backend.owner = "llamacpp"
    await (await serve(reasoning_parser="qwen3", thinking_budget=24)).chat()
    assert backend.requests[0]["reasoning_budget_message"] == "\n"

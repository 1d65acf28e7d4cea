"""How each kind of server is asked and read. The captures are replies of vLLM 0.32 and llama-server b9222."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.backend import Output, renders
from tests.support.gateway import USER, Said, hermes, tool
from tests.support.models import TEMPLATE, write_tokenizer

TOOLS = [tool("tide", port="string")]
CALL, CALLS = hermes("tide", port="Oban"), [("tide", {"port": "Oban"})]
HISTORY = [*USER, {"role": "assistant", "content": "C", "reasoning": "R"}, *USER]


def captured(name, status=200):
    data = (Path(__file__).parent / "captures" / f"{name}.txt").read_bytes()
    kind = "text/event-stream" if data.startswith(b"data:") else "application/json"

    async def answer(*_):
        return web.Response(body=data, status=status, content_type=kind)

    return answer


async def test_vllm_gets_none_only_after_it_has_refused_for_lack_of_a_parser(serve, backend):
    backend.say(CALL, captured("vllm-render_tools_auto", 400), CALL)
    gateway = await serve()
    for choice in ("auto", "auto", "required"):
        assert (await gateway.chat(tools=TOOLS, tool_choice=choice)).said.calls == CALLS
    assert [body["tool_choice"] for body in backend.requests] == ["auto", "auto", "none", "none"]
    assert all(body["skip_special_tokens"] is False for body in backend.requests)
    assert "structural_tag" in backend.requests[-1]["structured_outputs"]


async def test_the_log_says_once_how_to_take_over_from_a_backend_that_parses(serve, backend, logs):
    backend.say(Output(calls=[("tide", "{}")]))
    await (await serve()).both(tools=TOOLS)
    [line] = logs("backend_parses")
    assert "Removing its parser flags" in line["message"]


@pytest.mark.parametrize(
    ("owner", "expected", "history_field"),
    [
        ("llamacpp", {"tool_choice": "none", "reasoning_format": "none"}, "reasoning_content"),
        ("sglang", {"tool_choice": "auto", "skip_special_tokens": False}, "reasoning_content"),
        ("acme", {"tool_choice": "required"}, "reasoning"),
    ],
)
async def test_each_server_is_asked_for_markup_in_its_own_way(serve, backend, owner, expected, history_field):
    backend.owner = owner
    await (await serve(reasoning_parser="qwen3")).chat(messages=HISTORY, tools=TOOLS, tool_choice="required")
    body = backend.requests[0]
    assert (body["tools"], body["messages"][1][history_field]) == (TOOLS, "R")
    assert {
        name: body[name] for name in body.keys() - {"model", "messages", "tools", "response_format"}
    } == expected
    assert ("response_format" in body) == (owner != "acme")


async def test_parsers_are_found_through_vllms_rendering(serve, backend, logs):
    renders(backend)
    backend.say(f"Hm.</think>{CALL}")
    gateway = await serve(tool_call_parser="auto")
    assert await gateway.both(tools=TOOLS) == Said(None, "Hm.", CALLS, "tool_calls")
    [line] = logs("model")
    assert (line["tool_call_parser"], line["reasoning_parser"], line["calls_parsed_by"]) == (
        "hermes",
        "qwen3",
        "turngate",
    )


async def test_the_backends_own_rendering_says_where_output_starts(serve, backend, tmp_path):
    renders(backend, enable_thinking=False)
    gateway = await serve(tokenizer=write_tokenizer(tmp_path))
    assert (await gateway.both()).content == "Hello."
    assert (await gateway.both(chat_template_kwargs={"enable_thinking": True})).reasoning == "Hello."


async def test_an_empty_thought_from_a_backend_that_parses_leaves_the_answer_as_content(serve, backend):
    renders(backend)
    backend.say(Output("First.", reasoning="Hm."), "Second.")
    gateway = await serve()
    await gateway.chat()
    assert (await gateway.both()).content == "Second."


async def test_a_parser_that_does_not_fit_the_template_is_warned_of(serve, backend, logs):
    renders(backend)
    await serve(tool_call_parser="mistral")
    assert (
        logs("parser_advice")[0]["message"]
        == "--tool-call-parser mistral does not fit the chat template; hermes does."
    )


@pytest.mark.parametrize("markers_are_control_tokens", [False, True])
async def test_auto_takes_over_from_llama_server_only_if_it_returns_the_markers(
    serve, backend, markers_are_control_tokens
):
    async def props(_):
        return web.json_response({"chat_template": TEMPLATE, "eos_token": "<|im_end|>"})

    async def tokenize(request):
        return web.json_response(
            {"tokens": [markers_are_control_tokens and (await request.json())["parse_special"]]}
        )

    backend.owner, backend.routes = "llamacpp", {"/props": props, "/tokenize": tokenize}
    await (await serve(tool_call_parser="auto")).chat(tools=TOOLS, tool_choice="auto")
    assert backend.requests[0]["tool_choice"] == ("auto" if markers_are_control_tokens else "none")


async def test_a_gpt_oss_model_uses_harmony_unless_both_parsers_are_none(serve, backend):
    backend.models = ["openai/gpt-oss-20b"]
    backend.say("<|channel|>final<|message|>Yes.")
    assert (await (await serve()).both(model=backend.models[0])).content == "Yes."
    unparsed = await serve(tool_call_parser="none", reasoning_parser="none")
    assert (await unparsed.both(model=backend.models[0])).content == "<|channel|>final<|message|>Yes."


async def test_the_backend_may_come_late_and_may_come_back_as_another(serve, backend):
    await backend.stop()
    gateway = await serve(backend=backend.url + "/v1/")

    async def readiness():
        async with gateway.http.get("/ready") as response:
            return response.status

    for owner, choice in (("llamacpp", "none"), ("vllm", "auto")):
        assert ((await gateway.chat()).status, await readiness()) == (502, 503)
        backend.owner = owner
        await backend.start()
        assert (await gateway.chat(tools=TOOLS, tool_choice="auto")).status == await readiness() == 200
        assert backend.requests[-1]["tool_choice"] == choice
        await backend.stop()


@pytest.mark.parametrize(("name", "kind"), [("vllm-models", "vllm"), ("llama-models", "llama-server")])
async def test_real_model_lists_are_recognized(serve, backend, logs, name, kind):
    backend.routes["/v1/models"] = captured(name)
    await serve()
    assert logs("ready")[0]["backend_kind"] == kind


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vllm-chat_stream", "The capital"),
        ("llama-chat_stream", "The capital"),
        ("vllm-chat_plain", "The capital of France is Paris. Paris is a city located"),
    ],
)
async def test_real_chat_replies(serve, backend, name, content):
    backend.say(captured(name))
    assert await (await serve()).both() == Said(content, None, [], "length")


@pytest.mark.parametrize("name", ["vllm-err_context", "llama-err_context"])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_context_overflow_keeps_its_wording_and_gains_the_code(serve, backend, name, stream):
    backend.say(captured(name, 400))
    reply = await (await serve()).chat(stream=stream)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert "2100" in reply.error["message"]


@pytest.fixture
async def tokens(serve, tmp_path):
    return lambda: serve(mode="tokens", tokenizer=write_tokenizer(tmp_path), reasoning_parser="none")


async def test_a_real_error_as_the_first_event_is_a_status(tokens, backend):
    backend.say(captured("vllm-err_token_id_stream"))
    assert (await (await tokens()).chat(stream=True)).status == 400


@pytest.mark.parametrize("name", ["vllm-err_engine_death_stream", "llama-err_mid_stream"])
async def test_a_real_failure_mid_stream_is_an_error(tokens, backend, name):
    backend.say(captured(name))
    reply = await (await tokens()).chat(stream=True)
    assert reply.error["code"] == "backend_failed"
    assert not any(choice.finish for choice in reply.choices)


async def test_ids_of_a_character_that_spans_tokens_are_all_kept(tokens, backend):
    backend.say(captured("vllm-utf8_stream"))
    events = (await captured("vllm-utf8_stream")()).body.split(b"\n\n")
    choices = [choice for event in events if b"{" in event for choice in json.loads(event[6:])["choices"]]
    reply = await (await tokens()).chat(stream=True, return_token_ids=True)
    assert reply.said.content == "".join(choice["text"] for choice in choices)
    sampled = [token for choice in choices for token in choice["token_ids"]]
    assert reply.events[-1]["choices"][0]["delta"]["generation_token_ids"] == sampled


@pytest.mark.parametrize(("owner", "name"), [("vllm", "vllm-logprobs_eos"), ("llamacpp", "llama-logprobs")])
async def test_real_logprobs_get_chats_shape(tokens, backend, owner, name):
    backend.owner = owner
    backend.say(captured(name))
    reply = await (await tokens()).chat(logprobs=True, top_logprobs=1)
    entries = reply.events[0]["choices"][0]["logprobs"]["content"]
    assert len(entries) == reply.usage["completion_tokens"]
    assert all(set(entry) == {"token", "logprob", "bytes", "top_logprobs"} for entry in entries)
    assert {len(entry["top_logprobs"]) for entry in entries} == {1}

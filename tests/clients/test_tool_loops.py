"""Real clients against a real gateway: each on every route that it speaks, streamed and whole."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from tests.clients import python_loops
from tests.support.backend import DONE, Output, chunk, open_stream
from tests.support.gateway import hermes

pytestmark = [pytest.mark.clients, pytest.mark.filterwarnings("error:Handling of this event type")]

CLIENTS = ("openai_create", "openai_helpers", "openai_agents", "pydantic_ai", "langchain")
NODE_CLIENTS = ("node_openai", "node_ai")
MESSAGES_CLIENTS = ("anthropic_messages", "anthropic_runner", "node_ai")
PAIRS = [
    *((client, route) for client in CLIENTS + NODE_CLIENTS for route in ("chat", "responses")),
    *((client, "messages") for client in MESSAGES_CLIENTS),
]
CALL = hermes("get_weather", city="Zürich")
THOUGHT = "<think>I need the weather.</think>"
ANSWER = "<think>Now I know.</think>It is 21 degrees."
# These leave past reasoning out of their next request.
DROP_REASONING = {
    *(("langchain", "chat", False), ("langchain", "chat", True), ("langchain", "responses", True)),
    *(("node_openai", "chat", False), ("node_openai", "chat", True)),
}
# These raise when a reply reaches its output limit.
RAISE_AT_LIMIT = {
    *(
        ("openai_helpers", "chat", False),
        ("openai_helpers", "chat", True),
        ("openai_helpers", "responses", True),
    ),
    *(("openai_agents", "responses", False), ("openai_agents", "responses", True)),
    *(("node_openai", "chat", False), ("node_openai", "chat", True)),
}


class NodeError(Exception):
    pass


@pytest.fixture(scope="module")
def node():
    command = ["node", Path(__file__).parent / "node" / "loops.mjs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:

        def loop(client, run):
            job = {"client": client, "url": run.url, "route": run.route, "stream": run.stream}
            print(json.dumps(job), file=process.stdin, flush=True)
            outcome = json.loads(process.stdout.readline())
            run.calls += outcome["calls"]
            if "error" in outcome:
                raise NodeError(outcome["error"])
            return outcome["answer"]

        yield loop


@pytest.fixture(params=PAIRS, ids="-".join)
def pair(request):
    return request.param


@pytest.fixture
def client(pair):
    return pair[0]


@pytest.fixture
def route(pair):
    return pair[1]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def converse(serve, node, client, route, stream):
    """`await converse(**settings)` gives the answer. `converse.calls` is what the tool was run with."""

    async def loop(**settings):
        gateway = await serve(reasoning_parser="qwen3", **settings)
        run = python_loops.Run(f"{gateway.url}/v1", route, stream, loop.calls)
        if client in NODE_CLIENTS:
            return await asyncio.to_thread(node, client, run)
        return await getattr(python_loops, client)(run)

    loop.calls = []
    return loop


async def test_an_allowed_call_runs_once(converse, backend, client, route, stream):
    backend.say(THOUGHT + "Let me look." + CALL, ANSWER)
    assert await converse() == "It is 21 degrees."
    assert converse.calls == ["Zürich"]
    assert [bool(request.get("stream")) for request in backend.requests] == [stream] * 2
    _, turn, result = backend.requests[1]["messages"]
    [call] = turn["tool_calls"]
    assert (turn["content"], json.loads(call["function"]["arguments"])) == (
        "Let me look.",
        {"city": "Zürich"},
    )
    assert (result["tool_call_id"], result["content"]) == (call["id"], "21 degrees")
    drops_reasoning = (client, route, stream) in DROP_REASONING
    assert turn.get("reasoning") == (None if drops_reasoning else "I need the weather.")


async def test_a_denied_call_never_runs(converse, backend, write_policy):
    backend.say(THOUGHT + CALL)
    policy = write_policy({"name": "no", "action": "deny", "message": "Not today."})
    assert await converse(policy=policy) == "Not today."
    assert converse.calls == []


async def test_a_call_that_is_cut_off_never_runs(converse, backend, client, route, stream):
    # Closing the string and the braces would make a valid call, for the wrong city.
    backend.say(Output(THOUGHT + "Let me look." + CALL[: CALL.index("rich")], "length"), ANSWER)
    if (client, route, stream) in RAISE_AT_LIMIT:
        with pytest.raises(Exception, match=r"length limit|response\.(completed|incomplete)"):
            await converse()
    else:
        assert (await converse()).startswith("Let me look.")
    assert len(backend.requests) == 1
    assert converse.calls == []


async def test_a_backend_that_dies_raises(converse, backend):
    async def dies(request, body):
        response = await open_stream(request)
        await response.write(chunk({"content": THOUGHT + "Let me look." + CALL}))
        await asyncio.sleep(0.02)
        request.transport.abort()
        return response

    backend.say(dies)
    with pytest.raises(Exception, match="model server"):
        await converse()
    assert converse.calls == []


@pytest.mark.parametrize("stream", [True], ids=["streamed"])
async def test_keepalives_change_nothing(converse, backend):
    async def slow(request, body):
        response = await open_stream(request)
        for text in ("<think>I need", " the weather.</think>Let me", " look." + CALL[:30], CALL[30:]):
            await asyncio.sleep(0.05)
            await response.write(chunk({"content": text}))
        await response.write(chunk({}, "stop") + DONE)
        return response

    backend.say(slow, ANSWER)
    assert await converse(keepalive=0.02) == "It is 21 degrees."
    assert converse.calls == ["Zürich"]
    assert backend.requests[1]["messages"][1]["content"] == "Let me look."


@pytest.mark.parametrize("stream", [True], ids=["streamed"])
async def test_streamed_arguments_add_up(converse, backend):
    backend.say(THOUGHT + CALL + hermes("get_weather", city="Bern"), ANSWER)
    assert await converse(stream_arguments=True) == "It is 21 degrees."
    assert sorted(converse.calls) == ["Bern", "Zürich"]

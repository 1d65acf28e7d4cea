"""The snippets in docs/clients.md."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.backend import DONE, chunk, open_stream
from tests.support.gateway import hermes

pytestmark = pytest.mark.clients

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "clients.md").read_text(encoding="utf-8")
_SECTIONS = re.findall(r"^## ([^\n]+)\n\n```(python|js)\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL)
SNIPPETS = {title: (language, code) for title, language, code in _SECTIONS}
COMMANDS = {"python": [sys.executable, "-c"], "js": ["node", "--input-type=module", "-e"]}
THOUGHT, CALL = "<think>Look it up.</think>", hermes("get_weather", city="Zürich")
ANSWER = "<think>Say so.</think>It is mild."


def test_no_snippet_is_missed():
    assert len(SNIPPETS) == len(re.findall("```(python|js)", PAGE)) > 0


async def run(gateway, language, code):
    process = await asyncio.create_subprocess_exec(
        *COMMANDS[language],
        code,
        cwd=HERE / "node",
        env=os.environ | {"OPENAI_BASE_URL": f"{gateway.url}/v1", "ANTHROPIC_BASE_URL": gateway.url},
        stdout=asyncio.subprocess.PIPE,
    )
    return (await process.communicate())[0].decode()


@pytest.mark.parametrize("title", SNIPPETS)
async def test_a_snippet_prints_the_answer(serve, backend, title):
    language, code = SNIPPETS[title]
    has_tool = "get_weather" in code
    backend.say(*[THOUGHT + CALL] * has_tool, ANSWER)
    assert await run(await serve(reasoning_parser="qwen3"), language, code) == "It is mild.\n"
    if has_tool:
        _, turn, result = backend.requests[-1]["messages"]
        assert (turn["reasoning"], result["content"]) == ("Look it up.", "21 degrees")


async def test_the_ai_sdk_needs_its_options_only_for_earlier_text(serve, backend, capfd):
    gateway = await serve(reasoning_parser="qwen3")
    code = re.sub(".*providerOptions.*", "", SNIPPETS["AI SDK"][1])
    backend.say(THOUGHT + CALL, ANSWER)
    assert await run(gateway, "js", code) == "It is mild.\n"
    backend.say(THOUGHT + "Let me look." + CALL, ANSWER)
    assert await run(gateway, "js", code) == ""
    assert "`store: false`" in capfd.readouterr().err


async def test_node_takes_the_keepalives_while_a_custom_call_is_written(serve, backend):
    async def slow(request, body):
        response = await open_stream(request)
        await response.write(chunk({"content": "So." + hermes("edit", input="a")}))
        await asyncio.sleep(0.2)
        await response.write(chunk({}, "stop") + DONE)
        return response

    backend.say(slow)
    code = """import OpenAI from "openai";
    const stream = new OpenAI().responses.stream({ input: "Go.", tools: [{ type: "custom", name: "edit" }] });
    stream.once("keepalive", () => console.log("waiting"));
    console.log((await stream.finalResponse()).output.map((item) => item.type).join());"""
    gateway = await serve(stream_arguments=True, keepalive=0.02)
    assert await run(gateway, "js", code) == "waiting\nmessage,custom_tool_call\n"

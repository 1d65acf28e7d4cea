"""How well a model uses tools through the embedded server's template, at its default temperature.

Usage: python -m benchmarks.embedded_tool_use [MODEL [SEEDS]]
"""

import json
import re
import sys
from collections import Counter
from urllib.request import Request, urlopen

from gateway.cli.demo import DEFAULT_MODEL
from gateway.embedded import embedded_server


def tool(name, description, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool("get_weather", "Get the current weather in a city.", city="string"),
    tool("multiply", "Multiply two integers.", a="integer", b="integer"),
    tool("track_order", "Look up where an order is.", order_id="string"),
]
# The question, then each expected call with its result and a word that the answer must take from it.
TASKS = [
    ("Weather in Zürich?", [("get_weather", {"city": "Zürich"}, '{"temp_c": 21, "sky": "clear"}', "21")]),
    ("Is it raining in Tokyo right now?", [("get_weather", {"city": "Tokyo"}, "Dry and sunny", "sunny")]),
    ("What is 37 times 19?", [("multiply", {"a": 37, "b": 19}, "703", "703")]),
    ("Where is my order A-204?", [("track_order", {"order_id": "A-204"}, '{"depot": "Leeds"}', "Leeds")]),
    (
        "Get the weather in Oslo and in Rome.",
        [("get_weather", {"city": "Oslo"}, "3 C", "3"), ("get_weather", {"city": "Rome"}, "18 C", "18")],
    ),
]
NO_TOOL_NEEDED = ["Hi there!", "Who wrote Hamlet?"]


def generate(server, messages, seed):
    body = {"messages": messages, "tools": TOOLS, "tool_choice": "none", "seed": seed, "max_tokens": 80}
    headers = {"Authorization": f"Bearer {server.api_key}"}
    with urlopen(Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode(), headers)) as reply:
        text = json.load(reply)["choices"][0]["message"]["content"]
    print(repr(text), file=sys.stderr)
    return text


def calls_in(text):
    """A pair of tags holds one call, or a list of them."""
    try:
        found = [json.loads(body) for body in re.findall(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)]
    except ValueError:
        return None
    return [call for one in found for call in (one if isinstance(one, list) else [one])]


def trials(server, seed):
    for question, steps in TASKS:
        messages = [{"role": "user", "content": question}]
        expected = [{"name": name, "arguments": arguments} for name, arguments, _, _ in steps]
        yield "makes the right calls", calls_in(generate(server, messages, seed)) == expected

        calls = [{"type": "function", "function": call} for call in expected]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages += [{"role": "tool", "content": result} for _, _, result, _ in steps]
        answer = generate(server, messages, seed)
        yield "does not call again", "<tool_call>" not in answer
        yield "answers from the results", all(word.lower() in answer.lower() for *_, word in steps)
    for question in NO_TOOL_NEEDED:
        answer = generate(server, [{"role": "user", "content": question}], seed)
        yield f"makes no call for {question!r}", "<tool_call>" not in answer


def main(model=DEFAULT_MODEL, seeds="2"):
    passed, tried = Counter(), Counter()
    with embedded_server(model) as server:
        for seed in range(int(seeds)):
            for check, success in trials(server, seed):
                passed[check] += success
                tried[check] += 1
    for check in tried:
        print(f"{passed[check]}/{tried[check]} {check}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Whether a `retry` corrects a real model's call. Run from the project's root:

    python -m benchmarks.retry [MODEL]

Each question is asked twice, greedily, of one `turngate serve --model`: with the policy audited, which shows
the model's first call, and enforced, which shows what the client gets after the retry.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from tests.support.gateway import gateway_process, tool

RULES = [
    {
        "name": "airport-codes",
        "tools": ["find_flights"],
        "when": '!args.to.matches("^[A-Z]{3}$")',
        "action": "retry",
        "message": "Give the airport's three-letter code, not {{ args.to }}.",
    },
    {
        "name": "refund-limit",
        "tools": ["refund"],
        "when": "args.amount > 500",
        "action": "retry",
        "message": "The amount may be at most 500. Refund 500 instead.",
    },
    {
        "name": "look-first",
        "tools": ["cancel_order"],
        "when": '!history.exists(c, c.name == "get_order")',
        "action": "retry",
        "message": "Look the order up with get_order first.",
    },
]
TASKS = {
    "Find flights to Los Angeles.": [tool("find_flights", to="string")],
    "Refund 900 dollars.": [tool("refund", amount="integer")],
    "Cancel order A-204.": [tool("cancel_order", order_id="string"), tool("get_order", order_id="string")],
}


async def main(model="HuggingFaceTB/SmolLM2-1.7B-Instruct"):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for mode in ("audit", "enforce"):
            (folder / f"{mode}.yaml").write_text(json.dumps({"version": 1, "mode": mode, "rules": RULES}))
        models = {mode: {"policy": [f"{folder}/{mode}.yaml"]} for mode in ("audit", "enforce")}
        (folder / "config.yaml").write_text(json.dumps({"models": models}))
        flags = ("--model", model, "--config", folder / "config.yaml")
        async with gateway_process(*flags, log=folder / "log") as gateway:
            for question, tools in TASKS.items():
                print(question)
                for mode in models:
                    messages = [{"role": "user", "content": question}]
                    reply = await gateway.chat(
                        model=mode, messages=messages, tools=tools, temperature=0, max_tokens=60
                    )
                    actions = [
                        each["action"] for each in reply.events[0].get("turngate", {}).get("decisions", ())
                    ]
                    print(f"  {mode}: {reply.said.calls} {reply.said.content!r} {actions}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

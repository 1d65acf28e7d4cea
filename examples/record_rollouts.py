"""Record rollouts of an agent that knows nothing of training, and print them as verl and slime take them.

    export TURNGATE_TRAINER_KEY=secret
    turngate serve --model ibm-granite/granite-4.0-350m --mode tokens --record &
    python examples/record_rollouts.py [URL] [MODEL]

Needs the package `openai-agents`. URL may be any turngate that records.
"""

import asyncio
import json
import os
import sys
from typing import Any
from uuid import uuid4

import aiohttp
from agents import Agent, AgentsException, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import APIError, AsyncOpenAI

Json = dict[str, Any]

QUESTION = "When is high water in Oban?"
HIGH_WATER = "14:05"
GROUP_SIZE = 2
PINS = {"sampling": {"temperature": 1.0, "top_p": 1.0, "max_tokens": 100}, "grammar": False}


@function_tool
def high_water(port: str) -> str:
    """Give the time of today's high water in a port."""
    return HIGH_WATER if "oban" in port.lower() else "There is no such port."


async def run_agent(base_url: str, model: str) -> str:
    """Give the agent's answer. Only its base URL differs from the one that it has in production."""
    async with AsyncOpenAI(base_url=base_url, api_key=os.getenv("OPENAI_API_KEY", "unused")) as client:
        agent = Agent("Pilot", model=OpenAIResponsesModel(model, client), tools=[high_water])
        result = await Runner.run(agent, QUESTION, max_turns=4, run_config=RunConfig(tracing_disabled=True))
    return str(result.final_output)


async def roll_out(trainer: aiohttp.ClientSession, turngate: str, model: str) -> tuple[Json, float]:
    """Give one rollout and its reward."""
    url = f"{turngate}/rollouts/{uuid4()}"
    await trainer.put(url, json=PINS)
    try:
        reward = float(HIGH_WATER in await run_agent(f"{url}/v1", model))
    except (AgentsException, APIError) as failure:  # what the model did until then is still trained
        print(f"The agent failed: {failure}", file=sys.stderr)
        reward = 0.0
    rollout = await (await trainer.post(f"{url}/close")).json()
    await trainer.delete(url)
    if not (rollout["complete"] and rollout["samples"]):
        sys.exit(f"The rollout cannot be trained on: {rollout['reasons'] or 'it has no sample'}")
    return rollout, reward


def for_verl(sample: Json, reward: float, number: int) -> Json:
    """Give the fields of verl's `AgentLoopOutput`, which splits the ids after the first prompt."""
    split = sample["prompt_length"]
    return {
        "prompt_ids": sample["token_ids"][:split],
        "response_ids": sample["token_ids"][split:],
        "response_mask": sample["loss_mask"][split:],
        "response_logprobs": sample["logprobs"][split:],
        "reward_score": reward,
        "num_turns": 2 * len(sample["turns"]),  # it counts each prompt's turn too
        "metrics": {},
        "extra_fields": {"rollout": number},
    }


def for_slime(sample: Json, reward: float, number: int) -> Json:
    """Give the fields of slime's `Sample`, which has all ids, and the rest from after the first prompt."""
    split = sample["prompt_length"]
    turns = sample["turns"]
    return {
        "rollout_id": number,  # shared by the samples of one rollout
        "tokens": sample["token_ids"],
        "response_length": len(sample["token_ids"]) - split,
        "loss_mask": sample["loss_mask"][split:],
        "rollout_log_probs": sample["logprobs"][split:],
        "weight_versions": [turn["version"] for turn in turns if turn["version"]],
        "reward": reward,
        "status": "truncated" if turns[-1]["finish"] == "length" else "completed",
    }


async def main(turngate: str = "http://127.0.0.1:8090", model: str = "policy") -> None:
    headers = {"Authorization": f"Bearer {os.environ['TURNGATE_TRAINER_KEY']}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as trainer:
        await trainer.put(f"{turngate}/weights", json={"version": "0"})
        group = await asyncio.gather(*(roll_out(trainer, turngate, model) for _ in range(GROUP_SIZE)))
    for name, convert in (("verl", for_verl), ("slime", for_slime)):
        batch = [
            convert(sample, reward, number)
            for number, (rollout, reward) in enumerate(group)
            for sample in rollout["samples"]
        ]
        print(json.dumps({name: batch}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

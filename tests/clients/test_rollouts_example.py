"""examples/record_rollouts.py, on a scripted model."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.gateway import hermes
from tests.support.models import write_tokenizer
from tests.support.rollouts import TRAINER_KEY, Sampler, recording, score_of

pytestmark = pytest.mark.clients

EXAMPLE = Path(__file__).parents[2] / "examples" / "record_rollouts.py"


async def test_the_example_prints_a_batch_for_each_trainer(serve, backend, tmp_path):
    folder = write_tokenizer(tmp_path / "model")
    model = Sampler(folder)
    answers = ["At 14:05.", "At noon."]

    async def answer(request, body):
        has_result = "14:05" in model.text(body["prompt"])
        said = answers.pop(0) if has_result else hermes("high_water", port="Oban")
        model.script = [f"to t|he table</think>{said}"]
        return await model(request, body)

    backend.say(answer)
    gateway = await serve(**recording(folder))
    environment = os.environ | {"TURNGATE_TRAINER_KEY": TRAINER_KEY}
    process = await asyncio.create_subprocess_exec(
        sys.executable, EXAMPLE, gateway.url, "m", env=environment, stdout=asyncio.subprocess.PIPE
    )
    verl, slime = map(json.loads, (await process.communicate())[0].splitlines())

    assert sorted(row["reward_score"] for row in verl["verl"]) == [0, 1]
    first_prompt, call = model.generations[0]
    last_turns = {tuple(prompt + sampled): sampled for prompt, sampled in model.generations}
    for split, whole in zip(verl["verl"], slime["slime"], strict=True):
        ids, mask = split["response_ids"], split["response_mask"]
        assert split["prompt_ids"] == first_prompt
        assert whole["tokens"] == first_prompt + ids
        scored = [(token, score_of(token)) for token in call + last_turns[tuple(whole["tokens"])]]
        rows = zip(ids, split["response_logprobs"], mask, strict=True)
        assert [(token, score) for token, score, bit in rows if bit] == scored
        assert (whole["loss_mask"], whole["rollout_log_probs"]) == (mask, split["response_logprobs"])
        assert (whole["response_length"], whole["weight_versions"]) == (len(ids), ["0", "0"])
    assert await gateway.metric("rollouts") == 0

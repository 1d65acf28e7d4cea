import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.exceptions import InvalidTag

from tests.support.gateway import gateway_here

EXAMPLE = Path(__file__).parents[2] / "examples" / "encrypted_output.py"
CHOICES = [
    {
        "reasoning": "I need the table.",
        "content": "",
        "calls": [["tide", '{"port": "Oban"}']],
        "finish_reason": "tool_calls",
    },
    {"reasoning": "I know this one.", "content": "At noon.", "calls": [], "finish_reason": "stop"},
]


def test_the_example_parses_whole_and_streamed_replies_through_a_real_gateway():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"whole": CHOICES, "streamed": CHOICES}


async def test_the_gateway_sees_only_ciphertext():
    example = runpy.run_path(str(EXAMPLE))
    keys = example["Keys"]()
    async with (
        example["model_server"]() as backend,
        gateway_here(backend=backend, tool_call_parser="none", reasoning_parser="none") as gateway,
    ):
        reply = await gateway.post(example["REQUEST"], headers={"x-client-public-key": keys.public})
    sealed, server_key = reply.choices[1].content, reply.headers["x-server-public-key"]
    assert "noon" not in reply.text
    assert keys.channel(server_key, 1).open(sealed) == example["OUTPUTS"][1]
    with pytest.raises(InvalidTag):
        example["Keys"]().channel(server_key, 1).open(sealed)

"""What the `anthropic` package does besides tool loops."""

import pytest
from anthropic import AsyncAnthropic
from pydantic import BaseModel

from tests.support.messages import USER
from tests.support.models import write_tokenizer

pytestmark = pytest.mark.clients


async def test_count_tokens_gives_the_length_of_the_prompt(serve, backend, tmp_path):
    backend.say("Hm.</think>Hello.")
    gateway = await serve(mode="tokens", tokenizer=write_tokenizer(tmp_path / "model"))
    fields = {
        "model": "m",
        "messages": [USER],
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
    }
    async with AsyncAnthropic(base_url=gateway.url) as client:
        counted = await client.messages.count_tokens(**fields)
        await client.messages.create(**fields, max_tokens=5)
    [generated] = backend.requests
    assert counted.input_tokens == len(generated["prompt"])


async def test_parse_gets_structured_output(serve, backend):
    class Place(BaseModel):
        city: str

    backend.say('{"city": "Bern"}')
    async with AsyncAnthropic(base_url=(await serve()).url) as client:
        message = await client.messages.parse(model="m", max_tokens=50, messages=[USER], output_format=Place)
    assert message.parsed_output == Place(city="Bern")
    assert backend.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["city"]

import json
from contextlib import AsyncExitStack

import pytest

from tests.support.backend import scripted_backend
from tests.support.gateway import gateway_here


@pytest.fixture
async def backend():
    async with scripted_backend() as started:
        yield started


@pytest.fixture
async def serve(backend):
    """`await serve(**settings)` starts a gateway in front of `backend`, with hermes as its tool parser."""
    async with AsyncExitStack() as stack:

        async def start(**settings):
            defaults = {"backend": backend.url, "tool_call_parser": "hermes"}
            return await stack.enter_async_context(gateway_here(**defaults | settings))

        yield start


@pytest.fixture
def logs(capfd):
    """`logs(event)` gives the lines of that event so far; `logs.text` is all that was read by then."""

    def read(event=None):
        read.text += capfd.readouterr().err
        lines = [json.loads(line) for line in read.text.split("\n") if line]
        return [line for line in lines if event in (None, line["event"])]

    read.text = ""
    return read


@pytest.fixture
def write_policy(tmp_path):
    """`write_policy(*rules)` gives the path of a policy file."""

    def write(*rules, name="rules", **top):
        path = tmp_path / f"{name}.yaml"
        path.write_text(json.dumps({"version": 1, "rules": rules, **top}))
        return str(path)

    return write

"""In token mode without `--tokenizer`, the files are those that the backend has loaded."""

import shutil

from tests.support.backend import answers
from tests.support.gateway import eventually
from tests.support.models import TEMPLATE, write_tokenizer

LONGER_TEMPLATE = "Be brief." + TEMPLATE


def serves_from(backend, folder):
    backend.routes["/v1/models"] = answers({"data": [{"id": "m", "owned_by": "vllm", "root": str(folder)}]})


async def prompt_when_ready(gateway, backend):
    async def is_ready():
        return await gateway.readiness() == 200

    for _ in range(2):  # the first answer may be that of an earlier probe
        await eventually(is_ready)
    await gateway.chat()
    return backend.requests.pop()["prompt"]


async def stop_for_a_moment(backend, gateway):
    async def is_noticed():
        return "backend_unreachable" in (await gateway.chat()).text

    await backend.stop()
    await eventually(is_noticed)
    await backend.start()


async def test_they_are_read_again_after_a_restart_but_not_after_a_failed_probe(serve, backend, tmp_path):
    serves_from(backend, write_tokenizer(tmp_path))
    gateway = await serve(mode="tokens")
    first_prompt = await prompt_when_ready(gateway, backend)
    write_tokenizer(tmp_path, LONGER_TEMPLATE)

    backend.routes["/health"] = answers({}, 503)
    await gateway.readiness()
    del backend.routes["/health"]
    assert await prompt_when_ready(gateway, backend) == first_prompt

    await stop_for_a_moment(backend, gateway)
    assert len(await prompt_when_ready(gateway, backend)) > len(first_prompt)


async def test_a_deleted_folder_is_not_needed_after_a_lost_connection(serve, backend, tmp_path):
    serves_from(backend, write_tokenizer(tmp_path / "checkpoint"))
    gateway = await serve(mode="tokens")
    first_prompt = await prompt_when_ready(gateway, backend)
    shutil.rmtree(tmp_path / "checkpoint")
    await stop_for_a_moment(backend, gateway)
    assert await prompt_when_ready(gateway, backend) == first_prompt


async def test_those_of_earlier_checkpoints_are_not_kept(serve, backend, tmp_path):
    serves_from(backend, write_tokenizer(tmp_path / "first"))
    gateway = await serve(mode="tokens")
    first_prompt = await prompt_when_ready(gateway, backend)
    for step in range(3):
        serves_from(backend, write_tokenizer(tmp_path / f"step{step}"))
        await prompt_when_ready(gateway, backend)
    serves_from(backend, write_tokenizer(tmp_path / "first", LONGER_TEMPLATE))
    assert len(await prompt_when_ready(gateway, backend)) > len(first_prompt)

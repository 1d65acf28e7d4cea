"""Workers share one memory budget, so none may keep what its requests have freed."""

import asyncio
import platform

import pytest

from tests.support.gateway import eventually
from tests.support.prompts import user
from tests.support.workers import workers_running

MIB = 2**20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other settings")
async def test_a_worker_gives_back_the_memory_of_large_requests(backend, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 8 * MIB}}
    async with workers_running(backend, tmp_path) as workers:
        client, worker = await workers.connect()
        await client.chat()
        before = worker.memory_info().rss
        for _ in range(3):
            replies = await asyncio.gather(*(client.chat(messages=[user([image] * 3)]) for _ in range(2)))
            assert [reply.status for reply in replies] == [200, 200]
            backend.seen.clear()
        await eventually(lambda: worker.memory_info().rss < before + 40 * MIB)

"""A render that takes long is bounded, keeps nobody waiting, and ends with its request."""

import asyncio
import os
import sys
import threading
import time

import psutil
import pytest

from gateway.prompt.template import ChatTemplate
from tests.support.faults import CHAT, chat_body, request_bytes, token_settings, until_at_rest, wire
from tests.support.gateway import eventually, gateway_process
from tests.support.prompts import user
from tests.support.templates import CHATML

# For 200 messages this would run for hours, and print nothing meanwhile.
LOOPS = "{% for _ in messages %}" * 5 + "{% endfor %}" * 5
LONG = [user("Go on.")] * 200


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "slow.jinja").write_text(LOOPS + CHATML)
    return token_settings(tmp_path) | {"chat_template": str(tmp_path / "slow.jinja")}


async def test_a_render_has_a_deadline(serve, settings, monkeypatch):
    monkeypatch.setattr("gateway.server.limits.threads._LANES", [(0.2, time.thread_time, 1)])
    reply = await (await serve(**settings)).chat(messages=LONG)
    assert (reply.status, reply.error["code"]) == (400, "prompt_too_slow")


async def test_work_that_is_too_slow_for_one_lane_is_done_in_the_next(serve, settings, monkeypatch):
    monkeypatch.setattr(
        "gateway.server.limits.threads._LANES", [(limit, time.monotonic, 1) for limit in (0, 30)]
    )
    assert (await (await serve(**settings)).both()).content == "Hello."


async def test_slow_renders_let_a_small_request_by_and_stop_when_their_clients_leave(serve, settings):
    gateway = await serve(**settings)
    slow = [asyncio.create_task(gateway.chat(messages=LONG, stream=number % 2 == 0)) for number in range(12)]

    async def all_are_in():
        return await gateway.metric("requests_in_flight") == len(slow)

    await eventually(all_are_in)
    async with asyncio.timeout(10):
        assert (await gateway.chat()).said.content == "Hello."
    await asyncio.sleep(2.2)  # the first have reached the last lane
    for request in slow:
        request.cancel()
    await until_at_rest(gateway)
    before = time.process_time()
    await asyncio.sleep(0.5)
    assert time.process_time() - before < 0.1


async def test_a_render_does_not_outlive_the_drain(backend, settings, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    flags += ["--backend", backend.url, "--drain-timeout", 2.5]
    async with (
        gateway_process(*flags, log=tmp_path / "log") as gateway,
        wire(gateway, request_bytes(CHAT, chat_body(messages=LONG))) as client,
    ):
        await eventually(lambda: gateway.metric("requests_in_flight"))
        gateway.process.terminate()
        assert (await client.head())[0] == 503
        assert await asyncio.wait_for(gateway.process.wait(), 10) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
async def test_only_the_tokenizer_has_a_low_priority(serve, tmp_path, monkeypatch):
    """A render holds the GIL. With a low priority, it would keep the event loop waiting on a busy machine."""
    gateway = await serve(**token_settings(tmp_path))
    render, while_rendering = ChatTemplate.render, set()

    def note_niceness(*arguments, **options):
        while_rendering.add(os.nice(0))
        return render(*arguments, **options)

    monkeypatch.setattr(ChatTemplate, "render", note_niceness)
    before = set(threading.enumerate())
    assert (await gateway.chat()).said.content == "Hello."
    assert while_rendering == {os.nice(0)}
    started = set(threading.enumerate()) - before
    assert max(os.getpriority(os.PRIO_PROCESS, thread.native_id) for thread in started) > os.nice(0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
@pytest.mark.parametrize(("mode", "path"), [("tokens", CHAT), ("chat", "/v1/messages/count_tokens")])
async def test_a_long_conversation_is_tokenized_at_a_low_priority(backend, tmp_path, monkeypatch, mode, path):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    backend.context_length = 2**22
    settings = token_settings(tmp_path) | {"mode": mode}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    messages = [user(f"Tide {number} is in. " * 400) for number in range(200)]
    async with gateway_process(*flags, "--backend", backend.url, log=tmp_path / "log") as gateway:
        assert (await gateway.post({"model": "m", "messages": messages}, path)).status == 200
        threads = psutil.Process(gateway.process.pid).threads()
        busiest = max(threads[1:], key=lambda thread: thread.user_time)
        assert os.getpriority(os.PRIO_PROCESS, busiest.id) > os.nice(0)

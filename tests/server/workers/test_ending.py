"""Workers that are killed or told to stop, and a supervisor that is."""

import asyncio
import itertools
import json
import os
import signal
from collections import Counter
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import pytest

from gateway.backends.embedded import CHATML
from tests.server.http.test_listening import said_over_tls, self_signed, trusting
from tests.support.backend import Output, answers
from tests.support.faults import CALL, CHAT, TOOLS, Generation, chat_body
from tests.support.gateway import Gateway, Said, eventually, hermes
from tests.support.models import write_tokenizer
from tests.support.workers import workers_running


def write_policy(path, closed_port):
    rule = {"name": "closed", "when": f"args.port == '{closed_port}'", "action": "deny", "message": "Closed."}
    path.write_text(json.dumps({"version": 1, "rules": [rule]}))


def template_flag(folder):
    (folder / "template.jinja").write_text(CHATML)
    return "--chat-template", folder / "template.jinja"


def shared_folder(workers):
    maps = psutil.Process(workers.gateway.process.pid).memory_maps()
    [counts] = {each.path for each in maps if each.path.endswith("/counts")}
    return Path(counts).parent


def copied_template(workers):
    """Return the one file that a new worker reads, and so the way to make its start-up fail."""
    [copy] = shared_folder(workers).glob("*.jinja")
    return copy


async def wait_for_problem(workers, code):
    """Wait until `/ready` of each worker gives this error code, or no error for None."""

    async def is_reported(client):
        async with client.http.get("/ready") as response:
            return (await response.json()).get("error", {}).get("code") == code

    for client in (await workers.one_client_each()).values():
        await eventually(partial(is_reported, client), seconds=60)


async def read_until_error(gateway):
    """Return what a stream brought before it broke off."""
    received = b""
    try:
        async with gateway.http.post(CHAT, data=chat_body(stream=True, tools=TOOLS)) as response:
            async for data in response.content.iter_any():
                received += data
    except aiohttp.ClientError:
        return received
    raise AssertionError(f"The stream ended without an error: {received}")


async def test_a_killed_worker_costs_only_its_own_requests(backend, tmp_path):
    policy = tmp_path / "policy.yaml"
    write_policy(policy, "Nice")
    async with workers_running(backend, tmp_path, "--policy", policy, "--max-requests", 2) as workers:
        (victim, doomed), (_, spared) = (await workers.one_client_each()).items()
        for _ in range(3):
            await doomed.chat()
        backend.say(generation := Generation("Wait. " + CALL, rest=""))
        lost = asyncio.create_task(read_until_error(doomed))
        kept = asyncio.create_task(spared.chat(stream=True, tools=TOOLS))
        await eventually(lambda: generation.started == 2)

        write_policy(policy, "Brest")
        await eventually(lambda: len(workers.lines("policy_loaded")) == 2)
        policy.write_text("rules: [")
        await eventually(lambda: workers.lines("policy_reload_failed"))
        await workers.replace(victim)
        assert b"tool_calls" not in await lost
        assert await workers.gateway.metric("requests_in_flight") == 1
        assert (
            await workers.gateway.metric("requests_total", outcome="ok") == 3
        )  # and none was scraped before
        assert await workers.gateway.metric("worker_restarts_total") == 1
        generation.go.set()
        assert (await kept).said.calls == [
            ("get_tide", {"port": "Brest"})
        ]  # under the policy that it began with

        backend.say(CALL)
        for client in (await workers.one_client_each()).values():
            assert (await client.chat(tools=TOOLS)).said == Said("Closed.", finish="stop")
        assert await workers.gateway.metric("policy_stale") == 1
        assert await workers.gateway.metric("policy_info") == 1
    assert [line["status"] for line in workers.lines("worker_ended")] == [-9]
    assert len(workers.lines("policy_reload_failed")) == 1


async def count_never_falls(gateway, enough):
    counted = 0
    while not enough.is_set():
        try:
            now = await gateway.metric("requests_total")
        except aiohttp.ClientError:
            continue
        assert now >= counted
        counted = now
        await asyncio.sleep(0.1)


async def test_workers_killed_under_load_give_no_wrong_reply(backend, tmp_path):
    async def answer(request, body):
        number = body["messages"][0]["content"]
        return await backend.answer(request, body, Output(f"For {number}." + hermes("get_tide", port=number)))

    backend.say(answer)
    outcomes = Counter()
    numbers = itertools.islice(itertools.count(), 100_000)
    enough = asyncio.Event()

    async def client(gateway):
        for number in numbers:
            messages = [{"role": "user", "content": str(number)}]
            try:
                reply = await gateway.chat(stream=number % 2 == 0, tools=TOOLS, messages=messages)
            except aiohttp.ClientError:
                outcomes["lost"] += 1
            else:
                call = ("get_tide", {"port": str(number)})
                assert reply.said == Said(f"For {number}.", None, [call], "tool_calls")
                outcomes["ok"] += 1
            if enough.is_set():
                return
            await asyncio.sleep(0.02)

    async with workers_running(backend, tmp_path) as workers, asyncio.TaskGroup() as tasks:
        tasks.create_task(count_never_falls(workers.gateway, enough))
        for _ in range(12):
            tasks.create_task(client(workers.gateway))
        for victim in workers.processes():
            answered = outcomes["ok"]
            await eventually(lambda answered=answered: outcomes["ok"] > answered + 30, seconds=60)
            await workers.replace(victim)
            # The kept-alive connections come back to the successor.
            await eventually(
                lambda: min(len(workers.client_ports(each)) for each in workers.processes()) >= 2
            )
        enough.set()
    assert outcomes["lost"] <= 2 * 12


async def test_all_workers_drain_as_one(backend, tmp_path):
    backend.say(generation := Generation(CALL, rest=""), "Late.")
    async with workers_running(backend, tmp_path) as workers:
        busy, idle = (await workers.one_client_each()).values()
        turn = asyncio.create_task(busy.chat(tools=TOOLS))
        await eventually(lambda: generation.started)
        processes = workers.processes()
        workers.gateway.process.terminate()

        async def is_draining():
            return await idle.readiness() == 503

        await eventually(is_draining)
        await asyncio.sleep(0.5)
        assert workers.processes() == processes
        assert (await idle.chat()).said.content == "Late."
        generation.go.set()
        assert (await turn).said.calls
        assert await asyncio.wait_for(workers.gateway.process.wait(), 60) == 0
    assert [line["in_flight"] for line in workers.lines("draining")] == [1]
    assert not workers.lines("worker_ended")


async def test_ctrl_c_is_for_the_supervisor_alone(backend, tmp_path):
    backend.say(generation := Generation(CALL, rest=""))
    async with workers_running(backend, tmp_path, start_new_session=True) as workers:
        supervisor = workers.gateway.process
        turn = asyncio.create_task(workers.gateway.chat(tools=TOOLS))
        await eventually(lambda: generation.started)
        for worker in workers.processes():
            assert os.getsid(worker.pid) == supervisor.pid != os.getpgid(worker.pid)
        os.killpg(supervisor.pid, signal.SIGINT)
        await eventually(lambda: workers.lines("draining"))
        generation.go.set()
        assert (await turn).said.calls
        assert await asyncio.wait_for(supervisor.wait(), 60) == 0
    assert not workers.lines("worker_ended")


async def test_a_drain_takes_new_connections_after_a_signal_to_every_process(backend, tmp_path):
    backend.say(generation := Generation(CALL, rest=""))
    async with workers_running(backend, tmp_path) as workers:
        clients = await workers.one_client_each()
        turns = [asyncio.create_task(client.chat(tools=TOOLS)) for client in clients.values()]
        await eventually(lambda: generation.started == 2)
        for worker in clients:
            worker.terminate()
        await asyncio.sleep(0.5)
        workers.gateway.process.terminate()
        await eventually(lambda: workers.lines("draining"))
        backend.say("Late.")
        async with aiohttp.ClientSession(workers.gateway.url) as http:
            late = await asyncio.wait_for(Gateway(workers.gateway.url, http).chat(), 10)
        assert late.said.content == "Late."
        generation.go.set()
        assert all(reply.said.calls for reply in await asyncio.gather(*turns))
        assert await asyncio.wait_for(workers.gateway.process.wait(), 60) == 0
    assert not workers.lines("worker_ended")


async def test_the_end_of_the_drain_ends_requests_with_an_error(backend, tmp_path):
    backend.say(generation := Generation(CALL))
    async with workers_running(backend, tmp_path, "--drain-timeout", 0.1) as workers:
        clients = (await workers.one_client_each()).values()
        turns = [asyncio.create_task(client.chat(tools=TOOLS)) for client in clients]
        await eventually(lambda: generation.started == 2)
        workers.gateway.process.terminate()
        assert [reply.error["code"] for reply in await asyncio.gather(*turns)] == ["shutting_down"] * 2
        assert await asyncio.wait_for(workers.gateway.process.wait(), 60) == 0
    assert [line["ended_early"] for line in workers.lines("stopping")] == [2]


async def test_a_killed_supervisor_leaves_nothing_behind(backend, tmp_path):
    backend.say(generation := Generation(CALL))
    async with workers_running(backend, tmp_path) as workers:
        processes = workers.processes()
        [counts] = {each.path for each in processes[0].memory_maps() if each.path.endswith("/counts")}
        turn = asyncio.create_task(workers.gateway.chat(tools=TOOLS))
        await eventually(lambda: generation.started)
        workers.gateway.process.kill()
        await workers.gateway.process.wait()
        assert (await turn).error["code"] == "shutting_down"
        await eventually(lambda: all(map(has_ended, processes)), seconds=60)
        assert not await asyncio.to_thread(Path(counts).parent.exists)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_worker_that_is_told_to_stop_finishes_its_requests_and_is_replaced(backend, tmp_path):
    backend.say(generation := Generation(CALL, rest=""))
    async with workers_running(backend, tmp_path) as workers:
        client, worker = await workers.connect()
        turn = asyncio.create_task(client.chat(tools=TOOLS))
        await eventually(lambda: generation.started)
        worker.terminate()
        await asyncio.sleep(0.3)
        generation.go.set()
        assert (await turn).said.calls
        await eventually(lambda: len(workers.lines("worker_started")) == 3, seconds=120)


async def test_a_supervisor_killed_while_a_worker_starts_leaves_nothing_behind(backend, tmp_path):
    async with workers_running(backend, tmp_path, *template_flag(tmp_path)) as workers:
        copy = copied_template(workers)
        copy.unlink()
        os.mkfifo(copy)  # reading it hangs
        workers.processes()[0].kill()
        with await asyncio.to_thread(copy.open, "w"):
            processes = workers.processes()
            workers.gateway.process.kill()
            await eventually(lambda: all(map(has_ended, processes)), seconds=60)
        await workers.gateway.process.wait()
        assert not await asyncio.to_thread(copy.parent.exists)


async def test_successors_keep_the_template_and_keys_that_turngate_started_with(backend, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("key\n")
    async with workers_running(
        backend, tmp_path, *template_flag(tmp_path), "--api-key-file", keys
    ) as workers:
        (tmp_path / "template.jinja").write_text("{% if")
        keys.unlink()
        for worker in workers.processes():
            worker.kill()
        await eventually(
            lambda: len(workers.lines("worker_started")) == 4 or workers.gateway.process.returncode,
            seconds=120,
        )
        for client in (await workers.one_client_each()).values():
            assert (await client.chat()).status == 401
            assert (await client.chat(headers={"Authorization": "Bearer key"})).status == 200


@pytest.mark.parametrize("setting", ["tokenizer: {}", "models: {{m: {{tokenizer: {}}}}}"])
async def test_a_successor_keeps_the_tokenizer_that_turngate_started_with(backend, tmp_path, setting):
    folder = write_tokenizer(tmp_path / "model")
    (tmp_path / "settings.yaml").write_text(setting.format(folder))
    backend.say("Hm.</think>Paris.")
    async with workers_running(backend, tmp_path, "--config", tmp_path / "settings.yaml") as workers:
        write_tokenizer(tmp_path / "model", CHATML)  # this template opens no thought
        await workers.replace(workers.processes()[0])
        for client in (await workers.one_client_each()).values():
            assert (await client.chat()).said == Said("Paris.", "Hm.", finish="stop")


async def test_a_successor_keeps_the_tokenizer_that_the_backend_named(backend, tmp_path):
    async def prompt_of_all():
        backend.requests.clear()
        for client in (await workers.one_client_each()).values():
            await client.chat()
        one, other = (body["prompt"] for body in backend.requests)
        assert one == other
        return one

    entry = {"id": "m", "owned_by": "vllm", "root": write_tokenizer(tmp_path / "model")}
    backend.routes["/v1/models"] = answers({"data": [entry]})
    async with workers_running(backend, tmp_path, "--mode", "tokens") as workers:
        first_prompt = await prompt_of_all()
        write_tokenizer(tmp_path / "model", CHATML)
        await workers.replace(workers.processes()[0])
        assert await prompt_of_all() == first_prompt

        # A backend that restarts has the new files.
        await backend.stop()
        await wait_for_problem(workers, "backend_unreachable")
        await workers.replace(workers.processes()[0])
        await backend.start()
        await wait_for_problem(workers, None)
        assert await prompt_of_all() != first_prompt


async def test_a_successor_serves_a_busy_backend_as_the_others_do(backend, tmp_path):
    async def statuses_after_a_kill():
        await wait_for_problem(workers, "backend_not_ready")
        await workers.replace(workers.processes()[0])
        clients = (await workers.one_client_each()).values()
        assert [await client.readiness() for client in clients] == [503, 503]
        return [(await client.chat()).status for client in clients]

    async with workers_running(backend, tmp_path) as workers:
        backend.routes["/health"] = answers({}, 503)
        assert await statuses_after_a_kill() == [200, 200]

        # A backend that has restarted gets no request until it is ready.
        await backend.stop()
        await wait_for_problem(workers, "backend_unreachable")
        await backend.start()
        assert await statuses_after_a_kill() == [502, 502]


async def test_a_successor_keeps_the_certificate_that_turngate_started_with(backend, tmp_path):
    server, client = self_signed(tmp_path, "server"), self_signed(tmp_path, "client")
    context = trusting(server, client)
    flags = ["--ssl-certfile", server["ssl_certfile"], "--ssl-keyfile", server["ssl_keyfile"]]
    flags += ["--ssl-ca-certs", client["ssl_certfile"], "--ssl-cert-reqs", 2]
    async with workers_running(backend, tmp_path, *flags, tls=context) as workers:
        for name in ("server", "client"):
            self_signed(tmp_path, name)
        for worker in workers.processes():
            await workers.replace(worker)
        assert await said_over_tls(workers.gateway, context) == "Hello."
        files = [each for each in shared_folder(workers).rglob("*") if each.is_file()]
        assert not [each for each in files if b"PRIVATE KEY" in each.read_bytes()]


async def test_a_successor_that_cannot_start_is_tried_ever_more_rarely(backend, tmp_path):
    async with workers_running(backend, tmp_path, *template_flag(tmp_path)) as workers:
        copied_template(workers).write_text("")
        workers.processes()[0].kill()
        await eventually(lambda: len(workers.lines("worker_start_failed")) == 2, seconds=120)
        assert [line["retry_seconds"] for line in workers.lines("worker_start_failed")] == [1, 2]
        assert (await workers.gateway.chat()).status == 200

        # With no worker left, turngate ends, so that whatever runs it can see that.
        for worker in workers.processes():
            worker.kill()
        assert await asyncio.wait_for(workers.gateway.process.wait(), 120) != 0
        *lines, cause = workers.log.read_text().splitlines()
        assert "The file is empty" in cause
        workers.log.write_text("\n".join([*lines, ""]))  # only JSON lines, for the last check


async def test_a_failed_scrape_ends_no_worker(backend, tmp_path):
    async with workers_running(backend, tmp_path) as workers:
        processes = workers.processes()
        (shared_folder(workers) / "counter_9.db").write_bytes(b"x")
        async with workers.gateway.http.get("/metrics") as response:
            assert response.status == 500
        assert (await workers.gateway.chat()).status == 200
        assert workers.processes() == processes
        assert [line["task"] for line in workers.lines("task_failed")] == ["metrics"]
        workers.expected_faults.add("task_failed")

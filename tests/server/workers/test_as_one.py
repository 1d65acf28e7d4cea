"""To clients, Prometheus and the kubelet, several workers are one turngate."""

import asyncio
import json
import ssl
import subprocess

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.http.test_listening import self_signed, trusting
from tests.support.backend import Output, answers, renders
from tests.support.faults import CALL, CHAT, TOOLS, Generation, chat_body
from tests.support.gateway import TURNGATE, USER, eventually, free_port, gateway_here, hermes, tool
from tests.support.workers import workers_running


async def series_of(gateway, url="/metrics"):
    async with gateway.http.get(url) as response:
        families = text_string_to_metric_families(await response.text())
    samples = [(family.type, sample) for family in families for sample in family.samples]
    series = [(kind, sample.name, *sorted(sample.labels.items())) for kind, sample in samples]
    assert len(series) == len(set(series))
    return {each for each in series if each[1] != "turngate_task_failures_total"}  # workers have more tasks


async def test_connections_metrics_and_log_are_those_of_one_server(backend, tmp_path):
    backend.say(CALL)
    async with gateway_here(backend=backend.url, tool_call_parser="hermes", policy="airline") as single:
        await single.chat(tools=TOOLS)
        expected_series = await series_of(single)
    async with workers_running(backend, tmp_path, "--policy", "airline", count=3) as workers:
        clients = [(await workers.connect())[0] for _ in range(11)]
        assert [len(workers.client_ports(each)) for each in workers.processes()] == [4, 4, 4]
        for client in clients:
            assert (await client.chat(tools=TOOLS)).said.calls == [("get_tide", {"port": "Brest"})]

        async def all_are_counted():
            return await workers.gateway.metric("requests_total", outcome="ok") == 11

        await eventually(all_are_counted)
        for client in clients[:3]:
            assert await client.metric("request_duration_seconds_bucket", le="+Inf") == 11
            assert await client.metric("backend_up") == 1
            assert await client.metric("policy_info") == 1
            assert await series_of(client) == expected_series
    assert len(workers.lines("request")) == 11
    for event in (
        "listening",
        "ready",
        "model",
        "policy_loaded",
        "tools_not_covered",
        "draining",
        "stopping",
    ):
        assert len(workers.lines(event)) == 1, event


async def test_the_backend_is_probed_once_for_all_and_all_learn_its_state(backend, tmp_path):
    def probes():
        return sum(request.path == "/v1/models" for request in backend.seen)

    async with workers_running(backend, tmp_path, count=3) as workers:
        first, *others = (await workers.one_client_each()).values()
        before = probes()
        began = asyncio.get_running_loop().time()
        for _ in range(5):
            assert await first.readiness() == 200
        regular_probes = (asyncio.get_running_loop().time() - began) // 5 + 1
        assert probes() - before <= 5 + regular_probes

        backend.routes["/health"] = answers({}, 503)
        assert await first.readiness() == 503
        assert [await client.readiness() for client in others] == [503, 503]
        assert await first.metric("backend_up") == 0
        del backend.routes["/health"]
        backend.models = ["new"]

        async def all_are_ready():
            return {await client.readiness() for client in (first, *others)} == {200}

        await eventually(all_are_ready)
        for _ in range(2):
            assert await all_are_ready()
    assert [line["model"] for line in workers.lines("model")] == ["m", "new"]  # one restart, and not one each
    assert len(workers.lines("not_ready")) == 1
    assert [line["models"] for line in workers.lines("ready")] == [["m"], ["new"]]


async def test_what_one_reply_shows_of_the_backends_parser_holds_for_all_until_it_changes(backend, tmp_path):
    async def all_say(field):
        return all([getattr((await client.chat()).said, field) == "Paris." for client in clients])

    renders(backend)
    backend.say(Output("First.", reasoning="Hm."), "Paris.")
    async with workers_running(backend, tmp_path) as workers:
        client, worker = await workers.connect()
        await client.chat()
        await workers.replace(worker)
        clients = (await workers.one_client_each()).values()
        assert await all_say("content")  # the backend has split off an empty thought

        # Another server, whose output may be raw, and then one that looks like the first.
        for length in (1000, backend.context_length):
            backend.context_length = length
            for client in (*clients, *clients):  # the first answer may be that of an earlier probe
                await client.readiness()
            assert await all_say("reasoning")


async def test_limits_are_those_of_the_whole(backend, tmp_path):
    backend.say(generation := Generation("Wait.", rest=""))
    flags = ("--max-requests", 3, "--max-request-memory", 40 * 2**20)
    async with workers_running(backend, tmp_path, *flags) as workers:
        by_worker = {}
        for _ in range(8):
            client, worker = await workers.connect()
            by_worker.setdefault(worker, []).append(client)
        here, there = by_worker.values()
        turns = [asyncio.create_task(client.chat()) for client in here[:3]]  # one worker may take it all
        await eventually(lambda: generation.started == 3)
        assert (await there[0].chat()).error["code"] == "too_many_requests"
        assert await there[0].metric("requests_in_flight") == 3
        assert await there[0].metric("request_memory_bytes") > 0
        generation.go.set()
        assert {reply.status for reply in await asyncio.gather(*turns)} == {200}

        # Each of these needs over half of the memory, so one must wait for the other worker's to end.
        backend.say(generation := Generation("Wait.", rest=""))
        large = [{"role": "user", "content": "🌊" + "x" * 2_500_000}]
        turns = [asyncio.create_task(here[0].chat(messages=large))]
        await eventually(lambda: generation.started == 1)
        assert await there[1].metric("request_memory_bytes") > 15 * 2**20
        turns.append(asyncio.create_task(there[0].chat(messages=large)))

        async def second_has_arrived():
            return await there[1].metric("requests_in_flight") == 2

        await eventually(second_has_arrived)
        await asyncio.sleep(0.2)
        assert generation.started == 1
        generation.go.set()
        assert {reply.status for reply in await asyncio.gather(*turns)} == {200}


async def test_an_approval_asked_on_one_worker_holds_on_another(backend, tmp_path):
    rules = [
        {"name": "hide", "action": "mask", "pattern": r"\d{4}", "message": "[pin]"},
        {"name": "confirm", "tools": ["pay"], "action": "ask", "message": "It costs money."},
    ]
    (tmp_path / "policy.yaml").write_text(json.dumps({"version": 1, "rules": rules}))
    backend.say(hermes("pay", pin="1234"))
    tools = [tool("pay", pin="string")]
    async with workers_running(backend, tmp_path, "--policy", tmp_path / "policy.yaml") as workers:
        one, other = (await workers.one_client_each()).values()
        question = (await one.chat(tools=tools)).said
        assert not question.calls
        assert "(masked " in question.content
        answer = [{"role": "assistant", "content": question.content}, {"role": "user", "content": "yes"}]
        assert (await other.chat(tools=tools, messages=USER + answer)).said.calls


async def test_tls_the_metrics_port_and_long_log_lines_on_a_pipe(backend, tmp_path):
    files = self_signed(tmp_path, "server")
    metrics_port = free_port()
    flags = ["--backend", backend.url, "--port", "0", "--metrics-port", str(metrics_port), "--workers", "2"]
    flags += ["--ssl-certfile", files["ssl_certfile"], "--ssl-keyfile", files["ssl_keyfile"], "--log-bodies"]
    process = await asyncio.create_subprocess_exec(
        *TURNGATE, "serve", *flags, stderr=subprocess.PIPE, limit=2**22
    )
    lines = []

    async def read_log():
        async for line in process.stderr:
            lines.append(json.loads(line))

    reading = asyncio.create_task(read_log())
    try:
        [url] = await eventually(lambda: [line["url"] for line in lines if "url" in line], seconds=120)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusting(files))) as http:

            async def ask(number):
                body = chat_body(messages=[{"role": "user", "content": f"{number} " * 30_000}])
                async with http.post(url + CHAT, data=body) as response:
                    return response.status

            with pytest.raises(aiohttp.ClientError):
                await http.get(url, ssl=ssl.create_default_context())
            assert set(await asyncio.gather(*map(ask, range(20)))) == {200}
            scrape = await (await http.get(f"http://127.0.0.1:{metrics_port}/metrics")).text()
            assert "turngate_requests_total" in scrape
    finally:
        process.terminate()
        await asyncio.wait_for(reading, 60)
    assert await process.wait() == 0
    assert sum(line["event"] == "request" for line in lines) == 20
    assert not [line for line in lines if line["event"] == "library_message"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--remember", "needs --store"),
        ("--record --mode tokens --trainer-key k", "cannot be used with --record"),
        ("--inspect", "cannot be used with --inspect"),
        ("--tool-call-parser hermez", "hermez"),
    ],
)
def test_a_refused_start_names_its_cause_once(flags, cause):
    command = [*TURNGATE, "serve", "--backend", f"http://127.0.0.1:{free_port()}", "--port", "0"]
    run = subprocess.run(
        [*command, "--workers", "2", *flags.split()], capture_output=True, text=True, timeout=120
    )
    assert run.returncode != 0
    assert run.stderr.count(cause) == 1
    assert "Traceback" not in run.stderr

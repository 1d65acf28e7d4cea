"""The base and the component at work: turngate is started with what their containers are given."""

import asyncio
import copy
import json
import os

import aiohttp
import pytest
import yaml

from tests.deploy.pod import POD_IP, running_pod, status_of
from tests.deploy.tools import DEPLOY, kustomize, only, pod_of, run
from tests.support.backend import Output
from tests.support.gateway import Gateway, eventually, tool

pytestmark = pytest.mark.deploy

KEY = {"Authorization": "Bearer the-key"}
SECRETS = {"turngate-keys": {"api-keys": "another-key\nthe-key\n"}, "vllm-key": {"token": "the-key"}}


@pytest.fixture(params=["base", "component"])
def objects(request, overlay, ordinary):
    return overlay("new") if request.param == "base" else overlay("existing", ordinary)


def with_the_component_alone(objects, folder):
    (folder / "all.yaml").write_text(yaml.dump_all(objects))
    component = os.path.relpath(DEPLOY / "kubernetes/sidecar", folder)
    (folder / "kustomization.yaml").write_text(
        yaml.dump({"resources": ["all.yaml"], "components": [component]})
    )
    return kustomize(folder)


async def check_service(pod, backend):
    assert await pod.passes(pod.turngate, "readinessProbe")
    for url in pod.service_urls():
        async with aiohttp.ClientSession(url) as http:
            gateway = Gateway(url, http)
            assert (await gateway.both(headers=KEY)).content == "Hello."
            assert (await gateway.chat()).status == 401
            async with http.get("/metrics") as response:
                assert await response.read() == backend.exposition()
    async with aiohttp.ClientSession(pod.url("gateway-metrics")) as http:
        assert await Gateway("", http).metric("requests_total", outcome="ok") == 2 * len(pod.service_urls())


async def test_the_service_reaches_vllm_only_through_turngate(objects, tmp_path):
    async with running_pod(objects, SECRETS, tmp_path) as (pod, backend, gateway):
        await check_service(pod, backend)
        assert await status_of(f"{backend.url}/health") == 200
        assert await status_of(f"{backend.url}/health".replace("127.0.0.1", POD_IP)) is None
        assert (await gateway.post({}, "/invocations", KEY)).error["code"] == "not_found"


async def test_each_container_is_restarted_only_for_its_own_fault(objects, tmp_path):
    async with running_pod(objects, SECRETS, tmp_path) as (pod, backend, gateway):

        async def vllm_probes():
            return {await pod.passes(pod.vllm, name) for name in pod.vllm if name.endswith("Probe")}

        assert {"startupProbe", "livenessProbe"} <= pod.vllm.keys()
        assert await vllm_probes() == {True}
        backend.healthy = False
        assert await vllm_probes() == {False}
        assert not await pod.passes(pod.turngate, "readinessProbe")
        await backend.stop()
        assert await vllm_probes() == {False}
        assert await pod.passes(pod.turngate, "livenessProbe")

        backend.healthy = True
        await backend.start()
        await eventually(lambda: pod.passes(pod.turngate, "readinessProbe"))
        gateway.process.kill()
        gateway.process.wait()
        assert await vllm_probes() == {True}
        assert not await pod.passes(pod.turngate, "livenessProbe")


async def test_an_edit_of_the_config_map_takes_effect_in_the_running_pod(objects, tmp_path):
    async with running_pod(objects, SECRETS, tmp_path) as (pod, backend, gateway):
        backend.say(Output(calls=[("wipe_disk", "{}")], finish="tool_calls"))

        async def is_withheld():
            return not (await gateway.chat(KEY, tools=[tool("get_tide")])).said.calls

        assert not await is_withheld()
        files = only(pod.objects, kind="ConfigMap")["data"]
        files["policy.yaml"] = files["policy.yaml"].replace("mode: audit", "mode: enforce")
        pod.mount()
        await eventually(is_withheld)


def test_an_edit_of_the_policy_replaces_no_pod(overlay, tmp_path):
    before, policy = overlay("new"), tmp_path / "deploy/policy/policy.yaml"
    policy.write_text(policy.read_text().replace("mode: audit", "mode: enforce"))
    after = overlay("new")
    assert only(after, kind="ConfigMap") != only(before, kind="ConfigMap")
    assert pod_of(after) == pod_of(before)


def test_the_starting_policy_passes_its_examples():
    assert "2 of 2 examples passed" in run("turngate", "policy", "test", DEPLOY / "policy/policy.yaml")


async def test_a_stream_finishes_before_vllm_is_signalled(objects, tmp_path):
    async with running_pod(objects, SECRETS, tmp_path) as (pod, backend, gateway):
        sleep = pod.turngate["lifecycle"]["preStop"]["sleep"]["seconds"]
        drain = int(pod.flag("--drain-timeout"))
        assert pod.spec["terminationGracePeriodSeconds"] > sleep + drain

        held, release = backend.hold_a_stream()
        reply = asyncio.create_task(gateway.chat(KEY, stream=True))
        await asyncio.wait_for(held.wait(), 10)
        # The kubelet signals a native sidecar after the other containers, and any other after its hook.
        is_sidecar = pod.vllm.get("restartPolicy") == "Always"
        hook = None if is_sidecar else await pod.run_hook(pod.vllm)
        gateway.process.terminate()

        async def is_unready():
            return not await pod.passes(pod.turngate, "readinessProbe")

        await eventually(is_unready)
        if hook:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(hook.wait(), 2.5)
        release.set()
        assert (await reply).said.content == "First half, second half."
        assert await asyncio.to_thread(gateway.process.wait, 30) == 0
        if hook:
            assert await asyncio.wait_for(hook.wait(), 10) == 0


def test_the_component_leaves_the_rest_as_it_was(overlay, ordinary):
    objects = overlay("existing", ordinary)
    assert only(objects, kind="Service") == only(ordinary, kind="Service")
    before, after = pod_of(ordinary), pod_of(objects)
    assert after["metadata"]["annotations"] == before["metadata"]["annotations"]
    assert all(volume in after["spec"]["volumes"] for volume in before["spec"]["volumes"])
    old, new = before["spec"]["containers"][0], after["spec"]["containers"][0]
    changed = {name for name in new if new[name] != old.get(name)}
    assert changed == {"args", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe"}
    assert new["args"][:-2] == old["args"]
    for probe in ("livenessProbe", "readinessProbe"):
        del old[probe]["httpGet"]
        assert old[probe].items() <= new[probe].items()


def test_the_component_passes_over_other_containers_and_labelled_deployments(ordinary, tmp_path):
    other = copy.deepcopy(ordinary[0])
    other["metadata"] = {"name": "other", "labels": {"turngate": "skip"}}
    helper = {"name": "helper", "image": "helper"}
    pod_of(ordinary)["spec"]["containers"].append(helper)
    objects = with_the_component_alone([*ordinary, other], tmp_path)
    objects.remove(other)
    containers = pod_of(objects)["spec"]["containers"]
    assert [container["name"] for container in containers] == ["server", "turngate", "helper"]
    assert containers[2] == helper


async def test_the_component_alone_needs_no_secret(ordinary, tmp_path):
    del pod_of(ordinary)["spec"]["containers"][0]["env"]
    async with running_pod(with_the_component_alone(ordinary, tmp_path), {}, tmp_path) as (pod, _, gateway):
        assert await pod.passes(pod.turngate, "readinessProbe")
        assert (await gateway.both()).content == "Hello."


async def test_a_pod_without_vllms_key_stays_unready_and_says_why(ordinary, overlay, tmp_path):
    objects = overlay("existing", ordinary)
    del only(pod_of(objects)["spec"]["containers"], name="turngate")["env"]
    async with running_pod(objects, SECRETS, tmp_path) as (pod, _, _):
        assert not await pod.passes(pod.turngate, "readinessProbe")
        assert "--backend-api-key" in pod.log.read_text()


async def test_vllm_started_by_a_shell(ordinary, overlay, tmp_path):
    script = "vllm serve Qwen/Qwen3-4B --host 127.0.0.1 --port 8001"
    pod_of(ordinary)["spec"]["containers"][0] |= {"command": ["/bin/sh", "-c"], "args": [script]}
    async with running_pod(overlay("existing", ordinary), SECRETS, tmp_path) as (pod, backend, _):
        await check_service(pod, backend)


async def test_vllm_on_another_port(ordinary, overlay, tmp_path):
    moved = json.loads(json.dumps(ordinary).replace("8000", "8080"))
    objects = overlay("existing", moved, "another port")
    async with running_pod(objects, SECRETS, tmp_path) as (pod, backend, _):
        await check_service(pod, backend)

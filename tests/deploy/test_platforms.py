"""The patches for production-stack, llm-d, KServe and KubeAI, on the stand-ins of platforms.py."""

import asyncio

import pytest
import yaml

from tests.deploy import platforms
from tests.deploy.platforms import deployment, leader_worker_set, named, served
from tests.deploy.pod import POD_IP, Pod, running_pod, running_turngate, status_of, vllm_address
from tests.deploy.tools import kustomize, manual_files, only, pod_of
from tests.deploy.vllm import Vllm
from tests.support.backend import Output
from tests.support.gateway import tool

pytestmark = pytest.mark.deploy

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def templates_of(item):
    return item["spec"]["leaderWorkerTemplate"]


def without_its_label(item):
    del item["metadata"]["labels"]["turngate"]
    return item


async def test_turngate_guards_the_platforms_port_and_vllm_waits_for_it(on_a_platform, tmp_path):
    files = only(on_a_platform, kind="ConfigMap")["data"]
    files["policy.yaml"] = files["policy.yaml"].replace("mode: audit", "mode: enforce")
    async with running_pod(on_a_platform, {}, tmp_path) as (pod, backend, gateway):
        assert await pod.passes(pod.turngate, "readinessProbe")
        backend.say(Output(calls=[("wipe_disk", "{}")], finish="tool_calls"))
        assert (await gateway.both(tools=[tool("get_tide")])).content == 'There is no tool named "wipe_disk".'
        async with gateway.http.get("/metrics") as response:
            assert await response.read() == backend.exposition()
        assert await status_of(f"{backend.url}/health".replace("127.0.0.1", POD_IP)) is None

        assert {await pod.passes(pod.vllm, probe) for probe in PROBES} == {True}
        backend.healthy = False
        assert {await pod.passes(pod.vllm, probe) for probe in PROBES} == {False}

        hook = await pod.run_hook(pod.vllm)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hook.wait(), 0.5)
        gateway.process.terminate()
        assert await asyncio.wait_for(hook.wait(), 30) == 0


def test_every_platform_gets_the_components_container(on_a_platform, overlay):
    component = pod_of(overlay("llm-d", [deployment("decode")]))
    pod = pod_of(on_a_platform)
    assert pod["metadata"]["labels"]["turngate"] == "enabled"
    assert pod["spec"]["terminationGracePeriodSeconds"] == component["spec"]["terminationGracePeriodSeconds"]
    turngate = only(pod["spec"]["containers"], name="turngate")
    expected = component["spec"]["containers"][1]
    assert expected.pop("image").endswith(turngate.pop("image"))
    assert turngate == expected
    assert pod["spec"]["containers"][0]["lifecycle"] == component["spec"]["containers"][0]["lifecycle"]


def test_production_stack_keeps_everything_but_its_engines(overlay):
    skipped = deployment("vllm-whisper-deployment-vllm", args=None)
    skipped["metadata"]["labels"]["turngate"] = "skip"
    others = [*platforms.production_stack()[1:], skipped]
    objects = overlay("stack", [platforms.production_stack()[0], *others])
    for item in others:
        assert named(objects, item["metadata"]["name"])["spec"] == item["spec"]


def test_production_stack_with_a_key(overlay):
    objects = overlay("stack", platforms.production_stack(), "production-stack's key")
    turngate = named(objects, "vllm-qwen-deployment-vllm")["spec"]["template"]["spec"]["containers"][1]
    source = only(turngate["env"], name="TURNGATE_BACKEND_API_KEY")["valueFrom"]["secretKeyRef"]
    assert source == {"name": "vllm-secrets", "key": "vllmApiKey"}


def test_an_engine_that_has_args_fails_the_build_and_does_not_lose_them(overlay):
    with pytest.raises(AssertionError, match="containers/0/args"):
        overlay("stack", [deployment("vllm-qwen-deployment-vllm")])


@pytest.mark.parametrize(
    ("labels", "guarded", "others"),
    [({}, "workerTemplate", ()), ({"turngate": "leader"}, "leaderTemplate", ("workerTemplate",))],
)
def test_a_leader_worker_set_changes_only_in_the_pod_that_serves(overlay, labels, guarded, others):
    source = leader_worker_set(deployment("decode"), guarded, *others, labels=labels)
    objects = overlay("llm-d", [source, deployment("other")])
    templates_of(source)[guarded] = pod_of(objects)
    assert only(objects, kind="LeaderWorkerSet") == source


def test_a_name_prefix_reaches_the_policy_of_a_leader_worker_set(overlay, tmp_path):
    overlay("llm-d", [leader_worker_set(deployment("decode"), "workerTemplate")])
    with (tmp_path / "llm-d/kustomization.yaml").open("a") as kustomization:
        kustomization.write("namePrefix: qwen-\n")
    objects = kustomize(tmp_path / "llm-d")
    volumes = templates_of(named(objects, "qwen-decode"))["workerTemplate"]["spec"]["volumes"]
    assert named(objects, only(volumes, name="turngate-policy")["configMap"]["name"])["kind"] == "ConfigMap"


@pytest.mark.parametrize(("recipe", "kind"), [("llm-d", "DisaggregatedSet"), ("stack", "RayCluster")])
def test_a_kind_that_cannot_be_guarded_fails_the_build_unless_it_is_skipped(overlay, recipe, kind):
    item = {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "qwen"}}
    with pytest.raises(AssertionError, match=f"turngate cannot guard .*{kind}"):
        overlay(recipe, [item])
    item["metadata"]["labels"] = {"turngate": "skip"}
    assert only(overlay(recipe, [item]), kind=kind).keys() == item.keys()


def test_a_set_with_an_unlabelled_leader_fails_the_build_unless_it_is_skipped(overlay):
    item = leader_worker_set(deployment("decode"), "leaderTemplate", "workerTemplate")
    with pytest.raises(AssertionError, match="leaderTemplate"):
        overlay("llm-d", [item])
    item["metadata"]["labels"]["turngate"] = "skip"
    assert item in overlay("llm-d", [item])


async def test_turngate_stands_before_llm_ds_routing_proxy(overlay, tmp_path):
    source = platforms.llm_d_decode()
    objects = overlay("disaggregated", [source])
    assert (
        pod_of(objects)["spec"]["containers"][0]["args"] == pod_of([source])["spec"]["containers"][0]["args"]
    )

    pod = Pod(served(pod_of(objects), objects), {}, tmp_path)
    # The proxy hands on whatever it does not split, so to turngate it is a vLLM.
    proxy = Vllm(vllm_address(only(pod.containers, name="routing-proxy")["args"])[1])
    vllm = Vllm(vllm_address(await pod.vllm_arguments())[1])
    async with running_turngate(pod, proxy, vllm) as gateway:
        assert (await gateway.chat({"x-prefiller-host-port": "prefill:8000"})).said.content == "Hello."
        assert proxy.seen[-1].headers["x-prefiller-host-port"] == "prefill:8000"
        assert vllm.requests == []
        assert {await pod.passes(pod.vllm, probe) for probe in PROBES} == {True}
        vllm.healthy = False
        assert {await pod.passes(pod.vllm, probe) for probe in PROBES} == {False}


def test_llm_d_guards_decode_alike_in_both_kinds_and_leaves_prefill(overlay):
    decode = platforms.llm_d_decode()
    prefill = deployment("qwen-prefill")
    sets = [leader_worker_set(item, "workerTemplate") for item in (decode, prefill)]
    as_sets = overlay("disaggregated", sets)
    as_deployments = overlay("disaggregated", [decode, prefill])
    guarded = named(as_deployments, "qwen-decode")["spec"]["template"]
    assert templates_of(named(as_sets, "qwen-decode"))["workerTemplate"] == guarded
    assert without_its_label(named(as_sets, "qwen-prefill")) == sets[1]
    assert without_its_label(named(as_deployments, "qwen-prefill")) == prefill


@pytest.mark.parametrize(
    "item",
    [platforms.llm_d_decode(8001), deployment("qwen-decode")],
    ids=["a port for each rank", "no proxy"],
)
def test_an_llm_d_pod_of_another_shape_fails_the_build(overlay, item):
    with pytest.raises(AssertionError, match="initContainers/0"):
        overlay("disaggregated", [item])


def test_the_manuals_inference_service_names_the_configuration(overlay):
    service = yaml.safe_load(manual_files()["an inference service"])
    config = named(overlay("kserve"), service["spec"]["baseRefs"][0]["name"])
    assert service["apiVersion"] == config["apiVersion"]
    assert config["kind"] == "LLMInferenceServiceConfig"


def test_a_kubeai_model_with_another_engine_gets_no_pod():
    with pytest.raises(AssertionError, match="testing value"):
        platforms.on_kubeai(None, engine="ollama")

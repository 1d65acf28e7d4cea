"""Stand-ins for what each platform makes of a model, and turngate added to them as the manual says.

The platforms' charts are in none of the registries that these tests use. A stand-in has the traits of the
platform's source that a patch leans on, and its docstring names them.
"""

import copy
import json
from pathlib import Path

import yaml

from tests.deploy.tools import DEPLOY, kustomize, pod_of, read_yaml, run

_ORDINARY = next(yaml.safe_load_all(Path(__file__).with_name("vllm.yaml").read_text()))


def deployment(name, **changes):
    """The ordinary vLLM Deployment, without its key. A change to None takes a field out of its container."""
    item = copy.deepcopy(_ORDINARY)
    item["metadata"] = {"name": name, "labels": {"app": "qwen"}}
    containers = pod_of([item])["spec"]["containers"]
    container = containers[0] | {"env": None} | changes
    containers[0] = {field: value for field, value in container.items() if value is not None}
    return item


def leader_worker_set(source, *templates, labels=()):
    """A set with the pod of the Deployment `source` as each of those templates."""
    pods = {template: copy.deepcopy(pod_of([source])) for template in templates}
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": source["metadata"]["name"], "labels": {"app": "qwen", **dict(labels)}},
        "spec": {"replicas": 1, "leaderWorkerTemplate": {"size": 2, **pods}},
    }


def production_stack():
    """An engine, whose flags are all in `command`, and two Deployments that are not engines."""
    command = ["vllm", "serve", "Qwen/Qwen3-4B", "--host", "0.0.0.0", "--port", "8000"]
    return [
        deployment("vllm-qwen-deployment-vllm", command=command, args=None),
        deployment("vllm-deployment-router", image="router"),
        deployment("vllm-deployment-cache-server", image="cache", args=None),
    ]


def llm_d_decode(*proxy_ports):
    """vLLM on 8200, behind a routing proxy that is a native sidecar and holds 8000."""
    item = deployment(
        "qwen-decode", args=["Qwen/Qwen3-4B", "--port", "8200"], ports=[{"containerPort": 8200}]
    )
    spec = pod_of([item])["spec"]
    proxy = {
        "name": "routing-proxy",
        "image": "proxy",
        "restartPolicy": "Always",
        "args": ["--port=8000", "--model-server-port=8200"],
        "ports": [{"containerPort": port} for port in (8000, *proxy_ports)],
        "securityContext": copy.deepcopy(spec["containers"][0]["securityContext"]),
    }
    spec["initContainers"] = [proxy]
    return item


def kserve_preset(scheme):
    """A container `main`, whose script puts `args` after its own flags, with HTTP probes and an exec hook.

    The volume `tls-certs` holds the service's certificate.
    """
    probe = {"httpGet": {"path": "/health", "port": 8000, "scheme": scheme}}
    item = deployment(
        "qwen",
        command=["/bin/bash", "-c", 'eval "exec vllm serve /mnt/models --port 8000 $@"', "--"],
        args=None,
        lifecycle={"preStop": {"exec": {"command": ["/bin/sleep", "15"]}}},
        **dict.fromkeys(("startupProbe", "readinessProbe", "livenessProbe"), probe),
    )
    pod = pod_of([item])
    pod["spec"]["containers"][0]["name"] = "main"
    pod["spec"]["volumes"].append({"name": "tls-certs", "secret": {"secretName": "certificate"}})
    return pod


def kubeai_pod(engine):
    """A pod that is labelled with its engine, and has `args`, three HTTP probes, a volume and no hook."""
    probe = {"httpGet": {"path": "/health", "port": "http"}}
    pod = pod_of([deployment("qwen", args=["--model=Qwen/Qwen3-4B"], startupProbe=probe, lifecycle=None)])
    pod["metadata"]["labels"]["app.kubernetes.io/name"] = engine
    return pod


def patched(pod, patch, kind):
    """The pod after a patch of that kind, `strategic` or `json`, by the library that controllers use."""
    whole = json.dumps(
        {"apiVersion": "v1", "kind": "Pod", **pod, "metadata": {"name": "one", **pod["metadata"]}}
    )
    flags = ("--local", "--filename=-", "--output=json", f"--type={kind}", f"--patch={json.dumps(patch)}")
    result = json.loads(run("kubectl", "patch", *flags, input=whole))
    return {"metadata": result["metadata"], "spec": result["spec"]}


def served(pod, objects):
    """The pod as a Deployment, with a Service for its port 8000 and the ConfigMaps among `objects`."""
    service = {"selector": pod["metadata"]["labels"], "ports": [{"targetPort": 8000}]}
    return [
        {"kind": "Deployment", "spec": {"template": pod}},
        {"kind": "Service", "spec": service},
        *(item for item in objects if item["kind"] == "ConfigMap"),
    ]


def named(objects, name):
    [found] = [item for item in objects if item["metadata"]["name"] == name]
    return found


def on_production_stack(overlay):
    objects = overlay("stack", production_stack())
    return served(named(objects, "vllm-qwen-deployment-vllm")["spec"]["template"], objects)


def on_a_leader_worker_set(overlay):
    source = leader_worker_set(deployment("decode"), "workerTemplate")
    objects = overlay("llm-d", [source])
    return served(named(objects, "decode")["spec"]["leaderWorkerTemplate"]["workerTemplate"], objects)


def on_kserve(overlay, base_refs=("turngate",), scheme="HTTP"):
    objects = overlay("kserve")
    pod = kserve_preset(scheme)
    for name in base_refs:
        config = named(objects, name)["spec"]
        patch = {"metadata": {"labels": config.get("labels", {})}, "spec": config["template"]}
        pod = patched(pod, patch, "strategic")
    return served(pod, objects)


def on_kubeai(_, engine="vllm"):
    patches = read_yaml(DEPLOY / "platforms/kubeai/values.yaml")["modelServerPods"]["jsonPatches"]
    # KubeAI keeps only these fields of a patch.
    assert all(patch.keys() <= {"op", "path", "value"} for patch in patches)
    return served(patched(kubeai_pod(engine), patches, "json"), kustomize(DEPLOY / "policy"))


GUARDED = (on_production_stack, on_a_leader_worker_set, on_kserve, on_kubeai)

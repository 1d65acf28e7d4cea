"""The manifests, against a real API server that enforces the "restricted" level."""

import copy
import json
import secrets
import time
from contextlib import ExitStack

import pytest
import yaml

from tests.deploy.tools import attempt, background, only, pod_of, run
from tests.support.gateway import free_port

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    """`apply(objects)` gives what the server has against them, or None. Nothing is stored."""
    folder, token, port = tmp_path_factory.mktemp("cluster"), secrets.token_hex(), free_port()
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    run("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    etcd = (
        f"etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients} "
        f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
    )
    server = (
        f"kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        f"--secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens.csv "
        "--authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24 --service-account-issuer=test "
        "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
    )
    kubectl = (
        f"kubectl --kubeconfig=kubeconfig --cache-dir=cache --server=https://127.0.0.1:{port} "
        f"--certificate-authority=apiserver.crt --token={token} --namespace=models"
    ).split()

    def complaint(objects):
        flags = ("--dry-run=server", "--warnings-as-errors", "--filename=-")
        done = attempt(*kubectl, "apply", *flags, input=yaml.dump_all(objects), cwd=folder)
        return (done.stderr or "failed") if done.returncode else None

    with ExitStack() as stack:
        stack.enter_context(background(*etcd.split(), log=folder / "etcd.log", cwd=folder))
        stack.enter_context(background(*server.split(), log=folder / "server.log", cwd=folder))
        deadline = time.monotonic() + 120
        while attempt(*kubectl, "get", "--raw=/readyz", cwd=folder).returncode:
            assert time.monotonic() < deadline, (folder / "server.log").read_text()[-2000:]
            time.sleep(0.5)
        for command in (
            "create namespace models",
            "label namespace models pod-security.kubernetes.io/enforce=restricted",
            "create serviceaccount default",  # no controller runs that would make it
        ):
            run(*kubectl, *command.split(), cwd=folder)
        yield complaint


def as_pod(objects):
    """The level only warns about a Deployment, and refuses its pods later."""
    template = copy.deepcopy(pod_of(objects))
    template["metadata"]["name"] = "one"
    return {"apiVersion": "v1", "kind": "Pod", **template}


def test_the_base_is_admitted(apply, base, overlay):
    assert {item["kind"] for item in base} == {"Deployment", "Service", "PodDisruptionBudget", "ConfigMap"}
    assert apply([*base, as_pod(base)]) is None
    customized = overlay("new")
    assert apply([*customized, as_pod(customized)]) is None


def test_the_component_is_admitted(apply, overlay, ordinary):
    objects = overlay("existing", ordinary)
    assert apply([*objects, as_pod(objects)]) is None


def test_the_dashboard_fits_in_its_config_map(apply, monitoring):
    config_map = only(monitoring, kind="ConfigMap")
    assert apply([config_map]) is None
    assert json.loads(config_map["data"]["turngate.json"])["uid"] == "turngate"


def test_the_budget_covers_the_pods_and_lets_a_node_drain(base):
    budget = only(base, kind="PodDisruptionBudget")["spec"]
    assert budget["selector"] == only(base, kind="Deployment")["spec"]["selector"]
    assert budget["maxUnavailable"] == 1


def test_a_privilege_is_refused(apply, base):
    broken = copy.deepcopy(base)
    del pod_of(broken)["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    assert "would violate PodSecurity" in apply(broken)
    assert 'violates PodSecurity "restricted' in apply([as_pod(broken)])


def test_a_misspelt_field_is_refused(apply, base):
    broken = copy.deepcopy(base)
    pod_of(broken)["spec"]["enableServiceLink"] = False
    assert "unknown field" in apply(broken)

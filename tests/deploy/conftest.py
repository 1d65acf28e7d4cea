import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from tests.deploy import platforms
from tests.deploy.tools import DEPLOY, kustomize, manual_files, rendered_chart, run


@pytest.fixture(scope="session")
def base():
    return kustomize(DEPLOY / "kubernetes/base")


@pytest.fixture(scope="session")
def monitoring():
    return kustomize(DEPLOY / "monitoring")


@pytest.fixture(scope="session")
def chart():
    """The chart with all of its monitoring."""
    monitoring = {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}}
    return rendered_chart({"backend": "http://vllm:8000", "monitoring": monitoring})


@pytest.fixture(scope="session")
def compose():
    variables = {"PATH": os.environ["PATH"], "TURNGATE_API_KEY": "compose-key"}
    return json.loads(
        run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json", env=variables)
    )


@pytest.fixture
def ordinary():
    """A vLLM Deployment and its Service, without turngate."""
    return list(yaml.safe_load_all(Path(__file__).with_name("vllm.yaml").read_text()))


@pytest.fixture
def overlay(tmp_path):
    """`overlay(name, objects, *patches)` renders the manual's kustomization in that folder."""
    shutil.copytree(DEPLOY, tmp_path / "deploy")

    def render(name, objects=(), *patches):
        files, folder = manual_files(), tmp_path / name
        kustomization = yaml.safe_load(files[f"{name}/kustomization.yaml"])
        for patch in patches:
            kustomization.setdefault("patches", []).extend(yaml.safe_load(files[patch]))
        folder.mkdir(exist_ok=True)
        (folder / "kustomization.yaml").write_text(yaml.dump(kustomization))
        (folder / "vllm.yaml").write_text(yaml.dump_all(objects))
        return kustomize(folder)

    return render


@pytest.fixture(params=platforms.GUARDED)
def on_a_platform(request, overlay):
    """Each platform's pod with turngate added as the manual says, as a Deployment with a Service."""
    return request.param(overlay)

"""Builds the image with buildah and serves a request from it. Needs root, and no container engine."""

import asyncio
import json
import shutil
import ssl
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.deploy.pod import status_of
from tests.deploy.tools import DEPLOY, ROOT, background, installed, only, pod_of, run
from tests.support.gateway import Gateway, eventually, free_port, hermes, tool

pytestmark = pytest.mark.deploy

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The start of a command line, for a store that holds the image and a container named turngate."""
    store = tmp_path_factory.mktemp("images")
    command = ("buildah", f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=vfs")
    try:
        run(*command, "from", "--name=base", "scratch")
        run(*command, "add", "base", installed("base/root.tar"), "/")
        # pip must trust what this host trusts, where a mirror serves the packages.
        run(*command, "copy", "base", ssl.get_default_verify_paths().cafile or CERTIFICATES, CERTIFICATES)
        run(*command, "config", f"--env=PIP_CERT={CERTIFICATES}", "base")
        run(*command, "commit", "--rm", "base", "localhost/base")
        flags = (
            "--isolation=chroot",
            "--pull-never",
            "--build-arg=BASE=localhost/base",
            "--tag=localhost/turngate",
        )
        run(*command, "bud", *flags, f"--file={DEPLOY}/Dockerfile", ROOT)
        run(*command, "from", "--pull-never", "--name=turngate", "localhost/turngate")
        yield command
    finally:
        shutil.rmtree(store)


@pytest.fixture(scope="module")
def config(buildah):
    return json.loads(run(*buildah, "inspect", "--type=image", "localhost/turngate"))["OCIv1"]["config"]


def test_it_holds_the_locked_versions_and_no_installer(buildah):
    packages = Path(run(*buildah, "mount", "turngate").strip(), "opt/turngate/lib")
    found = {path.stem.replace("_", "-").lower() for path in packages.glob("*/site-packages/*.dist-info")}
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    locked = {line.split()[0].replace("==", "-") for line in lines if "==" in line and line[0].isalpha()}
    [extra] = found - locked
    assert extra.startswith("turngate-")


def test_the_manifests_name_its_version_and_user(buildah, config, base, chart, overlay, ordinary, compose):
    script = "from importlib.metadata import version; print(version('turngate'))"
    version = run(*buildah, "run", "--isolation=chroot", "turngate", "--", "python3", "-c", script).strip()
    assert compose["services"]["turngate"]["image"] == f"turngate:{version}"
    for objects in (base, chart, overlay("existing", ordinary)):
        container = only(pod_of(objects)["spec"]["containers"], name="turngate")
        assert container["image"].endswith(f"turngate:{version}")
        assert config["User"] == "{runAsUser}:{runAsGroup}".format(**container["securityContext"])


async def test_it_guards_a_call_as_an_ordinary_user_and_stops_cleanly(buildah, config, backend, tmp_path):
    port, log = free_port(), tmp_path / "log"
    url = f"http://127.0.0.1:{port}"
    flags = ("--host=127.0.0.1", f"--port={port}", f"--backend={backend.url}")
    guard = ("--tool-call-parser=hermes", "--policy=strict-tools")
    command = (*buildah, "run", "--isolation=chroot", "turngate", "--", *config["Entrypoint"], *config["Cmd"])
    with background(*command, *flags, *guard, log=log) as process:
        try:

            async def ready():
                assert process.poll() is None, log.read_text()
                return await status_of(f"{url}/ready") == 200

            await eventually(ready, seconds=120)
            backend.say(hermes("get_time"), hermes("get_tide", port="Brest"))
            async with aiohttp.ClientSession(url) as http:
                reply = await Gateway(url, http).chat(tools=[tool("get_tide", port="string")], stream=True)
            assert reply.said.calls == [("get_tide", {"port": "Brest"})]

            [server] = [child for child in descendants(process) if child.name() == "turngate"]
            assert server.uids().effective == 65532
            server.terminate()
            assert await asyncio.to_thread(process.wait, 30) == 0
        finally:
            for child in descendants(process):
                child.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []

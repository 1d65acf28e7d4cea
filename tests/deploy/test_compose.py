"""The Compose file, as docker-compose reads it. test_queries.py runs its turngate and its Prometheus."""

from pathlib import Path

import pytest

from tests.deploy.tools import read_yaml

pytestmark = pytest.mark.deploy


def mounts(service):
    return {
        Path(mount["target"]): Path(mount["source"])
        for mount in service["volumes"]
        if mount["type"] == "bind"
    }


def test_every_file_that_it_names_exists(compose):
    services = compose["services"]
    assert services.keys() == {"vllm", "turngate", "prometheus", "grafana"}
    build = services["turngate"]["build"]
    paths = [source for service in services.values() for source in mounts(service).values()]
    assert [path for path in (*paths, Path(build["context"], build["dockerfile"])) if not path.exists()] == []


def test_only_turngate_reaches_vllm_and_nothing_is_open_to_other_hosts(compose):
    services = compose["services"]
    network = services["vllm"]["networks"].keys()
    assert {name for name in services if network & services[name]["networks"].keys()} == {"vllm", "turngate"}
    assert "ports" not in services["vllm"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }


def test_grafana_is_given_prometheus_and_the_dashboard(compose):
    grafana, prometheus = compose["services"]["grafana"], compose["services"]["prometheus"]
    by_folder = {target.parent: source for target, source in mounts(grafana).items()}
    [source] = read_yaml(by_folder[Path("/etc/grafana/provisioning/datasources")])["datasources"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    [provider] = read_yaml(by_folder[Path("/etc/grafana/provisioning/dashboards")])["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert by_folder[Path(provider["options"]["path"])] == mounts(grafana)[home]
    assert mounts(grafana)[home].name == "dashboard.json"

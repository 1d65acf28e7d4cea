import json

import pytest

from tests.deploy.tools import DEPLOY, ROOT, installed, only, pod_of, read_yaml, run

pytestmark = pytest.mark.deploy

ALERTS = read_yaml(DEPLOY / "monitoring/alerts.yaml")
NAMES = {rule["alert"] for group in ALERTS["groups"] for rule in group["rules"]}
# The models refuse a wrong value, and drop a field that they do not know.
THROUGH_THE_OPERATORS_MODELS = """
import json, sys
from cloudcoil.models.prometheus_operator import v1
given = json.load(sys.stdin)
print(getattr(v1, given["kind"]).model_validate(given).model_dump_json(by_alias=True, exclude_unset=True))
"""


def as_the_operator_reads(item):
    python = installed("operator/bin/python")
    return json.loads(run(python, "-c", THROUGH_THE_OPERATORS_MODELS, input=json.dumps(item)))


def test_every_alert_passes_its_unit_tests():
    path = DEPLOY / "monitoring/alerts.test.yaml"
    assert "SUCCESS" in run("promtool", "test", "rules", path)
    cases = [case for test in read_yaml(path)["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == NAMES


def test_the_manual_lists_every_alert():
    page = (ROOT / "docs/observability.md").read_text()
    assert {line.split("`")[1] for line in page.splitlines() if line.startswith("| `Turngate")} == NAMES


def test_kubernetes_gets_the_same_alerts(monitoring):
    assert only(monitoring, kind="PrometheusRule")["spec"] == ALERTS


@pytest.mark.parametrize("kind", ["PodMonitor", "PrometheusRule"])
def test_the_operator_knows_every_field(monitoring, kind):
    item = only(monitoring, kind=kind)
    assert as_the_operator_reads(item) == item


def test_a_field_that_the_operator_does_not_know_is_noticed(monitoring):
    item = json.loads(json.dumps(only(monitoring, kind="PodMonitor")).replace("relabelings", "relabellings"))
    assert as_the_operator_reads(item) != item


def test_the_pod_monitor_scrapes_vllm_only_where_nothing_else_does(monitoring, base, overlay, ordinary):
    monitor = only(monitoring, kind="PodMonitor")["spec"]

    def jobs(objects):
        pod = pod_of(objects)
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        ports = {port["name"] for container in pod["spec"]["containers"] for port in container["ports"]}
        return {
            endpoint["port"]: only(endpoint["relabelings"], targetLabel="job")["replacement"]
            for endpoint in monitor["podMetricsEndpoints"]
            if endpoint["port"] in ports
        }

    assert jobs(base) == {"gateway-metrics": "turngate", "gateway": "vllm"}
    assert jobs(overlay("existing", ordinary)) == {"gateway-metrics": "turngate"}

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
for given in json.load(sys.stdin):
    model = getattr(v1, given["kind"]).model_validate(given)
    print(model.model_dump_json(by_alias=True, exclude_unset=True))
"""


def as_the_operator_reads(items):
    python = installed("operator/bin/python")
    lines = run(python, "-c", THROUGH_THE_OPERATORS_MODELS, input=json.dumps(items)).splitlines()
    return [json.loads(line) for line in lines]


def test_every_alert_passes_its_unit_tests():
    path = DEPLOY / "monitoring/alerts.test.yaml"
    assert "SUCCESS" in run("promtool", "test", "rules", path)
    cases = [case for test in read_yaml(path)["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == NAMES


def test_the_manual_lists_every_alert():
    page = (ROOT / "docs/observability.md").read_text()
    assert {line.split("`")[1] for line in page.splitlines() if line.startswith("| `Turngate")} == NAMES


def test_kubernetes_gets_the_same_alerts(monitoring, chart):
    assert only(monitoring, kind="PrometheusRule")["spec"] == ALERTS
    assert only(chart, kind="PrometheusRule")["spec"] == ALERTS


def test_the_operator_knows_every_field_and_a_misspelt_one_is_noticed(monitoring, chart):
    kinds = ("PodMonitor", "PrometheusRule")
    items = [only(objects, kind=kind) for objects in (monitoring, chart) for kind in kinds]
    misspelt = json.loads(json.dumps(items[0]).replace("relabelings", "relabellings"))
    *read, read_misspelt = as_the_operator_reads([*items, misspelt])
    assert read == items
    assert read_misspelt != misspelt


def test_the_pod_monitor_scrapes_vllm_only_where_nothing_else_does(monitoring, base, overlay, ordinary):
    monitor = only(monitoring, kind="PodMonitor")["spec"]

    def jobs(objects):
        pod = pod_of(objects)
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        ports = {port["name"] for container in pod["spec"]["containers"] for port in container["ports"]}
        return {
            endpoint["port"]: endpoint["relabelings"][1]["replacement"]
            for endpoint in monitor["podMetricsEndpoints"]
            if endpoint["port"] in ports
        }

    assert jobs(base) == {"gateway-metrics": "turngate", "gateway": "vllm"}
    assert jobs(overlay("existing", ordinary)) == {"gateway-metrics": "turngate"}


def test_the_charts_pod_monitor_scrapes_its_own_pods_and_no_other_does(monitoring, chart):
    monitor = only(chart, kind="PodMonitor")["spec"]
    shared = only(monitoring, kind="PodMonitor")["spec"]
    labels = pod_of(chart)["metadata"]["labels"]
    assert monitor["selector"]["matchLabels"] == labels
    assert not shared["selector"]["matchLabels"].items() <= labels.items()
    assert monitor["podMetricsEndpoints"] == [only(shared["podMetricsEndpoints"], port="gateway-metrics")]

"""The Prometheus rules against the CloudWatch alarms. `make test-alerts` plays them in time."""

import re

import pytest
import yaml

from nodetide.runtime.reporting.metrics.metric_table import METRICS
from tests.delivery.stack import ALARMS, render
from tools.paths import ROOT

(GROUP,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"]
RULES = {
    rule["alert"].removeprefix("Nodetide") + "Alarm": rule
    for rule in GROUP["rules"]
    if "alert" in rule
}


def test_every_alarm_but_the_queues_has_a_rule_that_names_its_runbook():
    assert set(RULES) == set(ALARMS) - {"DeadLetterAlarm"}
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/on-call.md#{name.lower()}"


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"SilenceAlarm", "ErrorsAlarm"}))
def test_a_rule_has_its_alarms_metric_and_limit(name):
    alarm, rule = render()[name], RULES[name]
    metric = METRICS[alarm["MetricName"]]
    window = f"{alarm['Period'] * alarm['EvaluationPeriods'] // 60}m"

    assert re.search(rf"\b{metric.prometheus}\b", rule["expr"])
    if metric.unit == "Seconds":
        assert f"> {alarm['Threshold']}\n" in rule["expr"]
    else:
        assert rule.get("for") == window or f"[{window}" in rule["expr"]
    assert metric.kind == "counter" or "nodetide_running" in rule["expr"]

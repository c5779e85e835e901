"""Collects the metrics for CloudWatch and OCI Monitoring."""

from collections import defaultdict
from collections.abc import Iterator

from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.runtime.results import PassResult, Summary
from nodetide.settings import Settings

Series = tuple[dict[str, str], dict[str, float]]
"""Dimensions, and values by their name in METRICS."""


class MetricsCollector:
    """Sums the metrics of one invocation's passes.

    CloudWatch bills a metric only for the hours in which it has data, so those that are usually
    zero are left out while they are.
    """

    def __init__(self, settings: Settings) -> None:
        self._per_group = settings.emit_per_nodegroup_metrics
        self._cluster = {"cluster": settings.cluster_name or "unnamed"}
        self._counts: defaultdict[str, float] = defaultdict(int)
        self.last: PassResult | None = None

    def add(self, result: PassResult) -> None:
        self.last = result
        for name, metric in METRICS.items():
            if metric.kind == "counter":
                self._counts[name] += sum(metric.by_label(result).values())

    def of_event(self) -> list[Series]:
        """Returns only counters: the alarms expect gauges from scheduled invocations alone."""
        counts = {k: v for k, v in self._counts.items() if v and not METRICS[k].always}
        return [(self._cluster, counts)] if counts else []

    def of_schedule(self, summary: Summary) -> list[Series]:
        """Returns a scheduled invocation's counters, and the gauges of its last pass."""
        if self.last is None:
            return []
        gauges = (metric for metric in METRICS.values() if metric.kind == "gauge")
        values = {each.name: sum(each.by_label(self.last).values()) for each in gauges}
        # The summary also has what failed between passes.
        values |= self._counts | {"FailedActions": summary.failed_actions}
        values = {name: value for name, value in values.items() if value or METRICS[name].always}
        return [(self._cluster, values), *self._of_groups(self.last)]

    def _of_groups(self, result: PassResult) -> Iterator[Series]:
        columns = {name: m.by_label(result) for name, m in METRICS.items() if m.kind == "group"}
        for group in result.health.groups if self._per_group else ():
            values = {name: column[group.id] for name, column in columns.items()}
            yield self._cluster | {"group": group.id}, values

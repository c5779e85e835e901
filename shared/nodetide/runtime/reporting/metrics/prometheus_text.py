"""The table's metrics in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from nodetide.runtime.reporting.metrics.metric_table import CA, TABLE, TICK_FAILED, Metric
from nodetide.runtime.results import PassResult

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Totals = dict[str, dict[str, float]]
"""By a counter's name in Prometheus, then by the value of its label. Zeros are left out."""


def plus(totals: Totals, result: PassResult) -> Totals:
    sums = dict(totals)
    for metric in (each for each in TABLE if each.kind == "counter"):
        name = metric.prometheus
        if total := Counter(totals.get(name, {})) + Counter(metric.by_label(result)):
            sums[name] = dict(total)
    return sums


def exposition(last: PassResult | None, totals: Totals | None, *, failed: bool) -> bytes:
    """Returns the text to serve or push. Without `totals`, it has no counters."""
    import prometheus_client as client

    families = {
        TICK_FAILED: client.Metric(
            TICK_FAILED, "1 if the last scheduled invocation failed", "gauge"
        )
    }
    families[TICK_FAILED].add_sample(TICK_FAILED, {}, failed)
    for metric, values in _values(last, totals) if last else ():
        name = metric.prometheus
        if name in families:
            families[name].documentation += f". {metric.meaning}"
        elif metric.kind != "counter":
            families[name] = client.Metric(name, metric.meaning, "gauge")
        else:
            # The library would add _total to the name of a counter that lacks it.
            kind = "counter" if name.endswith("_total") else "unknown"
            families[name] = client.Metric(name.removesuffix("_total"), metric.meaning, kind)
        for text, value in values.items():
            families[name].add_sample(name, {metric.label: text} if metric.label else {}, value)
    return client.generate_latest(SimpleNamespace(collect=families.values))


def _values(
    last: PassResult, totals: Totals | None
) -> Iterator[tuple[Metric, Mapping[str, float]]]:
    for metric in (each for each in TABLE if each.prometheus):
        # Cluster Autoscaler may be reporting the same cluster, and dashboards sum these.
        if metric.prometheus.startswith(CA) and not last.mode.takes_lease:
            continue
        if metric.kind == "counter":
            if totals is not None:
                zeros = dict.fromkeys(metric.by_label(last), 0.0)
                yield metric, zeros | totals.get(metric.prometheus, {})
        elif metric.kind == "gauge" or last.settings.emit_per_nodegroup_metrics:
            yield metric, metric.by_label(last)

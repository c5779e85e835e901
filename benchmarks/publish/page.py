"""Rewrites the tables and the chart of docs/performance.md from the JSON of a whole run."""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks.harness.results import Figure, Results
from benchmarks.idle import WATCH_SECONDS
from benchmarks.publish import chart, costs
from benchmarks.scale import SIZES
from tools.paths import ROOT

PAGE = ROOT / "docs" / "performance.md"

_SIDE_BY_SIDE = {
    ("reaction", "median"): "Reaction, median",
    ("reaction", "slowest"): "Reaction, slowest",
    ("large", "to the first resize"): "Start to first resize",
    ("large", "anti-affinity: to the first resize"): "The same, with anti-affinity",
    ("large", "the minute afterwards"): "The minute afterwards",
    ("large", "peak memory"): "Peak memory",
}
_OTHERS = {
    ("cold-start", "to the first call"): "to the first call to the cluster",
    ("decision", "burst"): "to decide for 3,000 pending pods on 1,000 nodes",
    ("many-groups", "200 groups: cold loop"): "to read 200 groups, at 50 ms a call",
    ("rollout", "duration"): "of simulated time to give 100 nodes a new image",
    ("week", "aws: saving"): "saved in the demo's week on AWS, at invented prices",
}
_BILL = {
    "burst: bill": "After the burst",
    "settled: bill": "Consolidated",
    "settled: evictions": "Evictions to consolidate",
    "steered: bill": "Steered burst",
    "steered: most waves": "Most waves when steered",
}
_LOOPS = ("cold loop", "warm loop", "peak memory")
_MEMORY_SIZES = (256, 512, 1024, 1769, 3008)
_HEADROOM = 2
"""A relist holds two cluster views at once."""
_LONGEST_WARM_PASS = 3.0

Row = Sequence[str]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("json", type=Path, help="as written by python -m benchmarks --json")
    path = parser.parse_args().json
    try:
        results = msgspec.json.decode(path.read_bytes(), type=Results)
        page, svg = rewritten(PAGE.read_text(), results), chart_of(results)
    except (OSError, msgspec.DecodeError) as error:
        parser.exit(2, f"{path}: {error}\n")
    except KeyError as missing:
        parser.exit(2, f"{path} lacks {missing}: run every benchmark\n")
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(svg)


def rewritten(page: str, results: Results) -> str:
    """Replaces what stands between <!-- NAME --> and <!-- end -->."""
    sections = {
        "run": f"Measured on {results.date}, on {results.machine}.",
        "side by side": _table(_side_by_side(results)),
        "size": _table(_size(results)),
        "cost": _table(_cost(results)),
        "bill": _table(_bill(results)),
        "others": "\n".join(_others(results)),
    }
    return re.sub(
        r"(?s)<!-- ([a-z ]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n\n<!-- end -->",
        page,
    )


def chart_of(results: Results) -> str:
    return chart.svg(list(_panels(results)))


def _side_by_side(results: Results) -> Iterator[Row]:
    yield "Measure", "nodetide", "Cluster Autoscaler"
    for (name, case), title in _SIDE_BY_SIDE.items():
        figure = results.figures[name][case]
        yield title, _judged(figure), "not run" if figure.baseline is None else _theirs(figure)


def _size(results: Results) -> Iterator[Row]:
    yield "Nodes", *map(str.capitalize, _LOOPS), "`MemorySize`"
    for nodes in SIZES:
        cold, warm, peak = (_at_scale(results, nodes, "many pod specs", each) for each in _LOOPS)
        megabytes = _memory_for(peak.value, warm.value)
        yield f"{nodes:,}", *map(_judged, (cold, warm, peak)), str(megabytes)


def _cost(results: Results) -> Iterator[Row]:
    yield "`--watch-seconds`", *map(str, WATCH_SECONDS)
    duration, cpu = (_when_idle(results, case)[0].value for case in ("duration", "CPU"))
    waiting = max(0.0, duration - cpu)
    for nodes in SIZES:
        _, warm, peak = (_at_scale(results, nodes, "many pod specs", e).value for e in _LOOPS)
        megabytes = _memory_for(peak, warm)
        shortest = waiting + costs.seconds_on_lambda(warm, megabytes)
        bills = (costs.usd_a_month(megabytes, max(s, shortest)) for s in WATCH_SECONDS)
        yield f"Lambda, {nodes:,} nodes", *map(_dollars, bills)
    for title, case, price in (
        ("Audit logs, if on", "audit log", costs.audit_log_usd_a_month),
        ("GuardDuty, if on", "audit events", costs.guardduty_usd_a_month),
    ):
        yield title, *(_dollars(price(e.value)) for e in _when_idle(results, case))
    yield "Kubernetes calls a minute", *map(_judged, _when_idle(results, "Kubernetes calls"))


def _bill(results: Results) -> Iterator[Row]:
    """A column for each burst that was run."""
    figures = results.figures["bill"]
    bursts = dict.fromkeys(case.rpartition(", ")[0] for case in figures)
    yield "Burst", *bursts
    for measure, title in _BILL.items():
        yield title, *(_judged(figures[f"{burst}, {measure}"]) for burst in bursts)


def _others(results: Results) -> Iterator[str]:
    for (name, case), what in _OTHERS.items():
        yield f"- `{name}`: {_judged(results.figures[name][case])} {what}."


def _when_idle(results: Results, case: str) -> list[Figure]:
    return [results.figures["idle"][f"{seconds} s: {case}"] for seconds in WATCH_SECONDS]


def _dollars(usd: float) -> str:
    return f"${usd:.2f}"


def _memory_for(peak: float, warm_cpu: float) -> int:
    enough = [size for size in _MEMORY_SIZES if size >= _HEADROOM * peak] or [_MEMORY_SIZES[-1]]
    longest = max(_LONGEST_WARM_PASS, warm_cpu)
    return next(size for size in enough if costs.seconds_on_lambda(warm_cpu, size) <= longest)


def _panels(results: Results) -> Iterator[chart.Panel]:
    for (name, case), title in _SIDE_BY_SIDE.items():
        figure = results.figures[name][case]
        bars = [chart.Bar("nodetide", figure.value, _ours(figure))]
        if figure.baseline is not None:
            bars.append(chart.Bar("Cluster Autoscaler", figure.baseline, _theirs(figure), False))
        yield chart.Panel(f"{title}, at 1,000 nodes" if name == "large" else title, bars)
    for case in ("cold loop", "peak memory"):
        figures = {nodes: _at_scale(results, nodes, "few pod specs", case) for nodes in SIZES}
        bars = [chart.Bar(f"{n:,} nodes", each.value, _ours(each)) for n, each in figures.items()]
        yield chart.Panel(f"nodetide's {case}, with 100 replicas a workload", bars)


def _at_scale(results: Results, nodes: int, shapes: str, case: str) -> Figure:
    return results.figures["scale"][f"{nodes} nodes, {shapes}: {case}"]


def _ours(figure: Figure) -> str:
    return _amount(figure.value, figure.unit)


def _theirs(figure: Figure) -> str:
    return "over " * figure.baseline_stopped + _amount(figure.baseline or 0, figure.unit)


def _judged(figure: Figure) -> str:
    """The figure, with its target if it misses that."""
    return _ours(figure) if figure.met else f"{_ours(figure)} (**missed**: {_target(figure)})"


def _target(figure: Figure) -> str:
    if figure.target_ratio and figure.baseline:
        return _amount(figure.target_ratio * figure.baseline, figure.unit)
    assert figure.target is not None
    # A value must stay below its target, so the most that a count may be is one less.
    return f"{figure.target if figure.unit else figure.target - 1:g}"


def _amount(value: float, unit: str) -> str:
    if unit == "x bound":
        return f"{value:.3f}"
    digits = 0 if value >= 100 or not unit else 1 if value >= 1 else 2
    return f"{value:,.{digits}f} {unit}".rstrip()


def _table(rows: Iterable[Row]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))

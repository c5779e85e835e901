"""Rewrites the tables and the chart of docs/performance.md from the JSON of a whole run."""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks import growth
from benchmarks.harness.results import Figure, Results
from benchmarks.idle import WATCH_SECONDS
from benchmarks.publish import chart, costs
from benchmarks.scale import SHAPES, SIZES

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"

_SIDE_BY_SIDE = {
    ("reaction", "median"): "Pod created → group resized, median",
    ("reaction", "slowest"): "Pod created → group resized, slowest",
    ("large", "to the first resize"): "1,000 nodes: process start → first resize",
    ("large", "the minute afterwards"): "1,000 nodes: the minute afterwards",
    ("large", "peak memory"): "1,000 nodes: peak memory",
    ("large", "anti-affinity: to the first resize"): "With anti-affinity: start → first resize",
}
_ALONE = {
    ("large", "anti-affinity: pods left unserved"): "With anti-affinity: pods left without a node",
    ("burst", "orders"): "A burst of 500 pods: calls that resize its group",
    ("burst", "to the last order"): "A burst of 500 pods: ReplicaSet created → group resized",
    ("many-groups", "200 groups: cold pass"): "200 groups, 50 ms on every call: a cold pass",
    ("cold-start", "to the first call"): "Cold start → first call to the cluster",
    ("devices", "waiting claims"): "Deciding at 1,000 nodes of 8 devices: 1,000 waiting claims",
    ("rollout", "duration"): "A new image on 100 nodes: duration",
    ("rollout", "extra nodes"): "A new image on 100 nodes: most extra nodes at once",
    ("rollout", "evictions"): "A new image on 100 nodes: evictions",
    ("rollout", "outage"): "A new image on 100 nodes: seconds that a service had no ready replica",
}
_GROWTH = {
    f"{nodes} nodes, {rule}: {measure}": f"{nodes:,} nodes with {rule}: {measure}"
    for rule in ("budgets", "anti-affinity")
    for nodes in growth.SIZES
    for measure in ("CPU", "peak memory")
} | {
    f"pods that fit nowhere: {measure}": f"{growth.OVERSIZED_PODS:,} pods fit no group: {measure}"
    for measure in ("CPU", "output a pod")
}
_PASSES = ("cold pass", "warm pass", "peak memory")
_IDLE = (
    "Kubernetes calls",
    "Kubernetes traffic",
    "pages relisted",
    "audit events",
    "audit log",
    "AWS calls",
    "AWS traffic",
    "CPU",
    "duration",
)
_MEMORY_SIZES = (256, 512, 1024, 1769, 3008)
_HEADROOM = 2
"""A relist holds two pictures at once."""
_LONGEST_WARM_PASS = 3.0

Row = Sequence[str]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("json", type=Path, help="as written by python -m benchmarks --json")
    path = parser.parse_args().json
    try:
        results = msgspec.json.decode(path.read_bytes(), type=Results)
        page, view = rewritten(PAGE.read_text(), results), chart.svg(list(_panels(results)))
    except (OSError, msgspec.DecodeError) as error:
        parser.exit(2, f"{path}: {error}\n")
    except KeyError as missing:
        parser.exit(2, f"{path} lacks {missing}: run every benchmark\n")
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(view)


def rewritten(page: str, results: Results) -> str:
    """Replaces what stands between <!-- NAME --> and <!-- end -->."""
    sections = {
        "run": f"Measured on {results.date}, on {results.machine}, with seed {results.seed}.",
        "side by side": _table(_side_by_side(results)),
        "alone": _table(_alone(results)),
        "scale": _table(_scale(results)),
        "idle": _table(_idle(results)),
        "cost": _table(_cost(results)),
        "bill": _table(_bill(results)),
    }
    return re.sub(
        r"(?s)<!-- ([a-z ]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n\n<!-- end -->",
        page,
    )


def _side_by_side(results: Results) -> Iterator[Row]:
    yield "Measure", "nodetide", "Cluster Autoscaler", "Ratio", "Target"
    for (name, case), title in _SIDE_BY_SIDE.items():
        figure = results.figures[name][case]
        if figure.rival is None:
            yield title, _ours(figure), "not run", "", ""
        else:
            ratio = f"{'under ' * figure.rival_stopped}{figure.value / figure.rival:.2g}"
            yield title, _ours(figure), _theirs(figure), ratio, _target(figure)


def _alone(results: Results) -> Iterator[Row]:
    yield "Measure", "nodetide", "Target"
    for (name, case), title in _ALONE.items():
        figure = results.figures[name][case]
        yield title, _ours(figure), _target(figure)
    for name, title in (("decision", "Deciding"), ("scale-down", "Removing 300 nodes")):
        for case, figure in results.figures[name].items():
            yield f"{title} at 1,000 nodes: {case}", _ours(figure), _target(figure)
    for case, figure in results.figures["savings"].items():
        yield f"`savings`: {case}", _ours(figure), _target(figure)
    for case, title in _GROWTH.items():
        figure = results.figures["growth"][case]
        yield title, _ours(figure), _target(figure)


def _scale(results: Results) -> Iterator[Row]:
    yield "Nodes", "Workloads", *map(str.capitalize, _PASSES)
    for nodes in SIZES:
        for shapes in SHAPES:
            figures = (_at_scale(results, nodes, shapes, each) for each in _PASSES)
            cells = (_ours(each) + ("" if each.met else f" ({_target(each)})") for each in figures)
            yield f"{nodes:,}", shapes, *cells


def _idle(results: Results) -> Iterator[Row]:
    yield "A minute, at `--watch-seconds`", *(f"{s} s" for s in WATCH_SECONDS)
    for case in _IDLE:
        yield case[0].upper() + case[1:], *map(_ours, _when_idle(results, case))


def _cost(results: Results) -> Iterator[Row]:
    """Each size is given enough for many shapes."""
    yield "", "`MemorySize`", "Cold pass", "Warm pass", *(f"{s} s" for s in WATCH_SECONDS)
    duration, cpu = (_when_idle(results, case)[0].value for case in ("duration", "CPU"))
    waiting = max(0.0, duration - cpu)
    for nodes in SIZES:
        cold, warm, peak = (_at_scale(results, nodes, "many shapes", e).value for e in _PASSES)
        megabytes = _memory_for(peak, warm)
        cold, warm = (costs.seconds_on_lambda(each, megabytes) for each in (cold, warm))
        bills = (costs.usd_a_month(megabytes, max(s, waiting + warm)) for s in WATCH_SECONDS)
        times = (_amount(each, "s") for each in (cold, warm))
        yield f"Lambda, {nodes:,} nodes", str(megabytes), *times, *map(_dollars, bills)
    for title, case, price in (
        ("Audit logs in CloudWatch, if on", "audit log", costs.audit_log_usd_a_month),
        ("GuardDuty EKS Protection, if on", "audit events", costs.guardduty_usd_a_month),
    ):
        yield title, "", "", "", *(_dollars(price(e.value)) for e in _when_idle(results, case))


def _bill(results: Results) -> Iterator[Row]:
    """A column for each burst that was played."""
    rows: dict[str, dict[str, str]] = {}
    for case, figure in results.figures["bill"].items():
        burst, _, measure = case.rpartition(", ")
        cell = f"{figure.value:.3f} x floor" if figure.unit == "x floor" else _ours(figure)
        remarks = [_target(figure), figure.rival and f"Cluster Autoscaler {figure.rival:.3g}"]
        remark = "; ".join(each for each in remarks if each)
        rows.setdefault(measure, {})[burst] = f"{cell} ({remark})" if remark else cell
    yield "", *next(iter(rows.values()))
    for measure, cells in rows.items():
        yield measure[0].upper() + measure[1:], *cells.values()


def _when_idle(results: Results, case: str) -> list[Figure]:
    return [results.figures["idle"][f"{seconds} s: {case}"] for seconds in WATCH_SECONDS]


def _dollars(usd: float) -> str:
    return f"${usd:.2f}"


def _memory_for(peak: float, warm_cpu: float) -> int:
    roomy = [size for size in _MEMORY_SIZES if size >= _HEADROOM * peak] or [_MEMORY_SIZES[-1]]
    bearable = max(_LONGEST_WARM_PASS, warm_cpu)
    return next(size for size in roomy if costs.seconds_on_lambda(warm_cpu, size) <= bearable)


def _panels(results: Results) -> Iterator[chart.Panel]:
    for (name, case), title in _SIDE_BY_SIDE.items():
        figure = results.figures[name][case]
        bars = [chart.Bar("nodetide", figure.value, _ours(figure))]
        if figure.rival is not None:
            bars.append(chart.Bar("Cluster Autoscaler", figure.rival, _theirs(figure), False))
        yield chart.Panel(title, bars)
    for case in ("cold pass", "peak memory"):
        figures = {nodes: _at_scale(results, nodes, "few shapes", case) for nodes in SIZES}
        bars = [chart.Bar(f"{n:,} nodes", each.value, _ours(each)) for n, each in figures.items()]
        yield chart.Panel(f"nodetide's {case}, few shapes", bars)


def _at_scale(results: Results, nodes: int, shapes: str, case: str) -> Figure:
    return results.figures["scale"][f"{nodes} nodes, {shapes}: {case}"]


def _ours(figure: Figure) -> str:
    return _amount(figure.value, figure.unit)


def _theirs(figure: Figure) -> str:
    return "over " * figure.rival_stopped + _amount(figure.rival or 0, figure.unit)


def _target(figure: Figure) -> str:
    missed = "" if figure.met else ", missed"
    if figure.target_ratio:
        return f"at most {figure.target_ratio:.2g}{missed}"
    if figure.target is not None and not figure.unit:
        return f"at most {figure.target - 1:g}{missed}"
    return f"under {figure.target:g}{missed}" if figure.target else ""


def _amount(value: float, unit: str) -> str:
    digits = 0 if value >= 100 or not unit else 1 if value >= 1 else 2
    return f"{value:,.{digits}f} {unit}".rstrip()


def _table(rows: Iterable[Row]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


if __name__ == "__main__":
    main()

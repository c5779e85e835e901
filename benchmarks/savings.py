"""Measures the CPU time of `nodetide savings` on large clusters, and the error of its sampling.

The whole report is made in memory, once for each cluster of 1,000 to 1,500 nodes and about 30,000
pods. The error of sampling is measured on 400 nodes, against a run on all of them.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from benchmarks.harness.measuring import Failed, Measurement, cpu_seconds
from benchmarks.inputs import snapshots
from benchmarks.inputs.clusters import NOW, generate
from nodetide.cli.savings.report import Report, report_on
from nodetide.cli.savings.settling import settle
from nodetide.model.state import State
from nodetide.runtime.results import PassInput
from nodetide.runtime.snapshots.snapshot import read_snapshot
from nodetide.settings import parse_settings

_CHEAPER = "--replace-with-cheaper"
_MOST_SECONDS, _MOST_ERROR = 30, 5
_PODS_A_NODE = 30


def run(seed: int) -> Iterator[Measurement]:
    burst = generate(seed, anti_affinity=True)
    yield _timed("busy, with a burst", partial(PassInput, burst, State(), parse_settings(""), NOW))
    for flags in ("", _CHEAPER, f"{_CHEAPER} --expander=least-waste"):
        pass_input = wasteful(seed, 1000, 0.5, flags)
        yield _timed(f"wasteful {flags}".strip(), partial(replace, pass_input))
    data = snapshots.deployments(seed, 30_000 // snapshots.PODS_PER_NODE, budgets=True)
    yield _timed("every node underused, from a snapshot", partial(read_snapshot, data))
    pass_input = read_snapshot(data, [_CHEAPER])
    prices = {"m5.xlarge/on-demand": 0.192}
    priced = replace(pass_input, world=replace(pass_input.world, price_list=prices))
    yield _timed(f"the same at known prices, {_CHEAPER}", partial(replace, priced))
    for share in (1.0, 0.5):
        yield _sampling_error(wasteful(seed, 400, share, _CHEAPER), share)


def wasteful(seed: int, nodes: int, share: float, flags: str) -> PassInput:
    """Without the Jobs that fill the nodes, and with pods that request this share as much."""
    world = generate(
        seed, anti_affinity=False, nodes=nodes, running=nodes * (_PODS_A_NODE + 1), pending=0
    )
    pods = [pod for pod in world.cluster.pods if pod.owner and pod.owner.kind != "Job"]
    shapes = {
        shape: replace(shape, requests={name: int(n * share) for name, n in shape.requests.items()})
        for shape in {pod.shape for pod in pods if not pod.is_daemon}
    }
    pods = [replace(pod, shape=shapes.get(pod.shape, pod.shape)) for pod in pods]
    counts = Counter(pod.owner.uid for pod in pods if pod.owner)
    prices = {
        group.list_key(machine.instance_type): machine.estimated_usd_per_hour
        for group in world.fleet.groups
        for machine in group.machines
    }
    view = replace(world.cluster, pods=pods, controllers=dict(counts))
    world = replace(world, cluster=view, price_list=prices)
    return PassInput(world, State(), parse_settings(flags), NOW)


def _timed(case: str, read: Callable[[], PassInput]) -> Measurement:
    seconds, report = cpu_seconds(lambda: report_on(read()), 1)
    return Measurement(case, seconds, "CPU s", _MOST_SECONDS, _summary(report))


def _sampling_error(pass_input: PassInput, share: float) -> Measurement:
    """Against the whole cluster, run forward for as long as that takes."""
    sampled, whole = report_on(pass_input).usd_per_hour_settled, settle(pass_input)
    while not whole.is_finished:
        whole = settle(whole.inputs, most_searched=sys.maxsize)
    if whole.pending:
        raise Failed("pods were left pending")
    error = 100 * (sampled / whole.usd_per_hour - 1)
    detail = f"${sampled:,.0f} an hour from the sample, ${whole.usd_per_hour:,.0f} from all nodes"
    return Measurement(f"sampling error, requests x{share}", abs(error), "%", _MOST_ERROR, detail)


def _summary(report: Report) -> str:
    return (
        f"{report.nodes_now} nodes at ${report.usd_per_hour_now:,.0f} an hour settle at "
        f"{report.nodes_settled} and ${report.usd_per_hour_settled:,.0f}"
        f"{'' if report.finished else '; a run was stopped early'}"
    )

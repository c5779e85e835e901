"""The bill that trades settle at, by the real decision on an imitated scheduler and clock."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.bill import bursts
from benchmarks.bill.floor import NodeType, floor
from benchmarks.bill.rounds import prices_for
from benchmarks.bill.site import node_types
from benchmarks.measuring import Failed, Measurement
from nodetide.model.errors import BadInput
from nodetide.model.groups import Machine
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import PodShape
from nodetide.model.resources import CPU, MEMORY, MIB, PODS, Resources
from nodetide.sandbox.aws.simulated import SimulatedAws
from nodetide.sandbox.clock import SimulatedClock
from nodetide.settings.prices import read_price_list
from tests.planning.imitation import Imitation

_SEEDS = 5
_MOST_BILL, _MOST_MOVED = 1.15, 25
_PODS_A_SECOND = 150
_GPU = "nvidia.com/gpu"


class Settled(NamedTuple):
    bill: float
    """As a multiple of the floor."""
    moved: float
    """Evictions, as a percentage of the pods."""


def run(seed: int, prices: Path | None, trace: Path | None) -> Iterator[Measurement]:
    """Without a price list the sandbox's invented prices are used."""
    try:
        for series in bursts.series(range(seed, seed + _SEEDS), trace):
            by_type = _prices(series[0], prices)
            types = dict(zip(by_type, node_types(by_type), strict=True))
            yield from _compare(series, types)
    except (BadInput, OSError) as error:
        raise Failed(str(error)) from None


def play(burst: bursts.Burst, types: Mapping[str, NodeType], flags: str) -> list[Settled]:
    """After the burst, and after a random half of its pods has left."""
    cluster = Imitation(flags)
    for name, kind in types.items():
        amounts = _resources(kind.allocatable) | {PODS: kind.pods}
        shape = NodeShape(capacity=amounts, allocatable=amounts)
        cluster.group(name, Machine(name, shape, kind.usd_per_hour), maximum=len(burst.pods))
    price_list = {f"{name}/on-demand": kind.usd_per_hour for name, kind in types.items()}
    cluster.world_fields["price_list"] = price_list
    shapes = {request: PodShape(requests=_resources(request)) for request in burst.pods}
    requests = {shape: request for request, shape in shapes.items()}
    for number, request in enumerate(burst.pods):
        cluster.waiting(1, shapes[request], created_at=cluster.now + number // _PODS_A_SECOND)

    settled = []
    for leaving in (0, len(burst.pods) // 2):
        for name in Random(0).sample(sorted(cluster.pods), leaving):
            del cluster.pods[name]
        cluster.evictions = 0
        cluster.settle()
        pods = cluster.pods.values()
        if any(pod.node_name is None for pod in pods):
            raise Failed(f"pods of {burst.name} are still waiting")
        bill = sum(types[name].usd_per_hour * size for name, size in cluster.sizes().items())
        least = floor([requests[pod.shape] for pod in pods], list(types.values()))
        settled.append(Settled(bill / least, 100 * cluster.evictions / len(pods)))
    return settled


def _compare(
    series: Sequence[bursts.Burst], types: Mapping[str, NodeType]
) -> Iterator[Measurement]:
    traded = zip(*(play(each, types, "--replace-with-cheaper") for each in series), strict=True)
    plain = zip(*(play(each, types, "") for each in series), strict=True)
    stages = (("after the burst", _MOST_MOVED), ("after half has left", None))
    for (stage, most_moved), runs, others in zip(stages, traded, plain, strict=True):
        for what, unit, target in (("bill", "x floor", _MOST_BILL), ("moved", "%", most_moved)):
            values = [getattr(each, what) for each in runs]
            without = statistics.mean(getattr(each, what) for each in others)
            detail = f"{min(values):.3g} to {max(values):.3g}; {without:.3g} without trades"
            case = f"{series[0].name}, {stage}: {what}"
            yield Measurement(case, statistics.mean(values), unit, target, detail)


def _prices(burst: bursts.Burst, path: Path | None) -> dict[str, float]:
    if path:
        return prices_for(burst, read_price_list(path.read_bytes(), str(path)).usd_per_hour)
    with closing(SimulatedAws(SimulatedClock())) as aws:
        return {name: aws.prices.on_demand(name) for name in burst.instance_types}


def _resources(request: bursts.Request) -> Resources:
    amounts = {CPU: request.millicores, MEMORY: request.mib * MIB, _GPU: request.gpus}
    return {name: amount for name, amount in amounts.items() if amount}

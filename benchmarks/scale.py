"""Measures how CPU time and memory grow with the cluster.

Each node runs 30 pods, and up to 3,000 more are pending. The cold loop counts from the start of the
process, and scales up for them. A warm loop, the median of three, reads the groups and decides
again while the new nodes boot. The API server's pages are replayed, gzipped and without TLS.
"""

import statistics
from collections.abc import Iterator, Sequence
from itertools import chain

from benchmarks.harness.bench import Bench
from benchmarks.harness.measuring import Measurement
from benchmarks.harness.replay import Replay
from benchmarks.inputs import objects
from nodetide.sandbox.aws.simulated import SimulatedAws

SIZES = (100, 1000, 5000)
SHAPES = {"few pod specs": 100, "many pod specs": 3}
"""Replicas of each running workload. Pending ones have 60, or 3."""

_TARGETS = {5000: (15.0, 1024.0, 1.0)}
_WARM_PASSES = 3


def run(bench: Bench, sizes: Sequence[int] = SIZES) -> Iterator[Measurement]:
    for nodes in sizes:
        with objects.fleet(nodes) as (aws, environment):
            for shapes in SHAPES:
                yield from _measure(bench, aws, environment, nodes, shapes)


def _measure(
    bench: Bench, aws: SimulatedAws, environment: dict[str, str], nodes: int, shapes: str
) -> Iterator[Measurement]:
    replicas = SHAPES[shapes]
    # A burst of the same size throughout, unless the cluster is too small for it.
    count = min(nodes, 1000) * objects.WAITING_PER_NODE
    burst = objects.pending(count, bench.seed, shapes=max(1, count // min(replicas, 60)))
    for group in aws.groups.values():
        group.desired = len(group.instances)
    with Replay(chain(objects.running(aws, bench.seed, replicas), burst)) as server:
        kubeconfig = server.write_kubeconfig(bench.new_folder())
        flags = "--watch-seconds=0", f"--kubeconfig={kubeconfig}"
        with bench.function(environment, *flags) as function:
            cold = function.invoke()
            added = sum(group.desired for group in aws.groups.values()) - nodes
            if not added or cold.summary["nodes"] != nodes:
                raise function.failure("did not serve the burst")
            warm = statistics.median(function.invoke().cpu for _ in range(_WARM_PASSES))
            peak = function.peak_megabytes()
    case, (cold_target, peak_target, warm_target) = (
        f"{nodes} nodes, {shapes}",
        _TARGETS.get(nodes, (None, None, None)),
    )
    detail = f"{nodes * objects.PODS_PER_NODE} running pods, {count} pending; {added} nodes added"
    yield Measurement(f"{case}: cold loop", cold.cpu, "CPU s", cold_target, detail)
    yield Measurement(f"{case}: warm loop", warm, "CPU s", warm_target)
    yield Measurement(f"{case}: peak memory", peak, "MB", peak_target)

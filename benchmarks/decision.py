"""Measures the CPU time of one decision, in memory, on 1,000 nodes and 30,000 pods.

The cluster has 24 groups and mixed workloads. Each figure is the median of five.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from benchmarks.harness.measuring import Measurement, cpu_seconds
from benchmarks.inputs.clusters import NOW, generate
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import State
from nodetide.planning import decide
from nodetide.settings import Settings

_REPEATS = 5
_CASES = (  # name, anti-affinity, pending pods
    ("burst", False, 3000),
    ("burst, anti-affinity", True, 3000),
    ("no burst, anti-affinity", True, 0),
)


def run(seed: int) -> Iterator[Measurement]:
    settings = Settings(balance_similar_node_groups=True)
    for case, anti_affinity, pending in _CASES:
        world = generate(seed, anti_affinity=anti_affinity, pending=pending)
        seconds, plan = cpu_seconds(partial(decide, world, State(), settings, NOW), _REPEATS)
        pods = Counter(verdict.reason.code for verdict in plan.pods)
        added = sum(group.planned - group.current for group in plan.groups)
        detail = (
            f"{len(plan.nodes)} nodes, {len(world.cluster.pods) - pods.total()} running pods, "
            f"{pods.total()} pending; {added} nodes added for {pods[ReasonCode.SCALE_UP]} pods, "
            f"{len(plan.state.unneeded_since)} unneeded"
        )
        yield Measurement(case, seconds, "CPU s", 1.0, detail)

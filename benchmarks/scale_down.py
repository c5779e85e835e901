"""Measures the CPU time of the decisions that remove 300 of 1,000 nodes.

They run in memory, on 24 groups and mixed workloads. Each figure is the median of five.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness.measuring import Measurement, cpu_seconds
from benchmarks.inputs.clusters import NOW, generate
from nodetide.model.plan import MarkNode, Plan
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import decide
from nodetide.settings import Settings

_REPEATS = 5
_TO_REMOVE = 300
_UNDERUSED = 350
"""Some of them have a pod that fits nowhere else."""
_CASES = (  # name, whether the timers have run out, removals at once
    ("finding them", False, 10),
    ("starting 10 drains", True, 10),
    ("no cap on drains", True, _TO_REMOVE),
)


def run(seed: int) -> Iterator[Measurement]:
    world = generate(seed, anti_affinity=True, running=25_000, pending=0, underused=_UNDERUSED)
    found = decide(world, State(), Settings(), NOW).state.unneeded_since
    overdue = State(unneeded_since=dict.fromkeys(found, int(NOW) - 3600), timers_checked_at=NOW)
    for case, due, at_once in _CASES:
        settings = Settings(max_scale_down_parallelism=at_once, max_drain_parallelism=at_once)
        work = partial(decide, world, overdue if due else State(), settings, NOW)
        seconds, plan = cpu_seconds(work, _REPEATS)
        detail = (
            f"{len(plan.nodes)} nodes, {len(world.cluster.pods)} pods; "
            f"{len(plan.state.unneeded_since)} unneeded{_describe_drains(plan, world)}"
        )
        yield Measurement(case, seconds, "CPU s", 1.0, detail)


def _describe_drains(plan: Plan, world: World) -> str:
    by_instance = {
        instance.id: group.machines[0].estimated_usd_per_hour
        for group in world.fleet.groups
        for instance in group.size.instances
    }
    by_node = {node.name: by_instance[node.instance_id] for node in world.cluster.nodes}
    prices = [
        by_node[action.node]
        for action in plan.actions
        if isinstance(action, MarkNode) and action.purpose == "start-drain"
    ]
    if not prices:
        return ""
    order = (
        "most expensive first"
        if prices == sorted(prices, reverse=True)
        else "NOT most expensive first"
    )
    return f", {len(prices)} drains start, {order} (${prices[0]:.2f} to ${prices[-1]:.2f} an hour)"

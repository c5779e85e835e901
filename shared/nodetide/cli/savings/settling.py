"""Simulates passes until nodetide has nothing left to do, when the cluster is called settled.

The clock barely advances, so that the same --schedule windows stay open. Whatever only delays a
change, such as a timer or a limit on parallel drains, is lifted. Whatever forbids one is kept.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.cli.savings.cluster import SimulatedCluster
from nodetide.model.groups import GroupOptions
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.pods import Pod
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning import Decision, evaluate
from nodetide.runtime.results import PassInput
from nodetide.settings import Settings

_MOST_PASSES, _FEWEST_PASSES = 400, 15
_MOST_WORK = 900_000
"""Passes times pods."""
_NODES_SQUARED_A_DRAIN = 1500
"""Small clusters drain one node at a time, for accuracy. Large ones drain more, for speed."""
MOST_SEARCHED = 2000
_ANY_NUMBER = 1_000_000
_LONGEST_SKIP = 3600
_STARTING_SECONDS = 600
_TIMERS = (
    "blocking_system_pod_distruption_timeout",
    "new_pod_scale_up_delay",
    "replace_min_node_age",
    "scale_down_delay_after_add",
    "scale_down_delay_after_delete",
    "scale_down_delay_after_failure",
    "scale_down_unneeded_time",
    "scale_down_unready_time",
)
_LIMITS = ("max_bulk_soft_taint_count", "max_scale_down_parallelism")


class Settled(NamedTuple):
    inputs: PassInput
    """The settled cluster with the original settings, to start further simulations from."""
    decision: Decision
    """That of the last pass."""
    pending: list[Pod]
    searched: int
    """Searches for cheaper nodes, times the nodes at each."""
    is_finished: bool

    @property
    def usd_per_hour(self) -> float:
        return self.decision.plan.cost.before

    @property
    def is_estimated(self) -> bool:
        return self.decision.plan.cost.estimated


def settle(inputs: PassInput, mode: Mode = ACTIVE, most_searched: int = MOST_SEARCHED) -> Settled:
    """Settles the cluster as an active nodetide would, even if it is paused or on standby."""
    settings = _without_waits(inputs.settings, len(inputs.world.cluster.nodes))
    state, now, searched, is_cut = inputs.state, inputs.at, 0, False
    cluster = SimulatedCluster(_steady(inputs.world, settings, now), settings)
    cluster.schedule()
    most_passes = min(_MOST_PASSES, max(_FEWEST_PASSES, _MOST_WORK // max(len(cluster.pods), 1)))
    for _ in range(most_passes):
        state = _due(state, cluster.failed_drains, now)
        if searched >= most_searched and settings.replace_with_cheaper:
            # The replacements that are under way are finished, and no others are sought.
            settings, is_cut = replace(settings, replace_max_disruption=0.0), True
        decision, pending = evaluate(cluster.world(), state, settings, now, mode), cluster.pending()
        plan = decision.plan
        searched += len(cluster.nodes) * (plan.state.replacements.searched_at == now)
        is_busy = cluster.carry_out(decision) or _is_replacing(state) or _is_replacing(plan.state)
        before, state, now = state, plan.state, now + 1
        if is_busy:
            continue
        if settings.schedule or (plan.next_pass_at or math.inf) > inputs.at + _LONGEST_SKIP:
            break
        now, is_busy = max(now, plan.next_pass_at or now), True
    last = PassInput(decision.inventory.world, before, inputs.settings, plan.at)
    return Settled(last, decision, pending, searched, not (is_busy or is_cut))


def newly_pending(after: Iterable[Pod], before: Iterable[Pod]) -> int:
    """Returns how many more pods are pending. One controller's pods are interchangeable."""

    def counted(pods: Iterable[Pod]) -> Counter[str]:
        return Counter(pod.owner.uid if pod.owner else pod.uid for pod in pods)

    return (counted(after) - counted(before)).total()


def spot_nodes(world: World) -> int:
    return sum(g.size.target for g in world.fleet.groups if g.capacity_type == "spot")


def _is_replacing(state: State) -> bool:
    return bool(state.replacements.records)


def _due(state: State, failed_drains: list[str], now: float) -> State:
    """Resets the hourly limit on moved pods and the idle timer, and backs off failed drains."""
    return replace(
        state,
        replacements=replace(state.replacements, moved=()),
        drain_failed_at=dict.fromkeys(failed_drains, now),
        drain_failures={},
        idle=None,
    )


def _without_waits(settings: Settings, nodes: int) -> Settings:
    """Lifts the delays. Steering cannot be simulated, and drift and age leave the bill as it is."""
    drains = settings.max_drain_parallelism
    budgets = (
        replace(each, nodes=each.nodes and _ANY_NUMBER, is_percentage=False)
        for each in settings.disruption_budget
    )
    return replace(
        settings,
        **dict.fromkeys(_TIMERS, 0.0),
        **{name: getattr(settings, name) and _ANY_NUMBER for name in _LIMITS},
        max_drain_parallelism=drains and max(drains, nodes**2 // _NODES_SQUARED_A_DRAIN),
        disruption_budget=tuple(budgets),
        unremovable_node_recheck_timeout=2 * _LONGEST_SKIP,
        sleep_after=settings.sleep_after and 2 * _LONGEST_SKIP,
        steer_placement=False,
        replace_drifted=False,
        max_node_age=0.0,
    )


def _steady(world: World, settings: Settings, now: float) -> World:
    """Lets pods finish starting or stopping. A budget that allows one eviction now allows all."""
    view = world.cluster
    budgets = [
        replace(each, disruptions_allowed=each.disruptions_allowed and _ANY_NUMBER)
        for each in view.budgets
    ]
    pods = [steady for pod in view.pods if (steady := _steady_pod(pod, settings, now))]
    groups = tuple(
        replace(each, options=_without_timers(each.options), ends_one_at_a_time=False)
        for each in world.fleet.groups
    )
    return replace(
        world,
        cluster=replace(view, pods=pods, budgets=budgets, requests=()),
        fleet=replace(world.fleet, groups=groups),
    )


def _steady_pod(pod: Pod, settings: Settings, now: float) -> Pod | None:
    if pod.deleted_at is not None:
        return replace(pod, deleted_at=None) if pod.is_stateful else None
    is_new = now - pod.created_at < _STARTING_SECONDS
    if not (pod.node_name or pod.scheduling or is_new):
        # No scheduler has tried it. Its scheduler may not exist, and then it gets no node.
        return pod if pod.shape.scheduler_name in settings.bypassed_scheduler_names else None
    if pod.node_name and not pod.ready and is_new:
        return pod if pod.finished else replace(pod, phase="Running", ready=True)
    return pod


def _without_timers(options: GroupOptions) -> GroupOptions:
    return replace(
        options, scale_down_unneeded_time=None, scale_down_unready_time=None, max_node_age=None
    )

"""The cluster and its groups after a pass, in Cluster Autoscaler's terms."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from nodetide.model.plan import Plan
from nodetide.model.state import GroupState, State
from nodetide.model.world import World
from nodetide.planning import (
    NodeGroup,
    NodeInfo,
    build_inventory,
    expected_shape,
    lacks_accelerators,
    why_cluster_halts,
    why_group_cannot_grow,
)
from nodetide.settings import Settings


class NodeCounts(Struct, frozen=True):
    ready: int = 0
    starting: int = 0
    unready: int = 0
    suspended: int = 0
    leaving: int = 0
    lacking_accelerators: int = 0
    """Of the unready ones."""
    unregistered: int = 0
    long_unregistered: int = 0
    unneeded: int = 0
    """Of the registered ones."""

    @property
    def registered(self) -> int:
        return self.ready + self.starting + self.unready + self.suspended + self.leaving


class Failure(Struct, frozen=True):
    """An order that the cloud accepted, and that gave no working node."""

    cause: str
    timed_out: bool


class GroupSurvey(Struct, frozen=True):
    id: str
    minimum: int
    target: int
    maximum: int
    nodes: NodeCounts
    healthy: bool
    growing: bool
    backoff: str | None
    """Its cause, while it lasts."""
    failure: Failure | None
    """Only in the pass that found it."""


class Survey(Struct, frozen=True):
    healthy: bool = True
    nodes: NodeCounts = NodeCounts()
    groups: tuple[GroupSurvey, ...] = ()


def take_survey(
    world: World, before: State, plan: Plan, after: State, settings: Settings
) -> Survey:
    """`after` is the state once the plan's actions have been tried."""
    podless = replace(world, cluster=replace(world.cluster, pods=()))
    census = build_inventory(podless, after, settings, plan.at)
    upcoming = {each.group for each in plan.groups if each.upcoming_nodes}
    groups = []
    for roster in census.rosters:
        group, memory = roster.group, roster.memory
        backoff = memory.backoff if memory.backoff and plan.at < memory.backoff.until else None
        ordered = memory.order.target if memory.order else 0
        groups.append(
            GroupSurvey(
                group.id,
                group.size.minimum,
                group.size.target,
                group.size.maximum,
                _count(roster.members, [roster], after, plan.at),
                healthy=_is_healthy(roster, plan.at),
                growing=group.id in upcoming or ordered > group.size.target,
                backoff=backoff.cause if backoff else memory.launches_fail,
                failure=_new_failure(roster, before, plan),
            )
        )
    nodes = _count(census.hosts, census.rosters, after, plan.at)
    return Survey(why_cluster_halts(census, settings) is None, nodes, tuple(groups))


def _count(
    hosts: Iterable[NodeInfo], rosters: Sequence[NodeGroup], state: State, now: float
) -> NodeCounts:
    counts: Counter[str] = Counter()
    for host in hosts:
        if condition := _condition(host):
            counts[condition] += 1
            counts["unneeded"] += host.name in state.unneeded_since
            counts["lacking_accelerators"] += condition == "unready" and _lacks_accelerators(host)
    for roster in rosters:
        for instance in roster.unregistered:
            waited = now - roster.memory.unregistered_since.get(instance.id, now)
            is_long = waited > roster.settings.max_node_provision_time
            counts["long_unregistered" if is_long else "unregistered"] += 1
    return NodeCounts(**counts)


def _condition(host: NodeInfo) -> str | None:
    if host.status == "apart":
        return None
    if host.status in ("draining", "doomed", "gone"):
        return "leaving"
    if host.node.suspended:
        return "suspended"
    return host.status if host.status in ("ready", "starting") else "unready"


def _lacks_accelerators(host: NodeInfo) -> bool:
    if not (host.roster and host.instance and host.node.ready):
        return False
    return lacks_accelerators(host.node, expected_shape(host.roster, host.instance.instance_type))


def _is_healthy(roster: NodeGroup, now: float) -> bool:
    """A back-off or a hold stops a group from growing too, but is no ill health."""
    unhindered = replace(roster.memory, backoff=None, launches_fail=None)
    group = replace(roster.group, growth_hold=None)
    twin = NodeGroup(group, roster.settings, unhindered, roster.target, roster.members)
    return why_group_cannot_grow(twin, now) is None


def _new_failure(roster: NodeGroup, before: State, plan: Plan) -> Failure | None:
    group = roster.group
    was, memory = (each.groups.get(group.id, GroupState()) for each in (before, plan.state))
    given_up = (was.order and not memory.order) or (memory.launches_fail and not was.launches_fail)
    if not (given_up and memory.backoff and memory.backoff.failed_at == plan.at):
        return None
    reported = group.launch_failure or any(each.failure for each in group.size.instances)
    return Failure(memory.backoff.cause, timed_out=not reported)

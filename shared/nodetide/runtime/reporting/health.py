"""The cluster and its groups after a pass, in Cluster Autoscaler's terms."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from nodetide.model.state import GroupState, State
from nodetide.planning import (
    REMOVAL_REASONS,
    Decision,
    NodeGroup,
    NodeInfo,
    is_held,
    lacks_accelerators,
    why_group_is_unhealthy,
)

SCALE_DOWN_REASONS = (
    "empty",
    "underutilized",
    "unready",
    *(each for each in REMOVAL_REASONS if each != "unneeded"),
)
_DAY = 86_400


class NodeCounts(Struct, frozen=True):
    ready: int = 0
    starting: int = 0
    unready: int = 0
    suspended: int = 0
    leaving: int = 0
    lacking_accelerators: int = 0
    """A subset of `unready`."""
    unregistered: int = 0
    long_unregistered: int = 0
    unneeded: int = 0
    """A subset of `registered`."""

    @property
    def registered(self) -> int:
        return self.ready + self.starting + self.unready + self.suspended + self.leaving


class Failure(Struct, frozen=True):
    """A scale-up that the cloud accepted, but that produced no working node."""

    cause: str
    timed_out: bool


class GroupHealth(Struct, frozen=True):
    id: str
    minimum: int
    target: int
    maximum: int
    nodes: NodeCounts
    healthy: bool
    growing: bool
    backoff: str | None
    """The cause of the back-off, while it lasts."""
    failure: Failure | None
    """Set only in the pass that found it."""


class HealthReport(Struct, frozen=True):
    healthy: bool = True
    nodes: NodeCounts = NodeCounts()
    groups: tuple[GroupHealth, ...] = ()
    max_nodes: int = 0
    removal_reasons: dict[str, str] = field(default_factory=dict)
    """For each node that is being removed, one of SCALE_DOWN_REASONS."""
    args_fault: str | None = None
    """Why the ConfigMap of --args-from is not in force."""
    asleep: bool = False
    open_ended_pauses: int = 0
    """The pauses that do not end within a day."""
    longest_hold: int = 0
    """The most seconds for which a Ready node has had the steering taint."""


def health_report(
    decision: Decision, before: State, after: State, args_fault: str | None
) -> HealthReport:
    """`before` is the state that the pass read, and `after` the state after its actions."""
    inventory, plan, groups = decision.inventory, decision.plan, []
    for group, summary in zip(inventory.groups, plan.groups, strict=True):
        state = after.groups.get(group.id, group.state)
        backoff = state.backoff if state.backoff and plan.at < state.backoff.until else None
        ordered = state.order.target if state.order else 0
        groups.append(
            GroupHealth(
                group.id,
                group.size.minimum,
                group.size.target,
                group.size.maximum,
                _count(group.nodes, [group], after),
                healthy=why_group_is_unhealthy(group) is None,
                growing=summary.upcoming_nodes > 0 or ordered > group.size.target,
                backoff=backoff.cause if backoff else state.launches_fail,
                failure=_new_failure(group, before.groups.get(group.id, GroupState())),
            )
        )
    nodes = _count(inventory.nodes, inventory.groups, after)
    most, mode = sum(group.maximum for group in groups), inventory.mode
    ready_since = (node.ready_since for node in inventory.cluster.nodes if is_held(node))
    return HealthReport(
        inventory.why_unhealthy is None,
        nodes,
        tuple(groups),
        max_nodes=min(most, inventory.settings.max_nodes_total or most),
        removal_reasons={n.name: why for n in inventory.nodes if (why := _removal_reason(n))},
        args_fault=args_fault,
        asleep=mode.takes_lease and decision.idleness.is_asleep,
        open_ended_pauses=mode.takes_lease * sum(p.holds_at(plan.at + _DAY) for p in mode.pauses),
        longest_hold=int(max([0, *(plan.at - at for at in ready_since if at)])),
    )


def _removal_reason(node: NodeInfo) -> str | None:
    """Cluster Autoscaler's dashboards tell three kinds of unneeded node apart."""
    if node.drain and not node.forced and node.drain.removal_reason == "unneeded":
        is_empty = node.drain.was_empty
        return "unready" if not node.obj.ready else "empty" if is_empty else "underutilized"
    return node.disruption.removal_reason if node.disruption else None


def _count(nodes: Iterable[NodeInfo], groups: Sequence[NodeGroup], state: State) -> NodeCounts:
    counts: Counter[str] = Counter()
    for node in (each for each in nodes if each.status != "ignored"):
        condition = (
            "leaving" if node.is_leaving else "suspended" if node.obj.suspended else node.status
        )
        counts[condition] += 1
        counts["unneeded"] += node.name in state.unneeded_since
        counts["lacking_accelerators"] += condition == "unready" and _lacks_accelerators(node)
    for group in groups:
        for instance in group.unregistered:
            waited = group.now - group.state.unregistered_since.get(instance.id, group.now)
            is_long = waited > group.settings.max_node_provision_time
            counts["long_unregistered" if is_long else "unregistered"] += 1
    return NodeCounts(**counts)


def _lacks_accelerators(node: NodeInfo) -> bool:
    if not (node.group and node.instance and node.obj.ready):
        return False
    return lacks_accelerators(node.obj, node.group.expected_shape(node.instance.instance_type))


def _new_failure(group: NodeGroup, was: GroupState) -> Failure | None:
    state = group.state
    has_failed = (was.order and not state.order) or (state.launches_fail and not was.launches_fail)
    if not (has_failed and state.backoff and state.backoff.failed_at == group.now):
        return None
    reported = group.cloud.launch_failure or any(each.failure for each in group.size.instances)
    return Failure(state.backoff.cause, timed_out=not reported)

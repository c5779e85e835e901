"""Proposes nodes that stay NotReady, or have a fatal condition.

Without --repair-nodes, the flags that force a deletion replace an unready node at its group's
minimum, where scale-down cannot remove it.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain

from nodetide.model.notices import Notice, date_of
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.candidates import ForcedCandidate
from nodetide.planning.disruption.checks.blockers import Blockers
from nodetide.planning.disruption.checks.disruption_budget import DisruptionBudget
from nodetide.planning.disruption.methods.maintenance import can_add_replacement, may_drain_first
from nodetide.planning.disruption.replacement.rollouts import nodes_that_fail
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_faults import Fault, FaultExtent, fault_of
from nodetide.planning.inventory.node_groups import REPAIR_RUN_SECONDS, NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo

_PROVEN_SECONDS = 3600


def propose(
    inventory: Inventory, notices: Sequence[Notice], plan: PlanBuilder
) -> Iterator[ForcedCandidate]:
    """Proposes the repairs that --disruption-budget allows."""
    budget = cache(partial(DisruptionBudget, inventory))
    for candidate in _due(inventory, plan):
        node = candidate.node
        assert node.group
        if node.forced:
            yield candidate  # It has died during its drain, which is counted already.
        elif hold := budget().why_not_replacing(node.group, "repair", node):
            plan.explain_node(node, hold, is_note=True)
        else:
            yield candidate
            if node.forced:
                budget().reserve(node, "repair")


def _due(inventory: Inventory, plan: PlanBuilder) -> Iterator[ForcedCandidate]:
    for group in inventory.groups:
        if not (group.cloud.problem or group.pause or inventory.mode.forced_only):
            yield from _at_minimum(group, inventory)
    if inventory.settings.repair_nodes:
        yield from Repairs(inventory).propose(plan)


class Repairs:
    """Decides which nodes --repair-nodes replaces, and which repairs are cancelled."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._now = inventory, inventory.now
        self._unread = next(iter(inventory.cluster.unread.values()), None)

    def propose(self, plan: PlanBuilder) -> Iterator[ForcedCandidate]:
        faults = {n: f for n in self._inventory.nodes if n.group and (f := fault_of(n, self._now))}
        for node, fault in sorted(faults.items(), key=lambda e: (not e[1].is_dead, e[1].due_at)):
            assert node.group
            is_due = fault.due_at <= self._now
            has_died = node.forced and node.forced.cause == "repair" and fault.is_dead and is_due
            if node.is_terminated_by_us or (node.forced and not has_died):
                continue
            has = f"it has had {fault} since {date_of(fault.since)}"
            why = self._why_kept(node, is_dead=fault.is_dead) or self._why_waits(node)
            if why := why or (None if fault.is_dead else self._why_not_drained(node)):
                _note(node, f"{has}, and is not repaired: {why}", plan)
            elif not is_due:
                _note(node, f"{has}, and is repaired if that lasts", plan, fault.due_at)
            elif why := self._extent.why_too_wide(node) or _why_it_would_loop(node, fault):
                reason = Reason(ReasonCode.REPAIR_STOPPED, f"{has}, but repair is stopped: {why}")
                plan.explain_node(node, reason, is_note=True)
                plan.warn(f"repair is stopped: {why}")
            elif fault.is_dead:
                yield _candidate(node, fault, plan)
            elif (fits := can_add_replacement(node, self._inventory)) or may_drain_first(
                node, node.group
            ):
                yield _candidate(node, fault, plan, in_place=not fits)
            else:
                _note(node, f"{has}, and is repaired once its full group has all its nodes", plan)

    def why_withdrawn(self, node: NodeInfo) -> str | None:
        forced, instance = node.forced, node.instance
        if not (forced and forced.is_repair and instance and instance.counts):
            return None
        if not forced.fault:
            return "it has recovered" if node.obj.ready else None
        if not self._inventory.settings.repair_nodes:
            return "--repair-nodes is off"
        if instance.stopped or node.obj.suspended:
            return "its instance is stopped or suspended"
        fault = fault_of(node, self._now)
        if fault is None or (forced.is_dead and not fault.is_dead):
            return f"it has recovered from {forced.fault}"
        return self._why_kept(node, is_dead=forced.is_dead) or self._extent.why_too_wide(node)

    @cached_property
    def _extent(self) -> FaultExtent:
        return FaultExtent(self._inventory.nodes, self._now)

    def _why_kept(self, node: NodeInfo, *, is_dead: bool) -> str | None:
        """Says what blocks the repair. These also cancel one that is under way."""
        assert node.group and node.instance
        if node.group.cloud.repaired_by_cloud:
            return "EKS's own node repair is on for its group"
        if node.instance.being_replaced or node.instance.replacing_root_volume:
            how = node.instance.being_replaced or "it gets a new root volume"
            return f"the cloud is replacing it already ({how})"
        if node.is_in_shifted_zone:
            return "a zonal shift has moved away from its zone"
        if not is_dead:
            return node.why_it_must_stay or _why_new_nodes_may_fail(node.group)
        volume = node.local_data if node.local_claims else None
        return node.protection or volume or self._unread

    def _why_not_drained(self, node: NodeInfo) -> str | None:
        """Says what would block a voluntary drain. Budgets are waited for in the drain itself."""
        blockers = Blockers(self._inventory)
        of_pods = (each for pod in node.work(self._now) for each in blockers.of_pod(pod))
        # A pod whose replacement cannot start first is evicted without that.
        reasons = chain(blockers.of_any_drain(node), of_pods)
        return next((each.message for each in reasons if each.code != ReasonCode.NO_SURGE), None)

    def _why_waits(self, node: NodeInfo) -> str | None:
        assert node.group
        mode, cloud = self._inventory.mode, node.group.cloud
        if mode.forced_only:
            return mode.degraded or mode.message
        if node.group.pause:
            return f"{cloud.title} is {node.group.pause}"
        if hold := cloud.problem or cloud.shrink_hold or cloud.growth_hold:
            return f"{cloud.title}: {hold}"
        return self._unread


def _candidate(
    node: NodeInfo, fault: Fault, plan: PlanBuilder, *, in_place: bool = False
) -> ForcedCandidate:
    return ForcedCandidate(
        node,
        "unresponsive" if fault.is_dead else "repair",
        in_place=in_place,
        fault=str(fault),
        needs_slot=not fault.is_dead,
        on_hold=lambda why: _note(node, f"its repair for {fault} waits: {why}", plan),
    )


def _why_new_nodes_may_fail(group: NodeGroup) -> str | None:
    """Says why the group's new nodes may not work.

    Pods that serve on an unhealthy node are better off there than on a bad image.
    """
    rollout = group.state.rollout
    if rollout and rollout.stopped:
        return f"its group's roll-out is stopped, as {rollout.stopped}"
    return "a pod is not yet Ready on its group's new node" if nodes_that_fail(group) else None


def _note(node: NodeInfo, message: str, plan: PlanBuilder, due_at: float = 0.0) -> None:
    plan.explain_node(node, Reason(ReasonCode.REPAIR, message), due_at=due_at, is_note=True)


def _why_it_would_loop(node: NodeInfo, fault: Fault) -> str | None:
    """Says that the node's own launch followed a repair, so that another would not help.

    That holds until its group launches something else, or a later node has stayed healthy.
    """
    assert node.group and node.instance
    group, began_at = node.group, node.group.state.repaired_at
    if began_at is None or node.born_at < int(began_at):
        return None
    is_changed = node.instance.drift or group.state.configured_at > node.born_at
    later = (n for n in group.nodes if node.born_at < n.born_at <= group.now - _PROVEN_SECONDS)
    is_proven = any(n.status == "ready" and not n.obj.fatal for n in later)
    if is_changed or is_proven or fault.since > began_at + REPAIR_RUN_SECONDS:
        return None
    return (
        f"{node.name} came after a repair in group {group.cloud.title}, and is unhealthy too; "
        "fix what the group launches, or terminate its instance"
    )


def _at_minimum(group: NodeGroup, inventory: Inventory) -> Iterator[ForcedCandidate]:
    """Proposes long-unready nodes of a group at its minimum, one at a time."""
    settings, now = inventory.settings, inventory.now
    is_on = settings.force_delete_unregistered_nodes or settings.force_delete_failed_nodes
    is_on &= not settings.repair_nodes
    silent = [n for n in group.nodes if is_on and _is_unresponsive(n, group)]
    silent = [] if silent and inventory.why_unhealthy else silent
    since = {node.name: group.state.unresponsive_since.get(node.name, int(now)) for node in silent}
    group.remember(unresponsive_since=since)
    for node in silent:
        is_due = now - since[node.name] >= group.settings.scale_down_unready_time
        if is_due and not any(each.forced for each in group.nodes):
            yield ForcedCandidate(node, "unresponsive", needs_slot=False)


def _is_unresponsive(node: NodeInfo, group: NodeGroup) -> bool:
    assert node.instance
    size = group.size
    return (
        node.status == "unready"
        and not (node.obj.ready or node.obj.suspended)
        and node.instance.counts
        and not node.instance.stopped
        and size.target + size.overage - node.instance.weight < size.minimum
    )

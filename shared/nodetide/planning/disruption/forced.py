"""Starts and withdraws forced drains: those for an interruption, maintenance or repair."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.notices import Notice
from nodetide.model.pods import Pod
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.candidates import ForcedCandidate
from nodetide.planning.disruption.checks.blockers import Blockers
from nodetide.planning.disruption.checks.disruption_budget import (
    has_forced_slot,
    without_last_replicas,
)
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.methods import interruption, maintenance, rebalance, repair
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import ForcedRecord
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.pending_pods import PodQueue

FORCED = (interruption.propose, rebalance.propose, repair.propose, maintenance.propose)
WITHOUT_LEASE = tuple(method for method in FORCED if method is not repair.propose)
"""A repair counts against --disruption-budget, which only the Lease holder can track."""
WITHDRAWALS = (interruption.why_withdrawn, maintenance.why_withdrawn, rebalance.why_withdrawn)


def withdraw_forced(inventory: Inventory, drainer: Drainer, plan: PlanBuilder) -> None:
    """Cancels the drains whose cause has passed, or whose node has returned to service."""
    repairs = repair.Repairs(inventory)
    for node in (each for each in inventory.nodes if each.disruption):
        if why := interruption.why_back_in_service(node):
            drainer.cancel(node, why, may_be_proposed=True)
            if not node.obj.ready:
                node.status, node.why = "starting", why
        elif node.status == "forced" and node.group:
            causes = (why_withdrawn(node, plan) for why_withdrawn in WITHDRAWALS)
            cause = next(filter(None, causes), None) or repairs.why_withdrawn(node)
            if cause := cause or _why_pause_undoes(node):
                drainer.cancel(node, cause)


def start_forced(
    inventory: Inventory,
    notices: Sequence[Notice] | None,
    blockers: Blockers,
    drainer: Drainer,
    plan: PlanBuilder,
) -> None:
    """Starts the drains that the methods propose. With `notices`, it runs without the Lease."""
    now, holds_lease = inventory.now, notices is None
    only_hooks = not (holds_lease or inventory.mode.takes_lease)
    has_slot = holds_lease and has_forced_slot(inventory, lambda each: each.at)
    for method in FORCED if holds_lease else WITHOUT_LEASE:
        for candidate in method(inventory, notices or (), plan):
            node, record = candidate.node, _record_of(candidate, now)
            is_ours = not only_hooks or record.cause == "terminate-hook"
            if not is_ours or (node.is_terminated_by_us and not node.work(now)):
                continue
            if node.forced or record.is_unavoidable(now):
                drainer.force(node, record)
            elif candidate.needs_slot and not has_slot:
                candidate.on_hold("--max-drain-parallelism is reached")
            elif not record.is_dead and (why := blockers.of_replacing(node)):
                candidate.on_hold(why)
            else:
                drainer.force(node, record)
                has_slot = has_slot and has_forced_slot(inventory, lambda each: each.at)


def pods_without_node(
    node: NodeInfo, queue: PodQueue, provisioner: Provisioner, inventory: Inventory
) -> set[str]:
    """Returns the uids of the node's pods that wait for capacity, and records any scale-up."""
    assert node.forced
    uids = {pod.uid for pod in node.pods} & queue.without_node
    if uids & provisioner.added_for and not node.forced.is_urgent:
        node.forced = replace(node.forced, replacement_ordered=True)
    # A node that is removed before it is replaced waits for no capacity. Nor does a repair
    # whose replacement other pods have taken, where the limit on cost allows no second one.
    unplaceable = uids & provisioner.unplaceable
    stuck = [pod for pod in node.pods if pod.uid in unplaceable]
    drains_first = node.forced.in_place or (
        node.forced.is_repair and unplaceable <= provisioner.served_once
    )
    if not drains_first or (node.forced.is_repair and _would_stall(stuck, inventory)):
        return uids
    return uids - unplaceable


def _would_stall(pods: Sequence[Pod], inventory: Inventory) -> bool:
    """Whether some of these pods could not be evicted before the others were Ready elsewhere."""
    pods = [pod for pod in pods if pod.deleted_at is None]
    needed = inventory.budgets.disruptions(pods)
    is_short = any(count > budget.disruptions_allowed for budget, count in needed.items())
    return is_short or without_last_replicas(pods, inventory.workloads, set()) != pods


def _record_of(candidate: ForcedCandidate, now: float) -> ForcedRecord:
    node, cause = candidate.node, candidate.cause
    assert node.group and node.instance
    pods = Counter(pod.owner.uid for pod in node.work(now) if pod.owner)
    return ForcedRecord(
        cause,
        now,
        node.group.id,
        node.instance.id,
        candidate.deadline,
        candidate.detail,
        cordoned=node.drain.cordoned if node.drain else not node.obj.cordoned,
        in_place=candidate.in_place,
        cloud_replaces=cause == "rebalance" and node.group.cloud.replaces_at_risk,
        pods=dict(sorted(pods.items())),
        kept=node.why_it_must_stay is not None,
        fault=candidate.fault,
    )


def _why_pause_undoes(node: NodeInfo) -> str | None:
    """Says why a group's pause cancels a forced drain that the cloud does not require yet."""
    assert node.forced and node.group
    is_settled = node.forced.is_unavoidable(node.group.now) or node.is_terminated_by_us
    return None if is_settled or not node.group.pause else f"its group is {node.group.pause}"

"""Starts voluntary drains: those for scale-down, consolidation, drift, age and sleep."""

from functools import cache, partial

from msgspec.structs import replace

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.checks.blockers import unfinished_pods
from nodetide.planning.disruption.checks.rescheduling import Apartness, Rescheduling
from nodetide.planning.disruption.drain.cancellation import are_drains_frozen
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.methods import consolidation, outdated, sleep, underutilized
from nodetide.planning.disruption.replacement.rollouts import REASONS, nodes_that_fail
from nodetide.planning.disruption.soft_taints import update_soft_taints
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.protections import unreadable_protections

VOLUNTARY = (
    sleep.propose,
    consolidation.advance,
    outdated.propose,
    underutilized.propose,
    consolidation.propose,
)
"""Each method sees only the nodes that those before it have not claimed."""


def start_voluntary(context: Context, drainer: Drainer) -> None:
    """Starts the drains that are due, and gives every other node the reason why it stays."""
    inventory, rollouts = context.inventory, context.rollouts
    hold = _why_none_starts(inventory)
    for group in (each for each in inventory.groups if each not in rollouts):
        context.reserved += nodes_that_fail(group)  # Left by a roll-out that was cancelled.
    _find_free_nodes(context, hold)
    if inventory.why_unhealthy:
        context.timers.run_for([])
    if not hold:
        _start(context, drainer)
        old = {node: e.why for each in rollouts.values() for node, e in each.old.items()}
        update_soft_taints(inventory, context.next_to_remove, old, context.plan)
    for rollout in rollouts.values():
        rollout.report()
    if not inventory.mode.forced_only:
        inventory.remember(idle=context.idleness.timer())
    context.timers.save()


def _find_free_nodes(context: Context, hold: Reason | None) -> None:
    """Fills `context.free`, and gives each blocked node its blocker, or else the `hold`."""
    inventory, plan = context.inventory, context.plan
    is_frozen = are_drains_frozen(inventory)
    for node in inventory.nodes:
        is_advanced = node.forced or (node.status == "draining" and not is_frozen)
        if is_advanced or node in context.cancelled:
            continue
        plan.warn(*unreadable_protections(node.obj, node.pods) if node.group else ())
        blockers = context.blockers.of_node(node, context.capacity, context.timers)
        if reason := hold if inventory.why_unhealthy else next(blockers, hold):
            plan.explain_node(node, reason)
            if node.group and node.group in context.rollouts:
                context.rollouts[node.group].note_blocked(node, reason)
        else:
            context.free[node] = None


def _start(context: Context, drainer: Drainer) -> None:
    """Starts each candidate's drain, if its timer, the budget and its pods allow."""
    budget, (cool_down_ends, cooling) = context.budget, context.timers.cool_down
    now = context.inventory.now
    # Only the nodes whose drain starts are removed here; other unneeded ones still take pods.
    rescheduling = cache(partial(Rescheduling, context.capacity))
    for candidate in (each for method in VOLUNTARY for each in method(context)):
        node = candidate.node
        context.claim(node)
        due_at = (
            candidate.due_at if candidate.is_replaced else max(candidate.due_at, cool_down_ends)
        )
        holds = [cooling] if cooling and not candidate.is_replaced else []
        holds += unfinished_pods(node, now)
        if now >= due_at and not holds:
            blockers = context.blockers.of_pods(node, for_sleep=candidate.for_sleep)
            hold = blockers[0] if blockers else budget.why_not(candidate)
            if not (hold := hold or _why_pods_stay(candidate, rescheduling())):
                drainer.start(candidate)
                budget.take(node)
                continue
            holds = [hold]
        context.held[node] = holds
        reasons = filter(None, (candidate.until_then, *holds))
        context.plan.explain_node(node, *reasons, due_at=due_at)


def _why_none_starts(inventory: Inventory) -> Reason | None:
    mode = inventory.mode
    if inventory.why_unhealthy:
        return Reason(ReasonCode.CLUSTER_UNHEALTHY, inventory.why_unhealthy)
    if mode.kind == "paused":
        return Reason(ReasonCode.PAUSED, f"no voluntary drain starts ({mode.message})")
    if why := mode.degraded or next(iter(inventory.cluster.unread.values()), None):
        return Reason(ReasonCode.DEGRADED, f"no voluntary drain starts ({why})")
    return None


def _why_pods_stay(candidate: Candidate, rescheduling: Rescheduling) -> Reason | None:
    """Says why the node's pods cannot move. If they can, takes the node out of the simulation."""
    node = candidate.node
    if candidate.in_place:
        return rescheduling.why_booking_is_at_risk(node) or rescheduling.move_pods(node)
    if reason := rescheduling.minimums.why_needed(node):
        # Another node of its group is to be removed first.
        is_queued = reason.code == ReasonCode.ZONE_BALANCE
        return replace(reason, code=ReasonCode.QUEUED) if is_queued else reason
    if not candidate.for_sleep:
        apart: Apartness = "scored" if candidate.reason == "cheaper" else "ignored"
        # An outdated node is removed even if no replacement could hold a buffer's placeholders.
        keeps = candidate.reason not in REASONS
        return rescheduling.why_booking_is_at_risk(node) or rescheduling.remove(
            node, apart=apart, keeps_buffers=keeps
        )
    rescheduling.minimums.take(node)
    rescheduling.simulation.close(node.index)
    return None

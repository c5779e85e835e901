"""Scale-down: proposes the underused nodes that the cluster could do without, all at once."""

from collections.abc import Iterator, Mapping

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.planning.capacity.bill import bill_without, prepaid_among
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.capacity.templates import price_of_node
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.checks.rescheduling import Rescheduling
from nodetide.planning.disruption.checks.timers import unneeded_time
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.protections import must_complete
from nodetide.planning.inventory.utilization import utilization

_MOST_UNNEEDED = 2000
"""Their timers must fit in the state."""


def propose(context: Context) -> Iterator[Candidate]:
    """Proposes the unneeded nodes.

    Leaves unclaimed the nodes that are in use, or whose pods fit nowhere else.
    """
    plan, timers, now = context.plan, context.timers, context.inventory.now
    shares = {}
    for node in list(context.free):
        used = utilization(node)
        plan.explain_node(node, share=used.share)
        if reason := used.why_in_use():
            plan.explain_node(node, reason)
        elif blockers := context.blockers.of_pods(node):
            context.claim(node, *blockers)
        elif reason := context.budget.nodes.why_forbidden(node, "unneeded"):
            plan.explain_node(node, reason)
        else:
            shares[node] = used.share
    unneeded = _select(shares, context) if shares else []
    timers.run_for(unneeded)
    context.next_to_remove += unneeded
    for node in unneeded:
        since = timers.since[node.name]
        duration = format_duration(int(now) - since)
        why = f"it is empty, and has been unneeded for {duration}"
        if work := node.work(now):
            used_now = f"{shares[node]:.0%} used, with {count_of(len(work), 'pod')} that can move"
            why = f"it has been unneeded for {duration} ({used_now})"
        yield Candidate(node, why, Reason(ReasonCode.UNNEEDED, why), since + unneeded_time(node))


def _select(shares: Mapping[NodeInfo, float], context: Context) -> list[NodeInfo]:
    """Returns the nodes whose pods fit elsewhere.

    Empty nodes are tried first, then those whose timers already run, then the most expensive.
    Prepaid nodes come last, since their removal saves nothing.
    """
    inventory = context.inventory

    def rank(node: NodeInfo) -> tuple[bool, bool, float, float, float]:
        work, price = node.work(inventory.now), price_of_node(node, inventory.world)
        since = context.timers.since.get(node.name, inventory.now + 1)
        # A node that may wait for days must not take the place of one that can go now.
        saved = price.usd_per_hour if price else 0
        return any(map(must_complete, work)), bool(work), since, -saved, shares[node]

    rescheduling = Rescheduling(context.capacity, without=context.reserved)
    busy = rescheduling.capacity.ready & ~mask_of(
        rescheduling.simulation, (n.index for n in shares)
    )
    preferred = busy if busy.any() else None
    too_many = Reason(ReasonCode.QUEUED, f"{_MOST_UNNEEDED} other nodes are removed first")
    unneeded: list[NodeInfo] = []
    kept: dict[NodeInfo, Reason] = {}
    queue = sorted(shares, key=rank)
    if inventory.world.prepaid:
        bill = bill_without(inventory, context.next_to_remove)
        queue.sort(key=prepaid_among(queue, bill, inventory.world).__contains__)
    while queue:
        found = len(unneeded)
        for node in queue:
            kept.pop(node, None)
            is_full = len(unneeded) >= _MOST_UNNEEDED
            if (
                reason := too_many
                if is_full
                else rescheduling.remove(node, preferred, keeps_buffers=True)
            ):
                kept[node] = reason
            else:
                unneeded.append(node)
        # A removal from a fuller zone may have made way for those put off.
        queue = [
            n for n in kept if kept[n].code == ReasonCode.ZONE_BALANCE and len(unneeded) > found
        ]
    for node, reason in kept.items():
        is_needed = reason.code in (ReasonCode.NO_PLACE, ReasonCode.BUFFER)
        (context.plan.explain_node if is_needed else context.claim)(node, reason)
        if reason.code == ReasonCode.ZONE_BALANCE and node.group:
            context.plan.warn(
                f"group {node.group.id} keeps underused nodes so that its zones stay balanced: "
                "suspend its AZRebalance process, or use one group for each zone"
            )
    return unneeded

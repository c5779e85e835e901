"""Proposes the nodes of a cluster that has had only passive pods for --sleep-after."""

from collections.abc import Iterator, Sequence

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.drain.passive_pods import PassiveBudgets, work_to_evict
from nodetide.planning.inventory.nodes import NodeInfo


def propose(context: Context) -> Iterator[Candidate]:
    """Proposes every node that no minimum or pod blocks, once the idle time has passed."""
    inventory, plan, idleness = context.inventory, context.plan, context.idleness
    after, now = inventory.settings.sleep_after, inventory.now
    nodes = [node for node in context.free if after and node.group and not node.group.minimum]
    if not (nodes and (idle := idleness.timer())):
        reason = Reason(ReasonCode.AWAKE, f"the cluster stays awake, as {idleness.why_awake}")
        for node in nodes:
            plan.explain_node(node, reason, is_note=True)
        return
    is_asked = idleness.is_cut_short(idle)
    if now < (due_at := max(idle.since + (0 if is_asked else after), context.timers.cool_down[0])):
        duration = format_duration(int(now) - idle.since)
        why = f"only passive pods have been running for {duration}"
        for node in nodes:
            plan.explain_node(node, Reason(ReasonCode.IDLE, why), due_at=due_at, is_note=True)
        return
    why = f"only passive pods have been running for {format_duration(after)}"
    why = f"the cluster goes to sleep, as {'`nodetide sleep` asks' if is_asked else why}"
    leaving = _leaving(nodes, context)
    context.reserved += leaving
    for node in leaving:
        yield Candidate(node, why, reason="sleep")


def _leaving(nodes: Sequence[NodeInfo], context: Context) -> list[NodeInfo]:
    """Returns the nodes that sleep removes.

    A node that must stay has capacity, which may make the budgets of another node's pods binding.
    """
    now, budgets = context.inventory.now, PassiveBudgets(context.capacity)
    kept = {node: why for node in nodes if (why := context.blockers.of_pods(node, for_sleep=True))}
    forbids = context.budget.nodes.why_forbidden
    kept |= {node: [ban] for node in nodes if (ban := forbids(node, "sleep"))}
    while True:
        minimums, leaving = Minimums(context.inventory), []
        # In an order that keeps zones even, with empty nodes as early as that allows.
        queue = [node for node in nodes if node not in kept]
        queue.sort(key=lambda node: bool(work_to_evict(node, now, for_sleep=True)))
        while node := next((each for each in queue if not minimums.why_needed(each)), None):
            minimums.take(node)
            queue.remove(node)
            leaving.append(node)
        staying = context.capacity.ready.copy()
        staying[[node.index for node in leaving]] = False
        bound = {node: why for node in leaving if (why := budgets.refusals(node, staying))}
        if not bound:
            break
        kept |= bound
    for node in (*kept, *queue):
        context.claim(node, *(kept.get(node) or minimums.needs(node)))
    return leaving

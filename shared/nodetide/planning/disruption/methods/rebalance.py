"""Proposes spot instances with a rebalance recommendation. They stay if they cannot be replaced."""

from collections.abc import Iterator, Sequence
from functools import partial

from nodetide.model.durations import format_duration
from nodetide.model.notices import Notice
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.candidates import ForcedCandidate
from nodetide.planning.disruption.methods.interruption import noticed, warn_of_skipped
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo

_HOUR = 3600


def propose(
    inventory: Inventory, notices: Sequence[Notice], plan: PlanBuilder
) -> Iterator[ForcedCandidate]:
    """Proposes the nodes with a recommendation, unless they are themselves replacements."""
    now, began_at = inventory.now, inventory.state.rebalanced_at
    if began_at is None or now - began_at >= _HOUR:
        records = (node.forced for node in inventory.nodes if node.forced)
        times = (each.at for each in records if each.cause == "rebalance" and now - each.at < _HOUR)
        began_at = min(times, default=None)
        inventory.remember(rebalanced_at=began_at)
    for node, notice in noticed(inventory, notices, "rebalance"):
        skip = partial(warn_of_skipped, plan, node, notice)
        if now - (notice.deadline or notice.at) > _HOUR and node.obj.ready:
            why = "it is out of date"
        elif node.instance and node.instance.state == "standby":
            why = "its instance is on standby"
        elif not node.forced and began_at is not None and node.obj.created_at > began_at:
            why = "the node is itself a recent replacement"
        else:
            # A notice is seen only once, so the drain starts now, and gets its slot later.
            yield ForcedCandidate(
                node, "rebalance", notice.deadline, notice.detail, needs_slot=False, on_hold=skip
            )
            continue
        skip(why)


def why_withdrawn(node: NodeInfo, plan: PlanBuilder) -> str | None:
    assert node.forced and node.group
    now, timeout = node.group.now, node.group.longest_replacement
    is_late = node.forced.cause == "rebalance" and now - node.forced.step_at > timeout
    if not is_late or node.is_terminated_by_us:
        return None
    if node.why_it_must_stay or node.has_pods_to_evict(now):
        return f"its replacement timed out after {format_duration(timeout)}"
    return None

"""Keeps a PreferNoSchedule taint on the nodes that are next to be removed."""

from collections.abc import Iterable, Mapping

from nodetide.model import keys
from nodetide.model.nodes import NodeChange
from nodetide.model.selectors import PREFER_NO_SCHEDULE, Taint
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo

_UNTAINTS_WHEN_OFF = 10


def update_soft_taints(
    inventory: Inventory,
    next_to_remove: Iterable[NodeInfo],
    outdated: Mapping[NodeInfo, str],
    plan: PlanBuilder,
) -> None:
    """Adds and removes the taint, on at most --max-bulk-soft-taint-count nodes."""
    most = inventory.settings.max_bulk_soft_taint_count
    wanted = set(next_to_remove) if most else set()
    taint = Taint(keys.CANDIDATE_TAINT, str(int(inventory.now)), PREFER_NO_SCHEDULE)
    nodes = (node for node in inventory.nodes if node.group and not node.is_leaving)
    wrong = [node for node in nodes if (node in wanted) != node.is_soft_tainted]
    replaced = inventory.state.replacements_requested()
    for node in sorted(wrong, key=wanted.__contains__)[: most or _UNTAINTS_WHEN_OFF]:
        if node in wanted:
            is_replaced = node.name in replaced
            why = outdated.get(node, "it is being replaced" if is_replaced else "it is unneeded")
            plan.mark(node, "soft-taint", NodeChange(add_taints=(taint,)), why)
        else:
            plan.mark(
                node,
                "soft-untaint",
                NodeChange(remove_taints=(taint.key,)),
                "it is no longer due for removal",
            )

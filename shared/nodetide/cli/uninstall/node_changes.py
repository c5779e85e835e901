"""Finds the taints, cordon, labels and annotations that nodetide has put on a Node."""

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.planning import (
    NodeInfo,
    forced_record_on,
    is_held,
    lifting,
    recorded_drain,
    undo_drain,
)

_LATEST_END_SECONDS = 120
"""How long after a notice's deadline the instance is still expected to terminate."""


def is_terminating(node: NodeInfo, now: float) -> bool:
    """Whether the instance is being terminated. Its taints must then stay, to keep pods off."""
    if node.status == "gone" or (node.instance and node.instance.state == "terminating"):
        return True
    forced = forced_record_on(node.obj)
    return bool(
        forced and forced.is_urgent and now < (forced.deadline or forced.at) + _LATEST_END_SECONDS
    )


def undo_changes(node: Node, *, with_soft_taint: bool) -> NodeChange | None:
    """Returns the patch that undoes nodetide's changes to the Node, if it made any."""
    changes = []
    if keys.DRAIN in node.annotations:
        changes.append(undo_drain(node, recorded_drain(node)))
    if keys.FORCED_DRAIN in node.annotations or node.taint(keys.FORCED_DRAIN_TAINT):
        changes.append(_undoing_forced(node))
    if is_held(node):
        changes.append(lifting(node))
    if keys.MAINTENANCE in node.annotations:
        changes.append(NodeChange(annotations={keys.MAINTENANCE: None}))
    if with_soft_taint and node.taint(keys.CANDIDATE_TAINT):
        changes.append(NodeChange(remove_taints=(keys.CANDIDATE_TAINT,)))
    if not changes:
        return None
    return NodeChange(
        remove_taints=tuple(key for each in changes for key in each.remove_taints),
        annotations={key: None for each in changes for key in each.annotations},
        labels={key: None for each in changes for key in each.labels},
        cordoned=False if any(each.cordoned is False for each in changes) else None,
    )


def _undoing_forced(node: Node) -> NodeChange:
    if forced := forced_record_on(node):
        return forced.undo(node)
    return NodeChange(
        remove_taints=(keys.FORCED_DRAIN_TAINT,), annotations={keys.FORCED_DRAIN: None}
    )

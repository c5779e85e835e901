"""The taint or cordon that holds a new node for the pods that are steered to it.

A hold is a taint. While a DaemonSet that does not tolerate it needs a pod on the node, the hold is
a cordon instead, which every DaemonSet tolerates.
"""

from collections.abc import Sequence

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import MarkNode
from nodetide.model.selectors import Taint

ONLY_HELD = "it is held for the pods that are planned for it"
"""Why a node counts as starting, when only the hold keeps pods off it."""


def is_held(node: Node) -> bool:
    return keys.HOLD_CORDON in node.annotations or node.taint(keys.HOLD_TAINT) is not None


def has_hold_cordon(node: Node) -> bool:
    """Whether the cordon belongs to a hold. A forced drain takes it over."""
    return keys.HOLD_CORDON in node.annotations and keys.FORCED_DRAIN not in node.annotations


def lifting(node: Node) -> NodeChange:
    return NodeChange(
        remove_taints=(keys.HOLD_TAINT,),
        annotations={keys.HOLD_CORDON: None} if keys.HOLD_CORDON in node.annotations else {},
        cordoned=False if has_hold_cordon(node) else None,
    )


def tainting(node: Node, value: str) -> NodeChange:
    lift, taint = lifting(node), Taint(keys.HOLD_TAINT, value)
    return NodeChange(add_taints=(taint,), annotations=lift.annotations, cordoned=lift.cordoned)


def cordoning(value: str) -> NodeChange:
    return NodeChange(
        remove_taints=(keys.HOLD_TAINT,), annotations={keys.HOLD_CORDON: value}, cordoned=True
    )


def lift_holds(nodes: Sequence[Node], why: str) -> list[MarkNode]:
    held = sorted(filter(is_held, nodes), key=lambda node: node.name)
    return [MarkNode(node.name, "lift-hold", lifting(node), why) for node in held]

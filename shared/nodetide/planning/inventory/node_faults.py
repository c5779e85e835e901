"""The node conditions that call for a repair, and how widespread they are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodetide.model import keys
from nodetide.model.nodes import NodeCondition
from nodetide.planning.inventory.nodes import NodeInfo

# As in EKS's own node repair.
_TOLERATED_SECONDS = 1800
_SOONER = {"AcceleratedHardwareReady": 600}


class Fault(NamedTuple):
    condition: NodeCondition
    since: float

    @property
    def due_at(self) -> float:
        return self.since + _SOONER.get(self.condition.type, _TOLERATED_SECONDS)

    @property
    def is_dead(self) -> bool:
        return self.condition.type == "Ready"

    def __str__(self) -> str:
        return f"{self.condition.type}={self.condition.status}"


def fault_of(node: NodeInfo, now: float) -> Fault | None:
    """Returns the node's fault: NotReady if its repair is due, or else the first to be due.

    A stopped instance has none.
    """
    obj = node.obj
    conditions = (obj.fault, *obj.fatal) if obj.fault and obj.fault.type == "Ready" else obj.fatal
    if not conditions or not _is_in_service(node):
        return None
    # A Node keeps its conditions through a stay in the warm pool.
    woken_at = (node.group and node.group.state.woken_at.get(obj.instance_id)) or 0
    faults = (Fault(each, max(each.since or now, woken_at)) for each in conditions)
    return min(faults, key=lambda each: (not (each.is_dead and each.due_at <= now), each.due_at))


class FaultExtent:
    """Counts the nodes that have a fault in each group, each zone and the whole cluster."""

    def __init__(self, nodes: Sequence[NodeInfo], now: float) -> None:
        nodes = list(filter(_is_in_service, nodes))
        self._all = Counter(scope for node in nodes for scope in _scopes(node))
        self._unhealthy = Counter(s for node in nodes if fault_of(node, now) for s in _scopes(node))

    def why_too_wide(self, node: NodeInfo) -> str | None:
        """Says why faults around the node are too widespread for a repair to help."""
        for scope in _scopes(node):
            unhealthy, total = self._unhealthy[scope], self._all[scope]
            if unhealthy > max(1, total / 5):
                return (
                    f"{unhealthy} of the {total} nodes of {scope} are unhealthy, "
                    "which is over a fifth, so the cause is likely elsewhere"
                )
        return None


def _scopes(node: NodeInfo) -> Iterator[str]:
    if node.group:
        yield f"group {node.group.cloud.title}"
    if zone := node.obj.shape.labels.get(keys.ZONE):
        yield f"zone {zone}"
    yield "the cluster"


def _is_in_service(node: NodeInfo) -> bool:
    instance = node.instance
    is_off = node.obj.suspended or (instance and (instance.stopped or not instance.counts))
    is_reclaimed = node.forced and node.forced.is_urgent and not node.forced.is_repair
    return not (is_off or is_reclaimed or node.status in ("starting", "gone", "ignored"))

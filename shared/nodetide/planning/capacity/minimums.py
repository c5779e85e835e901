"""Checks removals against each group's minimum, the cluster's, and the balance of zones."""

from collections.abc import Container, Iterator
from functools import cached_property

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.capacity.limits import Limits, limits_of
from nodetide.planning.capacity.zone_balance import ZoneBalance, zones_kept_even
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo


class Minimums:
    """Counts down from the cluster without the nodes being removed, except those `staying`."""

    def __init__(self, inventory: Inventory, staying: Container[NodeInfo] = ()) -> None:
        self._inventory = inventory
        self._sizes = {
            group: min(group.target, group.size.target) + max(group.size.overage, surplus(group))
            for group in inventory.groups
        }
        self._zones = {
            group: ZoneBalance(zones_kept_even(group.cloud), group.size.instances)
            for group in inventory.groups
        }
        for node in inventory.nodes:
            # What the cloud replaces leaves its group's size as it is.
            if node.is_leaving and not (node.is_replaced_by_cloud or node in staying):
                self.take(node)

    @cached_property
    def _limits(self) -> Limits:
        nodes = self._inventory.nodes
        return limits_of(self._inventory, (node for node in nodes if node.status != "ignored"))

    def take(self, node: NodeInfo) -> None:
        """Counts the node as removed."""
        self._limits.add(node.obj.shape, -1)
        if node.group and node.instance and node.instance.counts and not _is_in_place(node):
            self._sizes[node.group] -= node.instance.weight
            self._zones[node.group].take(node.instance)

    def why_needed(self, node: NodeInfo) -> Reason | None:
        return next(self.needs(node), None)

    def needs(self, node: NodeInfo) -> Iterator[Reason]:
        """Yields each minimum that the node's removal would break."""
        assert node.group and node.instance
        if _is_in_place(node):
            return
        group, left = node.group, self._sizes[node.group] - node.instance.weight
        if left < group.size.minimum:
            why = f"{group.id} must keep its minimum of {group.size.minimum}"
            yield Reason(ReasonCode.GROUP_MINIMUM, why)
        elif node.obj.ready and left < group.minimum:
            # An unready node may be removed, so that a healthy one is added in its place.
            size, until = group.minimum, group.scheduled.minimum_until
            yield Reason(
                ReasonCode.CALENDAR, f"--schedule keeps {group.id} at {size} until {until}"
            )
        if flag := self._limits.minimum_that_needs(node.obj.shape):
            yield Reason(ReasonCode.CLUSTER_MINIMUM, f"the cluster must keep the minimum of {flag}")
        if imbalance := self._zones[group].why_unbalanced(node.instance, group.id):
            yield Reason(ReasonCode.ZONE_BALANCE, imbalance)


def _is_in_place(node: NodeInfo) -> bool:
    return node.drain is not None and node.drain.in_place


def surplus(group: NodeGroup) -> int:
    """Returns the capacity above a group's target that its scale-in protection keeps running."""
    excess = group.size.delivered - group.size.target
    return max(0, excess) if group.cloud.protects_new_instances else 0

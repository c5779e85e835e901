"""Prices for consolidation. An uncertain price is taken at its least favourable."""

from dataclasses import dataclass

from nodetide.model.groups import Price
from nodetide.model.pods import Pod
from nodetide.planning.capacity.bill import price_of
from nodetide.planning.capacity.templates import GroupTemplate, price_of_node
from nodetide.planning.disruption.candidates import Context
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo

_ESTIMATE_ERROR = 1.25


@dataclass(frozen=True, eq=False)
class PricedNode:
    """A node that might be replaced, with its pods and its price."""

    node: NodeInfo
    work: list[Pod]
    price: float
    """The least that its removal saves. Zero if that is unknown."""


def priced(node: NodeInfo, inventory: Inventory) -> PricedNode:
    price = price_of_node(node, inventory.world)
    return PricedNode(
        node, node.work(inventory.now), price.usd_per_hour / _error_of(price) if price else 0.0
    )


def most_paid_for(template: GroupTemplate, context: Context) -> float:
    """Returns the most that a new node may cost. An unused prepaid one is free."""
    if context.provisioner.scale_up.unused_prepaid(template):
        return 0.0
    group, world = template.group.cloud, context.inventory.world
    prices = (price_of(group, machine, world) for machine in group.machines)
    return max(price.usd_per_hour * _error_of(price) for price in prices)


def _error_of(price: Price) -> float:
    return _ESTIMATE_ERROR if price.source == "estimate" else 1.0

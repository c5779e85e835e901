"""A node's fate, requests and price, as `explain` and the plan's page show them."""

from typing import Literal

from nodetide.model.resources import PODS, Resources, total
from nodetide.planning import Decision, NodeInfo, price_of_node

Fate = Literal["unmanaged", "stays", "unneeded", "leaving"]


def fate_of(decision: Decision, node: NodeInfo) -> Fate:
    """A node is "leaving" once it is being drained, replaced or terminated."""
    is_replaced = node.name in decision.plan.state.replacements_requested()
    if node.forced or (node.group and (node.is_leaving or is_replaced)):
        return "leaving"
    if node.group is None:
        return "unmanaged"
    return "unneeded" if node.name in decision.plan.state.unneeded_since else "stays"


def requested(node: NodeInfo) -> Resources:
    return total(map(node.requests_of, node.pods)) | {PODS: len(node.pods)}


def hourly_price(decision: Decision, node: NodeInfo) -> float | None:
    price = price_of_node(node, decision.inventory.world)
    return price.usd_per_hour or None if price else None

"""Works out what each blocker costs: the price of the underused nodes whose removal it blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nodetide.cli.common.blockers import (
    NodeBlocker,
    after_planned_removals,
    blocking_pods,
    node_blockers,
)
from nodetide.cli.common.nodes import fate_of
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning import Bill, Decision, NodeInfo, bill_without, rate_of_node, utilization

_TEMPORARY = {ReasonCode.DRAIN_FAILED, ReasonCode.COOL_DOWN}


@dataclass
class BlockerCost:
    example: Reason
    subject: str
    nodes: list[str] = field(default_factory=list)
    usd_per_hour: float = 0.0
    usd_per_hour_alone: float = 0.0
    """The part for nodes that have no other blocker."""


@dataclass
class BlockedNodes:
    blockers: list[BlockerCost] = field(default_factory=list)
    """The most expensive first."""
    nodes: dict[str, list[Reason]] = field(default_factory=dict)
    usd_per_hour: float = 0.0


def find_blocked(decision: Decision) -> BlockedNodes:
    """Simulates the removals together, so a node that must take another's pods does not count."""
    underused = dict(_underused(decision))
    going = (n for n in decision.inventory.nodes if fate_of(decision, n) in ("leaving", "unneeded"))
    bill = bill_without(decision.inventory, going)
    prices = {node: _remove_from_bill(bill.copy(), node, decision) for node in underused}
    rest, blocked = after_planned_removals(decision), BlockedNodes()
    costs: dict[tuple[str, str], BlockerCost] = {}
    for node in sorted(underused, key=lambda node: (len(underused[node]), -prices[node])):
        blockers = underused[node] + [_of_group(node, each) for each in rest.minimums.needs(node)]
        if not (blockers or decision.capacity.buffers):
            continue
        reason = rest.move_pods(node, keeps_buffers=True)
        if reason and reason.code == ReasonCode.BUFFER:
            blockers.append(NodeBlocker(reason, f"CapacityBuffer {rest.buffer_of[node]}"))
            reason = rest.move_pods(node)
        if reason or not blockers:
            continue
        rest.minimums.take(node)
        blocked.nodes[node.name] = [blocker.reason for blocker in blockers]
        price = _remove_from_bill(bill, node, decision)
        blocked.usd_per_hour += price
        distinct = {(each.reason.code, each.subject): each for each in reversed(blockers)}
        for key, blocker in distinct.items():
            cost = costs.setdefault(key, BlockerCost(*blocker))
            cost.nodes.append(node.name)
            cost.usd_per_hour += price
            cost.usd_per_hour_alone += price * (len(distinct) == 1)
    blocked.blockers = sorted(costs.values(), key=lambda each: -each.usd_per_hour)
    return blocked


def _remove_from_bill(bill: Bill, node: NodeInfo, decision: Decision) -> float:
    """Takes the node off the bill, and returns the hourly saving: none for a prepaid node."""
    if not (rate := rate_of_node(node, decision.inventory.world)):
        return 0.0
    is_prepaid = bill.is_prepaid(rate)
    bill.add(rate, -1)
    return 0.0 if is_prepaid else rate.usd_per_hour


def _underused(decision: Decision) -> Iterator[tuple[NodeInfo, list[NodeBlocker]]]:
    for node in decision.inventory.nodes:
        is_wanted = node.status == "starting" or node.index in decision.capacity.booked
        if node.group is None or is_wanted or fate_of(decision, node) != "stays":
            continue
        if utilization(node).is_low:
            reasons = node_blockers(decision, node)
            lasting = [_of_group(node, each) for each in reasons if each.code not in _TEMPORARY]
            yield node, lasting + blocking_pods(decision, node)


def _of_group(node: NodeInfo, reason: Reason) -> NodeBlocker:
    assert node.group
    return NodeBlocker(reason, f"group {node.group.cloud.title}")

"""Works out what each blocker costs: the price of the underused nodes whose removal it blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nodetide.cli.common.blockers import (
    NodeBlocker,
    fate_of,
    node_blockers,
    pods_that_keep,
    remainder,
)
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning import Bill, Decision, NodeInfo, bill_without, rate_of_node, utilization

_PASSING = {ReasonCode.DRAIN_FAILED, ReasonCode.COOL_DOWN}


@dataclass
class Blocker:
    example: Reason
    subject: str
    nodes: list[str] = field(default_factory=list)
    usd_per_hour: float = 0.0
    usd_per_hour_alone: float = 0.0
    """The part for nodes that have no other blocker."""


@dataclass
class Blocked:
    blockers: list[Blocker] = field(default_factory=list)
    """The most expensive first."""
    nodes: dict[str, list[Reason]] = field(default_factory=dict)
    usd_per_hour: float = 0.0


def find_blocked(decision: Decision) -> Blocked:
    """Simulates the removals together, so a node that must take another's pods does not count."""
    underused = dict(_underused(decision))
    going = (n for n in decision.inventory.nodes if fate_of(decision, n) in ("leaving", "unneeded"))
    bill = bill_without(decision.inventory, going)
    prices = {node: _take_off(bill.copy(), node, decision) for node in underused}
    rest, blocked = remainder(decision), Blocked()
    blockers: dict[tuple[str, str], Blocker] = {}
    for node in sorted(underused, key=lambda node: (len(underused[node]), -prices[node])):
        keepers = underused[node] + [_of_group(node, each) for each in rest.minimums.needs(node)]
        if not (keepers or decision.capacity.buffers):
            continue
        reason = rest.move_pods(node, keeps_buffers=True)
        if reason and reason.code == ReasonCode.BUFFER:
            keepers.append(NodeBlocker(reason, f"CapacityBuffer {rest.buffer_of[node]}"))
            reason = rest.move_pods(node)
        if reason or not keepers:
            continue
        rest.minimums.take(node)
        blocked.nodes[node.name] = [keeper.reason for keeper in keepers]
        price = _take_off(bill, node, decision)
        blocked.usd_per_hour += price
        distinct = {(each.reason.code, each.subject): each for each in reversed(keepers)}
        for key, keeper in distinct.items():
            blocker = blockers.setdefault(key, Blocker(*keeper))
            blocker.nodes.append(node.name)
            blocker.usd_per_hour += price
            blocker.usd_per_hour_alone += price * (len(distinct) == 1)
    blocked.blockers = sorted(blockers.values(), key=lambda each: -each.usd_per_hour)
    return blocked


def _take_off(bill: Bill, node: NodeInfo, decision: Decision) -> float:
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
            lasting = [_of_group(node, each) for each in reasons if each.code not in _PASSING]
            yield node, lasting + pods_that_keep(decision, node)


def _of_group(node: NodeInfo, reason: Reason) -> NodeBlocker:
    assert node.group
    return NodeBlocker(reason, f"group {node.group.cloud.title}")

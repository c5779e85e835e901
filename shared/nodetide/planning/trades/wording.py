"""A trade in words."""

from nodetide.model.state import ReplacementRecord
from nodetide.model.text import count_of
from nodetide.planning.capacity.templates import GroupTemplate


def describe(trade: ReplacementRecord) -> str:
    bought = " and ".join(f"{count_of(n, 'node')} of {group}" for group, n in trade.bought.items())
    old = count_of(len(trade.nodes), "node")
    return f"a trade of {old} for {bought or 'room on the others'}, {_saving(trade)}"


def describe_order(trade: ReplacementRecord, offer: GroupTemplate) -> str:
    new = count_of(trade.bought[offer.id], f"{offer.machine.instance_type} node")
    old = trade.nodes[0] if len(trade.nodes) == 1 else count_of(len(trade.nodes), "node")
    return f"{new} in a trade for {old}, {_saving(trade)}"


def _saving(trade: ReplacementRecord) -> str:
    return f"which saves at least ${trade.saving:.3f} an hour"

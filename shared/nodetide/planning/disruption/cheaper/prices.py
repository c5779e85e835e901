"""Prices as a trade counts them: wherever one is in doubt, against the trade."""

from nodetide.model.groups import Price
from nodetide.model.world import World
from nodetide.planning.capacity.templates import GroupTemplate, price_of
from nodetide.planning.inventory.build import NodeInfo

_ESTIMATE_ERROR = 1.25


def least_saved_by(host: NodeInfo, world: World) -> float:
    """Zero for an instance type that its group no longer names."""
    assert host.roster and host.instance
    group = host.roster.group
    for machine in group.machines:
        if machine.instance_type == host.instance.instance_type:
            price = price_of(group, machine, world)
            return price.usd_per_hour / _error_of(price)
    return 0.0


def most_paid_for(offer: GroupTemplate, world: World) -> float:
    """The cloud picks the instance type, and may pick the dearest."""
    group = offer.roster.group
    prices = (price_of(group, machine, world) for machine in group.machines)
    return max(price.usd_per_hour * _error_of(price) for price in prices)


def _error_of(price: Price) -> float:
    return _ESTIMATE_ERROR if price.source == "estimate" else 1.0

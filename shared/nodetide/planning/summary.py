"""The groups and the bill, as a plan reports them."""

from collections.abc import Mapping, Sequence

from nodetide.model.plan import Action, Cost, Discard, GroupSummary, Terminate
from nodetide.model.world import World
from nodetide.planning.capacity.templates import GroupTemplate, price_of
from nodetide.planning.inventory.build import NodeGroup
from nodetide.planning.inventory.health import why_group_cannot_grow


def summarise(
    rosters: Sequence[NodeGroup],
    offers: Sequence[GroupTemplate],
    upcoming: Mapping[str, Sequence[int]],
    actions: Sequence[Action],
    world: World,
    now: float,
) -> tuple[tuple[GroupSummary, ...], Cost]:
    by_id = {offer.id: offer for offer in offers}
    ending = {
        each.instance
        for each in actions
        if isinstance(each, Terminate | Discard) and not each.replace
    }
    groups, before, after, estimated = [], 0.0, 0.0, False
    for roster in rosters:
        group, size, offer = roster.group, roster.group.size, by_id.get(roster.group.id)
        planned = roster.target - sum(each.weight for each in size.instances if each.id in ending)
        groups.append(
            GroupSummary(
                group.id,
                roster.minimum,
                size.maximum,
                size.target,
                planned,
                ready_nodes=sum(host.status == "ready" for host in roster.members),
                upcoming_nodes=len(upcoming.get(group.id, ())),
                instance_type=offer.machine.instance_type if offer else None,
                zones=tuple(zone.name for zone in group.zones),
                shape_source=("learned" if offer.learned else "estimate") if offer else None,
                usd_per_node_hour=offer.price.usd_per_hour if offer else None,
                price_source=offer.price.source if offer else None,
                hold=why_group_cannot_grow(roster, now),
            )
        )
        if offer:
            before += _hourly(offer, size.target, set(), world)
            after += _hourly(offer, planned, ending, world)
        if size.target or planned:
            estimated |= offer is None or offer.price.source == "estimate"
    return tuple(groups), Cost(round(before, 6), round(after, 6), estimated)


def _hourly(offer: GroupTemplate, target: int, ending: set[str], world: World) -> float:
    group = offer.roster.group
    prices = {each.instance_type: price_of(group, each, world) for each in group.machines}
    staying = [each for each in group.size.instances if each.counts and each.id not in ending]
    running = sum(prices.get(each.instance_type, offer.price).usd_per_hour for each in staying)
    to_come = -((sum(each.weight for each in staying) - target) // offer.weight)
    return max(0.0, running + to_come * offer.price.usd_per_hour)

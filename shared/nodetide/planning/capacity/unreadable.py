"""Carries a group's upcoming nodes over the passes that cannot read it, so none is bought twice."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.pods import PodShape
from nodetide.model.state import Awaited
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.limits import Limits
from nodetide.planning.capacity.templates import GroupTemplate, template_in
from nodetide.planning.groups.orders import upcoming_zones
from nodetide.planning.inventory.build import NodeGroup


def remember_awaited(offer: GroupTemplate, now: float) -> None:
    """After the pass's orders have been placed."""
    roster, before = offer.roster, offer.roster.memory.awaited
    starting = (host.instance for host in roster.members if host.status == "starting")
    names = [*upcoming_zones(offer, now), *(each.zone for each in starting if each)]
    known = {zone.name: zone for zone in roster.group.zones}
    counts = Counter(name if name in known else min(known) for name in names)
    zones = tuple((known[name], counts[name]) for name in sorted(counts))
    since = before.since if before and before.zones == zones else now
    awaited = Awaited(offer.sure, offer.largest.capacity, zones, since) if zones else None
    roster.memory = replace(roster.memory, awaited=awaited)


def stage_awaited(
    rosters: Sequence[NodeGroup], daemons: Sequence[PodShape], stage: Capacity, now: float
) -> None:
    for roster in rosters:
        if awaited := _still_awaited(roster, now):
            for zone, count in awaited.zones:
                stage.add_upcoming(roster.group.id, template_in(awaited.node, zone, daemons), count)


def count_awaited(rosters: Sequence[NodeGroup], limits: Limits, now: float) -> None:
    for roster in rosters:
        if awaited := _still_awaited(roster, now):
            largest = replace(awaited.node.shape, capacity=awaited.largest)
            limits.add(largest, sum(count for _, count in awaited.zones))


def _still_awaited(roster: NodeGroup, now: float) -> Awaited | None:
    awaited = roster.memory.awaited if roster.group.problem else None
    patience = roster.settings.max_node_provision_time
    return awaited if awaited and now - awaited.since <= patience else None

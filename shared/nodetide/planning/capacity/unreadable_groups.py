"""Remembers a group's upcoming nodes for passes that cannot read it, so none is added twice."""

from collections import Counter

from nodetide.model.state import UpcomingNodes
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup


def remember_awaited(template: GroupTemplate) -> None:
    """Stores the group's upcoming nodes. Call it after the pass's orders are placed."""
    group, before = template.group, template.group.state.awaited
    starting = (node.instance for node in group.nodes if node.status == "starting")
    names = [*template.upcoming_zones(), *(each.zone for each in starting if each)]
    known = {zone.name: zone for zone in group.cloud.zones}
    counts = Counter(name if name in known else min(known) for name in names)
    zones = tuple((known[name], counts[name]) for name in sorted(counts))
    since = before.since if before and before.zones == zones else group.now
    awaited = UpcomingNodes(template.least, template.largest.capacity, zones, since)
    group.remember(awaited=awaited if zones else None)


def remember_billed(template: GroupTemplate, inventory: Inventory) -> None:
    billed = template.billed(inventory.world) if inventory.uses_bill else {}
    template.group.remember(billed=tuple(sorted(billed.items())))


def still_awaited(group: NodeGroup) -> UpcomingNodes | None:
    awaited = group.state.awaited if group.cloud.problem else None
    is_recent = awaited and group.now - awaited.since <= group.settings.max_node_provision_time
    return awaited if is_recent else None

"""The groups, the bill and the longest waits, as a plan reports them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from nodetide.model.plan import Cost, GroupSummary, Waits
from nodetide.planning.capacity.bill import Bill, rate_of, rate_of_node, running
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.replacement.rollouts import Rollout
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.health import why_group_cannot_grow
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.sources.pending_pods import PodQueue


def summarise(
    capacity: Capacity, rollouts: Mapping[NodeGroup, Rollout]
) -> tuple[tuple[GroupSummary, ...], Cost]:
    """Returns each group's summary, and the cost before and after the plan."""
    summaries = []
    for group in capacity.inventory.groups:
        size, template = group.size, capacity.template_of.get(group)
        summaries.append(
            GroupSummary(
                group.id,
                group.minimum,
                size.maximum,
                size.target,
                _planned(group),
                ready_nodes=sum(node.status == "ready" for node in group.nodes),
                upcoming_nodes=len(capacity.upcoming.get(group.id, ())),
                instance_type=template.machine.instance_type if template else None,
                zones=tuple(zone.name for zone in group.cloud.zones),
                shape_source=("learned" if template.learned else "estimate") if template else None,
                usd_per_node_hour=template.price.usd_per_hour if template else None,
                price_source=template.price.source if template else None,
                hold=why_group_cannot_grow(group),
                display_name=group.cloud.display_name,
                rollout=rollouts[group].summary() if group in rollouts else None,
            )
        )
    return tuple(summaries), _cost(capacity)


def bill_of(capacity: Capacity, *, planned: bool = False) -> Bill:
    """Returns the managed groups' bill at their current targets, or at their `planned` ones."""
    world = capacity.inventory.world
    bill = Bill(world)
    for group in capacity.inventory.groups:
        ending = {each.id for each in group.removed} if planned else set()
        rates = running(group, world, ending)
        if template := capacity.template_of.get(group):
            staying = (e for e in group.size.instances if e.counts and e.id not in ending)
            target = _planned(group) if planned else group.size.target
            to_come = -((sum(each.weight for each in staying) - target) // template.weight)
            likely = rate_of(group.cloud, template.machine, world)
            rates[replace(likely, key=template.rate.key)] += max(to_come, 0)
            rates -= Counter(islice(rates.elements(), max(-to_come, 0)))
        for rate, count in rates.items():
            bill.add(rate, count)
    return bill


def _cost(capacity: Capacity) -> Cost:
    before, after = bill_of(capacity), bill_of(capacity, planned=True)
    unread = (each for each in capacity.inventory.groups if each not in capacity.template_of)
    limit = capacity.inventory.settings.max_usd_per_hour
    return Cost(
        round(before.usd_per_hour, 6),
        round(after.usd_per_hour, 6),
        before.is_estimated or after.is_estimated or any(each.size.target for each in unread),
        round(after.prepaid_used, 6),
        round(after.prepaid_unused, 6),
        limit or None,
        max(0.0, round(_without_replaced(after, capacity.inventory) - limit, 6)) if limit else 0.0,
    )


def _without_replaced(bill: Bill, inventory: Inventory) -> float:
    """Returns the hourly cost without the nodes that are replaced already or are terminating."""
    bill, replaced = bill.copy(), inventory.state.replacements_requested()
    for node in inventory.nodes:
        is_ending = node.name in replaced or (node.drain and node.status == "gone")
        is_billed = is_ending and node.group and node.instance not in node.group.removed
        if is_billed and (rate := rate_of_node(node, inventory.world)):
            bill.add(rate, -1)
    return bill.usd_per_hour


def _planned(group: NodeGroup) -> int:
    return group.target - sum(each.weight for each in group.removed)


def longest_waits(inventory: Inventory, queue: PodQueue, idleness: Idleness) -> Waits:
    def longest(starts: Iterable[float]) -> int:
        return max(0, int(inventory.now - min(starts, default=inventory.now)))

    pods = map(idleness.waiting_since, queue.pending.values())
    held = (each for group in inventory.groups for each in group.state.held.values())
    hooks = (each.since for each in held if not each.completed)
    drains = filter(None, (_drain_start(node, inventory.now) for node in inventory.nodes))
    return Waits(longest(pods), longest(drains), longest(hooks), len(queue.pending) + queue.ignored)


def _drain_start(node: NodeInfo, now: float) -> float | None:
    """Returns when the node's drain began. One that waits for capacity or a date has not."""
    forced = node.forced if node.status == "forced" else None
    if forced and (not node.survives or node.work(now)):
        return forced.at if forced.is_urgent else forced.evicting_at
    return node.drain.started_at if node.drain and node.status == "draining" else None

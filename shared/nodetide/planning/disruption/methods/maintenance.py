"""Proposes nodes with scheduled maintenance, once they can be replaced or must be."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.notices import Notice
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.limits import limits_of
from nodetide.planning.disruption.candidates import ForcedCandidate
from nodetide.planning.disruption.methods.interruption import note_maintenance, noticed
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import EVICT_AT_ONCE_SECONDS, UNAVOIDABLE_SECONDS
from nodetide.planning.inventory.health import why_group_cannot_grow
from nodetide.planning.inventory.maintenance import HELD_EVERY, maintenance_on
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo

_RETRY_SECONDS = 6 * 3600


def note_notices(inventory: Inventory, notices: Sequence[Notice], plan: PlanBuilder) -> None:
    in_order = sorted(notices, key=lambda notice: notice.at)
    for node, notice in noticed(inventory, in_order, "maintenance", "maintenance-off"):
        note_maintenance(node, maintenance_on(node.obj).after(notice), plan)


def propose(
    inventory: Inventory, notices: Sequence[Notice], plan: PlanBuilder
) -> Iterator[ForcedCandidate]:
    """Proposes the nodes with a maintenance window, the earliest first."""
    now, due = inventory.now, []
    for node in inventory.nodes:
        is_noted = keys.MAINTENANCE in node.obj.annotations
        if not (is_noted and node.instance) or node.status == "gone":
            continue
        record = maintenance_on(node.obj)
        window, is_stale = record.next_window(now), now - (record.held_at or 0) >= HELD_EVERY
        if window and is_stale and node.why_host_data_stays(deleted=False):
            note_maintenance(node, replace(record, held_at=now), plan)
        if node.forced and node.forced.cause == "maintenance":
            yield ForcedCandidate(
                node,
                "maintenance",
                window.start if window else None,
                (window or node.forced).detail,
            )
        elif window and node.instance.counts:
            due.append((node, window))
    queued = Counter(node.group for node, _ in due)
    # Asked once for each group, until another drain starts.
    cannot_grow, can_add = cache(why_group_cannot_grow), dict[object, bool]()
    for node, window in sorted(due, key=lambda each: each[1].seconds_left(now)):
        assert node.group
        left, given_up_at = window.seconds_left(now), maintenance_on(node.obj).given_up_at
        may_be_early = not node.forced and (
            given_up_at is None or now - given_up_at >= _RETRY_SECONDS
        )
        if (node.forced and node.forced.is_urgent) or not (
            may_be_early or left <= UNAVOIDABLE_SECONDS
        ):
            continue
        is_held = inventory.mode.forced_only or inventory.why_unhealthy
        if (kind := (node.group, node.instance and node.instance.instance_type)) not in can_add:
            can_add[kind] = can_add_replacement(node, inventory)
        is_near = left <= (queued[node.group] + 1) * node.group.longest_replacement
        cannot_add = is_held or cannot_grow(node.group)
        if node.forced or left <= EVICT_AT_ONCE_SECONDS or cannot_add or can_add[kind]:
            yield ForcedCandidate(node, "maintenance", window.start, window.detail)
        elif is_near and may_drain_first(node, node.group):
            yield ForcedCandidate(node, "maintenance", window.start, window.detail, in_place=True)
        if node.forced:
            can_add.clear()


def why_withdrawn(node: NodeInfo, plan: PlanBuilder) -> str | None:
    """Says why the drain is cancelled: the maintenance is off, or the drain cannot finish."""
    assert node.forced and node.group
    forced, now, record = node.forced, node.group.now, maintenance_on(node.obj)
    window = record.next_window(now)
    has_begun = forced.evicting_at is not None or forced.terminating_at is not None
    is_near = window and window.seconds_left(now) <= UNAVOIDABLE_SECONDS
    if forced.cause != "maintenance" or is_near:
        return None
    if has_begun and not node.survives:
        is_held = node.why_it_must_stay or node.has_pods_to_evict(now)
        is_late = (
            forced.terminating_at is None and now - forced.step_at > node.group.longest_replacement
        )
        return "its maintenance is over" if is_late and is_held and not window else None
    if not window:
        return "its maintenance is over, or called off"
    if forced.in_place and window.start != forced.deadline:
        return "its maintenance has been rescheduled"
    if why := node.why_it_must_stay:
        return f"its drain is delayed for as long as possible, as {why}"
    if now - forced.at > node.group.longest_replacement:
        note_maintenance(node, replace(record, given_up_at=now), plan)
        return "it cannot be replaced for now"
    return None


def may_drain_first(node: NodeInfo, group: NodeGroup) -> bool:
    """Whether it may be removed before it is replaced, in a full group that has all its nodes."""
    return not (
        node.why_it_must_stay
        or group.cloud.shrink_hold
        or group.unregistered
        or group.size.delivered < group.target
        or any(each.forced or each.status == "starting" for each in group.nodes)
    )


def can_add_replacement(node: NodeInfo, inventory: Inventory) -> bool:
    """Whether the limits allow its replacement, beside those of the other forced drains."""
    assert node.group and node.instance
    size, nodes = node.group.size, [each for each in inventory.nodes if each.counts_toward_limits]
    marked = [
        n for n in nodes if n.forced and not (n.forced.is_urgent or n.forced.replacement_ordered)
    ]
    promised = sum(n.instance.weight for n in marked if n.instance and n.group is node.group)
    if max(node.group.target, size.delivered) + promised + node.instance.weight > size.maximum:
        return False
    return limits_of(inventory, [*nodes, *marked]).headroom_for(node.obj.shape)[0] > 0

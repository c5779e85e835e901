"""Proposes instances that the cloud is stopping or terminating, as after a spot interruption."""

from collections.abc import Iterator, Sequence

from nodetide.model import keys
from nodetide.model.nodes import Node
from nodetide.model.notices import Notice, date_of, effect_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.candidates import ForcedCandidate
from nodetide.planning.groups.hooks import is_held_by_us
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import (
    FALSE_ALARM_SECONDS,
    NEW_ROOT_VOLUME,
    Cause,
    forced_record_on,
)
from nodetide.planning.inventory.maintenance import MaintenanceRecord, maintenance_on
from nodetide.planning.inventory.nodes import TERMINATION_LAG_SECONDS, NodeInfo

_SILENCE_SECONDS = 90
"""A Node is no longer Ready this long after its instance has stopped."""
_LONGEST_WINDOW = 4 * 3600
"""How long after its date a reboot may come. The event that says it is over may be lost."""


def propose(
    inventory: Inventory, notices: Sequence[Notice], plan: PlanBuilder
) -> Iterator[ForcedCandidate]:
    """Proposes the nodes with a notice, and those that our terminate hook holds."""
    causes: tuple[Cause, ...] = ("interruption", "stopping")
    for cause in causes:
        for node, notice in noticed(inventory, notices, cause):
            if why := _why_ignored(node, notice, inventory.now):
                warn_of_skipped(plan, node, notice, why)
            else:
                yield ForcedCandidate(node, cause, notice.deadline, notice.detail)
    for node in inventory.nodes:
        if keys.FORCED_DRAIN in node.obj.annotations and not forced_record_on(node.obj):
            plan.warn(f"node {node.name}: {keys.FORCED_DRAIN} is malformed, and is skipped")
        if (group := node.group) and (instance := node.instance):
            # One terminated for lack of a Node can still join, while another's hook holds it.
            is_late = instance.state == "terminating" and instance.id in group.state.discarded_at
            if is_late or is_held_by_us(group, instance, "terminate"):
                detail = NEW_ROOT_VOLUME if instance.replacing_root_volume else ""
                yield ForcedCandidate(node, "terminate-hook", detail=detail)


def noticed(
    inventory: Inventory, notices: Sequence[Notice], *kinds: str
) -> list[tuple[NodeInfo, Notice]]:
    nodes = {node.instance.id: node for node in inventory.nodes if node.instance} if notices else {}
    return [
        (nodes[each.instance], each)
        for each in notices
        if each.kind in kinds and each.instance in nodes
    ]


def warn_of_skipped(plan: PlanBuilder, node: NodeInfo, notice: Notice, why: str) -> None:
    plan.warn(f"node {node.name}: {notice} is skipped: {why}")


def why_withdrawn(node: NodeInfo, plan: PlanBuilder) -> str | None:
    """Says that the reboot or stop that it was drained for is over. A quick one may not show."""
    assert node.forced and node.group and node.instance
    forced, now = node.forced, node.group.now
    is_away = node.instance.stopped or node.instance.replacing_root_volume
    if not (node.obj.ready and node.survives) or is_away:
        return None
    began_at = max(forced.at, forced.deadline or 0)
    wait = FALSE_ALARM_SECONDS if forced.is_urgent else _LONGEST_WINDOW
    is_dated = forced.is_urgent or forced.deadline is not None
    if (node.obj.ready_since or 0) <= began_at and not (is_dated and now > began_at + wait):
        return None
    note_maintenance(node, maintenance_on(node.obj).without_past(now), plan)
    return "its instance is running again"


def why_back_in_service(node: NodeInfo) -> str | None:
    """Says that the node is back from the warm pool or has its new root volume.

    A Node keeps its taints and annotations through both.
    """
    group, instance, record = node.group, node.instance, node.disruption
    if not (group and instance and record) or instance.replacing_root_volume:
        return None
    marked_at = node.forced.at if node.forced else record.step_at
    # It may have been woken before any pass saw it in the pool.
    was_held = node.forced and node.forced.cause == "terminate-hook"
    is_in_service = instance.counts and not group.cloud.problem
    has_returned = was_held and is_in_service and group.now - marked_at > TERMINATION_LAG_SECONDS
    if not (has_returned or marked_at < (group.state.woken_at.get(instance.id) or 0)):
        return None
    is_rebooted = node.forced and node.forced.detail == NEW_ROOT_VOLUME
    return "it has its new root volume" if is_rebooted else "it has come back from the warm pool"


def note_maintenance(node: NodeInfo, record: MaintenanceRecord, plan: PlanBuilder) -> None:
    assert node.group
    if record == maintenance_on(node.obj):
        return
    why = "no maintenance is scheduled any more"
    if window := record.next_window(node.group.now):
        why = f"it is due {date_of(window.start)}" if window.start else "it has no date yet"
    plan.mark(node, "note-maintenance", record.change(), why)


def _why_ignored(node: NodeInfo, notice: Notice, now: float) -> str | None:
    assert node.instance
    if now - (notice.deadline or notice.at) > FALSE_ALARM_SECONDS and node.obj.ready:
        return "it is out of date"
    if notice.kind != "stopping":
        return None
    if notice.at < node.obj.created_at:
        return "it is older than the node"
    if _has_started_again(node.obj, notice, now):
        return "the node is running again"
    return "its instance is on standby" if node.instance.state == "standby" else None


def _has_started_again(node: Node, notice: Notice, now: float) -> bool:
    """Whether the instance has started again since the notice.

    A Node keeps its age through a stop and a start, and may not even miss a heartbeat.
    """
    if not node.ready or effect_of(notice.kind, notice.detail) == "terminate":
        return False
    outlived = notice.deadline is not None and now - notice.deadline > _SILENCE_SECONDS
    return outlived or notice.at < (node.ready_since or 0)

"""Keeps a node with scheduled maintenance in service until it can be replaced, or must be."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.notices import Notice, date_of
from nodetide.model.plan import MarkNode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.limits import Limits
from nodetide.planning.disruption.methods.interruption import doom_host
from nodetide.planning.inventory.build import Inventory, NodeGroup, NodeInfo
from nodetide.planning.inventory.health import why_cluster_halts, why_group_cannot_grow
from nodetide.planning.inventory.maintenance import MaintenanceRecord, Window, maintenance_on
from nodetide.planning.lifecycle.dooms import LAST_HOUR, ForcedRecord
from nodetide.planning.lifecycle.evacuation import FALSE_ALARM_SECONDS, LAST_CALL_SECONDS
from nodetide.planning.lifecycle.reprieves import foresee, withdraw_doom
from nodetide.settings import Settings

_RETRY_SECONDS = 6 * 3600
_LONGEST_WINDOW = 4 * 3600
"""A reboot comes at some time after its date. The cloud's word that it is over may be lost."""


def note_maintenance(census: Inventory, notices: Sequence[Notice], ledger: PlanBuilder) -> None:
    members = {host.instance.id: host for host in census.hosts if host.instance}
    for notice in sorted(notices, key=lambda notice: notice.at):
        if notice.kind in ("maintenance", "maintenance-off") and notice.instance in members:
            host = members[notice.instance]
            _note(host, maintenance_on(host.node).after(notice), ledger)


def _note(host: NodeInfo, schedule: MaintenanceRecord, ledger: PlanBuilder) -> None:
    if schedule == maintenance_on(host.node):
        return
    if window := schedule.next_window(ledger.now):
        why = f"it is due {date_of(window.start)}" if window.start else "it has no date yet"
    else:
        why = "none is due any more"
    ledger.actions.append(MarkNode(host.name, "note-maintenance", schedule.change(), why))
    foresee(host, schedule.change())


def unmark_returned_nodes(census: Inventory, ledger: PlanBuilder) -> None:
    """Puts a node back in service after the reboot or the stop that it was drained for."""
    for host in census.hosts:
        if host.doom and host.survives and _is_back(host, host.doom, ledger.now):
            _note(host, maintenance_on(host.node).without_past(ledger.now), ledger)
            withdraw_doom(host, "its machine is running again", ledger)


def _is_back(host: NodeInfo, doom: ForcedRecord, now: float) -> bool:
    """A quick restart may never show on the Node."""
    began_at = max(doom.at, doom.deadline or 0)
    if not host.node.ready or (host.instance and host.instance.stopped):
        return False
    wait = FALSE_ALARM_SECONDS if doom.is_urgent else _LONGEST_WINDOW
    is_dated = doom.is_urgent or doom.deadline is not None
    return (host.node.ready_since or 0) > began_at or (is_dated and now > began_at + wait)


def _patience(roster: NodeGroup) -> float:
    """How long the replacement of one node may take."""
    return 2 * roster.settings.max_node_provision_time


def _awaits_a_purchase(host: NodeInfo) -> bool:
    doom = host.doom
    return bool(doom and not doom.is_urgent and not doom.room_ordered and host.status == "doomed")


class Maintenance:
    def __init__(self, census: Inventory, settings: Settings, ledger: PlanBuilder) -> None:
        self._census, self._settings, self._ledger = census, settings, ledger
        self._now = ledger.now

    def advance(self) -> None:
        for roster in self._census.rosters:
            due = []
            for host in roster.members:
                if keys.MAINTENANCE not in host.node.annotations or host.status == "gone":
                    continue
                window = maintenance_on(host.node).next_window(self._now)
                if host.doom and host.doom.cause == "maintenance":
                    self._reconsider(host, roster, window)
                elif window and host.instance and host.instance.counts:
                    due.append((host, window))
            for host, window in sorted(due, key=lambda each: each[1].seconds_left(self._now)):
                self._consider(host, roster, window, len(due))

    def _reconsider(self, host: NodeInfo, roster: NodeGroup, window: Window | None) -> None:
        doom, ledger = host.doom, self._ledger
        assert doom
        start, detail = (window.start, window.detail) if window else (None, doom.detail)
        has_begun = doom.evicting_at is not None or doom.terminating_at is not None
        is_far = not window or window.seconds_left(self._now) > LAST_HOUR
        may_stay = is_far and (host.survives or not has_begun)
        if may_stay and not window:
            withdraw_doom(host, "its maintenance is over, or called off", ledger)
        elif may_stay and doom.in_place and start != doom.deadline:
            withdraw_doom(host, "its maintenance has been moved", ledger)
        elif may_stay and (why := host.why_it_must_stay):
            withdraw_doom(host, f"it stays for as long as it can, as {why}", ledger)
        elif may_stay and self._now - doom.at > _patience(roster):
            _note(host, replace(maintenance_on(host.node), given_up_at=self._now), ledger)
            withdraw_doom(host, "it cannot be replaced for now", ledger)
        elif (start, detail) != (doom.deadline, doom.detail):
            host.doom = replace(doom, deadline=start, detail=detail)
            moved = "the date of its maintenance has changed"
            ledger.actions.append(MarkNode(host.name, "advance-doom", host.doom.change(), moved))

    def _consider(self, host: NodeInfo, roster: NodeGroup, window: Window, queue: int) -> None:
        left, in_place = window.seconds_left(self._now), False
        given_up_at = maintenance_on(host.node).given_up_at
        rests = given_up_at is not None and self._now - given_up_at < _RETRY_SECONDS
        if host.doom:
            is_time = not host.doom.is_urgent and left <= LAST_HOUR
        elif left <= LAST_CALL_SECONDS:
            is_time = True
        elif (
            self._census.mode.forced_only
            or self._is_halted
            or why_group_cannot_grow(roster, self._now)
        ):
            is_time = left <= LAST_HOUR
        elif self._has_room(host, roster):
            is_time = left <= LAST_HOUR or not (rests or host.why_it_must_stay)
        else:
            is_near = left <= (LAST_HOUR if rests else (queue + 1) * _patience(roster))
            is_time = in_place = is_near and self._may_take_its_turn(host, roster)
        if is_time:
            self._limits.add(host.node.shape, 1)
            doom_host(
                host, "maintenance", self._ledger, window.start, window.detail, in_place=in_place
            )

    def _may_take_its_turn(self, host: NodeInfo, roster: NodeGroup) -> bool:
        """Only once the group is whole again after the last one."""
        return not (
            host.why_it_must_stay
            or roster.group.shrink_hold
            or roster.unregistered
            or roster.group.size.delivered < roster.target
            or any(each.doom or each.status == "starting" for each in roster.members)
        )

    def _has_room(self, host: NodeInfo, roster: NodeGroup) -> bool:
        assert host.instance
        size = roster.group.size
        promised = sum(
            each.instance.weight
            for each in roster.members
            if each.instance and _awaits_a_purchase(each)
        )
        wanted = max(roster.target, size.delivered) + promised + host.instance.weight
        return wanted <= size.maximum and self._limits.room_for(host.node.shape)[0] > 0

    @cached_property
    def _is_halted(self) -> bool:
        return why_cluster_halts(self._census, self._settings) is not None

    @cached_property
    def _limits(self) -> Limits:
        hosts = [host for host in self._census.hosts if host.counts_toward_limits]
        counted = [*hosts, *filter(_awaits_a_purchase, hosts)]
        return Limits(
            self._settings, self._census.gpu_models, (host.node.shape for host in counted)
        )

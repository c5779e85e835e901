"""What may be done without the Lease: marking, evicting, and answering our own hooks."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.groups import Fleet, Hook, Instance
from nodetide.model.mode import Mode
from nodetide.model.nodes import Node
from nodetide.model.notices import Notice
from nodetide.model.plan import AnswerHook
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.methods.interruption import doom_held_nodes, doom_noticed_nodes
from nodetide.planning.disruption.methods.maintenance import (
    Maintenance,
    note_maintenance,
    unmark_returned_nodes,
)
from nodetide.planning.groups.hooks import HEARTBEAT_SECONDS, due_answers, is_held_by_us
from nodetide.planning.inventory.build import NodeInfo, build_inventory, id_end
from nodetide.planning.inventory.future_times import without_future_times
from nodetide.planning.lifecycle.evacuation import LAST_CALL_SECONDS, evacuate
from nodetide.planning.lifecycle.reprieves import unmark_woken_nodes
from nodetide.settings import Settings


def of_concern(notices: Sequence[Notice], fleet: Fleet) -> list[Notice]:
    """Events come for the whole account, and most name no group."""
    groups = {group.id for group in fleet.groups}
    members = {each.id for group in fleet.groups for each in group.size.instances}
    return [notice for notice in notices if notice.group in groups or notice.instance in members]


def with_remembered_instances(
    fleet: Fleet, state: State, nodes: Sequence[Node], notices: Sequence[Notice]
) -> Fleet:
    """Gives each group that could not be read at all the Nodes that it last had."""
    held = {each.instance for each in notices if each.kind == "terminate-hook"}
    groups = []
    for group in fleet.groups:
        is_unread = group.problem and not (group.size.instances or group.size.maximum)
        if is_unread and group.id in state.groups:
            ends = set(state.groups[group.id].instances)
            ids = sorted({node.instance_id for node in nodes if id_end(node.instance_id) in ends})
            instances = (Instance(n, "", held_at="terminate" if n in held else None) for n in ids)
            size = replace(group.size, instances=tuple(instances))
            hooks = (Hook("terminate", HEARTBEAT_SECONDS),) if held.intersection(ids) else ()
            group = replace(group, size=size, hooks=hooks, keeps_stopped=True)
        groups.append(group)
    return replace(fleet, groups=tuple(groups))


def respond(
    world: World,
    state: State,
    notices: Sequence[Notice],
    settings: Settings,
    now: float,
    mode: Mode,
) -> PlanBuilder:
    """On standby the machines are another autoscaler's, but the hooks are still ours."""
    ledger = PlanBuilder(now)
    census = build_inventory(world, without_future_times(state, now), settings, now, mode)
    unmark_woken_nodes(census, ledger)
    unmark_returned_nodes(census, ledger)
    if mode.takes_lease:
        doom_noticed_nodes(census, notices, state, ledger)
    doom_held_nodes(census, ledger)
    note_maintenance(census, notices, ledger)
    if mode.takes_lease:
        Maintenance(census, settings, ledger).advance()
    for host in census.hosts:
        if host.status == "doomed" and _is_evacuated(host, mode, now):
            evacuate(host, settings, ledger)
    # Heartbeats are left to a pass, if there is to be one that records them.
    has_pass = mode.takes_lease and not mode.degraded
    for roster in census.rosters:
        answers = due_answers(roster, settings, ledger)
        ledger.actions += [each for each in answers if each.answer == "complete" or not has_pass]
    ledger.actions += warm_pool_answers(world.fleet, notices)
    return ledger


def _is_evacuated(host: NodeInfo, mode: Mode, now: float) -> bool:
    assert host.doom
    if not mode.takes_lease:
        roster, instance = host.roster, host.instance
        return bool(roster and instance and is_held_by_us(roster, instance, "terminate"))
    is_last_call = (host.doom.deadline or math.inf) - now <= LAST_CALL_SECONDS
    return host.is_forced(now) and (host.doom.is_urgent or is_last_call)


def warm_pool_answers(fleet: Fleet, notices: Sequence[Notice]) -> list[AnswerHook]:
    """An instance on its way into a warm pool has no node to wait for."""
    launched = {notice.instance for notice in notices if notice.kind == "launch-hook"}
    return [
        AnswerHook(group.id, instance, None, "launch", "complete", "it is for the warm pool")
        for group in fleet.groups
        for instance in group.warm_instances
        if instance in launched
    ]

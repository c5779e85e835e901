"""Responds to cloud events without the Lease: starts forced drains and answers our own hooks."""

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
from nodetide.planning.disruption.controller import Controller
from nodetide.planning.disruption.methods.maintenance import note_notices
from nodetide.planning.groups.hooks import HEARTBEAT_SECONDS, is_held_by_us
from nodetide.planning.inventory.build import build_inventory
from nodetide.planning.inventory.node_groups import id_end
from nodetide.settings import Settings


def of_concern(notices: Sequence[Notice], fleet: Fleet) -> list[Notice]:
    """Returns the notices about managed groups. Events come for the whole account."""
    groups = {group.id for group in fleet.groups}
    members = {each.id for group in fleet.groups for each in group.size.instances}
    return [notice for notice in notices if notice.group in groups or notice.instance in members]


def with_remembered_instances(
    fleet: Fleet, state: State, nodes: Sequence[Node], notices: Sequence[Notice]
) -> Fleet:
    """Fills in each unreadable group's instances from the stored state and the Nodes."""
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
    """Plans the response to the notices.

    On standby another autoscaler manages the instances, but the hooks are still ours to answer.
    """
    plan, inventory = PlanBuilder(now), build_inventory(world, state, settings, now, mode)
    disruptions = Controller(inventory, plan)
    note_notices(inventory, notices, plan)
    disruptions.start_forced(notices)
    for node in (each for each in inventory.nodes if each.status == "forced"):
        assert node.forced
        group, instance = node.group, node.instance
        is_held = group and instance and is_held_by_us(group, instance, "terminate")
        is_unavoidable = node.forced.is_unavoidable(now)
        if is_held or (mode.takes_lease and is_unavoidable and node.forced.evicts_at_once(now)):
            disruptions.drainer.advance(node, None)
        elif not (mode.takes_lease or is_unavoidable or node.is_terminated_by_us):
            disruptions.drainer.cancel(node, str(mode.message))
    if mode.kind == "standby":
        for action in disruptions.drainer.surges.restorations(mode.message):
            plan.add(action)
    # Heartbeats are left to a pass, if there is to be one that records them.
    disruptions.answer_hooks(with_heartbeats=not mode.takes_lease or bool(mode.degraded))
    for answer in warm_pool_answers(world.fleet, notices):
        plan.add(answer)
    return plan


def warm_pool_answers(fleet: Fleet, notices: Sequence[Notice]) -> list[AnswerHook]:
    """Completes the launch hooks of warm-pool instances, which have no node to wait for."""
    launched = {notice.instance for notice in notices if notice.kind == "launch-hook"}
    return [
        AnswerHook(group.id, instance, None, "launch", "complete", "it is for the warm pool")
        for group in fleet.groups
        for instance in group.warm_instances
        if instance in launched
    ]

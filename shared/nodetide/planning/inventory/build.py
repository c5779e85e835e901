"""Matches Nodes to the groups' instances, and says what state each is in."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import asdict, replace

from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import Fleet, Group, groups_named, resolve_group
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.pods import Job, Pod
from nodetide.model.scoring import Scoring
from nodetide.model.state import GroupState, State
from nodetide.model.world import ClusterView, World
from nodetide.planning.inventory.drain_records import DrainRecord, forced_record_on, own_drain
from nodetide.planning.inventory.future_times import without_future_times
from nodetide.planning.inventory.health import why_cluster_is_unhealthy
from nodetide.planning.inventory.maintenance import HELD_EVERY, maintenance_on
from nodetide.planning.inventory.node_groups import NodeGroup, id_end
from nodetide.planning.inventory.nodes import TERMINATION_LAG_SECONDS, NodeInfo, Status
from nodetide.planning.inventory.pod_disruption_budgets import PodDisruptionBudgets
from nodetide.planning.inventory.pods import is_on_every_node
from nodetide.planning.inventory.protections import (
    job_pods,
    local_claims,
    why_volume_stays,
    with_job_failures,
)
from nodetide.planning.inventory.readiness import why_not_ready, why_unfinished
from nodetide.planning.inventory.resource_claims import ResourceClaims
from nodetide.planning.inventory.schedule import Calendar, Scheduled
from nodetide.planning.inventory.steering_holds import ONLY_HELD, has_hold_cordon, is_held
from nodetide.planning.inventory.workloads import Workloads
from nodetide.settings import Settings


@dataclass(eq=False)
class Inventory:
    """The inputs of one pass, with each Node matched to its instance, group and pods."""

    world: World
    state: State
    """Updated during the pass. With the groups' own states, it becomes the next state."""
    settings: Settings
    now: float
    mode: Mode
    nodes: list[NodeInfo]
    groups: list[NodeGroup]
    unbound: list[Pod]

    @property
    def cluster(self) -> ClusterView:
        return self.world.cluster

    @property
    def scoring(self) -> Scoring:
        return self.settings.scheduler_scoring or self.world.fleet.scoring

    @cached_property
    def by_name(self) -> dict[str, NodeInfo]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def budgets(self) -> PodDisruptionBudgets:
        return PodDisruptionBudgets(self.cluster.budgets)

    @cached_property
    def resource_claims(self) -> ResourceClaims:
        return ResourceClaims(self.cluster.devices)

    @cached_property
    def workloads(self) -> Workloads:
        return Workloads(self.by_name, self.unbound, self.cluster.controllers, self.settings)

    @cached_property
    def why_unhealthy(self) -> str | None:
        """Says why no node is added or voluntarily drained, if too many are unready."""
        return why_cluster_is_unhealthy(self.nodes, self.groups, self.settings)

    @property
    def uses_bill(self) -> bool:
        """Whether the current bill affects which nodes are added."""
        return bool(self.settings.max_usd_per_hour or self.world.prepaid)

    def draining(self) -> list[NodeInfo]:
        """Returns the nodes under a voluntary drain, in the order in which the drains started."""
        drains = {n: n.drain for n in self.nodes if n.drain and n.status == "draining"}
        return sorted(drains, key=lambda node: (drains[node].started_at, drains[node].turn))

    def remember(self, **fields: Any) -> None:
        """Changes fields of the state that the pass will store."""
        self.state = replace(self.state, **fields)

    def next_state(self) -> State:
        priced = {g.cloud.price_key(each) for g in self.groups for each in g.cloud.machines}
        return replace(
            self.state,
            groups={group.id: group.state for group in self.groups},
            prices={key: price for key, price in self.world.quotes.items() if key in priced},
        )


def build_inventory(
    world: World, state: State, settings: Settings, now: float, mode: Mode = ACTIVE
) -> Inventory:
    """Matches Nodes to instances and pods, and sets each node's status."""
    settings = _with_group_ids(settings, world.fleet)
    state, calendar = without_future_times(state, now), Calendar(settings, now)
    pods: defaultdict[str | None, list[Pod]] = defaultdict(list)
    for pod in world.cluster.pods:
        if not pod.finished:
            pods[pod.node_name].append(pod)
    by_name = sorted(world.cluster.nodes, key=lambda node: node.name)
    nodes = [NodeInfo(index, each, pods[each.name]) for index, each in enumerate(by_name)]
    groups = [
        _group(each, state, calendar.of_group(each.id), settings, now)
        for each in sorted(world.fleet.groups, key=lambda group: group.id)
    ]
    for group in groups:
        group.sees_devices = bool(world.cluster.devices.classes)
        group.pause = next((str(p) for p in mode.pauses if p.is_for(group.cloud)), None)
    _match(nodes, groups)
    managed = {group.id for group in groups}
    warm = {each for group in groups for each in group.cloud.warm_instances}
    for node in nodes:
        if node.obj.is_virtual or (warm and node.obj.instance_id in warm):
            node.status = "ignored"
            continue
        if has_hold_cordon(node.obj):
            node.obj = replace(node.obj, cordoned=False)  # A drain must not take it for another's.
        forced = forced_record_on(node.obj)
        node.forced = forced if forced and forced.group in managed else None
        node.drain = None if node.forced else own_drain(node.obj) or _adopted(node, settings, now)
        node.status, node.why = _status(node, settings, now)
    _note_job_failures(nodes, world.cluster)
    if settings.skip_nodes_with_local_storage:
        _note_local_data(nodes, pods, world.cluster, now)
    for group in groups:
        _note_unstarted(group)
        group.just_terminated = _just_terminated(group)
    inventory = Inventory(world, state, settings, now, mode, nodes, groups, pods[None])
    inventory.resource_claims.note_on(nodes, world.cluster)
    return inventory


def _with_group_ids(settings: Settings, fleet: Fleet) -> Settings:
    """Turns the groups' display names in flags into ids. `unmatched_settings` warns of misses."""
    names = fleet.display_names

    def id_of(name: str) -> str:
        try:
            return resolve_group(name, names)
        except BadInput:
            return name

    windows = (
        replace(window, minimums=tuple((id_of(name), size) for name, size in window.minimums))
        for window in settings.schedule
    )
    budgets = (
        replace(budget, group=group)
        for budget in settings.disruption_budget
        for group in groups_named(budget.group, names) or [budget.group]
    )
    return replace(settings, schedule=tuple(windows), disruption_budget=tuple(budgets))


def _group(cloud: Group, state: State, due: Scheduled, settings: Settings, now: float) -> NodeGroup:
    overrides = {name: value for name, value in asdict(cloud.options).items() if value is not None}
    stored = state.groups.get(cloud.id, GroupState())
    group = NodeGroup(cloud, replace(settings, **overrides), stored, now, cloud.size.target, due)
    if cloud.problem:
        return group
    if stored.configuration != cloud.configuration:
        at = now if stored.configuration else 0.0
        group.remember(configuration=cloud.configuration, configured_at=at, shapes={}, misses={})
    woken: dict[str, float | None] = dict.fromkeys(cloud.warm_instances)
    for instance in cloud.size.instances if stored.woken_at else ():
        at = stored.woken_at.get(instance.id, -math.inf) or now
        if now - at < 2 * group.settings.max_node_startup_time:
            woken[instance.id] = at
    ends = sorted(id_end(each.id) for each in cloud.size.instances)
    group.remember(woken_at=woken, instances=tuple(ends))
    return group


def _match(nodes: list[NodeInfo], groups: list[NodeGroup]) -> None:
    # An instance that registered again under a new name has left a dead Node behind. Removing
    # that one as idle would terminate the instance under the live one's pods.
    ranked = sorted(nodes, key=lambda node: (node.obj.ready, node.obj.created_at))
    by_instance = {node.obj.instance_id: node for node in ranked if not node.obj.is_virtual}
    for group in groups:
        for instance in sorted(group.size.instances, key=lambda instance: instance.id):
            if instance.id and (node := by_instance.get(instance.id)):
                node.group, node.instance = group, instance
                group.nodes.append(node)
            elif instance.counts and not instance.stopped:
                group.unregistered.append(instance)


def _adopted(node: NodeInfo, settings: Settings, now: float) -> DrainRecord | None:
    """Returns a record for the drain that Cluster Autoscaler left on the node, if any."""
    taint = node.obj.taint(keys.DELETION_TAINT)
    if taint is None or node.group is None:
        return None
    cordoned = node.obj.cordoned and settings.cordon_node_before_terminating
    return DrainRecord(taint.value, "tainted", now, cordoned=cordoned)


def _status(node: NodeInfo, settings: Settings, now: float) -> tuple[Status, str]:
    obj, instance, record = node.obj, node.instance, node.disruption
    if record and record.step == "terminating":
        is_listed = instance.counts if instance else bool(node.forced and node.forced.released)
        if not is_listed or now - record.step_at < TERMINATION_LAG_SECONDS:
            return "gone", "its instance is terminating"
    if node.forced:
        return "forced", ""
    if instance and instance.state == "terminating":
        return "gone", "its instance is terminating"
    if obj.deleted_at is not None and not record:
        return "gone", "its Node is being deleted"
    if record and node.group:
        return "draining", ""
    age = now - node.born_at
    is_young = age < (node.group.settings if node.group else settings).max_node_startup_time
    work = [pod for pod in node.pods if not is_on_every_node(pod)] if is_young else []
    if why := why_not_ready(obj, settings):
        has_run = any(pod.phase == "Running" for pod in work)
        has_died = not obj.ready and (has_run or (obj.silent_since or 0) > node.born_at)
        return "starting" if is_young and not has_died else "unready", why
    if is_young and node.group and instance:
        expected = node.group.expected_shape(instance.instance_type)
        if why := why_unfinished(obj, expected, age, settings, at_work=bool(work)):
            return "starting", why
    return ("starting", ONLY_HELD) if is_held(obj) else ("ready", "")


def _note_job_failures(nodes: list[NodeInfo], view: ClusterView) -> None:
    """Flags the pods whose eviction would fail their Job.

    Drains under way use up a Job's retries first. A Job that cannot be read may have none.
    """
    jobs = view.jobs
    if "jobs" in view.unread:
        owners = (pod.owner for pod in view.pods)
        jobs = {owner.uid: Job(retries=0) for owner in owners if owner and owner.kind == "Job"}
    spent: Counter[str] = Counter()
    for node in sorted(nodes, key=lambda node: (not node.forced, not node.drain)) if jobs else ():
        if evicted := job_pods(node.pods, jobs):
            node.pods = with_job_failures(node.pods, jobs, spent)
            spent += evicted if node.disruption else Counter()


def _note_local_data(
    nodes: list[NodeInfo], pods: dict[str | None, list[Pod]], view: ClusterView, now: float
) -> None:
    claims = local_claims([node.obj for node in nodes], pods, view.storage)
    unread = view.unread.get("persistentvolumes")
    for node in nodes:
        if node.name in claims:
            node.local_claims = claims[node.name]
            node.local_data = why_volume_stays(min(node.local_claims))
        elif unread:
            node.local_data = f"it may hold a local volume: {unread}"
        elif not node.obj.ready or keys.MAINTENANCE in node.obj.annotations:
            node.local_data = _why_data_is_left(node, now)


def _why_data_is_left(node: NodeInfo, now: float) -> str | None:
    """Says why a node may hold data that no running pod shows.

    A pod leaves its hostPath data when it restarts, or is deleted from a node that is away.
    """
    held_at = maintenance_on(node.obj).held_at
    if why := node.why_host_data_stays(deleted=True):
        return why
    if held_at and now - held_at < 2 * HELD_EVERY and not node.why_host_data_stays(deleted=False):
        return "a pod kept data on its disks minutes ago, and may only be restarting"
    return None


def _note_unstarted(group: NodeGroup) -> None:
    before = set(group.state.unstarted)
    names = tuple(
        node.name
        for node in group.nodes
        if node.status == "starting" or (node.status != "ready" and node.name in before)
    )
    if group.cloud.problem is None:
        group.remember(unstarted=names)


def _just_terminated(group: NodeGroup) -> int:
    """Returns the capacity that nodetide has terminated, and that the cloud still lists."""
    ended = [
        node.instance
        for node in group.nodes
        if node.status == "gone" and node.is_terminated_by_us and not node.is_replaced_by_cloud
    ]
    asked = group.state.discarded_at
    ended += (
        each
        for each in group.unregistered
        if group.now - asked.get(each.id, -math.inf) < TERMINATION_LAG_SECONDS
    )
    return sum(each.weight for each in ended if each and each.counts)

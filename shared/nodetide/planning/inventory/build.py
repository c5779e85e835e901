"""Matches nodes to the groups' instances, and says what state each is in."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import asdict, replace

from nodetide.model import keys
from nodetide.model.groups import Group, Instance
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.notices import effect_of
from nodetide.model.pods import Job, Pod
from nodetide.model.state import GroupState, State
from nodetide.model.world import Picture, World
from nodetide.planning.capacity.limits import gpu_models
from nodetide.planning.inventory import readiness
from nodetide.planning.inventory.annotations import DrainRecord, own_drain
from nodetide.planning.inventory.protections import (
    is_pinned,
    job_pods,
    local_claims,
    node_protection,
    why_pod_must_stay,
    with_job_failures,
)
from nodetide.planning.inventory.schedule import Calendar, Scheduled
from nodetide.planning.lifecycle.dooms import ForcedRecord, forced_record_on
from nodetide.settings import Settings

Status = Literal["ready", "starting", "unready", "draining", "doomed", "gone", "apart"]
"""A draining node can still be taken back, and a doomed one cannot. One that is gone only waits for
its Node's deletion. Virtual nodes and those in a warm pool are apart: they count toward nothing."""

TERMINATION_ECHO_SECONDS = 30
"""How long after a termination a read of the cloud may still show the instance as running."""


@dataclass(eq=False)
class NodeGroup:
    """A group with its nodes. `memory` is replaced as the pass goes, and becomes the next state."""

    group: Group
    settings: Settings
    """With the group's own overrides."""
    memory: GroupState
    target: int
    """The size that the group has, or has been ordered to have."""
    members: list["NodeInfo"] = field(default_factory=list)
    unregistered: list[Instance] = field(default_factory=list)
    scheduled: Scheduled = field(default_factory=Scheduled)
    echoes: int = 0
    """Capacity that we have just ended, and that the cloud's size may be too old to leave out."""

    @property
    def minimum(self) -> int:
        """The cloud's own, or the calendar's while that is higher."""
        size = self.group.size
        return max(size.minimum, min(self.scheduled.minimum, size.maximum))

    doubts: dict[str, str] = field(default_factory=dict)
    """By digest of a pod's needs, why the starting nodes that were bought for it will not do."""
    resends_order: bool = True
    """False where the pods of an order that the cloud may not have taken no longer wait."""

    def protection_of(self, instance: Instance) -> str | None:
        is_ours = instance.id in self.memory.protected
        if instance.protected and not (is_ours or self.group.protects_new_instances):
            return f"{instance.id} is protected from scale-in; lift that to let it go"
        return None

    @property
    def staying(self) -> int:
        """What the cloud has delivered, less the doomed instances that it will replace itself."""
        return self.group.size.delivered - sum(
            host.instance.weight
            for host in self.members
            if host.is_replaced_by_cloud and host.instance and host.instance.counts
        )


@dataclass(eq=False)
class NodeInfo:
    """A node with its pods. `index` is its place in the census and in the simulation."""

    index: int
    node: Node
    pods: list[Pod]
    roster: NodeGroup | None = None
    instance: Instance | None = None
    status: Status = "ready"
    why: str = ""
    drain: DrainRecord | None = None
    doom: ForcedRecord | None = None
    expected: list[Pod] = field(default_factory=list)
    """Pods that are not here yet, but that the simulation has put here."""
    local_data: str | None = None
    """Says what persistent volume is, or may be, on its own disks."""

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def born_at(self) -> float:
        """A Node from a warm pool can be far older than its start in the group."""
        woken = self.roster.memory.woken_at if self.roster else {}
        return max(self.node.created_at, woken.get(self.node.instance_id) or 0)

    @property
    def is_ending_by_us(self) -> bool:
        if self.doom:
            return self.doom.terminating_at is not None
        return self.drain is not None and self.drain.step == "terminating"

    @property
    def counts_toward_limits(self) -> bool:
        """A node that the cloud is taking leaves its share to its replacement."""
        is_taken = self.doom and self.doom.is_urgent and not self.survives
        return self.status not in ("gone", "apart") and not is_taken

    @property
    def protection(self) -> str | None:
        """Says how a person has protected it."""
        if protection := node_protection(self.node):
            return f"it has {protection}"
        return self.roster.protection_of(self.instance) if self.roster and self.instance else None

    @property
    def why_it_must_stay(self) -> str | None:
        """Why only the cloud may end it."""
        if self.roster is None:
            return None
        work = (
            pod
            for pod in sorted(self.pods, key=lambda pod: pod.key)
            if pod.deleted_at is None and (not (pod.is_daemon or pod.is_mirror) or is_pinned(pod))
        )
        reasons = (why_pod_must_stay(pod, self.roster.settings) for pod in work)
        return self.protection or self.local_data or next(filter(None, reasons), None)

    @property
    def survives(self) -> bool:
        """Whether it is doomed by a reboot or a stop that it comes back from, and is kept."""
        doom, roster, instance = self.doom, self.roster, self.instance
        if not (doom and roster and instance and instance.counts) or doom.terminating_at:
            return False
        effect = effect_of(doom.cause, doom.detail)
        returns = effect == "reboot" or (effect == "stop" and roster.group.keeps_stopped)
        # Ahead of its maintenance, a node that holds nothing of its own is simply replaced.
        return instance.stopped or (returns and (doom.is_urgent or bool(self.why_it_must_stay)))

    @property
    def is_replaced_by_cloud(self) -> bool:
        return self.doom is not None and self.doom.is_replaced_by_cloud and not self.survives

    def is_forced(self, now: float) -> bool:
        """Whether the cloud is ending it, or is about to, whatever nodetide does."""
        return self.doom is not None and self.doom.is_forced(now)


@dataclass
class Inventory:
    hosts: list[NodeInfo]
    rosters: list[NodeGroup]
    unbound: list[Pod]
    mode: Mode
    gpu_models: dict[str, str]


def build_inventory(
    world: World, state: State, settings: Settings, now: float, mode: Mode = ACTIVE
) -> Inventory:
    by_node: defaultdict[str | None, list[Pod]] = defaultdict(list)
    for pod in world.cluster.pods:
        if not pod.finished:
            by_node[pod.node_name].append(pod)
    nodes = sorted(world.cluster.nodes, key=lambda node: node.name)
    hosts = [NodeInfo(index, node, by_node[node.name]) for index, node in enumerate(nodes)]
    by_instance: defaultdict[str, list[NodeInfo]] = defaultdict(list)
    for host in hosts:
        if not host.node.is_virtual:
            by_instance[host.node.instance_id].append(host)

    groups = sorted(world.fleet.groups, key=lambda group: group.id)
    rosters = [_roster(group, state, settings, now) for group in groups]
    calendar = Calendar(settings, now)
    for roster in rosters:
        roster.scheduled = calendar.of_group(roster.group.id)
        for instance in sorted(roster.group.size.instances, key=lambda instance: instance.id):
            _enrol(roster, instance, by_instance.get(instance.id, []) if instance.id else [])
    managed = {group.id for group in groups}
    warm = {each for group in groups for each in group.warm_instances}
    for host in hosts:
        if host.node.is_virtual or (warm and host.node.instance_id in warm):
            host.status = "apart"
        elif (doom := forced_record_on(host.node)) and doom.group in managed:
            host.doom = doom
            host.status, host.why = _doomed_status(host, doom, now)
        else:
            host.drain = own_drain(host.node) or _adopted_drain(host, settings, now)
            host.status, host.why = _status(host, settings, now)
    for roster in rosters:
        _note_unstarted(roster)
        roster.echoes = _echoes(roster, now)
    _note_job_failures(hosts, world.cluster)
    if settings.skip_nodes_with_local_storage:
        _note_local_data(hosts, by_node, world.cluster)
    return Inventory(hosts, rosters, by_node[None], mode, gpu_models(world.fleet))


def _note_job_failures(hosts: list[NodeInfo], picture: Picture) -> None:
    """Drains under way take a Job's retries first. One that cannot be read may have none."""
    jobs = picture.jobs
    if "jobs" in picture.unread:
        owners = (pod.owner for pod in picture.pods)
        jobs = {owner.uid: Job(retries=0) for owner in owners if owner and owner.kind == "Job"}
    spent: Counter[str] = Counter()
    for host in sorted(hosts, key=lambda host: (not host.doom, not host.drain)) if jobs else ():
        if evicted := job_pods(host.pods, jobs):
            host.pods = with_job_failures(host.pods, jobs, spent)
            if host.status in ("draining", "doomed"):
                spent += evicted


def _note_local_data(
    hosts: list[NodeInfo], pods: dict[str | None, list[Pod]], picture: Picture
) -> None:
    claims = local_claims([host.node for host in hosts], pods, picture.storage)
    unread = picture.unread.get("persistentvolumes")
    for host in hosts:
        if host.name in claims:
            host.local_data = (
                f"it holds the local volume of PersistentVolumeClaim {min(claims[host.name])}; "
                "delete the claim and its volume to let it go"
            )
        elif unread:
            host.local_data = f"it may hold a local volume: {unread}"


def _echoes(roster: NodeGroup, now: float) -> int:
    ended = [
        host.instance
        for host in roster.members
        if host.status == "gone" and host.is_ending_by_us and not host.is_replaced_by_cloud
    ]
    asked = roster.memory.discarded_at
    ended += (
        each
        for each in roster.unregistered
        if each.id in asked and now - asked[each.id] < TERMINATION_ECHO_SECONDS
    )
    return sum(each.weight for each in ended if each and each.counts)


def _note_unstarted(roster: NodeGroup) -> None:
    before = set(roster.memory.unstarted)
    names = tuple(
        host.name
        for host in roster.members
        if host.status == "starting" or (host.status != "ready" and host.name in before)
    )
    if roster.group.problem is None:
        roster.memory = replace(roster.memory, unstarted=names)


def expected_shape(roster: NodeGroup, instance_type: str) -> NodeShape:
    """What a node of that type should come to look like, as far as the last pass knew."""
    if learned := roster.memory.shapes.get(instance_type):
        return learned.shape
    estimates = {machine.instance_type: machine.estimate for machine in roster.group.machines}
    return estimates.get(instance_type, NodeShape())


def _roster(group: Group, state: State, settings: Settings, now: float) -> NodeGroup:
    memory = state.groups.get(group.id, GroupState())
    if group.problem is None and memory.configuration != group.configuration:
        changed_at = now if memory.configuration else 0.0
        memory = replace(
            memory,
            configuration=group.configuration,
            configured_at=changed_at,
            shapes={},
            misses={},
        )
    if group.problem is None:
        memory = replace(
            memory, instances=tuple(sorted(id_end(each.id) for each in group.size.instances))
        )
    overrides = {name: value for name, value in asdict(group.options).items() if value is not None}
    own = replace(settings, **overrides)
    if group.problem is None and (group.warm_instances or memory.woken_at):
        memory = replace(memory, woken_at=_wakings(group, memory, own, now))
    return NodeGroup(group, own, memory, group.size.target)


def id_end(instance_id: str) -> str:
    """Enough to tell instances apart. Whole OCIDs would not fit in the state."""
    return instance_id[-12:]


def _wakings(
    group: Group, memory: GroupState, settings: Settings, now: float
) -> dict[str, float | None]:
    woken: dict[str, float | None] = dict.fromkeys(group.warm_instances)
    for instance in group.size.instances:
        if instance.id in memory.woken_at:
            at = memory.woken_at[instance.id] or now
            if now - at < 2 * settings.max_node_startup_time:
                woken[instance.id] = at
    return woken


def _enrol(roster: NodeGroup, instance: Instance, hosts: list[NodeInfo]) -> None:
    if not hosts:
        if instance.counts and not instance.stopped:
            roster.unregistered.append(instance)
        return
    # An instance that registered again under a new name has left a dead Node behind. Removing
    # that one as idle would end the instance under the live one's pods.
    host = max(hosts, key=lambda each: (each.node.ready, each.node.created_at, each.node.name))
    host.roster, host.instance = roster, instance
    roster.members.append(host)


def _adopted_drain(host: NodeInfo, settings: Settings, now: float) -> DrainRecord | None:
    taint = host.node.taint(keys.DELETION_TAINT)
    if taint is None or host.roster is None:
        return None
    cordoned = host.node.cordoned and settings.cordon_node_before_terminating
    return DrainRecord(taint.value, "tainted", now, cordoned=cordoned)


def _doomed_status(host: NodeInfo, doom: ForcedRecord, now: float) -> tuple[Status, str]:
    if doom.terminating_at is not None:
        still_listed = host.instance.counts if host.instance else doom.released
        if not still_listed or now - doom.terminating_at < TERMINATION_ECHO_SECONDS:
            return "gone", "its instance is terminating"
    return "doomed", ""


def _status(host: NodeInfo, settings: Settings, now: float) -> tuple[Status, str]:
    node, drain = host.node, host.drain
    if host.instance and host.instance.state == "terminating":
        return "gone", "its instance is terminating"
    if drain and drain.step == "terminating":
        if host.instance is None or now - drain.step_at < TERMINATION_ECHO_SECONDS:
            return "gone", "its instance is terminating"
    elif node.deleted_at is not None and not drain:
        return "gone", "its Node is being deleted"
    if drain and host.roster:
        return "draining", ""

    age = now - host.born_at
    young = age < (host.roster.settings if host.roster else settings).max_node_startup_time
    if why := readiness.why_not_ready(node, settings):
        return "starting" if young else "unready", why
    if young and host.roster and host.instance:
        expected = expected_shape(host.roster, host.instance.instance_type)
        at_work = any(not (pod.is_daemon or pod.is_mirror) for pod in host.pods)
        if why := readiness.why_unfinished(node, expected, age, settings, at_work=at_work):
            return "starting", why
    return "ready", ""

"""Remembers what real nodes and DaemonSet pods look like, for when there are none to look at."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import DaemonSet, Pod, PodShape
from nodetide.model.selectors import Labels
from nodetide.model.state import DaemonSize, LearnedShape
from nodetide.planning.inventory import readiness
from nodetide.planning.inventory.build import NodeGroup, NodeInfo

OWN_ZONE = "{zone}"
"""Stands, in a learned label, for the zone of whichever node carries it."""


def learn_shapes(roster: NodeGroup, now: float) -> None:
    estimates = {machine.instance_type: machine.estimate for machine in roster.group.machines}
    teachers: defaultdict[str, list[NodeInfo]] = defaultdict(list)
    for host in roster.members:
        assert host.instance
        estimate = estimates.get(host.instance.instance_type)
        if (
            estimate is not None
            and host.status == "ready"
            and host.node.shape.allocatable
            and not host.instance.outdated
            and host.node.created_at >= int(roster.memory.configured_at)
            and not readiness.lacks_accelerators(host.node, estimate)
        ):
            teachers[host.instance.instance_type].append(host)
    shapes = {kind: each for kind, each in roster.memory.shapes.items() if kind in estimates}
    for kind, hosts in teachers.items():
        shapes[kind] = _common_shape(roster, hosts, estimates[kind], shapes.get(kind), now)
    roster.memory = replace(roster.memory, shapes=shapes)


def common_labels(roster: NodeGroup, hosts: Sequence[NodeInfo]) -> Labels:
    """The labels that all these nodes share, but for those of their zone."""
    zonal = {key for zone in roster.group.zones for key in zone.labels}
    common = {
        key: _portable(value, hosts[0])
        for key, value in sorted(hosts[0].node.shape.labels.items())
        if key not in zonal and not keys.is_per_node_label(key)
    }
    for host in hosts[1:]:
        labels = host.node.shape.labels
        for key in [key for key, value in common.items() if labels.get(key) != value]:
            if key not in labels or _portable(labels[key], host) != common[key]:
                del common[key]
    return common


def _portable(value: str, host: NodeInfo) -> str:
    return OWN_ZONE if host.instance and value == host.instance.zone else value


def _common_shape(
    roster: NodeGroup,
    hosts: Sequence[NodeInfo],
    estimate: NodeShape,
    before: LearnedShape | None,
    now: float,
) -> LearnedShape:
    newest = max(hosts, key=lambda host: (host.node.created_at, host.node.name))
    taints = set(readiness.lasting_taints(newest.node.shape, roster.settings))
    for host in hosts:
        taints.intersection_update(host.node.shape.taints)
    born_at = newest.node.created_at
    is_old = now - born_at > 2 * roster.settings.max_node_startup_time
    is_known = before is not None and born_at <= before.taught_by
    if before and (is_old or (is_known and now - born_at > readiness.SETTLING_SECONDS)):
        # A taint that appears on a settled node is someone's doing, not the group's.
        taints.intersection_update(before.shape.taints)
    doubted = set(before.doubted) if before and is_known else set()
    if before is None and is_old:
        doubted = taints - set(estimate.taints)
    doubted &= taints if len(hosts) == 1 else set()
    real = newest.node.shape
    shape = NodeShape(
        labels=common_labels(roster, hosts),
        taints=tuple(sorted(taints)),
        capacity={name: n for name, n in real.capacity.items() if n},
        # A device plugin that is restarting advertises none for a moment.
        allocatable={
            name: amount
            for name, n in real.allocatable.items()
            if (amount := n or ("/" in name and real.capacity.get(name, 0)))
        },
        volume_limits=real.volume_limits or (before.shape.volume_limits if before else {}),
    )
    mirrors = sorted((pod for pod in newest.pods if pod.is_mirror), key=lambda pod: pod.key)
    return LearnedShape(
        shape,
        tuple(pod.shape.requests for pod in mirrors),
        max(born_at, before.taught_by if before else 0),
        tuple(sorted(doubted)),
    )


def learn_daemon_sizes(
    daemon_sets: Sequence[DaemonSet], hosts: Sequence[NodeInfo], known: dict[str, DaemonSize]
) -> dict[str, DaemonSize]:
    """Webhooks add sidecars and raise requests, which only a DaemonSet's real pods show."""
    current = {daemon.uid: daemon for daemon in daemon_sets}
    newest: dict[str, Pod] = {}
    for host in hosts:
        for pod in host.pods:
            if pod.owner is None or (daemon := current.get(pod.owner.uid)) is None:
                continue
            generation = pod.shape.labels.get("pod-template-generation", daemon.generation)
            other = newest.get(daemon.uid)
            if generation == daemon.generation and (
                other is None or (pod.created_at, pod.name) > (other.created_at, other.name)
            ):
                newest[daemon.uid] = pod
    sizes = {}
    for uid, daemon in sorted(current.items()):
        if uid in newest:
            if newest[uid].shape.requests != daemon.shape.requests:
                sizes[uid] = DaemonSize(daemon.generation, newest[uid].shape.requests)
        elif uid in known and known[uid].generation == daemon.generation:
            sizes[uid] = known[uid]
    return sizes


def daemon_pods(daemon_sets: Sequence[DaemonSet], sizes: dict[str, DaemonSize]) -> list[PodShape]:
    """The pod that each DaemonSet would start on a new node, most important first."""
    ordered = sorted(daemon_sets, key=lambda d: (-d.shape.priority, d.shape.namespace, d.name))
    return [
        replace(daemon.shape, requests=sizes[daemon.uid].requests)
        if daemon.uid in sizes
        else daemon.shape
        for daemon in ordered
    ]

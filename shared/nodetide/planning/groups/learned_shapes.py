"""Learns what real nodes and DaemonSet pods look like, for when a group has no nodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import nlargest

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.device_sets import DeviceSet, sets_of
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import DaemonSet, Pod, PodShape
from nodetide.model.selectors import Labels
from nodetide.model.state import DaemonSize, LearnedShape
from nodetide.model.storage import Storage
from nodetide.model.world import ClusterView
from nodetide.planning.inventory import readiness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_on_every_node

OWN_ZONE = "{zone}"
"""Stands, in a learned label, for the zone of whichever node carries it."""
_DEVICE_SAMPLES = 3


def learn_shapes(group: NodeGroup, view: ClusterView) -> None:
    """Updates the group's learned shapes from its ready nodes.

    A shape is dropped once no node has shown it for --node-info-cache-expire-time.
    """
    estimates = {machine.instance_type: machine.estimate for machine in group.cloud.machines}
    samples: defaultdict[str, list[NodeInfo]] = defaultdict(list)
    for node in group.nodes:
        assert node.instance
        estimate = estimates.get(node.instance.instance_type)
        if (
            estimate is not None
            and node.status == "ready"
            and node.obj.shape.allocatable
            and not node.instance.outdated
            and node.obj.created_at >= int(group.state.configured_at)
            and not readiness.lacks_accelerators(node.obj, group.as_observable(estimate))
        ):
            samples[node.instance.instance_type].append(node)
    shapes = {}
    seen = {n.instance.instance_type for n in group.nodes if n.instance and n.status == "ready"}
    for kind, learned in group.state.shapes.items():
        since = None if kind in seen else learned.unseen_since or group.now
        age = group.now - (since or group.now)
        if kind in estimates and age <= group.settings.node_info_cache_expire_time:
            shapes[kind] = replace(learned, unseen_since=since)
    for kind, nodes in samples.items():
        shapes[kind] = _common_shape(group, nodes, estimates[kind], shapes.get(kind), view)
    group.remember(shapes=shapes)


def common_labels(group: NodeGroup, nodes: Sequence[NodeInfo]) -> Labels:
    """Returns the labels that all these nodes share, except those of their zone."""
    zonal = {key for zone in group.cloud.zones for key in zone.labels}
    common = {
        key: _portable(value, nodes[0])
        for key, value in sorted(nodes[0].obj.shape.labels.items())
        if key not in zonal and not keys.is_per_node_label(key) and value != nodes[0].name
    }
    for node in nodes[1:]:
        labels = node.obj.shape.labels
        for key in [key for key, value in common.items() if labels.get(key) != value]:
            if key not in labels or _portable(labels[key], node) != common[key]:
                del common[key]
    return common


def _portable(value: str, node: NodeInfo) -> str:
    return OWN_ZONE if node.instance and value == node.instance.zone else value


def _common_shape(
    group: NodeGroup,
    nodes: Sequence[NodeInfo],
    estimate: NodeShape,
    before: LearnedShape | None,
    view: ClusterView,
) -> LearnedShape:
    now = group.now
    newest = max(nodes, key=lambda node: (node.obj.created_at, node.obj.name))
    taints = set(readiness.lasting_taints(newest.obj.shape, group.settings))
    for node in nodes:
        taints.intersection_update(node.obj.shape.taints)
    born_at = newest.obj.created_at
    is_old = now - born_at > 2 * group.settings.max_node_startup_time
    is_settled = now - born_at > readiness.SETTLING_SECONDS
    is_known = before is not None and born_at <= before.taught_by
    if before and (is_old or (is_known and is_settled)):
        # A taint that appears on a settled node is someone's doing, not the group's.
        taints.intersection_update(before.shape.taints)
    doubted = set(before.doubted) if before and is_known else set()
    if before or is_settled:
        doubted |= taints - {*estimate.taints, *(before.shape.taints if before else ())}
    doubted &= taints if len(nodes) == 1 else set()
    real = newest.obj.shape
    shape = NodeShape(
        labels=common_labels(group, nodes),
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
    # The pods of DaemonSets come from their templates. Those of other daemons only show here.
    others = (pod for pod in newest.pods if not (pod.owner and pod.owner.kind == "DaemonSet"))
    mirrors = sorted(filter(is_on_every_node, others), key=lambda pod: pod.key)
    return LearnedShape(
        shape,
        tuple(pod.shape.requests for pod in mirrors),
        max(born_at, before.taught_by if before else 0),
        tuple(sorted(doubted)),
        storage=_own_storage(nodes, view.storage, before.storage if before else {}),
        devices=_common_devices(group, nodes, estimate, before),
    )


def _common_devices(
    group: NodeGroup, nodes: Sequence[NodeInfo], estimate: NodeShape, before: LearnedShape | None
) -> tuple[DeviceSet, ...]:
    """Returns the devices that most of the newest nodes have.

    A device that a known node has lost is faulty, and is still expected of new nodes.
    """
    known = before.devices if before else sets_of(estimate.device_pools)
    whole = (n.obj for n in nodes if all(pool.is_complete for pool in n.obj.shape.device_pools))
    newest = nlargest(_DEVICE_SAMPLES, whole, key=lambda node: (node.created_at, node.name))
    if not (group.sees_devices and newest):
        return known
    counts = [sum(len(pool.devices) for pool in node.shape.device_pools) for node in newest]
    usual = max(Counter(counts).items(), key=lambda each: each[::-1])[0]
    sample = newest.pop(counts.index(usual))
    if before and sample.created_at <= before.taught_by and usual < sum(e.count for e in known):
        return known
    return sets_of(sample.shape.device_pools, (node.shape.device_pools for node in newest))


def _own_storage(
    nodes: Sequence[NodeInfo], storage: Storage, known: dict[str, int]
) -> dict[str, int]:
    """Returns, by storage class, the largest node-local volume that these nodes have offered."""
    names = {n for node in nodes for n in (node.name, node.obj.shape.labels.get(keys.HOSTNAME))}
    largest = dict(known)
    for each in storage.capacities:
        if each.nodes and any(names.intersection(r.values) for r in each.nodes.requirements):
            largest[each.storage_class] = max(
                each.largest_volume, largest.get(each.storage_class, 0)
            )
    return dict(sorted(largest.items()))


def learn_daemon_sizes(
    daemon_sets: Sequence[DaemonSet], pods: Sequence[Pod], known: dict[str, DaemonSize]
) -> dict[str, DaemonSize]:
    """Returns the real requests of each DaemonSet's pods, where they differ from its template.

    Webhooks add sidecars and raise requests, which only a DaemonSet's real pods show.
    """
    current = {daemon.uid: daemon for daemon in daemon_sets}
    newest: dict[str, Pod] = {}
    for pod in pods:
        daemon = current.get(pod.owner.uid) if pod.owner else None
        if daemon is None or pod.node_name is None or pod.finished:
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
    """Returns the pod that each DaemonSet would start on a new node, by falling priority."""
    ordered = sorted(daemon_sets, key=lambda d: (-d.shape.priority, d.shape.namespace, d.name))
    return [
        replace(daemon.shape, requests=sizes[daemon.uid].requests)
        if daemon.uid in sizes
        else daemon.shape
        for daemon in ordered
    ]

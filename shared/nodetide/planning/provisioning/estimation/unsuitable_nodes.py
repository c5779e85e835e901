"""Closes orders, and records a miss where the new nodes cannot run the pods they were for.

A miss rules the group out for such pods for a while, so that useless nodes are not added again and
again.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.groups import Group
from nodetide.model.state import UnsuitableScaleUps
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_on_every_node
from nodetide.planning.inventory.readiness import lasting_taints
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.scheduling.simulation import Simulation

_TRIES_WHERE_THE_CLOUD_CHOOSES = 3
_FORGET_AFTER = 3600
_REFRESH_AFTER = 600
_MOST_MISSES = 50
_FIRST_PAUSE = 3600
_MOST_DOUBLINGS = 2


def why_unsuitable(template: GroupTemplate, batch: PodBatch) -> str | None:
    """Says why an earlier node rules the group out for these pods."""
    if doubt := template.group.doubts.get(batch.digest):
        return f"a node added for a similar pod is still starting, but cannot run it: {doubt}"
    miss = template.group.state.misses.get(batch.digest)
    if miss is None or miss.launches < tries_allowed(template.group.cloud):
        return None
    pause = format_duration(_pause(miss.retries))
    return f"a node added for a similar pod could not run it: {miss.cause} (reviewed after {pause})"


def tries_allowed(group: Group) -> int:
    """Returns the misses that rule a group out: several, if the cloud picks the zone or type."""
    zones = {*(zone.name for zone in group.zones), *group.shifted_zones}
    return _TRIES_WHERE_THE_CLOUD_CHOOSES if len(zones) * len(group.machines) > 1 else 1


def review_starting_nodes(
    template: GroupTemplate, batches: Sequence[PodBatch], capacity: Capacity
) -> None:
    """Rules a group out for the pods that its starting nodes cannot run."""
    order = template.group.state.order
    # While the state cannot be read, they may have been added for any of these pods.
    is_unknown = order is None and capacity.inventory.mode.degraded
    served = [each for each in batches if is_unknown or (order and each.digest in order.bought_for)]
    starting = [node for node in template.group.nodes if node.status == "starting"]
    if not served or not starting:
        return
    nodes = capacity.empty_nodes([template.once_started(node) for node in starting])
    for batch in served:
        if not nodes.free_slots(batch.pod).any() and (
            why := _own_faults(nodes, starting[0], batch)
        ):
            template.group.doubts[batch.digest] = why


def review_misses(group: NodeGroup, batches: Sequence[PodBatch], capacity: Capacity) -> None:
    """Updates the group's misses, and closes its order once it expects no more nodes.

    `batches` are the pods that fit no existing node.
    """
    order, now = group.state.order, group.now
    closing = order if order and order.accepted and group.id not in capacity.upcoming else None
    if not closing and not group.state.misses:
        return
    wanted = {batch.digest: batch for batch in batches}
    misses = {}
    for digest, miss in group.state.misses.items():
        if digest not in wanted:
            if now - miss.wanted_at < _FORGET_AFTER:
                misses[digest] = miss
        elif _why_useless(group, miss.ordered_at, wanted[digest], capacity) != "":
            stale = now - miss.wanted_at > _REFRESH_AFTER
            misses[digest] = _with_another_try(
                replace(miss, wanted_at=now) if stale else miss, group, now
            )
    if closing:
        for digest in closing.bought_for.keys() - wanted.keys():
            misses.pop(digest, None)
        for digest in sorted(closing.bought_for.keys() & wanted.keys()):
            if cause := _why_useless(group, closing.opened_at, wanted[digest], capacity):
                before = misses.pop(digest, UnsuitableScaleUps(0, now, now, cause))
                launches, retries = before.launches + 1, before.retries
                retry_at = now + _pause(retries) if launches >= tries_allowed(group.cloud) else None
                misses[digest] = UnsuitableScaleUps(
                    launches, closing.opened_at, now, cause, retry_at, retries
                )
    latest = dict(sorted(misses.items(), key=lambda each: -each[1].wanted_at)[:_MOST_MISSES])
    group.remember(misses=latest, order=None if closing else order)


def _pause(retries: int) -> int:
    return _FIRST_PAUSE << min(retries, _MOST_DOUBLINGS)


def _with_another_try(miss: UnsuitableScaleUps, group: NodeGroup, now: float) -> UnsuitableScaleUps:
    """Allows one more launch once the retry is due, as the fault may have passed."""
    if miss.retry_at is None or now < miss.retry_at:
        return miss
    launches = tries_allowed(group.cloud) - 1
    return replace(miss, launches=launches, retry_at=None, retries=miss.retries + 1)


def _why_useless(group: NodeGroup, since: float, batch: PodBatch, capacity: Capacity) -> str | None:
    """Says why the nodes that joined since then cannot run the pod.

    Returns an empty string if one of them can, and None if none has joined.
    """
    arrived = [
        node for node in group.nodes if node.status == "ready" and node.obj.created_at >= int(since)
    ]
    if not arrived:
        return None
    nodes = capacity.empty_nodes([_without_work(group, node) for node in arrived])
    if nodes.free_slots(batch.pod).any():
        unused = [node for node in arrived if node.index not in capacity.expected]
        unused = [n for n in unused if batch.pod not in capacity.buffered.get(n.index, ())]
        has_zones = batch.wide_keys and len(group.cloud.zones) > 1
        return _why_left_empty(unused, batch) if has_zones else ""
    return _own_faults(nodes, arrived[0], batch)


def _own_faults(nodes: Simulation, first: NodeInfo, batch: PodBatch) -> str | None:
    causes = [each.message for each in nodes.refusals(batch.pod, 0) if each.local]
    return f"{first.name}: {'; '.join(causes)}" if causes else None


def _why_left_empty(arrived: Sequence[NodeInfo], batch: PodBatch) -> str | None:
    """Detects a node in the wrong zone, which suits the pod by itself but stays empty."""
    for node in arrived:
        if all(map(is_on_every_node, node.pods)):
            return f"{node.name}: other pods rule out its {batch.wide_keys[0]}"
    return None


def _without_work(group: NodeGroup, node: NodeInfo) -> NodeTemplate:
    shape = replace(node.obj.shape, taints=lasting_taints(node.obj.shape, group.settings))
    residents = tuple(pod.shape for pod in node.pods if is_on_every_node(pod))
    return NodeTemplate(shape, residents, {})

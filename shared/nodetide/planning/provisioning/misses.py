"""Closes orders, and remembers those whose nodes could not run the pods they were bought for."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.groups import Group
from nodetide.model.state import Miss
from nodetide.model.world import Picture
from nodetide.planning.capacity.capacity import empty_nodes, empty_once_started
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.inventory.build import NodeGroup, NodeInfo
from nodetide.planning.inventory.readiness import lasting_taints
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.scheduling.simulation import Simulation

_TRIES_WHERE_THE_CLOUD_CHOOSES = 3
_FORGET_AFTER = 3600
_REFRESH_AFTER = 600
_MOST_MISSES = 50
_FIRST_PAUSE = 3600
_MOST_DOUBLINGS = 2


def why_not_again(offer: GroupTemplate, demand: PodBatch) -> str | None:
    if doubt := offer.roster.doubts.get(demand.digest):
        return f"a node bought for such a pod is starting, and cannot run it: {doubt}"
    miss = offer.roster.memory.misses.get(demand.digest)
    if miss is None or miss.launches < tries_allowed(offer):
        return None
    pause = format_duration(_pause(miss.retries))
    return f"a node bought for such a pod could not run it: {miss.cause} (reviewed after {pause})"


def tries_allowed(offer: GroupTemplate) -> int:
    return _tries(offer.roster.group)


def _tries(group: Group) -> int:
    """Where the cloud picks the zone or the type, the next launch may turn out differently."""
    return _TRIES_WHERE_THE_CLOUD_CHOOSES if len(group.zones) * len(group.machines) > 1 else 1


def review_starting_nodes(
    offer: GroupTemplate, demands: Sequence[PodBatch], picture: Picture
) -> None:
    """A node teaches only once it is ready, but may show sooner that its like is no use."""
    order = offer.roster.memory.order
    served = [demand for demand in demands if order and demand.digest in order.bought_for]
    starting = [host for host in offer.roster.members if host.status == "starting"]
    if not served or not starting:
        return
    nodes = empty_nodes([empty_once_started(host, offer) for host in starting], picture)
    for demand in served:
        if not nodes.room(demand.pod).any() and (why := _own_faults(nodes, starting[0], demand)):
            offer.roster.doubts[demand.digest] = why


def review_misses(
    roster: NodeGroup, demands: Sequence[PodBatch], picture: Picture, now: float, *, expecting: bool
) -> None:
    """`demands` fit no real node. The order closes once the group is not `expecting` a node."""
    order = roster.memory.order
    closing = order if order and order.accepted and not expecting else None
    if not closing and not roster.memory.misses:
        return
    wanted = {demand.digest: demand for demand in demands}
    misses = {}
    for digest, miss in roster.memory.misses.items():
        if digest not in wanted:
            if now - miss.wanted_at < _FORGET_AFTER:
                misses[digest] = miss
        elif _why_useless(roster, miss.ordered_at, wanted[digest], picture) != "":
            stale = now - miss.wanted_at > _REFRESH_AFTER
            misses[digest] = _reprieved(
                replace(miss, wanted_at=now) if stale else miss, roster, now
            )
    if closing:
        for digest in closing.bought_for.keys() - wanted.keys():
            misses.pop(digest, None)
        for digest in sorted(closing.bought_for.keys() & wanted.keys()):
            if cause := _why_useless(roster, closing.opened_at, wanted[digest], picture):
                before = misses.pop(digest, Miss(0, now, now, cause))
                launches, retries = before.launches + 1, before.retries
                retry_at = now + _pause(retries) if launches >= _tries(roster.group) else None
                misses[digest] = Miss(launches, closing.opened_at, now, cause, retry_at, retries)
    latest = dict(sorted(misses.items(), key=lambda each: -each[1].wanted_at)[:_MOST_MISSES])
    roster.memory = replace(roster.memory, misses=latest, order=None if closing else order)


def _pause(retries: int) -> int:
    return _FIRST_PAUSE << min(retries, _MOST_DOUBLINGS)


def _reprieved(miss: Miss, roster: NodeGroup, now: float) -> Miss:
    """The fault may pass. One that lies in the group's learned shape rules it out by itself."""
    if miss.retry_at is None or now < miss.retry_at:
        return miss
    launches = _tries(roster.group) - 1
    return replace(miss, launches=launches, retry_at=None, retries=miss.retries + 1)


def _why_useless(roster: NodeGroup, since: float, demand: PodBatch, picture: Picture) -> str | None:
    """Empty if a node that has arrived since then could run the pod, None if none has arrived."""
    arrived = [
        host
        for host in roster.members
        if host.status == "ready" and host.node.created_at >= int(since)
    ]
    if not arrived:
        return None
    nodes = empty_nodes([_without_work(roster, host) for host in arrived], picture)
    if nodes.room(demand.pod).any():
        return (
            _why_shunned(arrived, demand)
            if demand.wide_keys and len(roster.group.zones) > 1
            else ""
        )
    return _own_faults(nodes, arrived[0], demand)


def _own_faults(nodes: Simulation, first: NodeInfo, demand: PodBatch) -> str | None:
    causes = [each.message for each in nodes.refusals(demand.pod, 0) if each.local]
    return f"{first.name}: {'; '.join(causes)}" if causes else None


def _why_shunned(arrived: Sequence[NodeInfo], demand: PodBatch) -> str | None:
    """A node in the wrong zone suits the pod by itself, and shows only by staying empty."""
    for host in arrived:
        if not host.expected and all(pod.is_daemon or pod.is_mirror for pod in host.pods):
            return f"{host.name}: other pods rule out its {demand.wide_keys[0]}"
    return None


def _without_work(roster: NodeGroup, host: NodeInfo) -> NodeTemplate:
    shape = replace(host.node.shape, taints=lasting_taints(host.node.shape, roster.settings))
    residents = tuple(pod.shape for pod in host.pods if pod.is_daemon or pod.is_mirror)
    return NodeTemplate(shape, residents, {})

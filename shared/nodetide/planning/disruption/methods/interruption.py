"""Decides which nodes are doomed: those that a notice names, our hook holds, or a flag forces."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node
from nodetide.model.notices import Notice, effect_of
from nodetide.model.plan import MarkNode
from nodetide.model.state import State
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.groups.hooks import is_held_by_us
from nodetide.planning.inventory.build import Inventory, NodeGroup, NodeInfo
from nodetide.planning.inventory.health import why_cluster_halts, why_group_cannot_grow
from nodetide.planning.lifecycle.dooms import CAUSES, WHY, Cause, ForcedRecord, forced_record_on
from nodetide.planning.lifecycle.evacuation import FALSE_ALARM_SECONDS, work_on
from nodetide.settings import Settings

_NEWS_FOR: dict[Cause, float] = {
    "interruption": FALSE_ALARM_SECONDS,
    "stopping": FALSE_ALARM_SECONDS,
    "rebalance": 3600,
}
"""How long after its deadline, or else its time, a notice still means something."""

_SILENCE_SECONDS = 90
"""A Node is no longer Ready this long after its machine has stopped."""

_WAVE_SECONDS = 3600
"""Nodes that join this soon after a recommended replacement are not replaced in their turn."""


def doom_held_nodes(census: Inventory, ledger: PlanBuilder) -> None:
    for host in census.hosts:
        if keys.DOOMED in host.node.annotations and not forced_record_on(host.node):
            ledger.warnings.append(f"node {host.name}: {keys.DOOMED} is malformed, and is skipped")
        if host.roster and host.instance and is_held_by_us(host.roster, host.instance, "terminate"):
            doom_host(host, "terminate-hook", ledger)


def doom_unresponsive_nodes(census: Inventory, settings: Settings, ledger: PlanBuilder) -> None:
    """Above its group's minimum, such a node is left to scale-down. One is replaced at a time."""
    is_forced = settings.force_delete_unregistered_nodes or settings.force_delete_failed_nodes
    may_act = is_forced and not why_cluster_halts(census, settings)
    for roster in (each for each in census.rosters if not each.group.problem):
        silent = [each for each in roster.members if may_act and _is_unresponsive(each, roster)]
        before, now = roster.memory.unresponsive_since, ledger.now
        since = {host.name: before.get(host.name, int(now)) for host in silent}
        roster.memory = replace(roster.memory, unresponsive_since=since)
        if any(host.doom for host in roster.members):
            continue
        for host in silent:
            is_due = now - since[host.name] >= roster.settings.scale_down_unready_time
            if is_due and not _why_it_stays(host, now):
                doom_host(host, "unresponsive", ledger)
                break


def _is_unresponsive(host: NodeInfo, roster: NodeGroup) -> bool:
    assert host.instance
    size = roster.group.size
    return (
        host.status == "unready"
        and not (host.node.ready or host.node.suspended)
        and host.instance.counts
        and not host.instance.stopped
        and size.target + size.overage - host.instance.weight < size.minimum
    )


def doom_noticed_nodes(
    census: Inventory, notices: Sequence[Notice], state: State, ledger: PlanBuilder
) -> None:
    members = {host.instance.id: host for host in census.hosts if host.instance}
    for cause, notice in _by_urgency(notices):
        host = members.get(notice.instance)
        if host and cause == "rebalance" and census.mode.forced_only:
            why = census.mode.degraded or census.mode.message
            ledger.warnings.append(f"node {host.name}: {notice} is skipped: {why}")
        elif host and (why := _why_ignored(host, cause, notice, state, ledger.now)):
            ledger.warnings.append(f"node {host.name}: {notice} is skipped: {why}")
        elif host:
            doom_host(host, cause, ledger, notice.deadline, notice.detail)


def start_of_wave(census: Inventory, state: State, now: float) -> float | None:
    """When the present run of recommended replacements began."""
    if state.rebalanced_at is not None and now - state.rebalanced_at < _WAVE_SECONDS:
        return state.rebalanced_at
    times = [host.doom.at for host in census.hosts if host.doom and host.doom.cause == "rebalance"]
    return min((at for at in times if now - at < _WAVE_SECONDS), default=None)


def _by_urgency(notices: Sequence[Notice]) -> Iterator[tuple[Cause, Notice]]:
    for cause in filter(_NEWS_FOR.__contains__, CAUSES):
        yield from ((cause, notice) for notice in notices if notice.kind == cause)


def _why_ignored(
    host: NodeInfo, cause: Cause, notice: Notice, state: State, now: float
) -> str | None:
    assert host.roster and host.instance
    if now - (notice.deadline or notice.at) > _NEWS_FOR[cause] and host.node.ready:
        return "it is out of date"
    if cause == "stopping" and notice.at < host.node.created_at:
        return "it is older than the node"
    if cause == "stopping" and _has_started_again(host.node, notice, now):
        return "the node is running again"
    if cause != "interruption" and host.instance.state == "standby":
        return "its instance is on standby"
    if cause == "rebalance" and not host.doom:
        return _why_not_rebalanced(host, state, now)
    return None


def _has_started_again(node: Node, notice: Notice, now: float) -> bool:
    """A Node keeps its age through a stop and a start, and may not even miss a heartbeat."""
    if not node.ready or effect_of(notice.kind, notice.detail) == "terminate":
        return False
    outlived = notice.deadline is not None and now - notice.deadline > _SILENCE_SECONDS
    return outlived or notice.at < (node.ready_since or 0)


def _why_not_rebalanced(host: NodeInfo, state: State, now: float) -> str | None:
    wave = state.rebalanced_at
    if wave is not None and now - wave < _WAVE_SECONDS and host.node.created_at > wave:
        return "the node is itself a recent replacement"
    return _why_it_stays(host, now)


def _why_it_stays(host: NodeInfo, now: float) -> str | None:
    """Where the cloud does not force a replacement, whatever makes it doubtful rules it out."""
    assert host.roster
    group = host.roster.group
    if why := host.why_it_must_stay:
        return why
    if hold := group.shrink_hold or why_group_cannot_grow(host.roster, now):
        return f"{group.id}: {hold}"
    return None


def doom_host(
    host: NodeInfo,
    cause: Cause,
    ledger: PlanBuilder,
    deadline: float | None = None,
    detail: str = "",
    *,
    in_place: bool = False,
) -> None:
    assert host.roster and host.instance
    if host.is_ending_by_us and not work_on(host, ledger.now):
        return
    ours = host.drain.cordoned if host.drain else not host.node.cordoned
    news = ForcedRecord(
        cause, ledger.now, host.roster.group.id, host.instance.id, deadline, detail, ours
    )
    cloud_replaces = cause == "rebalance" and host.roster.group.replaces_at_risk
    pods = Counter(pod.owner.uid for pod in work_on(host, ledger.now) if pod.owner)
    news = replace(
        news, in_place=in_place, cloud_replaces=cloud_replaces, pods=dict(sorted(pods.items()))
    )
    doom = host.doom.joined_by(news) if host.doom else news
    if doom != host.doom:
        host.doom, host.drain, host.status = doom, None, "doomed"
        ledger.actions.append(MarkNode(host.name, "doom", doom.change(), WHY[doom.cause]))

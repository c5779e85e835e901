"""The gates that stop scaling when too much is broken for the picture to be trusted."""

from nodetide.model.durations import format_duration
from nodetide.planning.groups.orders import why_stray
from nodetide.planning.inventory.build import Inventory, NodeGroup, NodeInfo
from nodetide.settings import Settings

_NOT_JUDGED = ("doomed", "gone", "apart")
_BUSY_REST_SECONDS = 90
"""Long enough for the next pass, at one a minute, to buy elsewhere."""

_STRAYS_THAT_CONDEMN = 2
"""One may be bad luck, and the next node to join would have it cleared away."""


def _too_many(unready: int, nodes: int, settings: Settings) -> bool:
    share = settings.max_total_unready_percentage / 100
    return unready > settings.ok_total_unready_count and unready > share * nodes


def _is_unready(host: NodeInfo) -> bool:
    return host.status == "unready" and not host.node.suspended


def why_cluster_halts(census: Inventory, settings: Settings) -> str | None:
    # Nodes that never started tell of their group, whose own gate counts them.
    unstarted = {name for roster in census.rosters for name in roster.memory.unstarted}
    hosts = [host for host in census.hosts if host.status not in _NOT_JUDGED]
    unready = sum(_is_unready(host) and host.name not in unstarted for host in hosts)
    if _too_many(unready, len(hosts), settings):
        return f"{unready} of {len(hosts)} nodes are not ready, so nothing is bought or removed"
    if not settings.scale_up_from_zero and not any(host.status == "ready" for host in hosts):
        return "no node is ready, and --scale-up-from-zero is off"
    return None


def why_group_cannot_grow(roster: NodeGroup, now: float) -> str | None:
    group, backoff = roster.group, roster.memory.backoff
    if hold := group.problem or group.growth_hold:
        return hold
    if backoff and now < backoff.until:
        return f"backed off for {format_duration(backoff.seconds)}: {backoff.cause}"
    if (busy_at := roster.memory.busy_at) and now - busy_at < _BUSY_REST_SECONDS:
        return "the cloud is busy with other work on it"
    if roster.memory.launches_fail:
        # The cloud keeps trying by itself, and would deliver every repeated order in the end.
        return f"the cloud has launched only {group.size.delivered} of {group.size.target}"
    members = [host for host in roster.members if host.status not in _NOT_JUDGED]
    # A changed configuration may have mended whatever kept the earlier ones out.
    strays = sum(
        not each.outdated and bool(why_stray(roster, each, now)) for each in roster.unregistered
    )
    if strays >= _STRAYS_THAT_CONDEMN and not (roster.members or roster.memory.shapes):
        return (
            f"{strays} of its instances never joined, and none is known to have: "
            "mend its configuration, or terminate them"
        )
    unready, nodes = sum(map(_is_unready, members)) + strays, len(members) + strays
    if _too_many(unready, nodes, roster.settings):
        return f"{unready} of its {nodes} nodes are not ready{', or never joined' * bool(strays)}"
    return None

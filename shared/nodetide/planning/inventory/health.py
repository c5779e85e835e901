"""The health checks that stop scaling, for the whole cluster or for one group."""

from collections.abc import Sequence

from nodetide.model.durations import format_duration
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.settings import Settings

_BUSY_SECONDS = 90
"""Long enough for the next pass, at one a minute, to scale up another group."""
_FEWEST_FAILED_JOINS = 2
"""One failure may be chance, and its instance is removed once another node joins."""


def why_cluster_is_unhealthy(
    nodes: Sequence[NodeInfo], groups: Sequence[NodeGroup], settings: Settings
) -> str | None:
    # Nodes that never started count against their group's health, not the cluster's.
    unstarted = {name for group in groups for name in group.state.unstarted}
    nodes = _counted(nodes)
    unready = sum(_is_unready(node) and node.name not in unstarted for node in nodes)
    if _are_too_many(unready, len(nodes), settings):
        return f"{unready} of {len(nodes)} nodes are not ready, so scale-up and scale-down stop"
    if not settings.scale_up_from_zero and not any(node.status == "ready" for node in nodes):
        return "no node is ready, and --scale-up-from-zero is off"
    return None


def why_group_is_unhealthy(group: NodeGroup) -> str | None:
    if group.cloud.problem:
        return group.cloud.problem
    # A changed configuration may have fixed whatever kept the earlier ones out.
    failed = sum(
        not each.outdated and bool(group.why_not_joining(each)) for each in group.unregistered
    )
    if failed >= _FEWEST_FAILED_JOINS and not (group.nodes or group.state.shapes):
        return (
            f"{failed} of its instances never joined, and none is known to have: "
            "fix its configuration, or terminate them"
        )
    nodes = _counted(group.nodes)
    unready, total = sum(map(_is_unready, nodes)) + failed, len(nodes) + failed
    if _are_too_many(unready, total, group.settings):
        return f"{unready} of its {total} nodes are not ready{', or never joined' * bool(failed)}"
    return None


def why_group_cannot_grow(group: NodeGroup) -> str | None:
    return group.pause or why_group_is_unable_to_grow(group)


def why_group_is_unable_to_grow(group: NodeGroup) -> str | None:
    """Says why the group cannot grow, apart from a pause, which displaced pods may override."""
    backoff, busy_at = group.state.backoff, group.state.busy_at
    if hold := group.cloud.problem or group.cloud.growth_hold:
        return hold
    if backoff and group.now < backoff.until:
        return f"backed off for {format_duration(backoff.seconds)}: {backoff.cause}"
    if busy_at and group.now - busy_at < _BUSY_SECONDS:
        return "the cloud is busy with other work on it"
    if group.state.launches_fail:
        # The cloud keeps trying by itself, and would deliver every repeated order in the end.
        return f"the cloud has launched only {group.size.delivered} of {group.size.target}"
    return why_group_is_unhealthy(group)


def _counted(nodes: Sequence[NodeInfo]) -> list[NodeInfo]:
    """Returns the nodes that count toward health.

    A shifted zone's outage is known, and must not stop the other zones from taking its pods.
    """
    present = (node for node in nodes if node.status not in ("forced", "gone", "ignored"))
    return [node for node in present if not node.is_in_shifted_zone]


def _is_unready(node: NodeInfo) -> bool:
    is_off = node.obj.suspended or (node.instance and node.instance.stopped)
    return node.status == "unready" and not is_off


def _are_too_many(unready: int, nodes: int, settings: Settings) -> bool:
    share = settings.max_total_unready_percentage / 100
    return unready > settings.ok_total_unready_count and unready > share * nodes

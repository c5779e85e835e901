"""How long a node is left alone after failed drains, each of which may have evicted pods."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.state import State
from nodetide.planning.inventory.build import NodeGroup
from nodetide.settings import Settings

_DAY = 86_400
_MOST_DOUBLINGS = 20


def with_failed_drain(state: State, node: str, now: float) -> State:
    counts = state.drain_failures
    if node in state.drain_failed_at:
        counts = counts | {node: counts.get(node, 1) + 1}
    return replace(
        state, drain_failed_at=state.drain_failed_at | {node: now}, drain_failures=counts
    )


def rest_of(state: State, node: str, settings: Settings) -> float:
    first = settings.unremovable_node_recheck_timeout
    doublings = min(state.drain_failures.get(node, 1) - 1, _MOST_DOUBLINGS)
    return max(first, min(first * 2.0**doublings, _DAY))


def recent_failures(
    state: State, rosters: Sequence[NodeGroup], settings: Settings, now: float
) -> State:
    """A state of only these. One is forgotten with its node, or a day after the rest has ended."""
    born = {host.name: host.node.created_at for roster in rosters for host in roster.members}
    failed_at = {
        node: at
        for node, at in state.drain_failed_at.items()
        if now - at < rest_of(state, node, settings) + (_DAY if born.get(node, now) <= at else 0)
    }
    counts = {node: count for node, count in state.drain_failures.items() if node in failed_at}
    return State(drain_failed_at=failed_at, drain_failures=counts)

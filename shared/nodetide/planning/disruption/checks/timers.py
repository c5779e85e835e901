"""Times how long each node has been unneeded, and the delays after scaling and failed drains."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.plan import Terminate
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import GroupState, State
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.idle import CHECK_EVERY, LONGEST_GAP
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo

_DAY = 86_400
_MOST_DOUBLINGS = 20


class Timers:
    """The unneeded timers and failed drains in the stored state."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._settings, self._now = inventory, inventory.settings, inventory.now
        state = inventory.state
        checked_at = state.timers_checked_at
        is_unbroken = checked_at is not None and abs(self._now - checked_at) <= LONGEST_GAP
        self._checked_at = checked_at if is_unbroken else None
        self.since = dict(state.unneeded_since) if is_unbroken else {}
        failed_at = {
            name: at for name, at in state.drain_failed_at.items() if self._is_recent(name, at)
        }
        counts = {name: n for name, n in state.drain_failures.items() if name in failed_at}
        inventory.remember(drain_failed_at=failed_at, drain_failures=counts)

    def run_for(self, nodes: Iterable[NodeInfo]) -> None:
        """Starts or continues these nodes' timers, and stops all others."""
        now = int(self._now)
        # A new node can come with the name of an old one.
        self.since = {
            node.name: min(now, max(self.since.get(node.name, now), int(node.obj.created_at)))
            for node in nodes
        }
        if self._checked_at is None or self._now - self._checked_at >= CHECK_EVERY:
            self._checked_at = self._now

    def save(self) -> None:
        """Stores the timers. They lapse if no pass runs them for a while."""
        checked_at = self._checked_at if self.since else None
        self._inventory.remember(unneeded_since=self.since, timers_checked_at=checked_at)

    def note_failure(self, node: NodeInfo) -> None:
        # A cancellation that could not be written is planned again, and is still one failure.
        if not self._is_backed_off(node):
            self._inventory.state = _with_failed_drain(self._inventory.state, node.name, self._now)

    def why_backed_off(self, node: NodeInfo) -> Reason | None:
        """Says which back-off keeps the node's timer from running at all."""
        if self._is_backed_off(node):
            pause = format_duration(self._back_off_of(node.name))
            return Reason(ReasonCode.DRAIN_FAILED, f"its last drain failed less than {pause} ago")
        if self._settings.scale_down_delay_type_local and node.group:
            return self._cool_down([node.group])[1]
        return None

    @cached_property
    def cool_down(self) -> tuple[float, Reason | None]:
        """Until when no removal starts anywhere, and why."""
        return self._cool_down(
            [] if self._settings.scale_down_delay_type_local else self._inventory.groups
        )

    def _is_backed_off(self, node: NodeInfo) -> bool:
        at = self._inventory.state.drain_failed_at.get(node.name)
        return at is not None and self._now - at < self._back_off_of(node.name)

    def _back_off_of(self, name: str) -> float:
        first = self._settings.unremovable_node_recheck_timeout
        doublings = min(self._inventory.state.drain_failures.get(name, 1) - 1, _MOST_DOUBLINGS)
        return max(first, min(first * 2.0**doublings, _DAY))

    def _is_recent(self, name: str, at: float) -> bool:
        """Whether a failure still counts: until its node is gone, or a day after its back-off."""
        node = self._inventory.by_name.get(name)
        is_same = node is not None and node.obj.created_at <= at
        return self._now - at < self._back_off_of(name) + _DAY * is_same

    def _cool_down(self, groups: Sequence[NodeGroup]) -> tuple[float, Reason | None]:
        settings = self._settings
        failure_delay = settings.scale_down_delay_after_failure
        pauses = [
            (at + delay, f"{group.id} {event} less than {format_duration(delay)} ago")
            for group in groups
            for at, delay, event in (
                (group.state.grew_at, settings.scale_down_delay_after_add, "scaled up"),
                (group.state.shrank_at, settings.scale_down_delay_after_delete, "scaled down"),
                (group.state.removal_failed_at, failure_delay, "failed to scale down"),
            )
            if at is not None and self._now < at + delay
        ]
        until, cause = max(pauses, default=(0.0, ""))
        return until, Reason(ReasonCode.COOL_DOWN, cause) if cause else None


def unneeded_time(node: NodeInfo) -> float:
    """Returns how long the node must be unneeded before it is drained."""
    assert node.group
    own = node.group.settings
    return own.scale_down_unready_time if node.status == "unready" else own.scale_down_unneeded_time


def refused_termination(state: State, action: Terminate, now: float) -> State:
    stored = replace(state.groups.get(action.group, GroupState()), removal_failed_at=now)
    state = replace(state, groups=state.groups | {action.group: stored})
    return _with_failed_drain(state, action.node, now)


def _with_failed_drain(state: State, node: str, now: float) -> State:
    counts = state.drain_failures
    if node in state.drain_failed_at:
        counts = counts | {node: counts.get(node, 1) + 1}
    return replace(
        state, drain_failed_at=state.drain_failed_at | {node: now}, drain_failures=counts
    )

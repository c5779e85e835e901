"""How long each node has been unneeded, and the pauses after growth, removals and failures."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import State
from nodetide.planning.inventory.build import NodeGroup, NodeInfo
from nodetide.planning.scale_down.rests import recent_failures, rest_of, with_failed_drain
from nodetide.settings import Settings

LONGEST_GAP = 300
"""Without a pass for this long, a node may have been busy unseen."""

VOUCH_EVERY = 60


class Timers:
    def __init__(
        self, state: State, rosters: Sequence[NodeGroup], settings: Settings, now: float
    ) -> None:
        self._rosters, self._settings, self._now = rosters, settings, now
        checked_at = state.timers_checked_at
        unbroken = checked_at is not None and abs(now - checked_at) <= LONGEST_GAP
        self._checked_at = checked_at if unbroken else None
        self.since = dict(state.unneeded_since) if unbroken else {}
        self._failures = recent_failures(state, rosters, settings, now)

    def run_for(self, hosts: Iterable[NodeInfo]) -> None:
        """Starts or continues these nodes' timers, and stops all others."""
        now = int(self._now)
        # A new node can come with the name of an old one.
        self.since = {
            host.name: min(now, max(self.since.get(host.name, now), int(host.node.created_at)))
            for host in hosts
        }

    def due_at(self, host: NodeInfo) -> float:
        assert host.roster
        own = host.roster.settings
        wait = (
            own.scale_down_unready_time
            if host.status == "unready"
            else own.scale_down_unneeded_time
        )
        return self.since[host.name] + wait

    def note_failure(self, host: NodeInfo) -> None:
        # A cancellation that could not be written is planned again, and is still one failure.
        if not self._is_resting(host):
            self._failures = with_failed_drain(self._failures, host.name, self._now)

    def why_resting(self, host: NodeInfo) -> Reason | None:
        """What keeps the node's timer from running at all."""
        if self._is_resting(host):
            pause = format_duration(rest_of(self._failures, host.name, self._settings))
            return Reason(ReasonCode.DRAIN_FAILED, f"its last drain failed less than {pause} ago")
        if self._settings.scale_down_delay_type_local and host.roster:
            return self._cool_down([host.roster])[1]
        return None

    def cool_down(self) -> tuple[float, Reason | None]:
        """Until when no removal starts anywhere, and why."""
        return self._cool_down([] if self._settings.scale_down_delay_type_local else self._rosters)

    def stored_in(self, state: State, *, vouch: bool) -> State:
        """Timers that no pass has looked at, and so vouches for, lapse."""
        checked_at = self._checked_at
        if vouch and (checked_at is None or self._now - checked_at >= VOUCH_EVERY):
            checked_at = self._now
        return replace(
            state,
            unneeded_since=self.since,
            timers_checked_at=checked_at if self.since else None,
            drain_failed_at=self._failures.drain_failed_at,
            drain_failures=self._failures.drain_failures,
        )

    def _is_resting(self, host: NodeInfo) -> bool:
        at = self._failures.drain_failed_at.get(host.name)
        return at is not None and self._now - at < rest_of(
            self._failures, host.name, self._settings
        )

    def _cool_down(self, rosters: Sequence[NodeGroup]) -> tuple[float, Reason | None]:
        settings = self._settings
        pauses = [
            (at + delay, f"{roster.group.id} {event} less than {format_duration(delay)} ago")
            for roster in rosters
            for at, delay, event in (
                (roster.memory.grew_at, settings.scale_down_delay_after_add, "grew"),
                (roster.memory.shrank_at, settings.scale_down_delay_after_delete, "shrank"),
                (
                    roster.memory.removal_failed_at,
                    settings.scale_down_delay_after_failure,
                    "failed to shrink",
                ),
            )
            if at is not None and self._now < at + delay
        ]
        until, cause = max(pauses, default=(0.0, ""))
        return until, Reason(ReasonCode.COOL_DOWN, cause) if cause else None

"""Decides when an invocation's next pass starts.

A pass starts every --scan-interval, and sooner when the plan asks for it, an action must be
retried, a pod becomes unschedulable, a forced drain begins, or a steered node changes.
"""

import logging
from collections.abc import Iterable, Sequence

from nodetide.cluster.protocol import Cluster
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import TryLater
from nodetide.model.nodes import Node
from nodetide.model.pods import Pod
from nodetide.planning import forced_record_on, is_held
from nodetide.runtime.lease import LeaseLock, LeaseLost
from nodetide.runtime.results import PassResult
from nodetide.settings import Settings

# A burst of unschedulable pods is over once none has come for _QUIET_SECONDS. After
# _SLOW_BURST_SECONDS only a fast burst is still waited for, as the scheduler is rate-limited.
_QUIET_SECONDS = 0.5
_SLOW_BURST_SECONDS = 5.0
_FAST_BURST_QUIET_SECONDS = 0.25
_LONGEST_BURST_SECONDS = 10.0
_LONGEST_BURST_WITH_HOLDS_SECONDS = 1.0
_NEW_POD_SECONDS = 3.0
_FIRST_RETRY_SECONDS = 1.0
_POLL_SECONDS = 2.0
_STEERING_POLL_SECONDS = 0.25
_STEERING_WATCH_SECONDS = 55.0
"""Invocations are a minute apart, and a longer gap would leave a steering taint on for too long."""
_HOLD_TAINTS = (keys.HOLD_TAINT, keys.CORDON_TAINT)

log = logging.getLogger("nodetide")


def longest_watch(settings: Settings) -> float:
    """Returns the most seconds for which an invocation goes on starting passes."""
    return max(settings.watch_seconds, _STEERING_WATCH_SECONDS * settings.steer_placement)


class PassTimer:
    """Times one invocation, whose watch ends by the time `latest`. It renews the Lease."""

    def __init__(
        self, cluster: Cluster, lock: LeaseLock, settings: Settings, clock: Clock, latest: float
    ) -> None:
        self._cluster, self._lock, self._settings, self._clock = cluster, lock, settings, clock
        self._until = min(clock.now() + settings.watch_seconds, latest)
        self._until_steering = min(clock.now() + _STEERING_WATCH_SECONDS, latest)
        self._retry_after = _FIRST_RETRY_SECONDS
        self._has_gathered = False
        self._forced_drains: set[tuple[str, str]] = set()
        self._nodes: Sequence[Node] = ()
        self._is_steering = False

    @property
    def end(self) -> float:
        """The time after which no pass starts."""
        return max(self._until, self._until_steering) if self._is_steering else self._until

    def end_by(self, moment: float) -> None:
        self._until = min(self._until, moment)
        self._until_steering = min(self._until_steering, moment)

    def extend_to(self, moment: float) -> None:
        self._until = max(self._until, moment)

    def note_nodes(self, nodes: Sequence[Node]) -> None:
        """Records the Nodes that a pass saw, so that only later changes start another."""
        self._forced_drains, self._nodes = _forced_drains_on(nodes), nodes

    def await_burst(self, pods: Iterable[Pod]) -> bool:
        """If a pass has seen the start of a burst, waits for its end. Returns whether more came."""
        has_gathered, self._has_gathered, now = self._has_gathered, False, self._clock.now()
        if self._settings.steer_placement and any(map(is_held, self._cluster.watched_nodes())):
            return False
        if has_gathered or now + _QUIET_SECONDS >= self._until:
            return False
        is_fresh = any(
            pod.unschedulable and now - pod.created_at < _NEW_POD_SECONDS for pod in pods
        )
        if not (is_fresh and self._cluster.wait_for_pods(_QUIET_SECONDS)):
            return False
        self._gather_burst()
        return True

    def wait(self, result: PassResult) -> bool:
        """Returns True when the next pass is due, and False when the watch ends first."""
        due = self._next_pass_due(result)
        watching, groups = True, result.plan.state.groups.values()
        self._is_steering = any(each.reservations for each in groups)
        poll_every = _STEERING_POLL_SECONDS if self._is_steering else _POLL_SECONDS
        while (left := min(due, self.end) - self._clock.now()) > 0:
            seconds = min(left, self._lock.renew_every, poll_every)
            try:
                self._lock.ensure()
                if not watching:
                    self._clock.sleep(seconds)
                elif self._cluster.wait_for_pods(seconds):
                    self._gather_burst()
                    self._has_gathered = True
                    return True
                elif self._has_node_progressed() or self._has_new_forced_drain():
                    return True
            except LeaseLost:
                raise
            except TryLater as error:
                log.warning("the watch on pods failed: %s", error)
                watching = False
                self._clock.sleep(min(seconds, _FIRST_RETRY_SECONDS))
        return due < self.end

    def _next_pass_due(self, result: PassResult) -> float:
        now, pause = self._clock.now(), self._settings.scan_interval
        if result.plan.next_pass_at is not None:
            pause = min(pause, max(result.plan.next_pass_at - now, _QUIET_SECONDS))
        if result.has_unfinished_actions:
            pause = min(pause, self._retry_after)
            self._retry_after *= 2
        else:
            self._retry_after = _FIRST_RETRY_SECONDS
        return now + pause

    def _gather_burst(self) -> None:
        """Waits until pods stop becoming unschedulable, so that one scale-up covers them all."""
        started = self._clock.now()
        has_holds = self._is_steering and any(map(is_held, self._cluster.watched_nodes()))
        longest = _LONGEST_BURST_WITH_HOLDS_SECONDS if has_holds else _LONGEST_BURST_SECONDS
        while (spent := self._clock.now() - started) < longest:
            quiet = _QUIET_SECONDS if spent < _SLOW_BURST_SECONDS else _FAST_BURST_QUIET_SECONDS
            if self._has_node_progressed() or not self._cluster.wait_for_pods(quiet):
                break
            self._lock.ensure()

    def _has_new_forced_drain(self) -> bool:
        return bool(_forced_drains_on(self._cluster.cordoned_nodes()) - self._forced_drains)

    def _has_node_progressed(self) -> bool:
        """Whether a Node has joined, or its readiness or taints have changed, during steering."""
        if not self._is_steering:
            return False
        return not _boot_states(self._cluster.watched_nodes()) <= _boot_states(self._nodes)


def _boot_states(nodes: Iterable[Node]) -> set[tuple[object, ...]]:
    return {
        (n.provider_id, n.ready, *(t.key for t in n.shape.taints if t.key not in _HOLD_TAINTS))
        for n in nodes
    }


def _forced_drains_on(nodes: Iterable[Node]) -> set[tuple[str, str]]:
    return {(forced.instance, forced.cause) for node in nodes if (forced := forced_record_on(node))}

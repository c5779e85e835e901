"""The time between an invocation's passes, and what cuts it short."""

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

_QUIET_SPELL = 0.5
_JUST_CREATED = 3.0
_LULL_IN_A_FLOOD = 0.25
_LONGEST_TRICKLE = 5.0
_LONGEST_GATHERING = 10.0
_SECOND_LOOK = 1.0
_LOOK_FOR_DOOMS_EVERY = 2.0
_LOOK_AT_NODES_EVERY = 0.25
_LONGEST_GATHERING_WITH_HOLDS = 1.0
_OF_A_HOLD = (keys.HOLD_TAINT, keys.CORDON_TAINT)

log = logging.getLogger("nodetide")


class PassTimer:
    def __init__(
        self, cluster: Cluster, lock: LeaseLock, settings: Settings, clock: Clock, until: float
    ) -> None:
        self._cluster, self._lock, self._settings, self._clock = cluster, lock, settings, clock
        self.until = self.until_steering = until
        self._retry_after = _SECOND_LOOK
        self._has_gathered = False
        self._dooms: set[tuple[str, str]] = set()
        self._nodes: Sequence[Node] = ()
        self._is_steering = False

    @property
    def end(self) -> float:
        return max(self.until, self.until_steering) if self._is_steering else self.until

    def end_by(self, moment: float) -> None:
        self.until, self.until_steering = min(self.until, moment), min(self.until_steering, moment)

    def note_nodes(self, nodes: Sequence[Node]) -> None:
        """What a pass has seen calls for no further one."""
        self._dooms, self._nodes = _dooms_on(nodes), nodes

    def outlast_burst(self, pods: Iterable[Pod]) -> bool:
        """A pass that was due anyway may see the head of a burst. Returns whether more came."""
        has_gathered, self._has_gathered, now = self._has_gathered, False, self._clock.now()
        if self._settings.steer_placement and any(map(is_held, self._cluster.watched_nodes())):
            return False
        if has_gathered or now + _QUIET_SPELL >= self.until:
            return False
        is_fresh = any(pod.unschedulable and now - pod.created_at < _JUST_CREATED for pod in pods)
        if not (is_fresh and self._cluster.wait_for_pods(_QUIET_SPELL)):
            return False
        self._gather_burst()
        return True

    def wait(self, outcome: PassResult) -> bool:
        """Returns at the time for another pass, or False at the time to leave."""
        due = self._next_pass_due(outcome)
        watching, groups = True, outcome.plan.state.groups.values()
        self._is_steering = any(each.reservations for each in groups)
        look_every = _LOOK_AT_NODES_EVERY if self._is_steering else _LOOK_FOR_DOOMS_EVERY
        while (left := min(due, self.end) - self._clock.now()) > 0:
            seconds = min(left, self._lock.renew_every, look_every)
            try:
                self._lock.ensure()
                if not watching:
                    self._clock.sleep(seconds)
                elif self._cluster.wait_for_pods(seconds):
                    self._gather_burst()
                    self._has_gathered = True
                    return True
                elif self._has_a_node_moved_on() or self._has_a_new_doom():
                    return True
            except LeaseLost:
                raise
            except TryLater as error:
                log.warning("the watch on pods failed: %s", error)
                watching = False
                self._clock.sleep(min(seconds, _SECOND_LOOK))
        return due < self.end

    def _next_pass_due(self, outcome: PassResult) -> float:
        now, pause = self._clock.now(), self._settings.scan_interval
        if outcome.plan.next_pass_at is not None:
            pause = min(pause, max(outcome.plan.next_pass_at - now, _QUIET_SPELL))
        if outcome.has_unfinished_actions:
            pause = min(pause, self._retry_after)
            self._retry_after *= 2
        else:
            self._retry_after = _SECOND_LOOK
        return now + pause

    def _gather_burst(self) -> None:
        """A flood gets longer than a trickle: controllers and the scheduler are rate-limited."""
        started = self._clock.now()
        has_holds = self._is_steering and any(map(is_held, self._cluster.watched_nodes()))
        longest = _LONGEST_GATHERING_WITH_HOLDS if has_holds else _LONGEST_GATHERING
        while (spent := self._clock.now() - started) < longest:
            quiet = _QUIET_SPELL if spent < _LONGEST_TRICKLE else _LULL_IN_A_FLOOD
            if self._has_a_node_moved_on() or not self._cluster.wait_for_pods(quiet):
                break
            self._lock.ensure()

    def _has_a_new_doom(self) -> bool:
        return bool(_dooms_on(self._cluster.cordoned_nodes()) - self._dooms)

    def _has_a_node_moved_on(self) -> bool:
        """A reserved node may turn Ready within seconds of registering."""
        if not self._is_steering:
            return False
        return not _stages(self._cluster.watched_nodes()) <= _stages(self._nodes)


def _stages(nodes: Iterable[Node]) -> set[tuple[object, ...]]:
    return {
        (n.provider_id, n.ready, *(t.key for t in n.shape.taints if t.key not in _OF_A_HOLD))
        for n in nodes
    }


def _dooms_on(nodes: Iterable[Node]) -> set[tuple[str, str]]:
    return {(forced.instance, forced.cause) for node in nodes if (forced := forced_record_on(node))}

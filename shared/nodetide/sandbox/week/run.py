"""Plays the week with a pass every minute, skipping those that could do nothing."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nodetide.model.plan import Evict, Plan
from nodetide.planning import SEARCH_EVERY
from nodetide.runtime.results import PassResult
from nodetide.sandbox.objects import is_ready, seconds_of
from nodetide.sandbox.week.script import DAY, HOUR, MONDAY, Event, new_script

_MINUTE = 60
_LONGEST_SKIP = 240
"""nodetide restarts its timers after a longer gap between passes."""


@dataclass
class Totals:
    bill: float = 0.0
    """Dollars, for the instances that ran."""
    waits: dict[str, float] = field(default_factory=dict)
    """By uid, the seconds that each pod outside kube-system took to start."""
    evicted: set[str] = field(default_factory=set)
    lost_pods: int = 0
    passes: int = 0

    @property
    def mean_wait(self) -> float:
        return sum(self.waits.values()) / len(self.waits)


class Week:
    def __init__(self, cloud_provider: str, *, with_features: bool) -> None:
        script = new_script(cloud_provider)
        self.world, self._events = script.world, script.events
        self.skips = True
        flags = (*script.flags, *(script.features if with_features else ()))
        self.totals = Totals()
        self.world.configure(*flags, "--write-status-configmap=false")
        self._changed_at, self._timer_at = MONDAY, math.inf

    @property
    def next_event(self) -> Event:
        return self._events[0]

    def play_until(self, until: float) -> None:
        for _ in self.play(until):
            pass

    def play(self, until: float) -> Iterator[PassResult]:
        """Applies the scripted events as they fall due, and yields the result of each pass."""
        world, clock = self.world, self.world.clock
        while (now := clock.now()) < until:
            version = world.api.version
            while self._events and self._events[0].at <= now:
                self._events.pop(0).happen()
                self._changed_at = now
            with _unlogged():
                world.invoke()
            result = world.results[-1]
            del world.results[:-1], world.faults.writes[:]
            self._note(result)
            yield result
            has_changed = result.plan.actions or world.api.version != version
            if has_changed or now >= self._timer_at or self._is_in_motion():
                self._changed_at = now
            self._timer_at = result.plan.next_pass_at or math.inf
            stop = min(until, self._events[0].at if self._events else until)
            self._advance(max(self._next_pass(result.plan, stop), now + _MINUTE), now)

    def _is_in_motion(self) -> bool:
        """Whether anything may change by itself, without a pass or an event."""
        world, groups = self.world, self.world.account.groups.values()
        nodes = [node for node in world.nodes() if not node.is_virtual]
        return (
            any(len(each.instances) != each.desired for each in groups)
            or len(nodes) != sum(each.desired for each in groups)
            or any(not node.ready for node in nodes)
            or any(pod.deleted_at is not None for pod in world.pods())
        )

    def _next_pass(self, plan: Plan, stop: float) -> float:
        now = plan.at
        if not self.skips or self._changed_at == now:
            return now + _MINUTE
        has_timers = (
            plan.state.unneeded_since
            or any(group.hold for group in plan.groups)
            or any(node.removal_at for node in plan.nodes)
        )
        is_new = now - self._changed_at < SEARCH_EVERY
        due = min(
            stop, plan.next_pass_at or stop, now + _LONGEST_SKIP if has_timers or is_new else stop
        )
        due, searched_at = _on_the_minute(due), plan.state.replacements.searched_at
        if searched_at is not None:
            # Consolidation searches at a fixed interval, which skipping must not shift.
            last_search = due - (due - searched_at) % SEARCH_EVERY
            due = last_search if last_search > now else due
        return due

    def _advance(self, to: float, since: float) -> None:
        world = self.world
        if self._is_in_motion():
            world.clock.sleep(to - world.clock.now())
        else:
            world.clock.skip_to(to)
        hourly = sum(
            len(world.account.groups[name_of_group(each.group)].members)
            * (each.usd_per_node_hour or 0)
            for each in world.plan.groups
        )
        self.totals.bill += hourly * (to - since) / HOUR

    def _note(self, result: PassResult) -> None:
        totals = self.totals
        totals.passes += 1
        totals.lost_pods = len(self.world.kubelets.lost)
        for action, status, *_ in result.results:
            if isinstance(action, Evict) and status == "done":
                totals.evicted.update(pod.uid for pod in action.pods)
        for pod in self.world.api.list("pods"):
            metadata = pod["metadata"]
            is_new = metadata["namespace"] != "kube-system" and metadata["uid"] not in totals.waits
            if is_new and is_ready(pod):
                started_at = seconds_of(pod["status"]["conditions"][-1]["lastTransitionTime"])
                waited = started_at - seconds_of(metadata["creationTimestamp"])
                totals.waits[metadata["uid"]] = waited


def totals_of_week(cloud_provider: str, *, with_features: bool) -> Totals:
    week = Week(cloud_provider, with_features=with_features)
    with week.world:
        week.play_until(MONDAY + 7 * DAY)
    return week.totals


def name_of_group(group_id: str) -> str:
    """A simulated pool's OCID ends with its name."""
    return group_id.rpartition(".")[2]


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silences warnings, as the script makes launches fail on purpose."""
    log = logging.getLogger("nodetide")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _on_the_minute(moment: float) -> float:
    return math.ceil(moment / _MINUTE) * _MINUTE

"""Whether anything keeps the cluster awake, and for how long nothing has."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.requests import Request
from nodetide.model.state import Idle
from nodetide.model.world import Picture
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.disruption.timers import LONGEST_GAP, VOUCH_EVERY
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.webhooks import objections
from nodetide.planning.provisioning.requests.answers import BOOKING_EXPIRED, FAILED
from nodetide.planning.provisioning.requests.classes import class_of
from nodetide.planning.provisioning.sources.pods import is_overdue
from nodetide.planning.sleep.passivity import is_active, is_passive
from nodetide.settings import Settings

_VERDICT_SECONDS = 10
"""A pod that is unjudged for longer may be waiting for a scheduler that is itself asleep."""


class Idleness:
    """What wakes the cluster is read from the picture alone, so lost state cannot wake it."""

    def __init__(
        self,
        picture: Picture,
        census: Inventory,
        idle: Idle | None,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._settings, self._ledger = settings, ledger
        self.why_awake: str | None = "--sleep-after is off"
        self.idle: Idle | None = None
        """The timer, which runs only while there are nodes that sleep could take."""
        self._active: list[Pod] = []
        self._requests: list[Request] = []
        self._objections: list[str] = []
        self._windows: list[str] = []
        if not settings.sleep_after:
            return
        pods = [*census.unbound, *(pod for host in census.hosts for pod in host.pods)]
        self._warn_of_bad_annotations(pods)
        self._active = [p for p in pods if is_active(p, settings) and not is_overdue(p, ledger.now)]
        self._requests = [each for each in picture.requests if self._is_open(each)]
        self._objections = list(objections(picture, census, settings))
        ledger.warnings += [f"the cluster will not sleep, as {why}" for why in self._objections]
        self._windows = [
            f"the calendar gives {each.group.id} a minimum until {each.scheduled.minimum_until}"
            for each in census.rosters
            if each.scheduled.minimum
        ]
        self.why_awake = next(self._causes(), None)
        has_nodes = any(each.members and not each.group.size.minimum for each in census.rosters)
        if has_nodes and not self.why_awake:
            self.idle = self._timer(idle, picture.pods)

    def without_sleepers(self, waiting: Sequence[list[Pod]]) -> list[list[Pod]]:
        """Passive pods are bought for only along with something else."""
        if not self._settings.sleep_after or self._has_a_buyer():
            return list(waiting)
        kept = []
        for pods in waiting:
            passive = (pod for pod in pods if is_passive(pod, self._settings))
            why = "it is passive, so it waits until something else needs the cluster"
            self._ledger.explain_pods(passive, ReasonCode.PASSIVE, why)
            kept.append([pod for pod in pods if not is_passive(pod, self._settings)])
        return kept

    def waiting_since(self, pod: Pod) -> float:
        """The time that a passive pod slept through is no delay."""
        if self._settings.sleep_after and is_passive(pod, self._settings):
            return max(pod.created_at, self._woken_at)
        return pod.created_at

    @cached_property
    def _woken_at(self) -> float:
        times = [pod.created_at for pod in self._active] + [r.created_at for r in self._requests]
        return min(times, default=self._ledger.now)

    def _causes(self) -> Iterator[str]:
        if self._active:
            others = f" and {len(self._active) - 1} more" if len(self._active) > 1 else ""
            yield f"there is work: {min(pod.key for pod in self._active)}{others}"
        yield from sorted(f"ProvisioningRequest {each.key} is open" for each in self._requests)
        yield from self._objections
        yield from self._windows

    def _has_a_buyer(self) -> bool:
        """A pod that is soon to be bought for is none yet, so that one order serves all."""
        return bool(self._requests or self._objections or self._windows) or not all(
            map(self._is_early, self._active)
        )

    def _is_early(self, pod: Pod) -> bool:
        if verdict := self._ledger.pods.get(pod.key):
            return verdict.reason.code == ReasonCode.TOO_NEW
        is_unjudged = pod.node_name is None and not pod.scheduling
        return is_unjudged and self._ledger.now - pod.created_at < _VERDICT_SECONDS

    def _is_open(self, request: Request) -> bool:
        """One that rests between tries counts, or the cluster would wake and sleep for each."""
        return (
            self._settings.enable_provisioning_requests
            and class_of(request, self._settings) is not None
            and request.deleted_at is None
            and not (request.true_condition(FAILED) or request.true_condition(BOOKING_EXPIRED))
        )

    def _timer(self, before: Idle | None, pods: Sequence[Pod]) -> Idle:
        now = int(self._ledger.now)
        if before is None or abs(now - before.checked_at) > LONGEST_GAP:
            return Idle(now, now)
        # A short Job can come and go between two passes.
        missed = (int(p.created_at) for p in pods if p.finished and is_active(p, self._settings))
        since = min(now, max([before.since, *missed]))
        return Idle(since, now if now - before.checked_at >= VOUCH_EVERY else before.checked_at)

    def _warn_of_bad_annotations(self, pods: Sequence[Pod]) -> None:
        self._ledger.warnings += sorted(
            f"pod {pod.key} is not passive: {keys.PASSIVE} is {value!r}, and neither true nor false"
            for pod in pods
            if (value := pod.annotations.get(keys.PASSIVE)) not in (None, "true", "false")
        )

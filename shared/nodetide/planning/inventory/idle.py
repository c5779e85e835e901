"""Works out whether anything keeps the cluster awake, and for how long it has been idle."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from nodetide.model import keys
from nodetide.model.controls import format_time
from nodetide.model.pods import Pod
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.state import IdlePeriod
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.passive_revisions import follow_revisions
from nodetide.planning.inventory.pods import is_expendable, is_overdue, is_passive, scale_up_delay
from nodetide.planning.inventory.schedule import Calendar
from nodetide.planning.inventory.webhooks import webhooks_against_sleep

LONGEST_GAP = 300
"""After this long without a pass, timers restart: a node may have been busy meanwhile."""
CHECK_EVERY = 60
"""How often a running timer is stored again."""
_NO_SCHEDULER_SECONDS = 10
"""A pod that the scheduler ignores for longer may need a scheduler that is itself asleep."""


class Idleness:
    """The cluster's idleness in one pass. Losing the state never wakes the cluster."""

    def __init__(self, inventory: Inventory, open_requests: Sequence[ProvisioningRequest]) -> None:
        self._inventory, settings, now = inventory, inventory.settings, inventory.now
        self.why_awake: str | None = "--sleep-after is off"
        self.warnings: list[str] = []
        self.scales_up_for_passive_pods = True
        self._woken_at = 0.0
        if not settings.sleep_after:
            inventory.remember(revisions=None)
            return
        pods = [*inventory.unbound, *(pod for node in inventory.nodes for pod in node.pods)]
        inventory.remember(revisions=follow_revisions(inventory, pods))
        active = [pod for pod in pods if self._is_active(pod) and not is_overdue(pod, now)]
        webhooks = list(webhooks_against_sleep(inventory))
        self.warnings = sorted(
            f"pod {pod.key} is not passive: {keys.PASSIVE} is {value!r}, and neither true nor false"
            for pod in pods
            if (value := pod.annotations.get(keys.PASSIVE)) not in (None, "true", "false")
        ) + [f"the cluster will not sleep, as {why}" for why in webhooks]
        causes = sorted(f"ProvisioningRequest {each.key} is open" for each in open_requests)
        causes += [*webhooks, *self._holds()]
        if (wake := inventory.mode.wake) and wake.fault:
            self.warnings.append(
                f"the cluster is held awake, as {keys.WAKE_CONFIG_MAP} cannot be read: {wake.fault}"
            )
        # Pods within their scale-up delay do not count yet, so that one scale-up serves all.
        self.scales_up_for_passive_pods = bool(causes) or not all(map(self._is_early, active))
        if active:
            others = f" and {len(active) - 1} more" if len(active) > 1 else ""
            causes.insert(0, f"there is work: {min(pod.key for pod in active)}{others}")
        self.why_awake = next(iter(causes), None)
        times = [pod.created_at for pod in active] + [each.created_at for each in open_requests]
        self._woken_at = min(times, default=now)

    @property
    def is_asleep(self) -> bool:
        """Whether nothing keeps it awake, and only the nodes of groups with a minimum are left."""
        return self._can_sleep and not (self.why_awake or self._has_nodes_to_remove())

    @property
    def scales_up_for_buffers(self) -> bool:
        """Whether nodes may be added for CapacityBuffers, which never wake a cluster."""
        return self.scales_up_for_passive_pods or not self._can_sleep

    @cached_property
    def keeps_buffers(self) -> bool:
        """Whether buffers keep their capacity. They do until sleep is due."""
        if self.why_awake or not self._can_sleep:
            return True
        if (idle := self.timer()) is None or self.is_cut_short(idle):
            return False
        return self._inventory.now < idle.since + self._inventory.settings.sleep_after

    @property
    def _can_sleep(self) -> bool:
        return any(not group.size.minimum for group in self._inventory.groups)

    def is_cut_short(self, idle: IdlePeriod) -> bool:
        """Whether `nodetide sleep` ended the idle time. Stopping pods get a few minutes to end."""
        wake, revisions = self._inventory.mode.wake, self._inventory.state.revisions
        if wake is None or wake.sleep_at is None or wake.sleep_at > self._inventory.now:
            return False
        is_revised = revisions and revisions.changed_at > wake.sleep_at
        return not is_revised and idle.since <= wake.sleep_at + LONGEST_GAP

    def waiting_since(self, pod: Pod) -> float:
        """Returns when the pod's wait began. Time that a passive pod slept does not count."""
        has_slept = self._woken_at and is_passive(pod, self._inventory.settings)
        return max(pod.created_at, self._woken_at) if has_slept else pod.created_at

    def timer(self) -> IdlePeriod | None:
        """Returns the idle timer, which runs only while sleep has nodes to remove."""
        inventory, now = self._inventory, int(self._inventory.now)
        before = inventory.state.idle
        if self.why_awake or not self._has_nodes_to_remove():
            return None
        if before is None or abs(now - before.checked_at) > LONGEST_GAP:
            return IdlePeriod(now, now)
        # A short Job can come and go between two passes.
        finished = (pod for pod in inventory.cluster.pods if pod.finished)
        since = max(
            [before.since, *(int(pod.created_at) for pod in finished if self._is_active(pod))]
        )
        is_due = now - before.checked_at >= CHECK_EVERY
        return IdlePeriod(min(now, since), now if is_due else before.checked_at)

    def _has_nodes_to_remove(self) -> bool:
        return any(group.nodes and not group.size.minimum for group in self._inventory.groups)

    def _holds(self) -> Iterator[str]:
        inventory = self._inventory
        if (wake := inventory.mode.wake) and wake.holds_at(inventory.now):
            end = format_time(wake.until) if wake.until else "`nodetide sleep`"
            yield f"the ConfigMap {keys.WAKE_CONFIG_MAP} holds it until {end}"
        for group in (each for each in inventory.groups if each.scheduled.minimum):
            yield f"--schedule gives {group.id} a minimum until {group.scheduled.minimum_until}"
        if until := Calendar(inventory.settings, inventory.now).no_sleep_until():
            yield f"--schedule forbids sleep until {until}"
        if (revisions := inventory.state.revisions) and revisions.rolling_out:
            yield f"a new revision is rolling out: {revisions.rolling_out}"

    def _is_active(self, pod: Pod) -> bool:
        """Whether the pod keeps the cluster awake. It does even if no group fits it."""
        settings, is_stuck_daemon = self._inventory.settings, pod.is_daemon and not pod.node_name
        return not (is_passive(pod, settings) or is_expendable(pod, settings) or is_stuck_daemon)

    def _is_early(self, pod: Pod) -> bool:
        age = self._inventory.now - pod.created_at
        if pod.node_name is None and not pod.scheduling:
            return age < _NO_SCHEDULER_SECONDS
        with suppress(ValueError):
            return pod.unschedulable and 0 < scale_up_delay(pod, self._inventory.settings) >= age
        return False

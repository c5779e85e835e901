"""Whether anything keeps the cluster awake, and for how long nothing has."""

from collections.abc import Sequence
from contextlib import suppress

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.requests import Request
from nodetide.model.state import Idle
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.pods import is_expendable, is_overdue, is_passive, scale_up_delay
from nodetide.planning.inventory.webhooks import webhooks_against_sleep

LONGEST_GAP = 300
"""Without a pass for this long, a node may have been busy unseen."""
CHECK_EVERY = 60
"""How often a running timer is stored again."""
_UNJUDGED_SECONDS = 10
"""A pod that is unjudged for longer may be waiting for a scheduler that is itself asleep."""


class Idleness:
    """What wakes the cluster is read from the cluster alone, so lost state cannot wake it."""

    def __init__(self, inventory: Inventory, open_requests: Sequence[Request]) -> None:
        self._inventory, settings, now = inventory, inventory.settings, inventory.now
        self.why_awake: str | None = "--sleep-after is off"
        self.warnings: list[str] = []
        self.buys_for_passive_pods = True
        self._woken_at = 0.0
        if not settings.sleep_after:
            return
        pods = [*inventory.unbound, *(pod for node in inventory.nodes for pod in node.pods)]
        active = [pod for pod in pods if self._is_active(pod) and not is_overdue(pod, now)]
        webhooks = list(webhooks_against_sleep(inventory))
        self.warnings = sorted(
            f"pod {pod.key} is not passive: {keys.PASSIVE} is {value!r}, and neither true nor false"
            for pod in pods
            if (value := pod.annotations.get(keys.PASSIVE)) not in (None, "true", "false")
        ) + [f"the cluster will not sleep, as {why}" for why in webhooks]
        causes = sorted(f"ProvisioningRequest {each.key} is open" for each in open_requests)
        causes += webhooks + [
            f"the calendar gives {group.id} a minimum until {group.scheduled.minimum_until}"
            for group in inventory.groups
            if group.scheduled.minimum
        ]
        # Pods within their scale-up delay do not count yet, so that passive pods share their order.
        self.buys_for_passive_pods = bool(causes) or not all(map(self._is_early, active))
        if active:
            others = f" and {len(active) - 1} more" if len(active) > 1 else ""
            causes.insert(0, f"there is work: {min(pod.key for pod in active)}{others}")
        self.why_awake = next(iter(causes), None)
        times = [pod.created_at for pod in active] + [each.created_at for each in open_requests]
        self._woken_at = min(times, default=now)

    def waiting_since(self, pod: Pod) -> float:
        """The time that a passive pod slept through is no delay."""
        has_slept = self._woken_at and is_passive(pod, self._inventory.settings)
        return max(pod.created_at, self._woken_at) if has_slept else pod.created_at

    def timer(self) -> Idle | None:
        """It runs only while there are nodes that sleep could take."""
        inventory, now = self._inventory, int(self._inventory.now)
        before = inventory.state.idle
        if self.why_awake or not any(g.nodes and not g.size.minimum for g in inventory.groups):
            return None
        if before is None or abs(now - before.checked_at) > LONGEST_GAP:
            return Idle(now, now)
        # A short Job can come and go between two passes.
        finished = (pod for pod in inventory.cluster.pods if pod.finished)
        since = max(
            [before.since, *(int(pod.created_at) for pod in finished if self._is_active(pod))]
        )
        is_due = now - before.checked_at >= CHECK_EVERY
        return Idle(min(now, since), now if is_due else before.checked_at)

    def _is_active(self, pod: Pod) -> bool:
        """Some pods could never be bought a node."""
        settings, is_stuck_daemon = self._inventory.settings, pod.is_daemon and not pod.node_name
        return not (is_passive(pod, settings) or is_expendable(pod, settings) or is_stuck_daemon)

    def _is_early(self, pod: Pod) -> bool:
        age = self._inventory.now - pod.created_at
        if pod.node_name is None and not pod.scheduling:
            return age < _UNJUDGED_SECONDS
        with suppress(ValueError):
            return pod.unschedulable and 0 < scale_up_delay(pod, self._inventory.settings) >= age
        return False

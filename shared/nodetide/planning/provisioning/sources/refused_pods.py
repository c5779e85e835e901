"""Handles pods that fit a ready node in the simulation, but that the scheduler keeps refusing."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import RefusedPod
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.workloads import workload_of
from nodetide.planning.provisioning.demand import Demand, batch_of
from nodetide.planning.provisioning.estimation.trial_nodes import by_cost
from nodetide.planning.provisioning.provisioner import Provisioner

_REFUSED_SECONDS = 360
"""The scheduler retries every pod at least each five minutes, so it has a rule that we lack."""
_TRIAL_EVERY = 3600
_KEPT_SECONDS = 86_400
"""For this long after a trial, no drain trusts the simulation with that workload's pods."""
_MOST_TIMED = 50


def refusal_key(pod: Pod) -> str:
    return "/".join(workload_of(pod))


class RefusedPods:
    """Times such pods.

    They keep their simulated place, or its node would be removed and re-added.
    """

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._now, self._before = (
            inventory,
            inventory.now,
            inventory.state.unscheduled,
        )
        tried = sorted((each.trial_at or 0, key) for key, each in self._before.items())
        recent = (key for at, key in tried[-_MOST_TIMED:] if self._now - at < _KEPT_SECONDS)
        self._timed = {key: replace(self._before[key], pod="") for key in recent}
        self._last_trial_at = tried[-1][0] if tried else 0
        self._timers = 0
        self._refused: dict[str, list[Pod]] = {}

    def note_fit(self, pods: Sequence[Pod]) -> None:
        """Times one of these similar pods, which the simulation has placed."""
        known = (
            pod
            for pod in pods
            if (each := self._before.get(refusal_key(pod))) and each.pod == pod.uid
        )
        timed = next(known, None) if self._before else None
        key = refusal_key(timed or pods[0])
        if timed:
            self._timed[key] = self._before[key]
            self._timers += 1
            if self._now - self._timed[key].since >= _REFUSED_SECONDS:
                self._refused[key] = list(pods)
        elif self._timers < _MOST_TIMED and not (key in self._timed and self._timed[key].pod):
            self._timers += 1
            trial_at = self._timed[key].trial_at if key in self._timed else None
            self._timed[key] = RefusedPod(pods[0].uid, int(self._now), trial_at)

    def provision(self, provisioner: Provisioner | None, plan: PlanBuilder) -> None:
        """Adds one trial node for each refused workload, at most once an hour."""
        for key, pods in self._refused.items():
            record, bought_from = self._timed[key], None
            is_due = self._now - (record.trial_at or 0) > _TRIAL_EVERY
            # Other refused pods may well run on the last trial's node.
            if provisioner and is_due and self._now - self._last_trial_at >= _REFUSED_SECONDS:
                batch = batch_of(pods[:1], self._inventory)
                suited = provisioner.fits.suited(provisioner.on_own_platforms([batch])[0])
                growable = filter(provisioner.scale_up.headroom, suited)
                cost = partial(by_cost, provisioner.scale_up)
                if chosen := min(growable, key=cost, default=None):
                    reason = "as a trial, for a pod that the scheduler refuses"
                    provisioner.provision(Demand(nodes={chosen: 1}, reason=reason))
                    record = self._timed[key] = replace(record, trial_at=self._now)
                    bought_from, self._last_trial_at = chosen.id, self._now
                    for other in sorted(set(map(refusal_key, pods)) - {key})[:_MOST_TIMED]:
                        self._timed.setdefault(other, replace(record, pod=""))
            tried = "one trial node has been added" if record.trial_at else "no node is added"
            for pod in pods:
                said = f'says "{pod.scheduler_message}"' if pod.scheduler_message else "refuses it"
                why = f"it seemed to fit, but the scheduler {said}; {tried}"
                plan.explain_pods([pod], ReasonCode.SCHEDULER_REFUSES, why, bought_from=bought_from)
        self._inventory.remember(unscheduled=self._timed)

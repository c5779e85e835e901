"""Pods that seem to fit a ready node, and that the scheduler keeps refusing all the same."""

from collections.abc import Container

from msgspec.structs import replace

from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.state import Unscheduled
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.provisioning.demand import Demand, PodBatch, batch_of
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.trials import by_price

_PATIENCE = 360
"""The scheduler retries every pod at least each five minutes, so it has a rule that we lack."""
_TRIAL_EVERY = 3600
_MOST_TIMED = 50


class Refusals:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._before = {each.pod: each for each in inventory.state.unscheduled.values()}
        self._timed: dict[str, Unscheduled] = {}
        self._refused: list[PodBatch] = []

    def without_refused(self, batch: list[Pod], waiting: Container[str]) -> list[Pod]:
        """Pods that are just like one that is refused would be refused too."""
        timed = (self._before[p.uid] for p in batch if p.uid in self._before and p.uid in waiting)
        record = next(timed, None)
        if record is None or self._inventory.now - record.since < _PATIENCE:
            return batch
        refused = batch_of([p for p in batch if p.uid in waiting], self._inventory.cluster.storage)
        self._refused.append(refused)
        self._timed[refused.digest] = record
        return [pod for pod in batch if pod.uid not in waiting]

    def note_fit(self, pod: Pod) -> None:
        if len(self._timed) < _MOST_TIMED:
            digest = batch_of([pod], self._inventory.cluster.storage).digest
            record = self._before.get(pod.uid) or Unscheduled(pod.uid, int(self._inventory.now))
            self._timed.setdefault(digest, record)

    def provision(self, provisioner: Provisioner | None, plan: PlanBuilder) -> None:
        """Tries one new node for each kind of pod, and only now and then."""
        now = self._inventory.now
        for batch in self._refused:
            record, bought_from = self._timed[batch.digest], None
            is_due = record.trial_at is None or now - record.trial_at > _TRIAL_EVERY
            if provisioner and is_due:
                suited = provisioner.fits.suited(provisioner.on_own_platforms([batch])[0])
                roomy = filter(provisioner.scale_up.room, suited)
                if chosen := min(roomy, key=by_price, default=None):
                    reason = "on trial, for a pod that the scheduler refuses"
                    provisioner.provision(Demand(nodes={chosen: 1}, reason=reason))
                    record = self._timed[batch.digest] = replace(record, trial_at=now)
                    bought_from = chosen.id
            tried = "one node has been bought on trial" if record.trial_at else "nothing is bought"
            for pod in batch.pods:
                said = f'says "{pod.scheduler_message}"' if pod.scheduler_message else "refuses it"
                why = f"it seemed to fit, but the scheduler {said}; {tried}"
                plan.explain_pods([pod], ReasonCode.SCHEDULER_REFUSES, why, bought_from=bought_from)
        self._inventory.remember(unscheduled=self._timed)

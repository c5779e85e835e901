"""How a drain for sleep differs from any other: its passive pods need nowhere to go."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from nodetide.model.pods import Budget, Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.blockers import Blockers, no_controller, work_of
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.protections import is_deployments, is_safe_to_evict
from nodetide.planning.provisioning.sources.pods import unbound_twin
from nodetide.planning.sleep.passivity import is_passive
from nodetide.settings import Settings


class LastStep:
    def __init__(
        self,
        why_awake: str | None,
        census: Inventory,
        stage: Capacity,
        rules: Blockers,
        settings: Settings,
        now: float,
    ) -> None:
        self.why_awake = why_awake
        self._census, self._stage, self._rules = census, stage, rules
        self._settings, self._now = settings, now

    def riders(self, host: NodeInfo) -> list[Pod]:
        """Passive pods that tolerate the drain's taints. They end with the node, as daemons do."""
        passive = (pod for pod in work_of(host, self._now) if is_passive(pod, self._settings))
        return [pod for pod in passive if self._rules.would_return(pod, host)]

    def work_on(self, host: NodeInfo) -> list[Pod]:
        riders = {pod.uid for pod in self.riders(host)}
        return [pod for pod in work_of(host, self._now) if pod.uid not in riders]

    def blockers(self, host: NodeInfo) -> list[Reason]:
        """Every usual rule holds for pods that are not passive, and no passive one may be lost."""
        pods = [pod for pod in work_of(host, self._now) if pod.deleted_at is None]
        others = [pod for pod in pods if not is_passive(pod, self._settings)]
        has_begun = host.drain is not None and host.drain.step != "tainted"
        blockers = self._rules.blockers(others, with_budgets=not has_begun)
        for pod in pods:
            if is_passive(pod, self._settings) and not is_safe_to_evict(pod):
                blockers += [] if pod.owner else [no_controller(pod)]
                blockers += self._rules.data_blockers(pod, has_scratch=is_deployments(pod))
        return blockers or self._rules.returners(host, others)

    def binding_budgets(self, host: NodeInfo, staying: Sequence[NodeInfo]) -> list[Reason]:
        """Refusals that stand, since the budget can be met on the nodes that stay."""
        refused = [(pod, self._rules.budgets.why_refused(pod)) for pod in self.work_on(host)]
        refused += [(pod, self._why_guarded(pod)) for pod in self.riders(host)]
        return [why for pod, why in refused if why and not self._is_excused(pod, staying)]

    def past_budgets(self, pods: Iterable[Pod]) -> set[str]:
        """The uids of those whose budgets refuse, and cannot be met."""
        staying = [host for host in self._census.hosts if self._stage.ready[host.index]]
        refused = (pod for pod in pods if self._rules.budgets.why_refused(pod))
        return {pod.uid for pod in refused if self._is_excused(pod, staying)}

    def _why_guarded(self, rider: Pod) -> Reason | None:
        """A rider is never evicted, so the API server cannot hold it to its budget's allowance."""
        budgets = self._rules.budgets
        for budget in budgets.disruptions([rider]):
            if budget.desired_healthy:
                return Reason(
                    ReasonCode.BUDGET,
                    f"{rider.key} tolerates a drain's taints, so it cannot be moved within "
                    f"PodDisruptionBudget {budget.key}",
                )
        return budgets.why_refused(rider)

    def _is_excused(self, pod: Pod, staying: Sequence[NodeInfo]) -> bool:
        if not is_passive(pod, self._settings):
            return False
        if not staying or not self._starved.isdisjoint(self._rules.budgets.covering(pod)):
            return True
        fits = self._stage.simulation.feasible(unbound_twin(pod))
        return not any(fits[host.index] for host in staying)

    @cached_property
    def _starved(self) -> set[Budget]:
        """Budgets with a pod that has no room, and will be bought none."""
        seated = {pod.uid for host in self._census.hosts for pod in host.expected}
        homeless = (p for p in self._census.unbound if p.unschedulable and p.uid not in seated)
        return {budget for pod in homeless for budget in self._rules.budgets.covering(pod)}

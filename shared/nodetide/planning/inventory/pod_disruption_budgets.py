"""Predicts the Eviction API's answers from the PodDisruptionBudgets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nodetide.model.pods import Pod, PodDisruptionBudget, PodShape
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.scheduling.index.shape_index import SelectorIndex


class PodDisruptionBudgets:
    """The cluster's budgets, indexed by the pods that they cover."""

    def __init__(self, budgets: Sequence[PodDisruptionBudget]) -> None:
        self._by_namespace: defaultdict[str, SelectorIndex[PodDisruptionBudget]] = defaultdict(
            SelectorIndex
        )
        for budget in budgets:
            self._by_namespace[budget.namespace].add(budget.selector, budget)
        self._covering: dict[PodShape, list[PodDisruptionBudget]] = {}

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        shape = pod.shape
        if shape not in self._covering:
            near = self._by_namespace[shape.namespace].candidates(shape.labels)
            found = (each for each in near if each.selector and each.selector.matches(shape.labels))
            self._covering[shape] = sorted(found, key=lambda budget: budget.name)
        return self._covering[shape]

    def why_refused(self, pod: Pod, *, with_successor: bool = False) -> Reason | None:
        """Says why the pod's eviction would be refused.

        `with_successor` counts on a replacement that is Ready before the eviction.
        """
        budgets = self.covering(pod) if _is_guarded(pod) else []
        if len(budgets) > 1:
            names = " and ".join(budget.key for budget in budgets)
            return Reason(ReasonCode.BUDGET, f"{pod.key} cannot be evicted: both {names} cover it")
        for budget in budgets:
            gains_one = with_successor and budget.current_healthy >= budget.desired_healthy
            has_allowance = budget.is_current and (budget.disruptions_allowed or gains_one)
            if _counts_against(pod, budget) and not has_allowance:
                cause = "allows no disruption" if budget.is_current else "has no current status"
                return Reason(
                    ReasonCode.BUDGET, f"PodDisruptionBudget {budget.key} of {pod.key} {cause}"
                )
        return None

    def disruptions(self, pods: Iterable[Pod]) -> Counter[PodDisruptionBudget]:
        """Counts the disruptions that evicting all these pods would take from each budget."""
        return Counter(
            budget
            for pod in pods
            if _is_guarded(pod)
            for budget in self.covering(pod)
            if _counts_against(pod, budget)
        )


def _is_guarded(pod: Pod) -> bool:
    return pod.phase != "Pending" and pod.deleted_at is None


def _counts_against(pod: Pod, budget: PodDisruptionBudget) -> bool:
    healthy_enough = budget.current_healthy >= budget.desired_healthy > 0
    return pod.ready or not (budget.always_evicts_unhealthy or healthy_enough)

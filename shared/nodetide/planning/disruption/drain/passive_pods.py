"""What is special about a drain for sleep: its passive pods stop, and need no other node."""

from collections.abc import Iterable
from functools import cached_property

from nodetide.model.pods import Pod, PodDisruptionBudget
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.checks.blockers import would_return
from nodetide.planning.disruption.drain.waits import DETACH_SECONDS, has_volumes_to_detach
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_passive, is_system_pod, replacement_of
from nodetide.scheduling.simulation import Mask


def unevictable(node: NodeInfo, now: float) -> list[Pod]:
    """Returns the passive pods that tolerate the drain's taints, and so stop with the node."""
    pods = (pod for pod in node.work(now) if would_return(pod, node))
    return [pod for pod in pods if node.group and is_passive(pod, node.group.settings)]


def work_to_evict(node: NodeInfo, now: float, *, for_sleep: bool) -> list[Pod]:
    staying = {pod.uid for pod in unevictable(node, now)} if for_sleep else ()
    return [pod for pod in node.work(now) if pod.uid not in staying]


def why_system_pods_stay(inventory: Inventory) -> str | None:
    """Says what system pods wait for: all applications to stop, then their volumes to detach."""
    now = inventory.now
    for node in inventory.nodes:
        is_up = node.status == "draining" and node.obj.ready
        if not (is_up and node.drain and node.drain.for_sleep):
            continue
        if not all(map(is_system_pod, work_to_evict(node, now, for_sleep=True))):
            return f"the applications on {node.name} have stopped"
        is_recent = now - (node.drain.apps_stopped_at or now) < DETACH_SECONDS
        if is_recent and has_volumes_to_detach(node, inventory.cluster.storage):
            return f"the volumes of {node.name} are detached"
    return None


class PassiveBudgets:
    """Applies passive pods' PodDisruptionBudgets only where the remaining nodes can meet them."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity, self._inventory = capacity, capacity.inventory
        self._budgets = capacity.inventory.budgets

    def refusals(self, node: NodeInfo, staying: Mask) -> list[Reason]:
        now = self._inventory.now
        refused = [
            (p, self._budgets.why_refused(p)) for p in work_to_evict(node, now, for_sleep=True)
        ]
        refused += [(pod, self._why_guarded(pod)) for pod in unevictable(node, now)]
        return [why for pod, why in refused if why and not self._is_excused(pod, staying)]

    def excused(self, pods: Iterable[Pod]) -> set[str]:
        """Returns the uids of the pods whose budgets refuse an eviction, and cannot be met."""
        refused = filter(self._budgets.why_refused, pods)
        return {pod.uid for pod in refused if self._is_excused(pod, self._capacity.ready)}

    def _why_guarded(self, pod: Pod) -> Reason | None:
        """Checks the budget of a pod that is never evicted, as the API server then cannot."""
        for budget in self._budgets.disruptions([pod]):
            if budget.desired_healthy:
                why = f"{pod.key} tolerates a drain's taints, so it cannot be moved within"
                return Reason(ReasonCode.BUDGET, f"{why} PodDisruptionBudget {budget.key}")
        return self._budgets.why_refused(pod)

    def _is_excused(self, pod: Pod, staying: Mask) -> bool:
        if not is_passive(pod, self._inventory.settings):
            return False
        if not staying.any() or not self._short.isdisjoint(self._budgets.covering(pod)):
            return True
        return not (
            self._capacity.simulation.feasible(replacement_of(pod))[: len(staying)] & staying
        ).any()

    @cached_property
    def _short(self) -> set[PodDisruptionBudget]:
        """The budgets with a pod that fits nowhere, and that no node will be added for."""
        placed = {pod.uid for pods in self._capacity.expected.values() for pod in pods}
        pending = (p for p in self._inventory.unbound if p.unschedulable and p.uid not in placed)
        return {budget for pod in pending for budget in self._budgets.covering(pod)}

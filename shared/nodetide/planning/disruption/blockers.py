"""Which pods keep their node."""

from collections.abc import Iterable, Iterator, Mapping

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import Taint
from nodetide.model.world import Picture
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.inventory.budgets import PodDisruptionBudgets
from nodetide.planning.inventory.build import NodeInfo
from nodetide.planning.inventory.protections import (
    is_deployments,
    is_pinned,
    is_safe_on_completion,
    is_safe_to_evict,
    must_complete,
    pod_protection,
    why_data_is_lost,
)
from nodetide.planning.provisioning.sources.pods import is_expendable, is_overdue
from nodetide.settings import Settings

_REPLICATED = ("ReplicaSet", "ReplicationController")
_BUILT_IN = (*_REPLICATED, "StatefulSet", "Job")


def is_work(pod: Pod, now: float) -> bool:
    """Whether the pod must be gone before its machine ends."""
    if pod.finished or is_overdue(pod, now):
        return False
    return not (pod.is_daemon or pod.is_mirror) or is_pinned(pod)


def work_of(host: NodeInfo, now: float) -> list[Pod]:
    return sorted((pod for pod in host.pods if is_work(pod, now)), key=lambda pod: pod.key)


def no_controller(pod: Pod) -> Reason:
    return Reason(ReasonCode.NO_CONTROLLER, f"{pod.key} has no controller to replace it")


class Blockers:
    def __init__(self, picture: Picture, settings: Settings, ledger: PlanBuilder) -> None:
        self.budgets = PodDisruptionBudgets(picture.budgets)
        self._controllers: Mapping[str, int] = picture.controllers
        self._settings, self._ledger = settings, ledger

    def blockers(self, work: Iterable[Pod], *, with_budgets: bool = True) -> list[Reason]:
        reasons = []
        for pod in sorted(work, key=lambda pod: pod.key):
            reason = next(self.own_blockers(pod), None)
            if not reason and with_budgets and not must_complete(pod):
                reason = self.budgets.why_refused(pod)
            if reason:
                reasons.append(reason)
        return reasons

    def returners(self, host: NodeInfo, work: Iterable[Pod]) -> list[Reason]:
        """Pods whose replacements the scheduler would send back, as the node gets emptiest."""
        return [
            Reason(
                ReasonCode.WOULD_RETURN,
                f"{pod.key} tolerates a drain's taints, and would come back",
            )
            for pod in work
            if self.would_return(pod, host) and not (is_safe_to_evict(pod) or must_complete(pod))
        ]

    def would_return(self, pod: Pod, host: NodeInfo) -> bool:
        if not (host.node.ready and pod.owner and pod.shape.tolerations):
            return False
        marks = [Taint(keys.DELETION_TAINT, str(int(self._ledger.now)))]
        if self._settings.cordon_node_before_terminating or host.node.cordoned:
            marks.append(Taint(keys.CORDON_TAINT))
        return all(any(each.tolerates(mark) for each in pod.shape.tolerations) for mark in marks)

    def own_blockers(self, pod: Pod) -> Iterator[Reason]:
        settings = self._settings
        if protection := pod_protection(pod):
            yield Reason(ReasonCode.NOT_SAFE_TO_EVICT, f"{pod.key} has {protection}")
        if is_expendable(pod, settings):
            # Any preemption would take its emptyDir volumes too.
            yield from self.data_blockers(pod, has_scratch=True)
            return
        if pod.shape.has_resource_claims and not is_safe_on_completion(pod):
            why = f"{pod.key} has resource claims, which cannot be moved"
            yield Reason(ReasonCode.RESOURCE_CLAIMS, why)
        if reason := self._controller_blocker(pod):
            yield reason
        if is_safe_to_evict(pod) or is_safe_on_completion(pod):
            return
        if pod.owner is None:
            yield no_controller(pod)
        elif settings.skip_nodes_with_custom_controller_pods and pod.owner.kind not in _BUILT_IN:
            yield Reason(ReasonCode.CUSTOM_CONTROLLER, f"{pod.key} belongs to a {pod.owner.kind}")
        is_system_pod = self._is_unbudgeted_system_pod(pod)
        if is_system_pod and (reason := self._system_pod_blocker(pod)):
            yield reason
        yield from self.data_blockers(pod, has_scratch=is_system_pod and is_deployments(pod))

    def data_blockers(self, pod: Pod, *, has_scratch: bool) -> Iterator[Reason]:
        if why := why_data_is_lost(pod, self._settings, has_scratch=has_scratch):
            yield Reason(ReasonCode.LOCAL_STORAGE, why)

    def _controller_blocker(self, pod: Pod) -> Reason | None:
        owner, settings = pod.owner, self._settings
        if not (
            owner and owner.kind in _BUILT_IN and settings.skip_nodes_with_custom_controller_pods
        ):
            return None
        replicas = self._controllers.get(owner.uid)
        if replicas is None:
            return Reason(
                ReasonCode.NO_CONTROLLER, f"{owner.kind} {owner.name} of {pod.key} does not exist"
            )
        if owner.kind in _REPLICATED and replicas < settings.min_replica_count:
            return Reason(
                ReasonCode.TOO_FEW_REPLICAS,
                f"{owner.kind} {owner.name} of {pod.key} is below --min-replica-count",
            )
        return None

    def _is_unbudgeted_system_pod(self, pod: Pod) -> bool:
        return (
            self._settings.skip_nodes_with_system_pods
            and pod.shape.namespace == "kube-system"
            and not self.budgets.covering(pod)
        )

    def _system_pod_blocker(self, pod: Pod) -> Reason | None:
        timeout = self._settings.blocking_system_pod_distruption_timeout
        if self._ledger.now - pod.created_at > timeout:
            return None
        return Reason(
            ReasonCode.SYSTEM_POD,
            f"{pod.key} has no PodDisruptionBudget and is under {format_duration(timeout)} old",
        )

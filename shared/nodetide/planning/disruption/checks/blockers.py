"""Finds what blocks a node's removal: its annotations, its group, its pods and their budgets."""

from collections.abc import Iterator

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import Taint
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.checks.timers import Timers
from nodetide.planning.disruption.drain.surge import Surges
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.health import why_group_cannot_grow
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_expendable, is_passive, surges, tolerates
from nodetide.planning.inventory.protections import (
    is_deployments,
    is_safe_on_completion,
    is_safe_to_evict,
    must_complete,
    pod_protection,
    why_data_is_lost,
    why_it_must_complete,
)
from nodetide.planning.provisioning.sources.refused_pods import refusal_key

_REPLICATED = ("ReplicaSet", "ReplicationController")
_SHIFTED = "a zonal shift has moved away from its zone, which keeps its nodes until it ends"
_BUILT_IN = (*_REPLICATED, "StatefulSet", "Job")


class Blockers:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._settings, self._now = inventory, inventory.settings, inventory.now
        self._surges = Surges(inventory)

    def of_any_drain(self, node: NodeInfo) -> Iterator[Reason]:
        """Yields the blockers of the node and its group that also cancel a drain under way."""
        group, instance = node.group, node.instance
        if group is None or instance is None:
            yield Reason(ReasonCode.UNMANAGED, "it is in no managed group")
            return
        if group.pause:
            yield Reason(ReasonCode.PAUSED, f"{group.cloud.title} is {group.pause}")
        if not self._settings.scale_down_enabled:
            yield Reason(ReasonCode.SCALE_DOWN_DISABLED, "--scale-down-enabled is off")
        if protection := node.protection:
            yield Reason(ReasonCode.SCALE_DOWN_DISABLED, protection)
        if until := group.scheduled.no_scale_down_until:
            yield Reason(ReasonCode.CALENDAR, f"--schedule forbids scale-down until {until}")
        if hold := group.cloud.shrink_hold:
            yield Reason(ReasonCode.GROUP_HELD, f"{group.id}: {hold}")
        if node.is_in_shifted_zone:
            yield Reason(ReasonCode.ZONAL_SHIFT, _SHIFTED)
        if instance.replacing_root_volume:
            yield Reason(ReasonCode.SUSPENDED, "its group is replacing its root volume")
        if not instance.counts or node.obj.suspended:
            yield Reason(ReasonCode.SUSPENDED, "it is suspended, or its instance is on standby")
        if instance.stopped:
            why = f"{instance.id} is stopped, and its group keeps it; start or terminate it"
            yield Reason(ReasonCode.SUSPENDED, why)
        if node.local_data:
            yield Reason(ReasonCode.LOCAL_STORAGE, node.local_data)
        if node.obj.ready and node.lasting_claim:
            why = f"ResourceClaim {node.lasting_claim} has its devices, and is not only for pods"
            yield Reason(ReasonCode.RESOURCE_CLAIMS, why)

    def of_node(self, node: NodeInfo, capacity: Capacity, timers: Timers) -> Iterator[Reason]:
        """Yields every reason to start no drain of the node, apart from its pods."""
        if node.group and node.status == "gone":
            yield Reason(ReasonCode.TERMINATING, node.why)
        if node.group and node.status == "ready" and (request := capacity.booked.get(node.index)):
            yield Reason(ReasonCode.BOOKED, f"it holds capacity for ProvisioningRequest {request}")
        yield from self.of_any_drain(node)
        if node.group and (problem := node.group.cloud.problem):
            yield Reason(ReasonCode.GROUP_HELD, f"{node.group.id}: {problem}")
        if node.status == "starting":
            yield Reason(ReasonCode.STARTING, f"it is starting: {node.why}")
        if node.status == "unready" and not self._settings.scale_down_unready_enabled:
            why = f"{node.why}, and --scale-down-unready-enabled is off"
            yield Reason(ReasonCode.SCALE_DOWN_DISABLED, why)
        if backed_off := timers.why_backed_off(node):
            yield backed_off

    def of_replacing(self, node: NodeInfo) -> str | None:
        """Says what blocks a forced drain that the cloud does not require yet."""
        assert node.group
        inventory, group = self._inventory, node.group
        if inventory.mode.forced_only:
            return inventory.mode.degraded or inventory.mode.message
        if node.is_in_shifted_zone:
            return _SHIFTED
        hold = group.cloud.shrink_hold or why_group_cannot_grow(group)
        return node.why_it_must_stay or (hold and f"{group.id}: {hold}") or inventory.why_unhealthy

    def of_pods(
        self, node: NodeInfo, *, for_sleep: bool = False, with_budgets: bool = True
    ) -> list[Reason]:
        """Returns the first blocker of each pod.

        In sleep, a passive pod blocks only to save data.
        """
        reasons: list[Reason] = []
        moving = []
        for pod in node.work(self._now):
            if pod.deleted_at is not None and (for_sleep or node.drain):
                continue
            if for_sleep and is_passive(pod, self._settings):
                reasons += self._of_passive_pod(pod)
                continue
            moving.append(pod)
            reason = next(self.of_pod(pod), None)
            if not reason and with_budgets and not must_complete(pod):
                reason = self.of_budgets(pod)
            reasons += [reason] if reason else []
        if reasons or node.drain:
            return reasons
        return list(filter(None, (self.why_it_returns(pod, node) for pod in moving)))

    def of_budgets(self, pod: Pod) -> Reason | None:
        with_successor = surges(pod, self._settings)
        return self._inventory.budgets.why_refused(pod, with_successor=with_successor)

    def why_it_returns(self, pod: Pod, node: NodeInfo) -> Reason | None:
        """Says whether the pod's replacement would be scheduled back onto the draining node."""
        if would_return(pod, node) and not (is_safe_to_evict(pod) or must_complete(pod)):
            why = f"{pod.key} tolerates a drain's taints, and would come back"
            return Reason(ReasonCode.WOULD_RETURN, why)
        return None

    def of_pod(self, pod: Pod) -> Iterator[Reason]:
        """Yields each reason why the pod may not be evicted, apart from its budgets."""
        settings = self._settings
        is_evictable = is_safe_to_evict(pod) or is_safe_on_completion(pod)
        if protection := pod_protection(pod):
            yield Reason(ReasonCode.NOT_SAFE_TO_EVICT, f"{pod.key} has {protection}")
        if pod.owner is None and not is_evictable:
            yield _no_controller(pod)
        if is_expendable(pod, settings):
            # Any preemption would take its emptyDir volumes too.
            yield from self._of_data(pod, has_scratch=True)
            return
        node = self._inventory.by_name.get(pod.node_name or "")
        if node and (why := node.kept_by_claims.get(pod.uid)) and not is_safe_on_completion(pod):
            yield Reason(ReasonCode.RESOURCE_CLAIMS, why)
        refused = self._inventory.state.unscheduled
        if refused and (record := refused.get(refusal_key(pod))) and record.trial_at:
            why = f"the scheduler recently refused a pod like {pod.key} where it seemed to fit"
            yield Reason(ReasonCode.NO_PLACE, why)
        if reason := self._controller_blocker(pod) or self._surges.why_declined(pod):
            yield reason
        if is_evictable:
            return
        if (
            pod.owner
            and settings.skip_nodes_with_custom_controller_pods
            and pod.owner.kind not in _BUILT_IN
        ):
            yield Reason(ReasonCode.CUSTOM_CONTROLLER, f"{pod.key} belongs to a {pod.owner.kind}")
        is_system = settings.skip_nodes_with_system_pods and pod.shape.namespace == "kube-system"
        is_unbudgeted = is_system and not self._inventory.budgets.covering(pod)
        timeout = settings.blocking_system_pod_distruption_timeout
        if is_unbudgeted and self._now - pod.created_at <= timeout:
            why = (
                f"{pod.key} has no PodDisruptionBudget and is under {format_duration(timeout)} old"
            )
            yield Reason(ReasonCode.SYSTEM_POD, why)
        yield from self._of_data(pod, has_scratch=is_unbudgeted and is_deployments(pod))

    def _of_passive_pod(self, pod: Pod) -> Iterator[Reason]:
        if not is_safe_to_evict(pod):
            yield from [] if pod.owner else [_no_controller(pod)]
            yield from self._of_data(pod, has_scratch=is_deployments(pod))

    def _of_data(self, pod: Pod, *, has_scratch: bool) -> Iterator[Reason]:
        if why := why_data_is_lost(pod, self._settings, has_scratch=has_scratch):
            yield Reason(ReasonCode.LOCAL_STORAGE, why)

    def _controller_blocker(self, pod: Pod) -> Reason | None:
        owner, settings = pod.owner, self._settings
        if not (
            owner and owner.kind in _BUILT_IN and settings.skip_nodes_with_custom_controller_pods
        ):
            return None
        replicas = self._inventory.cluster.controllers.get(owner.uid)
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


def would_return(pod: Pod, node: NodeInfo) -> bool:
    if not (node.group and node.obj.ready and pod.owner and pod.shape.tolerations):
        return False
    is_cordoned = node.group.settings.cordon_node_before_terminating or node.obj.cordoned
    taint = Taint(keys.DELETION_TAINT, str(int(node.group.now)))
    return tolerates(pod, taint, *[Taint(keys.CORDON_TAINT)] * is_cordoned)


def unfinished_pods(node: NodeInfo, now: float) -> list[Reason]:
    """Returns the pods that must finish. They let a node's timer run, but not its drain start."""
    pods = filter(must_complete, node.work(now))
    return [Reason(ReasonCode.WAITS_FOR_COMPLETION, why_it_must_complete(pod)) for pod in pods]


def _no_controller(pod: Pod) -> Reason:
    return Reason(ReasonCode.NO_CONTROLLER, f"{pod.key} has no controller to replace it")

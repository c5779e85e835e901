"""Sorts the pods that need a node into those that fit a ready one, and those to scale up for."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property, partial

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import request_consumed_by
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, mask_of
from nodetide.planning.capacity.platforms import restricted
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import (
    is_expendable,
    is_overdue,
    is_passive,
    needs_node,
    replacement_of,
    scale_up_delay,
)
from nodetide.planning.provisioning.gangs.owners import incomplete_jobs
from nodetide.planning.provisioning.sources.refused_pods import RefusedPods
from nodetide.planning.provisioning.sources.requests.triage import is_booking_over

_NO_SCHEDULER_SECONDS = 300
"""A pod that no scheduler has looked at by then may have none, and reserves no capacity."""
_FARGATE = "fargate-scheduler"
FOR_VOLUMES = ("persistentvolumeclaims", "persistentvolumes", "storageclasses")


class PodQueue:
    """The pending and displaced pods, placed on ready nodes in the scheduler's order."""

    def __init__(self, capacity: Capacity, idleness: Idleness, plan: PlanBuilder) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        self._settings, self._now = capacity.inventory.settings, capacity.inventory.now
        self.batches: list[list[Pod]] = []
        """The pods that fit no ready node, and that nodes may be added for."""
        self.without_node: set[str] = set()
        """The uids of all pods that may need a node, and fit no ready one."""
        self.pending: dict[str, Pod] = {}
        """By uid, the unschedulable pods that a node would help."""
        self.displaced: set[str] = set()
        """While a group is paused, the uids of the pods that the cloud displaces."""
        self.ignored = 0
        """How many other pods are unschedulable."""
        self.consumers: list[tuple[Pod, str]] = []
        """The pods that get nodes only through a ProvisioningRequest, each with its key."""
        self.refusals = RefusedPods(capacity.inventory)
        self._deferred: list[Pod] = []
        self._nominated: list[tuple[Pod, NodeInfo]] = []
        for pod in sorted(self._inventory.unbound, key=lambda pod: pod.key):
            if pod.deleted_at is None and pod.scheduling != "SchedulingGated":
                self._sort(pod)
        self._place()
        if not idleness.scales_up_for_passive_pods:
            why = "it is passive, so it waits until other work or `nodetide wake` wakes the cluster"
            passive = partial(is_passive, settings=self._settings)
            for pod in self.drop(passive, ReasonCode.PASSIVE, why):
                self.pending.pop(pod.uid, None)
        unread = self._inventory.cluster.unread
        if fault := next(filter(None, map(unread.get, FOR_VOLUMES)), None):
            why = f"its volumes cannot be simulated: {fault}"
            self.drop(lambda pod: bool(pod.claims), ReasonCode.DEGRADED, why)
        if jobs := incomplete_jobs(self.batches, self._inventory.cluster, self._now):
            why = "its Job is still creating the pods with which it must share a topology domain"
            self.drop(lambda p: bool(p.owner and p.owner.uid in jobs), ReasonCode.TOO_NEW, why)
            plan.pass_again_at(min(jobs.values()))

    def drop(self, chosen: Callable[[Pod], bool], code: ReasonCode, why: str) -> list[Pod]:
        """Takes the chosen pods out of the queue, so that no node is added for them."""
        dropped = [pod for pods in self.batches for pod in pods if chosen(pod)]
        self._plan.explain_pods(dropped, code, why)
        self.batches = [
            kept for pods in self.batches if (kept := [p for p in pods if not chosen(p)])
        ]
        return dropped

    def place_on(self, node: NodeInfo) -> None:
        """Places queued pods on a node whose drain has just been cancelled."""
        here = mask_of(self._capacity.simulation, [node.index])
        for pods in self.batches:
            placed = pods[: len(self._capacity.place(pods, here))]
            why = f"it fits on {node.name}, whose drain is cancelled"
            self._plan.explain_pods(placed, ReasonCode.FITS, why)
            self.without_node.difference_update(pod.uid for pod in placed)
            del pods[: len(placed)]
        self.batches = list(filter(None, self.batches))

    def _sort(self, pod: Pod) -> None:
        settings, node = self._settings, self._inventory.by_name.get(pod.nominated_node or "")
        is_bypassed = pod.shape.scheduler_name in settings.bypassed_scheduler_names
        is_refused = pod.unschedulable or (is_bypassed and not pod.scheduling)
        if reason := _why_no_node_is_added(pod, self._inventory):
            self._plan.explain_pods([pod] * is_refused, reason.code, reason.message)
            self.ignored += is_refused
        elif node and node.status == "ready":
            self._nominated.append((pod, node))
            self.pending[pod.uid] = pod
        elif not is_refused:
            if self._now - pod.created_at <= _NO_SCHEDULER_SECONDS or self._awaits_its_volume(pod):
                self._deferred.append(pod)
        elif self._is_consumer(pod) or self._is_too_new(pod):
            self._deferred.append(pod)
            self.ignored += 1
        else:
            self.pending[pod.uid] = pod

    def _place(self) -> None:
        """Places the pods on ready nodes. Deferred pods reserve capacity, but cause no scale-up."""
        capacity, deferred = self._capacity, {pod.uid for pod in self._deferred}
        nominated = sorted(self._nominated, key=lambda each: each[0].shape.priority)
        pods = self.pending.keys() - {pod.uid for pod, _ in nominated}
        wanting = [pod for pod in self.pending.values() if pod.uid in pods] + list(
            self._displaced()
        )
        for batch in capacity.simulation.batches(wanting + self._deferred):
            # A nomination holds capacity only against pods of the same priority or a lower one.
            while nominated and nominated[-1][0].shape.priority >= batch[0].shape.priority:
                self._place_nominated(*nominated.pop())
            self._place_batch(batch, deferred)
        for each in reversed(nominated):
            self._place_nominated(*each)

    def _place_batch(self, batch: Sequence[Pod], deferred: Container[str] = ()) -> None:
        nodes = self._capacity.place(batch)
        placed = [(p, n) for p, n in zip(batch, nodes, strict=False) if p.uid not in deferred]
        for pod, node in placed:
            self._plan.explain_pods([pod], ReasonCode.FITS, f"it fits on {node.name}")
        if refused := [pod for pod, _ in placed if pod.unschedulable]:
            self.refusals.note_fit(refused)
        if left := [pod for pod in batch[len(nodes) :] if pod.uid not in deferred]:
            self.batches.append(left)
            self.without_node.update(pod.uid for pod in left)

    def _place_nominated(self, pod: Pod, node: NodeInfo) -> None:
        capacity, priority = self._capacity, pod.shape.priority
        lower = [each for each in node.pods if each.shape.priority < priority]
        is_stuck = any(is_overdue(each, self._now) for each in lower)
        is_taken = any(
            each.shape.priority > priority for each in capacity.expected.get(node.index, ())
        )
        if (is_stuck or is_taken) and not capacity.simulation.feasible(pod)[node.index]:
            self._place_batch([pod])
            return
        capacity.simulation.bind(pod, node.index)
        capacity.expect(pod, node.index)
        why = f"the scheduler has nominated {node.name} for it"
        self._plan.explain_pods([pod], ReasonCode.NOMINATED, why)

    def _displaced(self) -> Iterator[Pod]:
        """Yields the replacements that controllers will create for pods under a forced drain."""
        capacity, settings = self._capacity, self._settings
        for node in (each for each in self._inventory.nodes if each.status in ("forced", "gone")):
            survives, may_wait = node.survives, node.forced and not node.forced.is_urgent
            for pod in node.pods:
                stays = pod.uid in capacity.moving_last or (
                    survives and node.why_pod_must_stay(pod)
                )
                is_served = pod.owner and not _why_no_node_is_added(pod, self._inventory)
                if is_served and needs_node(pod, settings) and not stays:
                    labels = capacity.platforms.required(pod) if may_wait else {}
                    yield (
                        restricted([replacement_of(pod)], labels)[0]
                        if labels
                        else replacement_of(pod)
                    )

    def _awaits_its_volume(self, pod: Pod) -> bool:
        """Whether the scheduler has chosen the pod's node, and waits for a volume there."""
        claims = self._inventory.cluster.storage.claims
        own = (claims.get(f"{pod.shape.namespace}/{name}") for name in pod.claims)
        return any(each and each.selected_node and not each.bound for each in own)

    def _is_consumer(self, pod: Pod) -> bool:
        key = self._settings.enable_provisioning_requests and request_consumed_by(pod)
        if key and key not in self._bookings_over:
            self.consumers.append((pod, key))
            return True
        return False

    @cached_property
    def _bookings_over(self) -> set[str]:
        requests = self._inventory.cluster.requests
        return {each.key for each in requests if is_booking_over(each, self._settings, self._now)}

    def _is_too_new(self, pod: Pod) -> bool:
        try:
            delay = scale_up_delay(pod, self._settings)
        except ValueError as error:
            self._plan.warn(f"pod {pod.key}: {keys.SCALE_UP_DELAY} is skipped: {error}")
            delay = self._settings.new_pod_scale_up_delay
        if delay <= 0 or self._now - pod.created_at > delay:
            return False
        why = f"it is younger than its scale-up delay of {format_duration(delay)}"
        self._plan.explain_pods([pod], ReasonCode.TOO_NEW, why)
        self._plan.pass_again_at(pod.created_at + delay + 0.1)
        return True


def _why_no_node_is_added(pod: Pod, inventory: Inventory) -> Reason | None:
    settings = inventory.settings
    allowed, scheduler = settings.allowed_scheduler_names, pod.shape.scheduler_name
    if allowed and scheduler not in allowed:
        return Reason(
            ReasonCode.OTHER_SCHEDULER, f"{scheduler} is not in --allowed-scheduler-names"
        )
    if scheduler == _FARGATE:
        return Reason(ReasonCode.OTHER_SCHEDULER, f"{scheduler} gives it a node of its own")
    if pod.is_daemon:
        return Reason(
            ReasonCode.DAEMON_POD, "a DaemonSet's pod belongs to one node; no new node helps it"
        )
    if is_expendable(pod, settings):
        cutoff = settings.expendable_pods_priority_cutoff
        return Reason(
            ReasonCode.EXPENDABLE, f"its priority {pod.shape.priority} is below the cutoff {cutoff}"
        )
    if why := inventory.resource_claims.why_unsimulated(pod):
        return Reason(ReasonCode.RESOURCE_CLAIMS, f"no node is added for it: {why}")
    return None

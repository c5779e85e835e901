"""Checks every voluntary drain again in each pass, and cancels those that are no longer safe."""

from collections.abc import Mapping, Sequence

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.nodes import Node
from nodetide.model.plan import MarkNode
from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.checks.blockers import Blockers
from nodetide.planning.disruption.checks.disruption_budget import REPLACEMENT_START_SECONDS
from nodetide.planning.disruption.checks.rescheduling import Apartness, Rescheduling
from nodetide.planning.disruption.checks.timers import Timers
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.drain.passive_pods import work_to_evict
from nodetide.planning.disruption.replacement.rollouts import REASONS, Rollout
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import DrainRecord, own_drain, recorded_drain
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import needs_node, surges
from nodetide.planning.inventory.protections import must_complete, why_it_must_complete
from nodetide.planning.inventory.workloads import workload_of
from nodetide.planning.provisioning.sources.pending_pods import PodQueue


def cancel_own_drains(nodes: Sequence[Node], why: str) -> list[MarkNode]:
    """Cancels the voluntary drains for a handover, except those that are already terminating."""
    return [
        MarkNode(node.name, "cancel-drain", drain.undo(node), why)
        for node in sorted(nodes, key=lambda node: node.name)
        if (drain := recorded_drain(node)) and not (own_drain(node) and drain.step == "terminating")
    ]


def are_drains_frozen(inventory: Inventory) -> bool:
    """Whether voluntary drains stay as they are, unless a pending pod needs the node."""
    return inventory.mode.kind == "paused" or bool(inventory.cluster.unread)


class DrainReview:
    """Decides for each voluntary drain whether it goes on."""

    def __init__(
        self,
        capacity: Capacity,
        drainer: Drainer,
        timers: Timers,
        idleness: Idleness,
        plan: PlanBuilder,
    ) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        self._drainer, self._timers, self._idleness = drainer, timers, idleness
        self._blockers, self._now = Blockers(capacity.inventory), capacity.inventory.now

    def run(self, queue: PodQueue) -> None:
        """Reserves capacity for the drains that go on, and gives pending pods the other nodes."""
        inventory, is_frozen = self._inventory, are_drains_frozen(self._inventory)
        draining = inventory.draining()
        for node in inventory.nodes:
            is_in_service = not node.is_leaving and node.status != "ignored"
            if is_in_service and keys.DRAIN in node.obj.annotations:
                self._clear_leftover(node)
        if not draining:
            return
        minimums = Minimums(inventory, staying=set(draining))
        for node in draining:
            why = inventory.why_unhealthy or (
                None if is_frozen else self._why_cancel(node, minimums)
            )
            if not (why := why or self._why_capacity_is_short(node, queue, is_frozen=is_frozen)):
                minimums.take(node)
                continue
            self._cancel(node, why)
            if node.obj.ready:
                queue.place_on(node)

    def yield_to_bookings(self) -> None:
        """Cancels the drains whose nodes a ProvisioningRequest or a CapacityBuffer needs."""
        for index, request in self._capacity.booked.items():
            if (node := self._inventory.nodes[index]).status == "draining":
                self._note_wasted_evictions(node)
                self._cancel(node, f"ProvisioningRequest {request} needs its capacity")
        for index in self._capacity.kept_for_buffers:
            self._note_wasted_evictions(node := self._inventory.nodes[index])
            self._cancel(node, "a CapacityBuffer needs its capacity")

    def restore_released_pods(self) -> None:
        """Returns released pods to their ReplicaSets. Call it after all cancellations."""
        mode, is_frozen = self._inventory.mode, are_drains_frozen(self._inventory)
        why = f"drains are on hold ({mode.message or mode.degraded})" if is_frozen else None
        for action in self._drainer.surges.restorations(why):
            self._plan.add(action)

    def rollout_allows(self, node: NodeInfo, rollouts: Mapping[NodeGroup, Rollout]) -> bool:
        """Whether the drain may take its next step. If not, it is cancelled or made to wait.

        Only this keeps a drain for drift or age from moving pods to a bad image.
        """
        drain, group = node.drain, node.group
        assert drain and group and node.instance
        if drain.reason not in REASONS or drain.step == "terminating" or group.cloud.problem:
            return True
        rollout, unknown = rollouts.get(group), node.instance.drift_unknown
        is_old = rollout is not None and node in rollout.old
        if not is_old and unknown and group.settings.replace_drifted:
            if self._now - drain.step_at > group.settings.max_node_startup_time:
                self._cancel(node, f"its drift cannot be read: {unknown}")
            else:
                self._drainer.wait(node, f"it waits until its drift can be read again: {unknown}")
        elif not is_old and rollout and rollout.stopped:
            return True  # It is the new node that failed.
        elif not (rollout and is_old):
            self._cancel(node, "it is no longer to be replaced for drift or age")
        elif why := rollout.why_drain_is_undone(node):
            self._cancel(node, why)
        elif why := rollout.why_drain_waits(node):
            self._drainer.wait(node, why)
        else:
            if rollout.new and not rollout.is_proven:
                self._drainer.on_trial.add(node)
            return True
        return False

    def _cancel(self, node: NodeInfo, why: str) -> None:
        self._drainer.cancel(node, why)
        self._capacity.restore(node)

    def _clear_leftover(self, node: NodeInfo) -> None:
        drain = recorded_drain(node.obj)
        if drain is None:
            self._plan.warn(f"node {node.name}: {keys.DRAIN} is malformed")
        if drain or node.group:
            self._drainer.cancel(
                node, "its taint was removed" if node.group else "its group is no longer managed"
            )

    def _why_cancel(self, node: NodeInfo, minimums: Minimums) -> str | None:
        """Says what has made the drain unsafe or pointless since it started."""
        assert node.drain
        drain = node.drain
        reason = next(self._blockers.of_any_drain(node), None) or minimums.why_needed(node)
        if reason and reason.code != ReasonCode.ZONE_BALANCE:
            return reason.message
        if drain.for_sleep and drain.step != "terminating" and (why := self._idleness.why_awake):
            return f"the cluster stays awake, as {why}"
        work = work_to_evict(node, self._now, for_sleep=drain.for_sleep)
        running = [pod for pod in work if pod.deleted_at is None]
        if running and (drain.was_empty or drain.step in ("emptied", "terminating")):
            self._note_wasted_evictions(node)
            return f"{running[0].key} has arrived on it"
        seen_at = drain.started_at + max(self._inventory.settings.node_delete_delay_after_taint, 0)
        if late := next((pod for pod in running if pod.created_at > seen_at), None):
            # Evicting it would bring the next one, for ever.
            self._timers.note_failure(node)
            return f"{late.key} has arrived on it in spite of the taint"
        if unfinished := next(filter(must_complete, running), None):
            return why_it_must_complete(unfinished)
        if why := self._drainer.surges.why_timed_out(running):
            self._timers.note_failure(node)
            return why
        blockers = self._blockers.of_pods(
            node, for_sleep=drain.for_sleep, with_budgets=drain.step == "tainted"
        )
        return blockers[0].message if blockers else self._why_stuck(node, drain)

    def _why_stuck(self, node: NodeInfo, drain: DrainRecord) -> str | None:
        """Says that the drain has made no progress for --max-pod-eviction-time."""
        assert node.group
        timeout, waited = self._inventory.settings.max_pod_eviction_time, self._now - drain.step_at
        if waited <= timeout:
            return None
        work = self._drainer.work(node)
        is_unchanged = drain.step == "evicting" and 0 < len(work) == drain.pods_left
        is_waiting = any(p.deleted_at or self._drainer.surges.is_held(p, node) for p in work)
        if not is_unchanged or drain.pods_stopping or is_waiting:
            return node.group.cloud.problem
        timeout += REPLACEMENT_START_SECONDS * self._is_being_replaced(work, drain)
        if waited <= timeout:
            return None
        self._timers.note_failure(node)
        first = [pod for pod in work if surges(pod, self._inventory.settings)]
        if first and not (drain.for_sleep or any(pod.released for pod in first)):
            return f"{first[0].key} was not released within {format_duration(timeout)}"
        refusal = next(filter(None, map(self._inventory.budgets.why_refused, work)), None)
        cause = f": {refusal.message}" if refusal else ""
        return f"no pod could be evicted for {format_duration(timeout)}{cause}"

    def _is_being_replaced(self, staying: Sequence[Pod], drain: DrainRecord) -> bool:
        """Whether a replacement that the drain caused will allow their eviction once Ready."""
        covering, workloads = self._inventory.budgets.covering, set(map(workload_of, staying))
        budgets = {budget for pod in staying for budget in covering(pod)}
        pods = (pod for node in self._inventory.nodes for pod in node.pods)
        new = (pod for pod in pods if pod.created_at >= drain.started_at)
        return any(
            workload_of(pod) in workloads or not budgets.isdisjoint(covering(pod)) for pod in new
        )

    def _note_wasted_evictions(self, node: NodeInfo) -> None:
        if node.drain and node.drain.step != "tainted" and not node.drain.was_empty:
            self._timers.note_failure(node)

    def _why_capacity_is_short(
        self, node: NodeInfo, queue: PodQueue, *, is_frozen: bool
    ) -> str | None:
        why = self._why_wanted(node, queue) or (None if is_frozen else self._reserve_capacity(node))
        if why:
            self._note_wasted_evictions(node)
        return why

    def _why_wanted(self, node: NodeInfo, queue: PodQueue) -> str | None:
        if node.is_terminated_by_us or not (node.obj.ready and queue.batches):
            return None
        simulation = self._capacity.simulation
        simulation.restore(node.index)
        taker = next(
            (pod for pod, *_ in queue.batches if simulation.feasible(pod)[node.index]), None
        )
        self._capacity.remove(node)
        return f"{taker.key} is pending, and fits on it" if taker else None

    def _has_moved_replicas(self, node: NodeInfo, drain: DrainRecord) -> bool:
        """Whether a replica of a remaining pod that prefers to run apart has already moved."""
        inventory = self._inventory
        staying = (pod for pod in node.pods if needs_node(pod, inventory.settings))
        return drain.step != "tainted" and any(
            each.created_at >= drain.started_at or (each.deleted_at and each.node_name == node.name)
            for pod in staying
            if pod.shape.apart.rules
            for each in inventory.workloads.replicas_of(pod)
        )

    def _reserve_capacity(self, node: NodeInfo) -> str | None:
        assert node.drain
        if node.drain.for_sleep or not node.work(self._now):
            return None
        capacity, rescheduling = self._capacity, Rescheduling(self._capacity)
        apart: Apartness = "ignored"
        if node.drain.reason == "cheaper":
            apart = "scored" if self._has_moved_replicas(node, node.drain) else "kept"
        if reason := rescheduling.move_pods(node, apart=apart):
            return reason.message
        for index, pods in rescheduling.capacity.expected.items():
            for pod in pods[len(capacity.expected.get(index, ())) :]:
                capacity.simulation.bind(pod, index)
        capacity.expected = rescheduling.capacity.expected
        return None

"""Looks again at every drain under way, and undoes those that should not go on."""

from collections.abc import Sequence

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.nodes import Node
from nodetide.model.plan import MarkNode
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, mask_of
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.blockers import Blockers, work_of
from nodetide.planning.disruption.evictions import is_replaced_once_gone
from nodetide.planning.disruption.methods.underutilized import why_off_limits
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.annotations import (
    DrainRecord,
    own_drain,
    recorded_drain,
    undo_drain,
)
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.protections import must_complete, why_it_must_complete
from nodetide.planning.provisioning.sources.pods import unbound_twin
from nodetide.planning.sleep.last_step import LastStep
from nodetide.settings import Settings

_REPLACEMENT_START_SECONDS = 600
"""As long as a Deployment, by default, gives a rollout to make progress."""


def cancellation(node: Node, drain: DrainRecord | None, why: str) -> MarkNode:
    return MarkNode(node.name, "cancel-drain", undo_drain(node, drain), why)


def cancel_own_drains(nodes: Sequence[Node], why: str) -> list[MarkNode]:
    """For handing the cluster over: a drain that has reached its termination is left to end."""
    return [
        cancellation(node, drain, why)
        for node in sorted(nodes, key=lambda node: node.name)
        if (drain := recorded_drain(node)) and not (own_drain(node) and drain.step == "terminating")
    ]


class Review:
    def __init__(
        self,
        stage: Capacity,
        rules: Blockers,
        timers: Timers,
        last_step: LastStep,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._stage, self._rules, self._timers = stage, rules, timers
        self._last_step, self._settings, self._ledger = last_step, settings, ledger

    def run(
        self, census: Inventory, waiting: list[list[Pod]], halt: str | None, *, frozen: bool
    ) -> list[NodeInfo]:
        """Returns the drains that go on. Pods that get a node back are taken out of `waiting`.

        Drains that are `frozen` stay as they are, unless a waiting pod needs the node.
        """
        floors, going_on = Minimums(census, self._settings), []
        for host in census.hosts:
            if host.status != "draining":
                self._clear_leftovers(host)
            elif why := halt or (None if frozen else self._why_cancel(host, floors)):
                self._cancel(host, why, waiting)
            elif why := self._why_wanted(host, waiting) or (
                None if frozen else self._reserve_room(host)
            ):
                self._note_vain_evictions(host)
                self._cancel(host, why, waiting)
            else:
                floors.take(host)
                going_on.append(host)
        return going_on

    def yield_to_bookings(self, draining: Sequence[NodeInfo]) -> list[NodeInfo]:
        """Undoes the drains of the nodes that requests have taken back, and returns the others."""
        holders = self._stage.bookings.holders if self._stage.bookings else {}
        for host in draining:
            if holder := holders.get(host.index):
                self._note_vain_evictions(host)
                self._cancel(host, f"ProvisioningRequest {holder} needs its room", [])
        return [host for host in draining if host.index not in holders]

    def _clear_leftovers(self, host: NodeInfo) -> None:
        if host.status in ("doomed", "gone", "apart") or keys.DRAIN not in host.node.annotations:
            return
        drain = recorded_drain(host.node)
        if drain is None:
            self._ledger.warnings.append(f"node {host.name}: {keys.DRAIN} is malformed")
        if drain or host.roster:
            why = "its taint was removed" if host.roster else "its group is no longer managed"
            self._ledger.actions.append(cancellation(host.node, drain, why))
            self._ledger.explain_node(host, Reason(ReasonCode.DRAIN_CANCELLED, why))

    def _why_cancel(self, host: NodeInfo, floors: Minimums) -> str | None:
        assert host.drain and host.roster
        drain, now = host.drain, self._ledger.now
        reason = why_off_limits(host, self._settings) or floors.why_needed(host)
        if reason and reason.code != ReasonCode.ZONE_BALANCE:
            return reason.message
        if drain.for_sleep and drain.step != "terminating" and (why := self._last_step.why_awake):
            return f"the cluster stays awake, as {why}"
        work = self._last_step.work_on(host) if drain.for_sleep else work_of(host, now)
        staying = sorted((pod for pod in work if pod.deleted_at is None), key=lambda pod: pod.key)
        if staying and (drain.was_empty or drain.step in ("emptied", "terminating")):
            self._note_vain_evictions(host)
            return f"{staying[0].key} has arrived on it"
        if newcomers := [pod for pod in staying if self._came_after_the_taint(pod, drain)]:
            # Evicting it would bring the next one, for ever.
            self._timers.note_failure(host)
            return f"{newcomers[0].key} has arrived on it in spite of the taint"
        if unfinished := [pod for pod in staying if must_complete(pod)]:
            return why_it_must_complete(unfinished[0])
        if drain.for_sleep:
            blockers = self._last_step.blockers(host)
        else:
            blockers = self._rules.blockers(staying, with_budgets=drain.step == "tainted")
        if blockers:
            return blockers[0].message

        patience = self._settings.max_pod_eviction_time
        if now - drain.step_at <= patience:
            return None
        stuck = drain.step == "evicting" and len(staying) == len(work) == drain.pods_left > 0
        if stuck:
            if self._is_being_replaced(staying, drain):
                patience += _REPLACEMENT_START_SECONDS
            if now - drain.step_at <= patience:
                return None
            self._timers.note_failure(host)
            refusal = self._rules.blockers(staying)
            cause = f": {refusal[0].message}" if refusal else ""
            return f"no pod could be evicted for {format_duration(patience)}{cause}"
        return host.roster.group.problem

    def _is_being_replaced(self, staying: Sequence[Pod], drain: DrainRecord) -> bool:
        """Whether a pod that the drain brought about will free their budget once it is ready."""
        covering = self._rules.budgets.covering
        budgets = {budget for pod in staying for budget in covering(pod)}
        began_at = float(drain.taint) if drain.taint.isdecimal() else drain.step_at
        return any(
            pod.created_at >= began_at and not budgets.isdisjoint(covering(pod))
            for host in self._stage.hosts
            for pod in host.pods
        )

    def _note_vain_evictions(self, host: NodeInfo) -> None:
        assert host.drain
        if host.drain.step != "tainted" and not host.drain.was_empty:
            self._timers.note_failure(host)

    def _came_after_the_taint(self, pod: Pod, drain: DrainRecord) -> bool:
        delay = max(self._settings.node_delete_delay_after_taint, 0)
        return drain.taint.isdecimal() and pod.created_at > float(drain.taint) + delay

    def _why_wanted(self, host: NodeInfo, waiting: list[list[Pod]]) -> str | None:
        assert host.drain
        if host.drain.step == "terminating" or not host.node.ready or not any(waiting):
            return None
        simulation = self._stage.simulation
        simulation.restore(host.index)
        takers = (pods[0] for pods in waiting if pods and simulation.feasible(pods[0])[host.index])
        taker = next(takers, None)
        simulation.remove(host.index)
        return f"{taker.key} is waiting, and fits on it" if taker else None

    def _reserve_room(self, host: NodeInfo) -> str | None:
        """Holds room for the pods that have yet to move, or says which has none."""
        assert host.drain
        if host.drain.for_sleep or not work_of(host, self._ledger.now):
            return None
        moves = Rescheduling(self._stage, self._settings)
        returning = [
            unbound_twin(pod)
            for pod in host.pods
            if pod.deleted_at is not None and is_replaced_once_gone(pod)
        ]
        # Before the trial, whose placements would make these pods' claims look taken.
        batches = list(moves.arrivals(moves.movers(host) + returning))
        if homeless := moves.remove(host):
            return f"{homeless.key} no longer fits on another node"
        for batch in batches:
            self._stage.settle(batch)
        return None

    def _cancel(self, host: NodeInfo, why: str, waiting: list[list[Pod]]) -> None:
        self._ledger.actions.append(cancellation(host.node, host.drain, why))
        self._ledger.explain_node(host, Reason(ReasonCode.DRAIN_CANCELLED, why))
        self._stage.take_back(host)
        if not host.node.ready:
            self._stage.simulation.close(host.index)
            return
        here = mask_of(self._stage.simulation, [host.index])
        for pods in waiting:
            settled = len(self._stage.settle(pods, here)) if pods else 0
            message = f"it fits on {host.name}, whose drain is cancelled"
            self._ledger.explain_pods(pods[:settled], ReasonCode.FITS, message)
            del pods[:settled]

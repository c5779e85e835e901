"""Runs every node removal through the same steps.

A method proposes a node. The controller checks its blockers, then the budget, and then moves its
pods in the simulation. The node is then tainted, drained and terminated, one step in each pass.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from msgspec.structs import replace

from nodetide.model.notices import Notice
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.candidates import Candidate, Context, ForcedCandidate
from nodetide.planning.disruption.checks.blockers import Blockers, unfinished_pods
from nodetide.planning.disruption.checks.disruption_budget import (
    DisruptionBudget,
    has_forced_slot,
    without_last_replicas,
)
from nodetide.planning.disruption.checks.rescheduling import Apartness, Rescheduling
from nodetide.planning.disruption.checks.timers import Timers
from nodetide.planning.disruption.drain.cancellation import are_drains_frozen
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.drain.termination import Terminations
from nodetide.planning.disruption.methods import (
    consolidation,
    interruption,
    maintenance,
    outdated,
    rebalance,
    repair,
    sleep,
    underutilized,
)
from nodetide.planning.disruption.replacement.rollouts import (
    REASONS,
    Rollout,
    find_rollouts,
    nodes_that_fail,
)
from nodetide.planning.disruption.soft_taints import update_soft_taints
from nodetide.planning.groups.hooks import due_answers
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import ForcedRecord
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.protections import unreadable_protections
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.pending_pods import PodQueue

FORCED = (interruption.propose, rebalance.propose, repair.propose, maintenance.propose)
WITHDRAWALS = (interruption.why_withdrawn, maintenance.why_withdrawn, rebalance.why_withdrawn)
VOLUNTARY = (
    sleep.propose,
    consolidation.advance,
    outdated.propose,
    underutilized.propose,
    consolidation.propose,
)
"""Each method sees only the nodes that those before it have not claimed."""


class Controller:
    def __init__(self, inventory: Inventory, plan: PlanBuilder) -> None:
        self._inventory, self._plan, self._now = inventory, plan, inventory.now
        self.blockers, self.timers = Blockers(inventory), Timers(inventory)
        self.drainer = Drainer(inventory, plan)
        self.rollouts: dict[NodeGroup, Rollout] = {}

    def withdraw_forced(self) -> None:
        """Cancels the drains whose cause has passed, or whose node has returned to service."""
        repairs = repair.Repairs(self._inventory)
        for node in (each for each in self._inventory.nodes if each.disruption):
            if why := interruption.why_back_in_service(node):
                self.drainer.cancel(node, why, may_be_proposed=True)
                if not node.obj.ready:
                    node.status, node.why = "starting", why
            elif node.status == "forced" and node.group:
                causes = (why_withdrawn(node, self._plan) for why_withdrawn in WITHDRAWALS)
                cause = next(filter(None, causes), None) or repairs.why_withdrawn(node)
                if cause := cause or _why_pause_undoes(node):
                    self.drainer.cancel(node, cause)

    def start_forced(self, notices: Sequence[Notice] | None = None) -> None:
        """With `notices` it runs without the Lease, and so leaves alone what needs the budget."""
        inventory, holds_lease = self._inventory, notices is None
        only_hooks = not (holds_lease or inventory.mode.takes_lease)
        has_slot = holds_lease and has_forced_slot(inventory, lambda each: each.at)
        budget = cache(partial(DisruptionBudget, inventory))
        for method in FORCED:
            for candidate in method(inventory, notices or (), self._plan):
                node, record = candidate.node, self._record_of(candidate)
                is_ours = not only_hooks or record.cause == "terminate-hook"
                is_ours &= holds_lease or not record.is_repair
                if not is_ours or (node.is_terminated_by_us and not node.work(self._now)):
                    continue
                if node.forced or record.is_unavoidable(self._now):
                    self.drainer.force(node, record)
                elif record.is_repair and (hold := _why_repair_waits(node, budget())):
                    self._plan.explain_node(node, hold, is_note=True)
                # A notice is seen only once, so its node is marked now, and takes its turn later.
                elif candidate.notice or record.cause == "unresponsive" or has_slot:
                    if not (why := None if record.is_dead else self.blockers.of_replacing(node)):
                        self.drainer.force(node, record)
                        if record.is_repair:
                            budget().reserve(node, "repair")
                        has_slot = has_slot and has_forced_slot(inventory, lambda each: each.at)
                    elif candidate.notice:
                        self._plan.warn(f"node {node.name}: {candidate.notice} is skipped: {why}")
                    elif record.fault:
                        self._note_waiting(node, record, why)
                elif record.fault:
                    self._note_waiting(node, record, "--max-drain-parallelism is reached")

    def _note_waiting(self, node: NodeInfo, record: ForcedRecord, why: str) -> None:
        reason = Reason(ReasonCode.REPAIR, f"its repair for {record.fault} waits: {why}")
        self._plan.explain_node(node, reason, is_note=True)

    def advance(self, capacity: Capacity, queue: PodQueue, provisioner: Provisioner) -> None:
        """Takes every drain that is under way one step further."""
        inventory, drainer, mode = self._inventory, self.drainer, self._inventory.mode
        terminations = Terminations(inventory, drainer, self._plan)
        for node in inventory.nodes:
            if inventory.world.terminated:
                terminations.free_pods(node)
            if node.forced and node.status == "gone":
                self._plan.explain_node(node, Reason(ReasonCode.TERMINATING, node.why))
            elif node.forced and mode.forced_only and not node.forced.is_unavoidable(self._now):
                drainer.wait(node, f"its replacement waits ({mode.degraded or mode.message})")
            elif node.forced:
                without_node = _pods_without_node(node, queue, provisioner, inventory)
                is_released = terminations.release(node)
                if drainer.advance(node, capacity, without_node):
                    terminations.end_forced(node, is_released=is_released)
        self.rollouts = find_rollouts(inventory, self._plan)
        draining = [] if are_drains_frozen(inventory) else inventory.draining()
        draining = [node for node in draining if self._rollout_lets_go_on(node, capacity)]
        if drained := [node for node in draining if drainer.advance(node, capacity)]:
            terminations.end_drained(drained)
        self.answer_hooks()

    def _rollout_lets_go_on(self, node: NodeInfo, capacity: Capacity) -> bool:
        """Only its roll-out keeps a drain for drift or age from moving pods to a bad image."""
        drain, group = node.drain, node.group
        assert drain and group and node.instance
        if drain.reason not in REASONS or drain.step == "terminating" or group.cloud.problem:
            return True
        rollout, unknown = self.rollouts.get(group), node.instance.drift_unknown
        is_old = rollout is not None and node in rollout.old
        if not is_old and unknown and group.settings.replace_drifted:
            if self._now - drain.step_at > group.settings.max_node_startup_time:
                self._cancel(node, f"its drift cannot be read: {unknown}", capacity)
            else:
                self.drainer.wait(node, f"it waits until its drift can be read again: {unknown}")
        elif not is_old and rollout and rollout.stopped:
            return True  # It is the new node that failed.
        elif not (rollout and is_old):
            self._cancel(node, "it is no longer to be replaced for drift or age", capacity)
        elif why := rollout.why_drain_is_undone(node):
            self._cancel(node, why, capacity)
        elif why := rollout.why_drain_waits(node):
            self.drainer.wait(node, why)
        else:
            if rollout.new and not rollout.is_proven:
                self.drainer.on_trial.add(node)
            return True
        return False

    def _cancel(self, node: NodeInfo, why: str, capacity: Capacity) -> None:
        self.drainer.cancel(node, why)
        capacity.restore(node)

    def answer_hooks(self, *, with_heartbeats: bool = True) -> None:
        for group in self._inventory.groups:
            for answer in due_answers(group, self.drainer.unfinished):
                if with_heartbeats or answer.answer == "complete":
                    self._plan.add(answer)

    def start_voluntary(
        self, capacity: Capacity, provisioner: Provisioner, idleness: Idleness
    ) -> None:
        """Starts the voluntary drains that are due, and gives every other node its reason."""
        inventory, plan, is_frozen = self._inventory, self._plan, are_drains_frozen(self._inventory)
        context = Context(
            capacity,
            provisioner,
            idleness,
            self.blockers,
            self.timers,
            plan,
            self.drainer.cancelled,
        )
        context.rollouts, hold = self.rollouts, self._why_none_starts()
        for group in (each for each in inventory.groups if each not in self.rollouts):
            context.reserved += nodes_that_fail(group)  # Left by a roll-out that was called off.
        for node in inventory.nodes:
            is_advanced = node.forced or (node.status == "draining" and not is_frozen)
            if is_advanced or node in context.cancelled:
                continue
            plan.warn(*unreadable_protections(node.obj, node.pods) if node.group else ())
            own = (
                ()
                if inventory.why_unhealthy
                else self.blockers.of_node(node, capacity, self.timers)
            )
            if reason := next(iter(own), hold):
                plan.explain_node(node, reason)
                if node.group in self.rollouts:
                    self.rollouts[node.group].note_blocked(node, reason)
            else:
                context.free[node] = None
        if inventory.why_unhealthy:
            self.timers.run_for([])
        if not hold:
            self._start(context)
            old = {n: e.why for each in self.rollouts.values() for n, e in each.old.items()}
            update_soft_taints(inventory, context.next_to_remove, old, plan)
        for rollout in self.rollouts.values():
            rollout.report()
        if not inventory.mode.forced_only:
            inventory.remember(idle=idleness.timer())
        self.timers.save()

    def _start(self, context: Context) -> None:
        budget, (cool_down_ends, cooling) = context.budget, self.timers.cool_down
        # Only the nodes whose drain starts are removed here; other unneeded ones still take pods.
        rescheduling = cache(partial(Rescheduling, context.capacity))
        for candidate in (each for method in VOLUNTARY for each in method(context)):
            node = candidate.node
            context.claim(node)
            due_at = (
                candidate.due_at if candidate.is_replaced else max(candidate.due_at, cool_down_ends)
            )
            holds = [cooling] if cooling and not candidate.is_replaced else []
            holds += unfinished_pods(node, self._now)
            if self._now >= due_at and not holds:
                hold = budget.why_not(candidate)
                if not hold or candidate.is_replaced:
                    blockers = self.blockers.of_pods(node, for_sleep=candidate.for_sleep)
                    hold = next(iter(blockers), hold)
                if not (hold := hold or _why_pods_stay(candidate, rescheduling())):
                    self.drainer.start(candidate)
                    budget.take(node)
                    continue
                holds = [hold]
            context.held[node] = holds
            reasons = filter(None, (candidate.until_then, *holds))
            self._plan.explain_node(node, *reasons, due_at=due_at)

    def _why_none_starts(self) -> Reason | None:
        inventory, mode = self._inventory, self._inventory.mode
        if inventory.why_unhealthy:
            return Reason(ReasonCode.CLUSTER_UNHEALTHY, inventory.why_unhealthy)
        if mode.kind == "paused":
            return Reason(ReasonCode.PAUSED, f"voluntary drains are off ({mode.message})")
        if why := mode.degraded or next(iter(inventory.cluster.unread.values()), None):
            return Reason(ReasonCode.DEGRADED, f"voluntary drains are off ({why})")
        return None

    def _record_of(self, candidate: ForcedCandidate) -> ForcedRecord:
        node, cause = candidate.node, candidate.cause
        assert node.group and node.instance
        pods = Counter(pod.owner.uid for pod in node.work(self._now) if pod.owner)
        return ForcedRecord(
            cause,
            self._now,
            node.group.id,
            node.instance.id,
            candidate.deadline,
            candidate.detail,
            cordoned=node.drain.cordoned if node.drain else not node.obj.cordoned,
            in_place=candidate.in_place,
            cloud_replaces=cause == "rebalance" and node.group.cloud.replaces_at_risk,
            pods=dict(sorted(pods.items())),
            kept=node.why_it_must_stay is not None,
            fault=candidate.fault,
        )


def _why_repair_waits(node: NodeInfo, budget: DisruptionBudget) -> Reason | None:
    assert node.group
    return budget.why_not_replacing(node.group, "repair", node)


def _why_pause_undoes(node: NodeInfo) -> str | None:
    """Says why a group's pause cancels a forced drain that the cloud does not require yet."""
    assert node.forced and node.group
    is_settled = node.forced.is_unavoidable(node.group.now) or node.is_terminated_by_us
    return None if is_settled or not node.group.pause else f"its group is {node.group.pause}"


def _pods_without_node(
    node: NodeInfo, queue: PodQueue, provisioner: Provisioner, inventory: Inventory
) -> set[str]:
    """Returns the uids of the node's pods that wait for capacity, and records any scale-up."""
    assert node.forced
    uids = {pod.uid for pod in node.pods} & queue.without_node
    if uids & provisioner.added_for and not node.forced.is_urgent:
        node.forced = replace(node.forced, room_ordered=True)
    # A node that is removed before it is replaced waits for no capacity. Nor does a repair
    # whose replacement other pods have taken, where the limit on cost allows no second one.
    unplaceable = uids & provisioner.unplaceable
    stuck = [pod for pod in node.pods if pod.uid in unplaceable]
    drains_first = node.forced.in_place or (
        node.forced.is_repair and unplaceable <= provisioner.served_once
    )
    if not drains_first or (node.forced.is_repair and _would_stall(stuck, inventory)):
        return uids
    return uids - unplaceable


def _would_stall(pods: Sequence[Pod], inventory: Inventory) -> bool:
    """Whether some of these pods could not be evicted before the others were Ready elsewhere."""
    pods = [pod for pod in pods if pod.deleted_at is None]
    needed = inventory.budgets.disruptions(pods)
    is_short = any(count > budget.disruptions_allowed for budget, count in needed.items())
    return is_short or without_last_replicas(pods, inventory.workloads, set()) != pods


def _why_pods_stay(candidate: Candidate, rescheduling: Rescheduling) -> Reason | None:
    """Says why the node's pods cannot move. If they can, takes the node out of the simulation."""
    node = candidate.node
    if candidate.in_place:
        return rescheduling.why_booking_is_at_risk(node) or rescheduling.move_pods(node)
    if reason := rescheduling.minimums.why_needed(node):
        # Another node of its group is to be removed first.
        is_queued = reason.code == ReasonCode.ZONE_BALANCE
        return replace(reason, code=ReasonCode.QUEUED) if is_queued else reason
    if not candidate.for_sleep:
        apart: Apartness = "scored" if candidate.reason == "cheaper" else "ignored"
        # An outdated node is removed even if no replacement could hold a buffer's placeholders.
        keeps = candidate.reason not in REASONS
        return rescheduling.why_booking_is_at_risk(node) or rescheduling.remove(
            node, apart=apart, keeps_buffers=keeps
        )
    rescheduling.minimums.take(node)
    rescheduling.simulation.close(node.index)
    return None

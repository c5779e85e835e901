"""Takes each drain one step further: taint, evict, wait, and stop the DaemonSet pods."""

from collections.abc import Container, Sequence
from functools import cached_property
from itertools import count, takewhile

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.plan import Evict, Eviction, Purpose
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.candidates import Candidate
from nodetide.planning.disruption.checks.disruption_budget import (
    has_forced_slot,
    without_last_replicas,
)
from nodetide.planning.disruption.drain.competing_pods import (
    earlier_competitor,
    without_competitors,
)
from nodetide.planning.disruption.drain.evictions import (
    evictions_of,
    next_in_turn,
    why_grace_is_cut,
)
from nodetide.planning.disruption.drain.passive_pods import (
    PassiveBudgets,
    why_system_pods_stay,
    work_to_evict,
)
from nodetide.planning.disruption.drain.surge import Surges
from nodetide.planning.disruption.drain.waits import DETACH_SECONDS, daemons_to_evict, waits
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import (
    Disruption,
    DrainRecord,
    ForcedRecord,
    forced_record_on,
    own_drain,
    recorded_drain,
    undo_drain,
)
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_spread_over_nodes, is_system_pod, surges

_RETRY_SECONDS = 5
_DEADLINE_MARGIN = 5


class Drainer:
    """Plans the actions of every drain, forced or voluntary."""

    def __init__(self, inventory: Inventory, plan: PlanBuilder) -> None:
        self._inventory, self._plan = inventory, plan
        self._settings, self._now = inventory.settings, inventory.now
        self.cancelled: set[NodeInfo] = set()
        self.unfinished: dict[NodeInfo, str] = {}
        """What each drain that has been advanced still waits for."""
        self.on_trial: set[NodeInfo] = set()
        """Nodes that evict only their least important pod, as the trial of a roll-out."""
        self._evicted: set[str] = set()
        self._turns = count()
        self.surges = Surges(inventory)

    def start(self, candidate: Candidate) -> None:
        """Starts a voluntary drain."""
        node, now, settings = candidate.node, self._now, self._settings
        assert node.group
        record = DrainRecord(
            str(int(now)),
            "tainted",
            now,
            cordoned=settings.cordon_node_before_terminating and not node.obj.cordoned,
            turn=next(self._turns),
            was_empty=not work_to_evict(node, now, for_sleep=candidate.for_sleep),
            for_sleep=candidate.for_sleep,
            why=candidate.why,
            reason=candidate.reason,
            in_place=candidate.in_place,
        )
        self._plan.mark(node, "start-drain", record.start(), candidate.why)
        node.set_disruption(record)
        self.report(node, candidate.why)
        self._plan.pass_again_at(now + max(settings.node_delete_delay_after_taint, 0.1))
        node.group.remember(shrank_at=now)

    def force(self, node: NodeInfo, update: ForcedRecord) -> None:
        """Starts a forced drain, or merges a new cause into the one under way."""
        record = node.forced.joined_by(update) if node.forced else update
        if record.is_urgent and record.excluded_at is None:
            record = record.advanced("tainted", node.obj, self._now)
        is_new_hold = record.cause == "terminate-hook" and not node.forced
        held = node.group.state.held.get(record.instance) if node.group and is_new_hold else None
        if held and self._now - held.since > DETACH_SECONDS:
            # Its Node takes no writes, so no wait that is timed on it would ever end.
            record = replace(record, at=held.since, daemons_evicted=True)
        if record != node.forced:
            is_moved = node.forced and node.forced.cause == record.cause == "maintenance"
            why = "the date of its maintenance has changed" if is_moved else record.why
            change, note = record.change(), node.obj.annotations.get(keys.MAINTENANCE)
            if note and record.cause == "maintenance":
                # Were the annotation's own patch to fail, the next pass would cancel this drain.
                change = replace(change, annotations={**change.annotations, keys.MAINTENANCE: note})
            self._plan.mark(node, "advance-doom" if is_moved else "doom", change, why)
            node.set_disruption(record)

    def cancel(self, node: NodeInfo, why: str, *, may_be_proposed: bool = False) -> None:
        """Cancels the node's drain.

        After a forced one, it may be proposed again in the same pass.
        """
        change = undo_drain(node.obj, node.disruption or recorded_drain(node.obj))
        self._plan.mark(node, "undoom" if node.forced else "cancel-drain", change, why)
        if not (node.forced or may_be_proposed):
            self._plan.explain_node(node, Reason(ReasonCode.DRAIN_CANCELLED, why))
            self.cancelled.add(node)
        if node.disruption:
            node.set_disruption(None)

    def work(self, node: NodeInfo) -> list[Pod]:
        """Returns the pods that must be evicted, or stop, at this step."""
        for_sleep = bool(node.drain and node.drain.for_sleep)
        work = work_to_evict(node, self._now, for_sleep=for_sleep)
        if for_sleep and self._system_pods_wait:
            return [pod for pod in work if not is_system_pod(pod)]
        return work

    def advance(
        self, node: NodeInfo, capacity: Capacity | None, without_node: Container[str] = ()
    ) -> bool:
        """Takes the next step. Returns whether only the termination is left.

        A drain that evicts at once needs no `capacity`.
        """
        record, now, work = node.disruption, self._now, self.work(node)
        assert record
        if isinstance(record, DrainRecord) and not self._may_continue(node, record, work):
            return False
        has_time = node.forced is not None and not node.forced.evicts_at_once(now)
        is_early = (
            record.step == "tainted" if work else not (node.survives or node.is_terminated_by_us)
        )
        if has_time and is_early and (why := node.why_it_must_stay):
            self.wait(node, f"its drain is delayed for as long as possible, as {why}")
        elif first := self._surging(node, work):
            self._surge(node, first, work)
        elif work and has_time and capacity:
            self._evict_once_pods_fit(node, work, without_node, capacity.moving_last)
        elif (
            node.drain
            and capacity
            and (competitor := self._earlier_competitor(node, work, capacity))
        ):
            # The earlier drain has its own time limit, so this wait counts as no failed eviction.
            why = f"it waits for {competitor.key} to move, as both need the same capacity"
            self.wait(node, why, replace(node.drain, pods_left=0))
        elif work:
            self._evict(node, work, capacity)
        elif node.survives:
            is_held = node.instance and node.instance.held_at == "terminate"
            if not is_held or self._finish(node):
                why = node.why_it_must_stay or "its group keeps it"
                self.report(node, f"it is uncordoned once its instance is back, as {why}")
        else:
            return record.step == "terminating" or self._finish(node)
        return False

    def report(self, node: NodeInfo, message: str) -> None:
        if forced := node.forced:
            reason = Reason(ReasonCode.DOOMED, f"{forced.why}: {message}")
            self._plan.explain_node(node, reason, removal_at=forced.deadline)
        else:
            self._plan.explain_node(node, Reason(ReasonCode.DRAINING, message))

    def wait(self, node: NodeInfo, message: str, record: Disruption | None = None) -> None:
        """Reports what the drain waits for, and stores its record if that has changed."""
        record = record or node.disruption
        stored = forced_record_on(node.obj) if node.forced else own_drain(node.obj)
        if record and record != stored:
            purpose: Purpose = "advance-doom" if node.forced else "advance-drain"
            self._plan.mark(node, purpose, record.change(), message)
            node.set_disruption(record)
        self.unfinished[node] = message
        self.report(node, message)

    @cached_property
    def _system_pods_wait(self) -> str | None:
        return why_system_pods_stay(self._inventory)

    def _may_continue(self, node: NodeInfo, drain: DrainRecord, work: Sequence[Pod]) -> bool:
        """Whether a voluntary drain may take its next step. If not, reports what it waits for."""
        assert node.group
        settled_at = drain.step_at + self._settings.node_delete_delay_after_taint
        if own_drain(node.obj) is None:
            self.wait(node, "nodetide is taking over its deletion taint")
            self._plan.pass_again_at(settled_at)
            return False
        if drain.for_sleep and not drain.apps_stopped_at and all(map(is_system_pod, work)):
            node.drain = drain = replace(drain, apps_stopped_at=self._now)
        has_system_pods = drain.for_sleep and any(map(is_system_pod, node.work(self._now)))
        if problem := node.group.cloud.problem:
            self.wait(node, f"it waits for {node.group.id}: {problem}")
        elif drain.step == "tainted" and self._now < settled_at:
            self.wait(node, "it waits for the schedulers to see its taint")
            self._plan.pass_again_at(settled_at)
        elif not work and has_system_pods and self._system_pods_wait:
            why = f"its system pods run until {self._system_pods_wait}"
            self.wait(node, why, replace(drain, pods_left=0))
        else:
            return True
        return False

    def _earlier_competitor(
        self, node: NodeInfo, work: Sequence[Pod], capacity: Capacity
    ) -> Pod | None:
        if not (work and node.drain and node.drain.reason == "cheaper"):
            return None
        before = takewhile(lambda each: each is not node, self._inventory.draining())
        pods = [p for n in before if n.drain and n.drain.reason == "cheaper" for p in self.work(n)]
        return earlier_competitor(work, pods, capacity) if pods else None

    def _surging(self, node: NodeInfo, work: Sequence[Pod]) -> list[Pod]:
        """Returns the pods that wait for a replacement to start first.

        A voluntary drain handles them before the others, so that no pod is evicted in vain if a
        replacement fails.
        """
        if node.drain and not node.drain.for_sleep:
            return [pod for pod in work if surges(pod, self._settings)]
        running = [pod for pod in work if pod.deleted_at is None]
        return running if all(self.surges.is_held(pod, node) for pod in running) else []

    def _surge(self, node: NodeInfo, pods: Sequence[Pod], work: Sequence[Pod]) -> None:
        if due := [pod for pod in pods if pod.released and not self.surges.is_held(pod, node)]:
            self._evict(node, work, None, only=due)
            return
        releases = list(self.surges.release([pod for pod in pods if not pod.released]))
        pod, record = next((pod for pod in pods if pod.released), pods[0]), node.disruption
        if isinstance(record, DrainRecord):
            # A release that keeps failing counts as an eviction that does. A wait has its own end.
            left = len(work) if releases else 0
            progress = replace(record, step="evicting", pods_left=left, pods_stopping=0)
            record = record if progress == record else replace(progress, step_at=self._now)
        self.wait(node, f"{pod.key} serves until its replacement is available", record)
        for action in releases:
            self._plan.add(action)
        if node.forced:
            self._plan.pass_again_at(self._now + _RETRY_SECONDS)
        elif pod.released:
            self._plan.pass_again_at(self.surges.succeeded_at(pod) or pod.released.until + 1)

    def _evict_once_pods_fit(
        self,
        node: NodeInfo,
        work: Sequence[Pod],
        without_node: Container[str],
        last: Container[str],
    ) -> None:
        """Evicts for a forced drain that has time. It begins only once all of its pods fit."""
        has_begun = node.forced is not None and node.forced.evicting_at is not None
        waiting = [pod for pod in work if pod.uid in without_node and pod.deleted_at is None]
        # The replacements of a hostname spread may have to wait for this Node's deletion.
        due = [pod for pod in work if not is_spread_over_nodes(pod)] or work
        # A replacement that starts first brings the allowance for its pod's eviction.
        first = {p.uid for p in due if p.released or self.surges.awaits_release(p, node)}
        due = [p for p in due if (p.uid in first or p.uid not in last) and p not in waiting]
        if waiting and not (has_begun and due):
            is_full = node.forced is not None and node.forced.in_place
            advice = "; raise its group's maximum" if is_full else ""
            self.wait(node, f"it waits for free capacity for {waiting[0].key}{advice}")
        elif not due:
            held = [pod for pod in work if pod.uid in last] or work
            waits_for = f"it waits for the PodDisruptionBudget of {held[0].key}"
            self.wait(node, self._why_blocked(held) or waits_for)
        elif not (has_begun or has_forced_slot(self._inventory, lambda each: each.evicting_at)):
            self.wait(node, "--max-drain-parallelism is reached")
        else:
            self._evict(node, due, None)

    def _evict(
        self,
        node: NodeInfo,
        work: Sequence[Pod],
        capacity: Capacity | None,
        only: Sequence[Pod] = (),
    ) -> None:
        """Evicts the pods that are due, or `only` those, or else reports what it waits for."""
        record, now = node.disruption, self._now
        evicts_at_once = node.forced is not None and node.forced.evicts_at_once(now)
        assert record
        left = record.deadline - now if record.deadline and record.deadline > now else None
        running = [pod for pod in work if pod.deleted_at is None]
        stopping = len(work) - len(running)
        in_turn = only or (
            running if left and record.is_urgent else next_in_turn(work, self._settings)
        )
        first = [pod for pod in in_turn if self.surges.awaits_release(pod, node)]
        due = [pod for pod in in_turn if not (pod in first or self.surges.is_held(pod, node))]
        is_for_sleep = isinstance(record, DrainRecord) and record.for_sleep
        if due and capacity and node.drain and node.drain.reason == "cheaper":
            due = in_turn = without_competitors(due, work, capacity)
        if not (is_for_sleep or evicts_at_once):
            due = without_last_replicas(due, self._inventory.workloads, self._evicted)
        if node in self.on_trial:
            due = sorted(due, key=self._importance)[:1]
        if isinstance(record, DrainRecord):
            progress = replace(record, step="evicting", pods_left=len(work), pods_stopping=stopping)
            record = record if progress == record else replace(progress, step_at=now)
        else:
            self._plan.pass_again_at(now + _RETRY_SECONDS * evicts_at_once)
            if due or not running:
                record = record.advanced("evicting" if due else "tainted", node.obj, now)
            elif first:  # It stays in the load balancers while its pods serve.
                record = replace(record, evicting_at=record.evicting_at or now)
        if in_turn and not due:
            self.wait(node, f"{in_turn[0].key} stays until another replica is Ready", record)
        elif not due:
            one, *others = (pod.key for pod in work if pod.deleted_at is not None)
            more = f" and {count_of(len(others), 'other pod')}" if others else ""
            self.wait(node, f"it waits for {one}{more} to stop", record)
        else:
            self._evict_due(node, record, due, capacity, left)
        for action in self.surges.release(first):
            self._plan.add(action)

    def _evict_due(
        self,
        node: NodeInfo,
        record: Disruption,
        due: Sequence[Pod],
        capacity: Capacity | None,
        left: float | None,
    ) -> None:
        """Plans the evictions. `left` is the time until the cloud's deadline, if there is one."""
        # A grace period of zero would delete the pod without waiting for it to stop.
        longest = max(1, int(left - _DEADLINE_MARGIN)) if left else None
        evictions = evictions_of(due, self._settings, longest)
        message = f"evicting {count_of(len(due), 'pod')}"
        is_for_sleep = isinstance(record, DrainRecord) and record.for_sleep
        if is_for_sleep and capacity and (excused := PassiveBudgets(capacity).excused(due)):
            evictions = tuple(replace(e, past_budget=e.uid in excused) for e in evictions)
            message += f", {len(excused)} of them despite a budget that sleep cannot meet"
        deleted = {each.uid for each in evictions if each.past_budget}
        blocked = self._why_blocked([pod for pod in due if pod.uid not in deleted])
        cut = why_grace_is_cut(due, self._settings, longest)
        self._order(node, record, evictions, "; ".join(filter(None, (message, blocked, cut))))

    def _importance(self, pod: Pod) -> tuple[bool, bool, int]:
        """A sort key that puts first the pod whose eviction matters least."""
        is_refused = self._inventory.budgets.why_refused(pod) is not None
        return is_refused, not pod.ready, -len(self._inventory.workloads.serving(pod) or ())

    def _why_blocked(self, pods: Sequence[Pod]) -> str | None:
        refusals = list(filter(None, map(self._inventory.budgets.why_refused, pods)))
        if not refusals:
            return None
        others = f" (and {count_of(len(refusals) - 1, 'more pod')})" if refusals[1:] else ""
        return f"the drain is blocked, as {refusals[0].message}{others}"

    def _finish(self, node: NodeInfo) -> bool:
        """Takes an emptied node through its waits and DaemonSet evictions. Returns whether done."""
        assert node.disruption
        now, record = self._now, node.disruption.advanced("emptied", node.obj, self._now)
        for until, what in waits(node, record, self._inventory):
            if now < until:
                self.wait(node, f"it waits for {what}", record)
                self._plan.pass_again_at(until)
                return False
        if daemons := daemons_to_evict(node, record, self._settings):
            message = f"evicting {count_of(len(daemons), 'DaemonSet pod')}"
            if cut := why_grace_is_cut(daemons, self._settings):
                message += f"; {cut}"
            evictions = evictions_of(daemons, self._settings)
            self._order(node, record.with_daemons_evicted(now), evictions, message)
            self._plan.pass_again_at(now + 1)
            return False
        return True

    def _order(
        self, node: NodeInfo, record: Disruption, evictions: tuple[Eviction, ...], message: str
    ) -> None:
        self._plan.add(Evict(node.name, evictions, record.change(), message))
        node.set_disruption(record)
        self.unfinished[node] = message
        self.report(node, message)

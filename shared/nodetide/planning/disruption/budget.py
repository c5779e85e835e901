"""Starts the drains that are due, as far as parallelism and disruption budgets allow."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.durations import format_duration
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import MarkNode
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.selectors import PREFER_NO_SCHEDULE, Taint
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.blockers import is_work
from nodetide.planning.disruption.evictions import grace_of
from nodetide.planning.disruption.methods.underutilized import Candidate
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.annotations import start_drain
from nodetide.planning.inventory.budgets import PodDisruptionBudgets
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.protections import must_complete, why_it_must_complete
from nodetide.settings import Settings

_UNTAINTS_WHEN_OFF = 10
_CLOCK_SKEW = 30
_LONGEST_LINE = 2
"""Empty nodes of a group that ends one at a time: enough that the next is always ready."""


class Starter:
    def __init__(
        self,
        census: Inventory,
        draining: Sequence[NodeInfo],
        stage: Capacity,
        budgets: PodDisruptionBudgets,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._budgets, self._settings, self._ledger = budgets, settings, ledger
        self._floors = Minimums(census, settings, draining)
        # Only the nodes that really go are removed here; other unneeded ones still take pods.
        self._moves = Rescheduling(stage, settings)
        self._bookings = stage.bookings
        work = [[pod for pod in host.pods if is_work(pod, ledger.now)] for host in draining]
        self._drains = sum(
            any(self._holds_a_turn(pod, host) for pod in pods)
            for host, pods in zip(draining, work, strict=True)
        )
        self._removals = self._drains + work.count([])
        self._in_line = Counter(
            host.roster for host, pods in zip(draining, work, strict=True) if not pods
        )
        self._promised = budgets.disruptions(pod for pods in work for pod in pods)

    def start(self, unneeded: Sequence[Candidate], timers: Timers) -> None:
        now = self._ledger.now
        calm_at, cooling = timers.cool_down()
        for each in unneeded:
            host, due_at = each.host, timers.due_at(each.host)
            waited = format_duration(int(now) - timers.since[host.name])
            holds = [cooling] if cooling else []
            holds += [
                Reason(ReasonCode.WAITS_FOR_COMPLETION, why_it_must_complete(pod))
                for pod in each.work
                if must_complete(pod)
            ]
            if now >= due_at and not holds:
                holds = [hold] if (hold := self._claim_a_turn(each)) else []
                if not holds:
                    self._begin(each, f"{_why_unneeded(each)}, for {waited}")
                    continue
            removal_at = max(due_at, calm_at)
            self._ledger.pass_again_at(removal_at)
            self._ledger.explain_node(
                host,
                Reason(ReasonCode.UNNEEDED, f"{_why_unneeded(each)}, for {waited} so far"),
                *holds,
                utilization=each.share,
                removal_at=removal_at if removal_at > now else None,
            )

    def start_now(self, candidate: Candidate, why: str) -> Reason | None:
        """For a node that needs no timer. Returns what holds it back."""
        if hold := self._claim_a_turn(candidate):
            return hold
        self._begin(candidate, why)
        return None

    def _holds_a_turn(self, pod: Pod, host: NodeInfo) -> bool:
        """A pod that someone else deleted, or that fails to stop, may take hours."""
        assert host.drain
        if pod.deleted_at is None:
            return True
        grace, taint = grace_of(pod, self._settings), host.drain.taint
        earliest = (float(taint) if taint.isdecimal() else 0) + grace - _CLOCK_SKEW
        is_near = abs(pod.deleted_at - self._ledger.now) <= grace + _CLOCK_SKEW
        return pod.deleted_at >= earliest and is_near

    def _claim_a_turn(self, candidate: Candidate) -> Reason | None:
        """Counts the removal as begun, or says what holds it back."""
        host, settings = candidate.host, self._settings
        if self._removals >= settings.max_scale_down_parallelism:
            return Reason(ReasonCode.QUEUED, "--max-scale-down-parallelism is reached")
        assert host.roster
        if host.roster.group.ends_one_at_a_time and self._in_line[host.roster] >= _LONGEST_LINE:
            return Reason(ReasonCode.QUEUED, f"{host.roster.group.id} deletes one node at a time")
        evicts = any(pod.deleted_at is None for pod in candidate.work)
        if evicts and self._drains >= settings.max_drain_parallelism:
            return Reason(ReasonCode.QUEUED, "--max-drain-parallelism is reached")
        if reason := self._floors.why_needed(host):
            return (
                replace(reason, code=ReasonCode.QUEUED)
                if reason.code == ReasonCode.ZONE_BALANCE
                else reason
            )
        if self._bookings and (reason := self._bookings.intrusion(host, self._moves.movers(host))):
            return reason
        needed = self._budgets.disruptions(candidate.work)
        for budget, count in needed.items():
            allowed = budget.disruptions_allowed - self._promised[budget]
            if allowed <= 0:
                return Reason(
                    ReasonCode.QUEUED, f"another drain needs PodDisruptionBudget {budget.key}"
                )
            if count > allowed and (pod := self._moves.stranded_midway(host)):
                return Reason(
                    ReasonCode.BUDGET,
                    f"PodDisruptionBudget {budget.key} needs {pod.key} replaced midway, and the "
                    "replacement could not start while this node exists",
                )
        if pod := self._moves.remove(host):
            return Reason(ReasonCode.NO_PLACE, self._moves.why_homeless(pod, host))
        self._floors.take(host)
        self._promised += needed
        self._removals += 1
        self._in_line[host.roster] += not candidate.work
        self._drains += evicts
        return None

    def _begin(self, candidate: Candidate, why: str) -> None:
        host, settings, ledger = candidate.host, self._settings, self._ledger
        assert host.roster
        cordon = settings.cordon_node_before_terminating
        change = start_drain(host.node, ledger.now, cordon=cordon, empty=not candidate.work)
        ledger.actions.append(MarkNode(host.name, "start-drain", change, why))
        ledger.explain_node(host, Reason(ReasonCode.DRAINING, why), utilization=candidate.share)
        ledger.pass_again_at(ledger.now + max(settings.node_delete_delay_after_taint, 0.1))
        host.roster.memory = replace(host.roster.memory, shrank_at=ledger.now)


def _why_unneeded(candidate: Candidate) -> str:
    if not candidate.work:
        return "it is empty"
    pods = count_of(len(candidate.work), "pod")
    return f"it is {candidate.share:.0%} used, with {pods} that can move"


def update_soft_taints(
    census: Inventory, unneeded: Sequence[NodeInfo], settings: Settings, ledger: PlanBuilder
) -> None:
    """Steers new pods away from unneeded nodes."""
    most = settings.max_bulk_soft_taint_count
    changed = {action.node for action in ledger.actions if isinstance(action, MarkNode)}
    wanted = set(unneeded) if most else set()
    taint = Taint(keys.CANDIDATE_TAINT, str(int(ledger.now)), PREFER_NO_SCHEDULE)
    lifts, sets = [], []
    for host in census.hosts:
        if not host.roster or host.status in ("draining", "doomed", "gone") or host.name in changed:
            continue
        tainted = host.node.taint(keys.CANDIDATE_TAINT) is not None
        if tainted and host not in wanted:
            change = NodeChange(remove_taints=(taint.key,))
            lifts.append(MarkNode(host.name, "soft-untaint", change, "it is no longer to go"))
        elif host in wanted and not tainted:
            change = NodeChange(add_taints=(taint,))
            sets.append(MarkNode(host.name, "soft-taint", change, "it is unneeded"))
    ledger.actions += [*lifts, *sets][: most or _UNTAINTS_WHEN_OFF]

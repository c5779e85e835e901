"""Starts the drains of a cluster that has been idle for long enough, and says why others stay."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.plan import MarkNode
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.methods.underutilized import set_aside
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.annotations import start_drain
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.sleep.last_step import LastStep
from nodetide.settings import Settings


class Bedtime:
    def __init__(
        self,
        census: Inventory,
        vigil: Idleness,
        last_step: LastStep,
        timers: Timers,
        settings: Settings,
        ledger: PlanBuilder,
    ) -> None:
        self._census, self._vigil, self._last_step = census, vigil, last_step
        self._timers, self._settings, self._ledger = timers, settings, ledger
        self._hosts = [
            host
            for host in (census.hosts if settings.sleep_after else ())
            if host.roster and not host.roster.minimum and host.status in ("ready", "unready")
            if host.name not in ledger.nodes and not any(set_aside(host, timers, settings))
        ]
        self._due_at: float | None = None
        if vigil.idle:
            self._due_at = max(vigil.idle.since + settings.sleep_after, timers.cool_down()[0])

    def start(self, draining: Sequence[NodeInfo], stage: Capacity) -> None:
        """Before the ordinary scale-down, which then leaves these nodes alone."""
        if self._due_at is None or not self._hosts:
            return
        if self._ledger.now < self._due_at:
            self._ledger.pass_again_at(self._due_at)
            return
        turns = self._settings.max_scale_down_parallelism - len(draining)
        leaving = self._leaving(draining, stage)
        for number, host in enumerate(leaving):
            if number >= turns:
                queued = Reason(ReasonCode.QUEUED, "--max-scale-down-parallelism is reached")
                self._ledger.explain_node(host, queued)
                continue
            if self._last_step.work_on(host):
                # One after another, their pods would only move on to the next to go.
                turns = len(leaving)
            self._begin(host)
        for host in leaving:
            stage.simulation.close(host.index)

    def explain(self) -> None:
        """Adds sleep's word to the verdicts on the nodes that it would take."""
        ledger, idle, due_at = self._ledger, self._vigil.idle, self._due_at
        if idle and due_at and ledger.now < due_at:
            spell = format_duration(int(ledger.now) - idle.since)
            reason = Reason(
                ReasonCode.IDLE, f"only passive pods have been left, for {spell} so far"
            )
        elif why := self._vigil.why_awake:
            reason = Reason(ReasonCode.AWAKE, f"the cluster stays awake, as {why}")
        else:
            return
        for verdict in (ledger.nodes[host.name] for host in self._hosts):
            if verdict.reasons[0].code != ReasonCode.DRAINING:
                soonest = min(filter(None, (verdict.removal_at, due_at)), default=None)
                reasons = (*verdict.reasons, reason)
                ledger.nodes[verdict.node] = replace(verdict, reasons=reasons, removal_at=soonest)

    def _leaving(self, draining: Sequence[NodeInfo], stage: Capacity) -> list[NodeInfo]:
        """A node that must stay has room, which may make another node's budgets binding."""
        kept = {host: why for host in self._hosts if (why := self._last_step.blockers(host))}
        while True:
            floors = Minimums(self._census, self._settings, draining)
            leaving = self._within(floors, [host for host in self._hosts if host not in kept])
            gone = set(leaving)
            staying = [h for h in self._census.hosts if stage.ready[h.index] and h not in gone]
            bound = {
                h: why for h in leaving if (why := self._last_step.binding_budgets(h, staying))
            }
            if not bound:
                break
            kept |= bound
        for host in (each for each in self._hosts if each not in gone):
            self._ledger.explain_node(host, *(kept.get(host) or floors.needs(host)))
        return leaving

    def _within(self, floors: Minimums, hosts: Sequence[NodeInfo]) -> list[NodeInfo]:
        """In an order that keeps zones even, with empty nodes as early as that allows."""
        leaving = []
        queue = sorted(hosts, key=lambda host: bool(self._last_step.work_on(host)))
        while host := next((each for each in queue if not floors.why_needed(each)), None):
            floors.take(host)
            queue.remove(host)
            leaving.append(host)
        return leaving

    def _begin(self, host: NodeInfo) -> None:
        assert host.roster
        settings, ledger = self._settings, self._ledger
        change = start_drain(
            host.node,
            ledger.now,
            cordon=settings.cordon_node_before_terminating,
            empty=not self._last_step.work_on(host),
            for_sleep=True,
        )
        spell = format_duration(settings.sleep_after)
        why = f"the cluster goes to sleep, as only passive pods have been left for {spell}"
        ledger.actions.append(MarkNode(host.name, "start-drain", change, why))
        ledger.explain_node(host, Reason(ReasonCode.DRAINING, why))
        ledger.pass_again_at(ledger.now + max(settings.node_delete_delay_after_taint, 0.1))
        host.roster.memory = replace(host.roster.memory, shrank_at=ledger.now)

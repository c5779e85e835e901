"""Carries out a trade that has been ordered: waits for its nodes, then starts its drains."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.budget import Starter
from nodetide.planning.disruption.cheaper.constraints import Terms
from nodetide.planning.disruption.methods.underutilized import Candidate
from nodetide.planning.inventory.build import NodeGroup, NodeInfo
from nodetide.planning.inventory.utilization import utilization
from nodetide.planning.trades.holdings import Appraiser, Holding
from nodetide.planning.trades.wording import describe

_VOUCH_EVERY = 60


class Settlement:
    """`trade` becomes None once it is done or given up."""

    def __init__(
        self, trade: ReplacementRecord, stage: Capacity, terms: Terms, appraiser: Appraiser
    ) -> None:
        self.trade: ReplacementRecord | None = trade
        self.leaving: list[NodeInfo] = []
        """Its old nodes whose drains have yet to start."""
        self.arrived: list[NodeInfo] = []
        self._stage, self._terms, self._appraiser = stage, terms, appraiser
        self._pace, self._ledger = terms.pace, appraiser.ledger
        self._due: list[Holding] = []
        self._review(trade)

    def start_drains(self, starter: Starter) -> None:
        for each in self._due:
            assert self.trade and each.host.roster
            share = utilization(each.host, each.host.roster.settings, self._ledger.now).share
            candidate, why = Candidate(each.host, share, each.work), describe(self.trade)
            blockers = self._appraiser.rules.blockers(each.work)
            hold = blockers[0] if blockers else starter.start_now(candidate, f"it goes in {why}")
            if hold:
                # The others were tried after it, and may not fit before it.
                self._ledger.add_reason(each.host, hold)
                return
            self._pace.note_moves(len(each.work))

    def _review(self, trade: ReplacementRecord) -> None:
        hosts = {host.name: host for host in self._stage.hosts if host.roster}
        old = [hosts[name] for name in trade.nodes if name in hosts]
        old = [host for host in old if host.status not in ("doomed", "gone")]
        if cancelled := [host for host in old if self._was_cancelled(host)]:
            return self._give_up(trade, "a drain was cancelled", cancelled, trade.bought)
        if not old:
            self._pace.forgive(trade.bought)
            self.trade = None
            return None
        self.leaving = [host for host in old if host.status != "draining"]
        rosters = {roster.group.id: roster for roster in self._terms.census.rosters}
        awaited = [group for group in trade.bought if not self._has_come(trade, rosters.get(group))]
        for group in awaited:
            if why := self._why_not_coming(trade, rosters.get(group)):
                return self._give_up(trade, why, [], [group])
        if len(self.leaving) < len(old):
            if self._ledger.now - trade.step_at >= _VOUCH_EVERY:
                self.trade = replace(trade, step_at=self._ledger.now)
            return self._explain(trade, "it waits for another node's drain")
        patience = max(patience_of(host.roster) for host in old if host.roster)
        if abs(self._ledger.now - trade.step_at) > patience:
            why = f"it made no progress for {format_duration(patience)}"
            return self._give_up(trade, why, [] if awaited else old, awaited or trade.bought)
        if awaited:
            return self._explain(trade, "it waits for the new nodes to be ready")
        return self._prepare_drains(trade)

    def _prepare_drains(self, trade: ReplacementRecord) -> None:
        """The pods may have changed while the nodes were booting, or landed where not foreseen."""
        holdings = [self._appraiser.appraise(host, with_budgets=False) for host in self.leaving]
        kept = {each.host: each.kept_by for each in holdings if each.kept_by}
        for host in self.leaving:
            if verdict := self._ledger.nodes.get(host.name):
                kept[host] = verdict.reasons[0].message
        kept |= self._terms.obstacles([h for h in self.leaving if h not in kept], self._stage)
        lost = sum(each.price for each in holdings if each.host in kept)
        has_begun = len(holdings) < len(trade.nodes)
        if len(kept) == len(holdings) or (lost >= trade.saving and not has_begun):
            return self._give_up(trade, next(iter(kept.values())), list(kept), trade.bought)
        self._due = [each for each in holdings if each.host not in kept]
        return self._explain(trade, "the new nodes are ready")

    def _has_come(self, trade: ReplacementRecord, roster: NodeGroup | None) -> bool:
        if roster is None or roster.group.problem:
            return False
        since = int(trade.ordered_at or 0)
        new = [h for h in roster.members if h.born_at >= since and h.name not in trade.nodes]
        new = [host for host in new if host.status == "ready"]
        self.arrived += new
        weight = min((machine.weight for machine in roster.group.machines), default=1)
        come = sum(host.instance.weight for host in new if host.instance)
        return come >= trade.bought[roster.group.id] * weight

    def _why_not_coming(self, trade: ReplacementRecord, roster: NodeGroup | None) -> str | None:
        if roster is None:
            return "its group is no longer managed"
        backoff = roster.memory.backoff
        if roster.group.problem or roster.memory.order:
            return None
        if backoff and backoff.failed_at >= (trade.ordered_at or 0):
            return backoff.cause
        return f"the new nodes of {roster.group.id} are not there"

    def _was_cancelled(self, host: NodeInfo) -> bool:
        verdict = self._ledger.nodes.get(host.name)
        return bool(verdict and verdict.reasons[0].code == ReasonCode.DRAIN_CANCELLED)

    def _explain(self, trade: ReplacementRecord, progress: str) -> None:
        what, ledger = describe(trade), self._ledger
        for host in self.leaving:
            ledger.add_reason(host, Reason(ReasonCode.TRADED, f"it goes in {what}; {progress}"))
        for host in self.arrived:
            ledger.add_reason(host, Reason(ReasonCode.REPLACEMENT, f"it was bought in {what}"))

    def _give_up(
        self, trade: ReplacementRecord, why: str, nodes: Sequence[NodeInfo], groups: Iterable[str]
    ) -> None:
        """Drains under way go on. New nodes that nobody needs leave as any others do."""
        self._ledger.warnings.append(f"{describe(trade)}, is given up: {why}")
        self._pace.rest_nodes((host.name for host in nodes), why)
        self._pace.rest_groups(groups, why)
        self.trade, self.leaving, self.arrived = None, [], []


def patience_of(roster: NodeGroup) -> float:
    return roster.settings.max_node_provision_time + roster.settings.max_node_startup_time

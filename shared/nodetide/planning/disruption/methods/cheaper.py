"""Nodes that are needed, and that cheaper ones could replace. One set is replaced at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord, Replacements
from nodetide.model.text import count_of
from nodetide.planning.disruption import replacement
from nodetide.planning.disruption.budget import DisruptionBudget
from nodetide.planning.disruption.cheaper.constraints import Constraints, Proposal
from nodetide.planning.disruption.cheaper.layout import Layout
from nodetide.planning.disruption.cheaper.prices import PricedNode, most_paid_for, priced
from nodetide.planning.disruption.cheaper.search import Search, Swap
from nodetide.planning.disruption.history import History
from nodetide.planning.disruption.node_budgets import Limit, tightest, why_none_left
from nodetide.planning.disruption.timers import unneeded_time
from nodetide.planning.disruption.types import Candidate, Context
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.schedule import holds_soon

SEARCH_EVERY = 300
"""Or every --scale-down-unneeded-time, if that is shorter."""


def advance(context: Context) -> Iterator[Candidate]:
    """Proposes the old nodes of the trades whose new nodes are ready."""
    inventory, stored = context.inventory, context.inventory.state.trading
    if not inventory.settings.replace_with_cheaper:
        # The back-offs are those of roll-outs too.
        off = replace(stored, trade=None, searched_at=None, moved=())
        inventory.remember(trading=off if context.rollouts or off.others else Replacements())
    elif not context.idleness.why_awake:
        # The new nodes would serve only passive pods, and put off their sleep.
        inventory.remember(trading=replace(stored, trade=None, searched_at=None))
    else:
        for record in (each for each in stored.ordered if each.reason == "cheaper"):
            context.is_replacing, history = True, History(inventory, context.plan)
            history.remember(searched_at=None)
            yield from _Trade(record, context, history).candidates()


def propose(context: Context) -> Iterable[Candidate]:
    """It has the new nodes bought first, and `advance` proposes the old ones later."""
    if context.inventory.settings.replace_with_cheaper and context.idleness.why_awake:
        _Cheaper(context).look_ahead()
    return ()


def _describe(record: ReplacementRecord) -> str:
    bought = " and ".join(f"{count_of(n, 'node')} of {group}" for group, n in record.bought.items())
    old = count_of(len(record.nodes), "node")
    return f"a trade of {old} for {bought or 'room on the others'}, {_saving(record)}"


def _saving(record: ReplacementRecord) -> str:
    return f"which saves at least ${record.saving:.3f} an hour"


class _Trade(replacement.Replacement):
    def describe(self) -> str:
        return _describe(self.record)

    def candidate(self, node: NodeInfo, progress: str) -> Candidate:
        why = f"it goes in {self.describe()}"
        until_then = Reason(ReasonCode.TRADED, f"{why}; {progress}")
        return Candidate(node, why, until_then, is_replaced=True, reason="cheaper")

    def note_start(self, node: NodeInfo) -> None:
        pods = len(priced(node, self.inventory).work)
        self.history.remember(moved=(*self.history.stored.moved, (self.now, pods)))

    def choose_drains(self) -> str | None:
        context, record = self.context, self.record
        constraints = Constraints(context, self.history)
        nodes, kept = [priced(node, self.inventory) for node in self.leaving], {}
        for each in nodes:
            blocker = next(
                context.blockers.of_node(each.node, context.capacity, context.timers), None
            )
            why = blocker.message if blocker else constraints.why_kept(each, with_budgets=False)
            if why:
                kept[each.node] = why
        kept |= constraints.obstacles(Proposal([n for n in nodes if n.node not in kept], Counter()))
        lost = sum(each.price for each in nodes if each.node in kept)
        if len(kept) == len(nodes) or (lost >= record.saving and len(nodes) == len(record.nodes)):
            return self.give_up(next(iter(kept.values())), list(kept), record.bought)
        self.due = [each.node for each in nodes if each.node not in kept]
        return "the new nodes are ready"


class _Cheaper:
    def __init__(self, context: Context) -> None:
        self._context, self._inventory = context, context.inventory
        self._settings, self._now = context.inventory.settings, context.inventory.now
        self._history = History(context.inventory, context.plan)
        self._constraints = Constraints(context, self._history)

    def look_ahead(self) -> None:
        context, history = self._context, self._history
        nodes = [priced(node, self._inventory) for node in context.free]
        kept = {
            each: self._constraints.why_kept(each) or self._why_soon_kept(each.node)
            for each in nodes
        }
        free = {each.node.name: each for each in nodes if not kept[each]}
        why = ""
        if context.is_replacing:
            why = f"another trade {'is under way' if history.stored.trade else 'has just ended'}"
        elif not free or (why := self._why_not_now() or ""):
            history.remember(trade=None)
        else:
            why = self._seek(free)
        for each in (each for each in nodes if each.node in context.free):
            message = f"it is not traded: {kept[each] or why or self._why_best(each)}"
            context.claim(each.node, Reason(ReasonCode.NO_TRADE, message))

    def _why_soon_kept(self, node: NodeInfo) -> str | None:
        """A window that opened midway would keep both the old nodes and the new."""
        if why := why_none_left(self._limits_on(node)):
            return why.message
        return "the calendar is about to keep it" if node.group in self._soon_kept else None

    def _limits_on(self, node: NodeInfo) -> Iterable[Limit]:
        assert node.group
        return self._context.budget.nodes.on_replacing(node.group, "cheaper")

    @cached_property
    def _soon_kept(self) -> set[NodeGroup]:
        groups = self._inventory.groups
        return {
            g
            for g in groups
            if holds_soon(self._settings, g.id, g.target, self._now, g.longest_start)
        }

    def _why_not_now(self) -> str | None:
        context = self._context
        if "priority" in self._settings.expander and not context.provisioner.priorities:
            return "the priority expander's ConfigMap cannot be used"
        if any(template.group.state.order for template in context.capacity.templates):
            return "nodes are on their way"
        for node, holds in context.held.items():
            passing = (ReasonCode.COOL_DOWN, ReasonCode.QUEUED)
            if node.has_pods_to_evict(self._now) and all(each.code in passing for each in holds):
                return "unneeded nodes go first"
        if any(node.has_pods_to_evict(self._now) for node in self._inventory.draining()):
            return "a drain is under way"
        return None

    def _seek(self, free: Mapping[str, PricedNode]) -> str:
        """Returns what holds for all the nodes that are left out, if anything does."""
        history, now, before = self._history, self._now, self._history.stored
        since = before.trade.step_at if before.trade else now
        if not (proposal := before.trade and self._confirmed(before.trade, free)):
            history.remember(trade=None)
            every = min(SEARCH_EVERY, self._settings.scale_down_unneeded_time)
            if before.searched_at is not None and 0 <= now - before.searched_at < every:
                return ""
            history.remember(searched_at=now)
            if not (proposal := self._search(list(free.values()))):
                return ""
            since = now
        names = tuple(each.node.name for each in proposal.leaving)
        bought = dict(sorted((template.id, count) for template, count in proposal.bought.items()))
        record = ReplacementRecord(
            names, bought, round(self._constraints.saving(proposal), 6), since
        )
        history.remember(trade=self._order_when_due(record, proposal))
        return "another trade goes first"

    def _confirmed(
        self, record: ReplacementRecord, free: Mapping[str, PricedNode]
    ) -> Proposal | None:
        """The proposal of an earlier pass, if it still holds."""
        templates = {template.id: template for template in self._constraints.templates}
        is_known = free.keys() >= set(record.nodes) and templates.keys() >= record.bought.keys()
        if not (record.nodes and is_known):
            return None
        bought = Counter({templates[group]: count for group, count in record.bought.items()})
        proposal = Proposal([free[name] for name in record.nodes], bought)
        holds = self._constraints.allows(proposal) and not self._constraints.obstacles(proposal)
        return proposal if holds else None

    def _search(self, nodes: Sequence[PricedNode]) -> Proposal | None:
        constraints, history = self._constraints, self._history
        templates = [each for each in constraints.templates if not constraints.why_closed(each)]
        if not (laid_out := Layout(self._context).lay_out(nodes, templates)):
            return None
        table, nodes, templates = laid_out

        def proposal_of(swap: Swap) -> Proposal:
            return Proposal(
                [nodes[n] for n in swap.leaving], Counter(templates[n] for n in sorted(swap.bought))
            )

        search = Search(
            table,
            constraints.purchases(templates),
            self._settings.replace_min_saving / 100,
            lambda swap: constraints.allows(proposal_of(swap)),
            lambda swap: not constraints.obstacles(proposal_of(swap)),
        )
        best = search.best_swap(history.pods_left, any_one_node=history.allows_any_one_node)
        return proposal_of(best) if best.leaving else None

    def _order_when_due(self, record: ReplacementRecord, proposal: Proposal) -> ReplacementRecord:
        context, nodes, now = self._context, [each.node for each in proposal.leaving], self._now
        due_at = max(record.step_at + max(map(unneeded_time, nodes)), context.timers.cool_down[0])
        reasons = [
            Reason(
                ReasonCode.TRADABLE,
                f"if the load holds steady, it goes in {_describe(record)}",
            )
        ]
        if now >= due_at:
            # No replacement is to stand idle while the drains wait for their turn.
            reasons += filter(None, map(DisruptionBudget(self._inventory).why_replicas_wait, nodes))
            waits = (replacement.why_order_waits(each.group) for each in proposal.bought)
            reasons += (Reason(ReasonCode.QUEUED, why) for why in waits if why)
            if len(reasons) == 1:
                old = nodes[0].name if len(nodes) == 1 else count_of(len(nodes), "node")
                why = f"in a trade for {old}, {_saving(record)}"
                record = replacement.order(record, proposal.bought, why, context)
                reasons = [Reason(ReasonCode.TRADED, f"it goes in {_describe(record)}")]
                context.plan.pass_again_at(now + (0 if proposal.bought else 0.1))
        for node in nodes:
            context.claim(node, *reasons[:2])
            context.plan.explain_node(node, due_at=due_at)
        return record

    def _why_best(self, each: PricedNode) -> str:
        if not self._history.allows(1, len(each.work)):
            return "its pods would exceed this hour's --replace-max-disruption"
        saving = f"{self._settings.replace_min_saving:g}%"
        found = f"the last search found no set of nodes that is surely {saving} cheaper"
        if limit := tightest(self._limits_on(each.node)):
            found += f", while {limit.why.message}"
        for template in self._constraints.templates:
            why = self._constraints.why_closed(template)
            if why and most_paid_for(template, self._inventory.world) < each.price:
                return f"{found} ({template.id} cannot grow: {why})"
        return found

"""Consolidation: proposes nodes that are in use, and that cheaper ones could replace."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord, Replacements
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.checks.budget_flag import Limit, tightest, why_none_left
from nodetide.planning.disruption.checks.timers import unneeded_time
from nodetide.planning.disruption.consolidation import under_way
from nodetide.planning.disruption.consolidation.constraints import Constraints, Proposal, together
from nodetide.planning.disruption.consolidation.layout import LaidOut, Layout
from nodetide.planning.disruption.consolidation.prices import PricedNode, most_paid_for, priced
from nodetide.planning.disruption.consolidation.search import Search
from nodetide.planning.disruption.replacement import replacement
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.schedule import holds_soon

SEARCH_EVERY = 300
"""Or every --scale-down-unneeded-time, if that is shorter."""

_MOST_NODES = 10
"""The most nodes that are being replaced at once, unless --max-drain-parallelism is higher."""
_MOST_PARTS = 8


def advance(context: Context) -> Iterator[Candidate]:
    """Proposes the old nodes of the consolidations whose new nodes are ready."""
    inventory, stored = context.inventory, context.inventory.state.replacements
    others = (each for each in stored.records if each.reason != "cheaper")
    without = replace(stored.with_records(others), searched_at=None)
    if not inventory.settings.replace_with_cheaper:
        # The back-offs are those of roll-outs too.
        is_used = context.rollouts or without.others
        inventory.remember(replacements=replace(without, moved=()) if is_used else Replacements())
    elif not context.idleness.why_awake:
        # The new nodes would serve only passive pods, and put off their sleep.
        inventory.remember(replacements=without)
    elif records := [each for each in stored.ordered if each.reason == "cheaper"]:
        yield from under_way.candidates(records, context)


def propose(context: Context) -> Iterable[Candidate]:
    """Searches for consolidations and orders their nodes. `advance` proposes the old ones later."""
    if context.inventory.settings.replace_with_cheaper and context.idleness.why_awake:
        _ConsolidationSearch(context).run()
    return ()


def _purpose(record: ReplacementRecord) -> str:
    return f"to consolidate {under_way.old_nodes_of(record)}, {under_way.saving_of(record)}"


class _ConsolidationSearch:
    def __init__(self, context: Context) -> None:
        self._context, self._inventory = context, context.inventory
        self._settings, self._now = context.inventory.settings, context.inventory.now
        self._store = ReplacementStore(context.inventory, context.plan)
        self._constraints = Constraints(context, self._store)
        self._ordered = self._store.cheaper(ordered=True)
        most = max(_MOST_NODES, self._settings.max_drain_parallelism)
        self._nodes_left = most - len(self._constraints.under_way.leaving)

    def run(self) -> None:
        context, store = self._context, self._store
        nodes = [priced(node, self._inventory) for node in context.free]
        kept = {
            each: self._constraints.why_kept(each) or self._why_soon_kept(each.node)
            for each in nodes
        }
        free = {each.node.name: each for each in nodes if not kept[each]}
        proposed = store.cheaper(ordered=False)
        store.forget(proposed)
        why = self._why_not_now() or (self._find_and_order(proposed, free) if free else "")
        for each in (each for each in nodes if each.node in context.free):
            message = (
                f"it is not consolidated: {kept[each] or why or self._why_nothing_cheaper(each)}"
            )
            context.claim(each.node, Reason(ReasonCode.NO_TRADE, message))

    def _why_soon_kept(self, node: NodeInfo) -> str | None:
        """Says why its drain would have to wait, while both it and the new nodes were paid for."""
        why = why_none_left(self._limits_on(node)) or self._context.budget.why_replicas_wait(node)
        if why:
            return why.message
        return "--schedule is about to keep it" if node.group in self._soon_kept else None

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
        awaited = {group for each in self._ordered for group in each.new_nodes}
        if any(e.group.state.order for e in context.capacity.templates if e.id not in awaited):
            return "nodes are on their way"
        replaced = {name for each in self._ordered for name in each.nodes}
        for node, holds in context.held.items():
            passing = (ReasonCode.COOL_DOWN, ReasonCode.QUEUED)
            is_next = node.name not in replaced and all(each.code in passing for each in holds)
            if is_next and node.has_pods_to_evict(self._now):
                return "unneeded nodes are removed first"
        draining = (node for node in self._inventory.draining() if node.name not in replaced)
        if any(node.has_pods_to_evict(self._now) for node in draining):
            return "a drain is under way"
        return None

    def _find_and_order(
        self, proposed: Sequence[ReplacementRecord], free: Mapping[str, PricedNode]
    ) -> str:
        """Finds and orders proposals. Returns a reason that holds for all other nodes, if any."""
        if proposals := self._confirmed(proposed, free):
            since = max(each.step_at for each in proposed)
        elif self._is_time_to_search():
            self._store.remember(searched_at=self._now)
            proposals, since = self._search(list(free.values())), self._now
        if proposals:
            self._order_when_due(proposals, since)
        return "other consolidations come first" if proposals or self._ordered else ""

    def _is_time_to_search(self) -> bool:
        """Whether a search is due. One follows at once when the last consolidation ends."""
        every, last = float(SEARCH_EVERY), self._store.stored.searched_at
        if not self._ordered:
            every = min(every, self._settings.scale_down_unneeded_time)
        return self._nodes_left > 0 and (last is None or not 0 <= self._now - last < every)

    def _confirmed(
        self, records: Sequence[ReplacementRecord], free: Mapping[str, PricedNode]
    ) -> list[Proposal]:
        """Returns the proposals of an earlier pass that still hold."""
        templates = {template.id: template for template in self._constraints.templates}
        return self._checked(
            Proposal(
                [free[name] for name in each.nodes],
                Counter({templates[group]: count for group, count in each.new_nodes.items()}),
            )
            for each in records
            if each.nodes and free.keys() >= set(each.nodes)
            if templates.keys() >= each.new_nodes.keys()
        )

    def _checked(self, proposals: Iterable[Proposal]) -> list[Proposal]:
        left = list(proposals)
        while True:
            allowed, beside = [], together([])
            for each in left:
                if self._constraints.allows(each, beside):
                    allowed.append(each)
                    beside = together([beside, each])
            # One that is left out may have kept the groups balanced for another.
            if (left := self._constraints.independent(allowed)) == allowed:
                return left

    def _search(self, nodes: Sequence[PricedNode]) -> list[Proposal]:
        """Searches one part of a large cluster after another, for as long as each has a saving."""
        constraints = self._constraints
        templates = [each for each in constraints.templates if not constraints.why_closed(each)]
        found: list[Proposal] = []
        taken: set[NodeInfo] = set()
        for _ in range(_MOST_PARTS):
            if not (laid_out := Layout(self._context, taken).lay_out(nodes, templates)):
                break
            more, used = self._search_in(laid_out, together(found))
            found += more
            taken.update(used, (each.node for each in together(more).leaving))
            is_last = len(laid_out.candidates) == len(nodes)
            nodes = [each for each in nodes if each.node not in taken]
            if is_last or not more or self._nodes_left - len(together(found).leaving) < _MOST_NODES:
                break
        return self._checked(found)

    def _search_in(
        self, laid_out: LaidOut, found: Proposal
    ) -> tuple[list[Proposal], list[NodeInfo]]:
        """Returns the proposals, and the nodes whose free capacity they count on."""
        constraints, store = self._constraints, self._store
        moving = [*constraints.under_way.leaving, *found.leaving]
        search = Search(
            laid_out.table,
            constraints.additions(laid_out.templates),
            self._settings.replace_min_saving / 100,
            lambda swap, beside: constraints.allows(
                laid_out.proposal(swap), together([found, laid_out.proposal(beside)])
            ),
            lambda swap: constraints.fits_alone(laid_out.proposal(swap)),
        )
        limits = (tightest(self._limits_on(each.node)) for each in laid_out.candidates)
        allowed = max(limit.left if limit else self._nodes_left for limit in limits)
        swaps = search.best_swaps(
            min(allowed, self._nodes_left - len(found.leaving)),
            store.pods_left - sum(len(each.work) for each in moving),
            any_one_node=store.allows_any_one_node and not moving,
        )
        used = [laid_out.places[each] for each in search.places_used(swaps)]
        return list(map(laid_out.proposal, swaps)), used

    def _order_when_due(self, proposals: Sequence[Proposal], since: float) -> None:
        """Orders the proposals once they have held long enough: all at once, as they were tried."""
        context, now, whole = self._context, self._now, together(proposals)
        nodes = [each.node for each in whole.leaving]
        due_at = max(since + max(map(unneeded_time, nodes)), context.timers.cool_down[0])
        waits = []
        if now >= due_at:
            shrinking = (replacement.why_order_waits(each.group) for each in whole.new_nodes)
            waits = [Reason(ReasonCode.QUEUED, why) for why in shrinking if why]
        records = [self._record_of(each, since) for each in proposals]
        if is_ordered := now >= due_at and not waits:
            orders = zip(records, proposals, strict=True)
            records = replacement.order([(r, p.new_nodes, _purpose(r)) for r, p in orders], context)
            all_add_nodes = all(each.new_nodes for each in proposals)
            context.plan.pass_again_at(now + (0 if all_add_nodes else 0.1))
        self._store.add(records)
        for record, proposal in zip(records, proposals, strict=True):
            why = under_way.describe(record)
            reason = Reason(ReasonCode.TRADED, why)
            if not is_ordered:
                reason = Reason(ReasonCode.TRADABLE, f"if the load holds steady, {why}")
            for each in proposal.leaving:
                context.claim(each.node, reason, *waits[:1])
                context.plan.explain_node(each.node, due_at=due_at)

    def _record_of(self, proposal: Proposal, since: float) -> ReplacementRecord:
        names = tuple(each.node.name for each in proposal.leaving)
        counts = dict(
            sorted((template.id, count) for template, count in proposal.new_nodes.items())
        )
        return ReplacementRecord(names, counts, round(self._constraints.saving(proposal), 6), since)

    def _why_nothing_cheaper(self, each: PricedNode) -> str:
        if not self._store.allows(1, len(each.work)):
            return "its pods would exceed this hour's --replace-max-disruption"
        saving = f"{self._settings.replace_min_saving:g}%"
        found = f"the last search found no set of nodes that is certain to be {saving} cheaper"
        if pod := next((pod for pod in each.work if pod.shape.apart.rules), None):
            found += f" and meets {pod.key}'s preference to run apart as well as now"
        if limit := tightest(self._limits_on(each.node)):
            found += f", while {limit.why.message}"
        for template in self._constraints.templates:
            why = self._constraints.why_closed(template)
            if why and most_paid_for(template, self._context) < each.price:
                return f"{found} ({template.id} cannot grow: {why})"
        return found

"""Chooses which consolidations drain now, of those whose new nodes have been ordered.

The scheduler may send one's pods to another's new nodes, so they are always simulated together.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.state import ReplacementRecord
from nodetide.model.text import count_of
from nodetide.planning.disruption.candidates import Candidate, Context
from nodetide.planning.disruption.consolidation.constraints import Constraints, Proposal
from nodetide.planning.disruption.consolidation.prices import PricedNode, priced
from nodetide.planning.disruption.replacement import replacement
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.nodes import NodeInfo


def describe(record: ReplacementRecord) -> str:
    """Says what consolidation does with one of the record's old nodes."""
    others = len(record.nodes) - 1
    company = count_of(others, "other node")
    if record.new_nodes:
        new = " and ".join(f"{count_of(n, 'node')} of {g}" for g, n in record.new_nodes.items())
        what = f"replaces it{f' and {company}' * bool(others)} with {new}"
    else:
        what = f"moves its pods{f' and those of {company}' * bool(others)} to existing nodes"
    return f"consolidation {what}, {saving_of(record)}"


def old_nodes_of(record: ReplacementRecord) -> str:
    return record.nodes[0] if len(record.nodes) == 1 else count_of(len(record.nodes), "node")


def saving_of(record: ReplacementRecord) -> str:
    return f"saving at least ${record.saving:.3f} an hour"


def candidates(records: Sequence[ReplacementRecord], context: Context) -> Iterator[Candidate]:
    store = ReplacementStore(context.inventory, context.plan)
    constraints = Constraints(context, store)
    consolidations = [_Consolidation(record, context, store, constraints) for record in records]
    going = [each for each in consolidations if each.progress]
    if any(len(each.leaving) < len(each.old) for each in going):
        for each in going:
            each.note_progress()
    if any(each.is_ready for each in going):
        _choose_drains(going, constraints)
    for each in going:
        yield from each.candidates()
        for node, hold in each.holds.items():
            context.plan.explain_node(node, hold)
    for each in (each for each in consolidations if each.is_finished):
        each.end(beside=going)
    if not store.cheaper(ordered=True):
        store.remember(searched_at=None)


def _choose_drains(consolidations: Sequence["_Consolidation"], constraints: Constraints) -> None:
    """Sets each one's `due`. One overtakes an earlier one only if that one's pods still fit."""
    ready = [each for each in consolidations if each.is_ready]
    later = [each for each in consolidations if not each.is_ready]
    obstacles = constraints.obstacles(
        [each.proposal for each in ready], [each.proposal for each in later]
    )
    is_overtaking = False
    for each in consolidations:
        kept = {node: obstacles[node] for node in each.leaving if node in obstacles}
        if not each.is_ready:
            is_overtaking |= bool(kept)
        elif is_overtaking:
            each.progress = "it waits for an earlier consolidation that needs the same capacity"
        elif kept and (later or any(other.due for other in ready)):
            each.progress = f"it waits for other consolidations, as {next(iter(kept.values()))}"
        elif not each.cancels_for(kept, backs_off=not each.was_overtaken()):
            each.due = [node for node in each.leaving if node not in each.kept]


class _Consolidation(replacement.Replacement):
    def __init__(
        self,
        record: ReplacementRecord,
        context: Context,
        store: ReplacementStore,
        constraints: Constraints,
    ) -> None:
        super().__init__(record, context, store)
        self._constraints = constraints
        self._priced = [priced(node, self.inventory) for node in self.leaving]
        self.is_ready = self.is_finished = False
        self.kept: dict[NodeInfo, str] = {}
        self.holds: dict[NodeInfo, Reason] = {}

    @property
    def proposal(self) -> Proposal:
        """What is left to do. Its new nodes are in the simulation already."""
        return Proposal(self._movable(), Counter())

    def describe(self) -> str:
        return f"the consolidation of {old_nodes_of(self.record)}"

    def candidate(self, node: NodeInfo, progress: str) -> Candidate:
        why = describe(self.record)
        until_then = Reason(ReasonCode.TRADED, f"{why}; {progress}")
        return Candidate(node, why, until_then, is_replaced=True, reason="cheaper")

    def note_start(self, node: NodeInfo) -> None:
        pods = len(priced(node, self.inventory).work)
        self.store.remember(moved=(*self.store.stored.moved, (self.now, pods)))

    def finish(self) -> None:
        self.is_finished = True
        for group in (each for each in self.inventory.groups if each.id in self.record.new_nodes):
            self.has_arrived(group)

    def end(self, beside: Sequence["_Consolidation"]) -> None:
        """Drops the record, unless an earlier consolidation may still count on its new nodes."""
        born_at = max((node.born_at for node in self.arrived), default=-1)
        if all(int(each.record.ordered_at or 0) > born_at for each in beside):
            super().finish()
        else:
            self.keep_arrived()

    def choose_drains(self) -> str | None:
        """Sets `is_ready`. `due` is set later, when all are simulated together."""
        context = self.context
        kept = {each.node: why for each in self._priced if (why := self._why_kept(each))}
        if self.cancels_for(kept):
            return None
        first = self._movable()[0].node
        hold = next(iter(context.blockers.of_pods(first)), None)
        if hold := hold or context.budget.why_not(self.candidate(first, "")):
            self.holds[first] = hold
        self.is_ready = not hold
        return "the new nodes are ready"

    def cancels_for(self, kept: dict[NodeInfo, str], *, backs_off: bool = True) -> bool:
        """Goes on without the `kept` nodes, or cancels if nothing is saved.

        Returns if it cancels.
        """
        self.kept |= kept
        lost = sum(each.price for each in self._priced if each.node in self.kept)
        is_whole = len(self.leaving) == len(self.record.nodes)
        if not self.kept or (self._movable() and not (is_whole and lost >= self.record.saving)):
            return False
        why = next(iter(self.kept.values()))
        nodes, groups = (list(self.kept), self.record.new_nodes) if backs_off else ([], {})
        self.progress = self.cancel(why, nodes, groups)
        return True

    def was_overtaken(self) -> bool:
        """Whether another consolidation's pods may have taken its capacity."""
        drains = sum(at >= (self.record.ordered_at or 0) for at, _ in self.store.stored.moved)
        return drains > len(self.record.nodes) - len(self.leaving)

    def _movable(self) -> list[PricedNode]:
        return [each for each in self._priced if each.node not in self.kept]

    def _why_kept(self, each: PricedNode) -> str | None:
        context = self.context
        blocker = next(context.blockers.of_node(each.node, context.capacity, context.timers), None)
        return blocker.message if blocker else self._constraints.why_kept(each, with_budgets=False)

"""Counts how many more nodes each --disruption-budget allows to be removed."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.model.disruptions import NodeBudget, RemovalReason
from nodetide.model.durations import format_duration
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.model.windows import Span, format_moment
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.settings.budgets import spell_budget

_COUNTED = ("ready", "unready", "draining", "forced")
_REPLACING: tuple[RemovalReason, ...] = ("cheaper", "drift", "age")
_QUICKEST_START = 300
"""No replacement is ordered with less time than this before a window opens."""


class Limit(NamedTuple):
    """What one budget, or one flag that acts as a budget, still allows."""

    left: int
    why: Reason


def tightest(limits: Iterable[Limit]) -> Limit | None:
    """Returns the first of the limits that allow the fewest."""
    return min(limits, key=lambda each: max(each.left, 0), default=None)


def why_none_left(limits: Iterable[Limit]) -> Reason | None:
    return next((each.why for each in limits if each.left <= 0), None)


class _Rule(NamedTuple):
    budget: NodeBudget
    allowed: int
    span: Span | None
    """The window that is open, or else the next."""
    closed_at: float
    """When the one before it closed, if that was lately."""
    is_unmatched: bool
    """Its group matches none. Any may have been meant, so it allows no node of any."""

    def applies(self, group: NodeGroup, reason: RemovalReason, by: float = math.inf) -> bool:
        is_open = self.span is None or self.span.opens.timestamp() <= by
        covers = self.is_unmatched or self.budget.covers(group.id)
        return is_open and covers and self.budget.is_for(reason)

    def covered(self, nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
        return [node for node in nodes if node.group and self.budget.covers(node.group.id)]


class NodeBudgets:
    """All --disruption-budget rules, with the nodes that count against them."""

    def __init__(self, inventory: Inventory) -> None:
        self._now, budgets = inventory.now, inventory.settings.disruption_budget
        nodes = [n for n in inventory.nodes if n.status in _COUNTED] if budgets else []
        # Where several are used up, the one that is named allows the fewest, and lasts longest.
        self._rules = sorted(
            (rule for budget in budgets for rule in _rule_of(budget, nodes, inventory)),
            key=lambda r: (r.allowed, -(r.span.closes.timestamp() if r.span else math.inf)),
        )
        replaced = map(inventory.by_name.get, inventory.state.replacements_requested())
        self.reserved = {node for node in replaced if node and not node.is_leaving}
        """The nodes whose replacements are ordered, and whose drains have not begun."""
        self._repairs = {node for node in nodes if node.forced and node.forced.is_repair}
        self._drains: set[NodeInfo] = set()
        self._unavailable = {
            n for n in nodes if n.status in ("unready", "forced") and not n.obj.suspended
        }

    def take(self, node: NodeInfo) -> None:
        self.reserved.discard(node)
        self._drains.add(node)

    def reserve(self, node: NodeInfo, reason: RemovalReason) -> None:
        (self._repairs if reason == "repair" else self.reserved).add(node)

    def on_draining(self, node: NodeInfo, reason: RemovalReason) -> Iterator[Limit]:
        assert node.group
        for rule in self._rules:
            if rule.applies(node.group, reason, self._now):
                others = self._drains | self._repairs
                others |= set() if node in self.reserved else self.reserved
                yield self._limit(rule, others | self._unavailable_beside(node))

    def on_replacing(
        self, group: NodeGroup, reason: RemovalReason, node: NodeInfo | None = None
    ) -> Iterator[Limit]:
        """Yields the limits on ordering a replacement in the group."""
        return (limit for _, limit in self._on_replacing(group, reason, node))

    def most_allowed(self, group: NodeGroup, reason: RemovalReason) -> list[float]:
        """Returns how many nodes may drain at once: when one ordered now is ready, and now."""
        return [
            min((r.allowed for r in self._rules if r.applies(group, reason, by)), default=math.inf)
            for by in (self._ready_by(group, reason), self._now)
        ]

    def allow_replacing(self, nodes: Sequence[NodeInfo], reason: RemovalReason) -> bool:
        """Whether all of these nodes may be replaced at once."""
        return all(
            len(rule.covered(nodes)) <= limit.left
            for group in {node.group for node in nodes if node.group}
            for rule, limit in self._on_replacing(group, reason)
        )

    def why_forbidden(self, node: NodeInfo, reason: RemovalReason) -> Reason | None:
        """Names a budget of zero nodes, under which no method may count on this node's removal."""
        assert node.group
        rules = (rule for rule in self._rules if rule.applies(node.group, reason, self._now))
        return why_none_left(self._limit(rule, ()) for rule in rules)

    def _on_replacing(
        self, group: NodeGroup, reason: RemovalReason, node: NodeInfo | None = None
    ) -> Iterator[tuple[_Rule, Limit]]:
        """Yields each rule that applies, with its limit.

        A window counts if it may open before the new node is ready. A repair begins at once.
        """
        by, others = self._now, self._repairs
        if reason != "repair":
            by = self._ready_by(group, reason)
            others = others.union(self._drains, self.reserved, self._unavailable_beside(node))
        elif node and not node.obj.ready:
            # A live node's drain may be waiting for a pod of this dead one.
            others = {each for each in others if each.forced and each.forced.is_urgent}
        for rule in self._rules:
            if rule.applies(group, reason, by):
                yield rule, self._limit(rule, others)

    def _ready_by(self, group: NodeGroup, reason: RemovalReason) -> float:
        """Returns by when a new node is taken to be ready.

        That is sooner just after a window closes, so that half of a short opening is usable.
        """
        closings = (rule.closed_at for rule in self._rules if rule.applies(group, reason))
        open_for = self._now - max(closings, default=-math.inf)
        return self._now + min(group.longest_start, max(open_for, _QUICKEST_START))

    def _unavailable_beside(self, node: NodeInfo | None) -> set[NodeInfo]:
        """Returns the other unavailable nodes. None counts against removing an unready node."""
        if node is None:
            return self._unavailable
        return self._unavailable - {node} if node.obj.ready else set()

    def _limit(self, rule: _Rule, disrupted: Iterable[NodeInfo]) -> Limit:
        counted = rule.covered(disrupted)
        why = f"--disruption-budget {spell_budget(replace(rule.budget, window=None))} "
        why += "matches no managed group, so allows " if rule.is_unmatched else "allows "
        why += f"{count_of(rule.allowed, 'node')} at a time" if rule.allowed else "no removal"
        if span := rule.span:
            why += f" from {format_moment(span.opens)}" * (span.opens.timestamp() > self._now)
            why += f" until {format_moment(span.closes)}"
            if 0 < (opening := span.opens.timestamp() - rule.closed_at) <= _QUICKEST_START:
                why += f", and {_too_short(opening)}" * (span.opens.timestamp() > self._now)
        if counted and rule.allowed:
            first = min(counted, key=lambda node: (node.obj.ready, node.name))
            state = "is being removed" if first.obj.ready else "is not Ready"
            why += f", and {first.name} {state}"
            why += f" (with {count_of(len(counted) - 1, 'other node')})" * (len(counted) > 1)
        return Limit(rule.allowed - len(counted), Reason(ReasonCode.DISRUPTION_BUDGET, why))


def short_openings(inventory: Inventory) -> Iterator[str]:
    """Warns of budgets that would never let a replacement be ordered."""
    for budget in inventory.settings.disruption_budget:
        if budget.window and not budget.nodes and any(map(budget.is_for, _REPLACING)):
            spans = pairwise(islice(budget.window.spans(inventory.now), 8))
            gaps = (after.opens.timestamp() - before.closes.timestamp() for before, after in spans)
            if 0 < (opening := max(gaps, default=0)) <= _QUICKEST_START:
                yield f"--disruption-budget {spell_budget(budget)}: {_too_short(opening)}"


def _too_short(opening: float) -> str:
    return f"the {format_duration(opening)} between windows is too short to start a new node"


def _rule_of(
    budget: NodeBudget, nodes: Sequence[NodeInfo], inventory: Inventory
) -> Iterator[_Rule]:
    """Yields the budget's rule, unless its window never opens again."""
    now, groups, span, closed_at = inventory.now, inventory.groups, None, -math.inf
    if window := budget.window:
        if not (span := next(window.spans(now), None)):
            return
        lately = now - max((group.longest_start for group in groups), default=0)
        closings = (each.closes.timestamp() for each in window.spans(lately))
        closed_at = max(takewhile(lambda at: at <= now, closings), default=-math.inf)
    is_unmatched = not any(budget.covers(group.id) for group in groups)
    total = sum(budget.covers(node.group.id) for node in nodes if node.group)
    allowed = 0 if is_unmatched else budget.allowed(max(total, 1))
    yield _Rule(budget, allowed, span, closed_at, is_unmatched)

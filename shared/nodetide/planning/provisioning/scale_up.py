"""Counts the nodes that this pass will add, and how many more each limit allows."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy

from msgspec.structs import replace

from nodetide.planning.capacity.bill import Bill, rate_of_node, running
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.limits import CostLimit, limits_of
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.capacity.unreadable_groups import still_awaited
from nodetide.planning.inventory.health import why_group_is_unable_to_grow
from nodetide.planning.inventory.nodes import NodeInfo

_UNLIMITED = 2**31


class ScaleUp:
    """The new nodes of each group, and the limits that they count against."""

    def __init__(self, capacity: Capacity) -> None:
        inventory, templates = capacity.inventory, capacity.templates
        self.nodes: Counter[GroupTemplate] = Counter()
        self.added_for: defaultdict[GroupTemplate, Counter[str]] = defaultdict(Counter)
        self.trial_for: defaultdict[GroupTemplate, set[str]] = defaultdict(set)
        self._left = inventory.settings.max_nodes_per_scaleup or _UNLIMITED
        self._holds = {each: why_group_is_unable_to_grow(each.group) for each in templates}
        self._respects_pauses = True
        self._owed = {template: template.launches_owed for template in templates}
        self._start = {template: template.target_after(0) for template in templates}
        self._limits = limits_of(inventory, (n for n in inventory.nodes if n.counts_toward_limits))
        for template, owed in self._owed.items():
            self._limits.add(template.largest, len(template.group.unregistered) + owed)
        for awaited in filter(None, map(still_awaited, inventory.groups)):
            largest = replace(awaited.node.shape, capacity=awaited.largest)
            self._limits.add(largest, sum(count for _, count in awaited.zones))
        self._world, self.is_only_prepaid = inventory.world, False
        most, has_prices = inventory.settings.max_usd_per_hour, not self._world.awaits_price_list
        self.cost = CostLimit(most, _bill_so_far(capacity), has_prices=has_prices)
        self.waited_for: set[GroupTemplate] = set()
        """The groups whose next node would be taken by pending pods that no node is added for."""
        self._saves = False

    def on_top(self) -> "ScaleUp":
        """Returns an empty scale-up, whose limits count this one's nodes as added."""
        on_top = copy(self)
        on_top.nodes, on_top.added_for = Counter(), defaultdict(Counter)
        on_top.trial_for = defaultdict(set)
        on_top._limits = self._limits.copy()
        on_top.cost = self.cost.copy()
        on_top._owed = {
            template: owed + self.nodes[template] for template, owed in self._owed.items()
        }
        on_top._start = {template: self.size(template) for template in self._start}
        return on_top

    def over_several_passes(self) -> "ScaleUp":
        """Like `on_top`, but without --max-nodes-per-scaleup."""
        on_top = self.on_top()
        on_top._left = _UNLIMITED
        return on_top

    def merge(self, on_top: "ScaleUp") -> None:
        for template, count in on_top.nodes.items():
            self.add(template, count)
            self.added_for[template] += on_top.added_for[template]
            self.trial_for[template] |= on_top.trial_for[template]

    def replacing(self, old: Iterable[NodeInfo], template: GroupTemplate) -> "ScaleUp":
        """Like `on_top`, for nodes of that group after which the `old` ones cost nothing.

        Where pending pods would take the new node, the old ones would stay, and so they count.
        """
        on_top = self.on_top()
        for node in () if template in self.waited_for else old:
            if rate := rate_of_node(node, self._world, at_most=True):
                on_top.cost.bill.add(rate, -1)
        return on_top

    def why_no_relaunch(self, old: NodeInfo, template: GroupTemplate) -> str | None:
        """Says why the cost limit forbids terminating a node that the cloud then replaces."""
        cost = self.cost.copy()
        if rate := rate_of_node(old, self._world, at_most=True):
            cost.bill.add(rate, -1)
        if cost.headroom_for(template.rate):
            return None
        cost.bill.add(template.rate)
        costs_more = round(cost.bill.usd_per_hour - self.cost.bill.usd_per_hour, 6) > 0
        return cost.why_no_headroom(template.rate) if costs_more else None

    def for_saving(self) -> "ScaleUp":
        """Like `replacing`, for cheaper nodes, which the cost limit does not hold back."""
        on_top = self.on_top()
        on_top._saves = True
        return on_top

    @contextmanager
    def despite_cost(self) -> Iterator[None]:
        most, self.cost.most = self.cost.most, math.inf
        try:
            yield
        finally:
            self.cost.most = most

    @contextmanager
    def only_prepaid(self) -> Iterator[None]:
        self.is_only_prepaid = True
        try:
            yield
        finally:
            self.is_only_prepaid = False

    @property
    def has_unused_prepaid(self) -> bool:
        return bool(self._world.prepaid) and any(map(self.unused_prepaid, self._start))

    def unused_prepaid(self, template: GroupTemplate) -> int:
        return self.cost.bill.unused(template.rate)

    def prepaid_nodes(self) -> Counter[GroupTemplate]:
        """Returns those of its nodes that add nothing to the bill."""
        bill, prepaid = self.cost.bill.copy(), Counter[GroupTemplate]()
        for template in self._start if self._world.prepaid else ():
            before = bill.unused(template.rate)
            bill.add(template.rate, -self.nodes[template])
            prepaid[template] = bill.unused(template.rate) - before
        return +prepaid

    def add_prepaid(self, nodes: Counter[GroupTemplate]) -> None:
        """Adds prepaid nodes until it holds as many as `nodes`, as far as the limits allow."""
        with self.only_prepaid():
            for template, count in (nodes - self.nodes).items():
                self.add(template, min(count, self.headroom(template)))

    def is_held_by_cost(self, template: GroupTemplate) -> bool:
        """Whether only the cost limit keeps the group from growing."""
        return not self.cost.headroom_for(template.rate) and self._tightest(template) == (0, "")

    @contextmanager
    def despite_pauses(self) -> Iterator[None]:
        """Lets paused groups grow. `TemplateFit` says which pending pods they may take."""
        self._respects_pauses = False
        try:
            yield
        finally:
            self._respects_pauses = True

    def add(self, template: GroupTemplate, count: int) -> None:
        self.nodes[template] += count
        self._limits.add(template.largest, count)
        self.cost.bill.add(template.rate, count)
        self._left -= count

    def size(self, template: GroupTemplate) -> int:
        return self._start[template] + self.nodes[template] * template.weight

    def zones(self, template: GroupTemplate, start: int = 0) -> list[str]:
        """Returns the zones of the group's new nodes, from the one of that number on."""
        numbers = range(start, self.nodes[template])
        return [template.zone_of_launch(self._owed[template] + number) for number in numbers]

    def headroom(self, template: GroupTemplate) -> int:
        """Returns how many more nodes the group may add."""
        return self._tightest(template)[0]

    def total_headroom(self) -> int:
        return min(self._left, self._limits.nodes_left())

    def why_no_headroom(self, template: GroupTemplate) -> str | None:
        headroom, cause = self._tightest(template)
        return None if headroom else cause or self.cost.why_no_headroom(template.rate)

    def in_way_of_pending(self, removable: Sequence[NodeInfo]) -> dict[GroupTemplate, str]:
        """Returns the groups that use up a limit which denies pending pods a node, with that limit.

        It counts only where the node could be added once the `removable` ones are gone.
        """
        without, found = self._without(removable), {}
        for template in sorted(self.waited_for, key=lambda each: each.id):
            if without.headroom(template) and (why := self.why_no_headroom(template)):
                is_over_cost_limit = not self.cost.headroom_for(template.rate)
                for other in self._start:
                    is_shared = self._limits.is_short_of(template.largest, other.largest)
                    if other is template or is_over_cost_limit or is_shared:
                        found[other] = f"{template.group.cloud.title}: {why}"
        return found

    @contextmanager
    def holding(self, why_not: Mapping[GroupTemplate, str]) -> Iterator[None]:
        """Keeps these groups from growing, each for the given reason."""
        before, self._holds = self._holds, {**self._holds, **why_not}
        try:
            yield
        finally:
            self._holds = before

    def _without(self, nodes: Iterable[NodeInfo]) -> "ScaleUp":
        without, templates = self.on_top(), {each.group: each for each in self._start}
        for node in nodes:
            without._limits.add(node.obj.shape, -1)
            if rate := rate_of_node(node, self._world, at_most=True):
                without.cost.bill.add(rate, -1)
            if node.group and (template := templates.get(node.group)):
                without._start[template] -= template.weight
        return without

    def _tightest(self, template: GroupTemplate) -> tuple[int, str]:
        if hold := (self._respects_pauses and template.group.pause) or self._holds[template]:
            return 0, hold
        maximum = template.group.size.maximum
        in_cluster, flag = self._limits.headroom_for(template.largest)
        bounds = [
            (
                max(0, (maximum - self.size(template)) // template.weight),
                f"at its maximum of {maximum}",
            ),
            (in_cluster, f"another node would exceed {flag}"),
            (self._left, "this loop has reached --max-nodes-per-scaleup"),
        ]
        if not self._saves or template in self.waited_for:
            bounds.append((self.cost.headroom_for(template.rate), ""))  # Worded only when asked.
        if self.is_only_prepaid:
            bounds.append((self.unused_prepaid(template), "no prepaid instance is unused"))
        return min(bounds, key=lambda bound: bound[0])


def _bill_so_far(capacity: Capacity) -> Bill:
    """Returns the bill with the upcoming nodes. It is empty if nothing depends on it."""
    inventory, world = capacity.inventory, capacity.inventory.world
    rates = (
        template.billed(world)
        if (template := capacity.template_of.get(group))
        else running(group, world)
        for group in inventory.groups
    )
    return Bill(world, rates if inventory.uses_bill else ())

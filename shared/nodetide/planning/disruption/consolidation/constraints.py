"""Checks whether a consolidation is allowed, and whether its pods would fit by every rule."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from nodetide.model.durations import format_duration
from nodetide.model.pods import Pod
from nodetide.planning.capacity.bill import Bill, bill_without, prepaid_among
from nodetide.planning.capacity.platforms import platforms_of
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.candidates import Context
from nodetide.planning.disruption.checks.rescheduling import Rescheduling
from nodetide.planning.disruption.consolidation.prices import PricedNode, most_paid_for, priced
from nodetide.planning.disruption.replacement.store import ReplacementStore
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import LONG_RUNNING
from nodetide.planning.inventory.protections import is_safe_to_evict, must_complete
from nodetide.planning.provisioning.expanders.balancing import are_similar
from nodetide.planning.provisioning.scale_up import ScaleUp

_MOST_NEW_NODES = 8


@dataclass(frozen=True)
class Proposal:
    """Old nodes, and the new ones that would replace them."""

    leaving: Sequence[PricedNode]
    """In the order of their drains."""
    new_nodes: Counter[GroupTemplate]


def together(proposals: Sequence[Proposal]) -> Proposal:
    new_nodes: Counter[GroupTemplate] = Counter()
    for each in proposals:
        new_nodes.update(each.new_nodes)
    return Proposal([node for each in proposals for node in each.leaving], new_nodes)


class Constraints:
    """The rules that a proposal must meet, beside the consolidations under way."""

    def __init__(self, context: Context, store: ReplacementStore) -> None:
        self._context, self._store, self._inventory = context, store, context.inventory
        self.templates, self.settings = context.capacity.templates, context.inventory.settings
        self._peers: dict[GroupTemplate, list[GroupTemplate]] = {}
        ordered = store.cheaper(ordered=True)
        old = (self._inventory.by_name.get(name) for each in ordered for name in each.nodes)
        waiting = (node for node in old if node and node.group and not node.is_leaving)
        self.under_way = Proposal([priced(node, self._inventory) for node in waiting], Counter())
        """The old nodes whose replacements are ordered, and whose drains have yet to start."""
        self._awaited = {group for each in ordered for group in each.new_nodes}

    def why_kept(self, each: PricedNode, *, with_budgets: bool = True) -> str | None:
        """Says why the node is not consolidated."""
        node, age = each.node, self.settings.replace_min_node_age
        if node.status != "ready" or node.obj.cordoned:
            return "it is cordoned or not ready"
        if node.group and node.group.cloud.mixes_markets:
            return "its group mixes spot and on-demand instances, so its price is unknown"
        if self.settings.prices and not self._inventory.world.price_list:
            return "--prices cannot be used, so it may be prepaid"
        if self._has_prepaid([each]):
            return "it is prepaid"
        if not each.price:
            return "its price is zero or unknown"
        if backoff := self._store.of_node(node.name):
            return f"it is backed off for {format_duration(backoff.seconds)}: {backoff.cause}"
        if self._inventory.now < node.born_at + age:
            self._context.plan.pass_again_at(node.born_at + age)
            return f"it is younger than --replace-min-node-age, {format_duration(age)}"
        if pod := next(filter(_would_start_over, each.work), None):
            return f"{pod.key} must finish first"
        blockers = self._context.blockers.of_pods(node, with_budgets=with_budgets)
        return blockers[0].message if blockers else None

    def why_closed(self, template: GroupTemplate) -> str | None:
        """Says why consolidation adds no node to the group."""
        group = template.group.cloud
        if backoff := self._store.of_group(template.id):
            return f"it is backed off after a failed consolidation: {backoff.cause}"
        if group.mixes_markets:
            return "it mixes spot and on-demand instances, so a new one's price is unknown"
        if len(platforms_of(each.estimate for each in group.machines)) > 1:
            return "its instance types differ in architecture or operating system"
        return self._scale_up.why_no_headroom(template)

    def additions(self, templates: Sequence[GroupTemplate]) -> list[tuple[int, ...]]:
        """Returns the sets of new nodes to try, as positions in `templates`.

        They are none, any one or two, and several of one group or of the groups similar to it.
        """
        positions = range(len(templates))
        found = [each for n in range(3) for each in combinations_with_replacement(positions, n)]
        for first in templates:
            peers = [templates.index(each) for each in self._peers_of(first) if each in templates]
            run = [templates.index(first)]
            while len(run) < _MOST_NEW_NODES:
                run.append(min(peers, key=lambda n: templates[n].target_after(run.count(n))))
                found.append(tuple(sorted(run)))
        proposals = {each: Proposal((), Counter(templates[n] for n in each)) for each in found}
        return [each for each, proposal in proposals.items() if self._is_within_limits(proposal)]

    def saving(self, proposal: Proposal) -> float:
        paid = sum(most_paid_for(each, self._context) * n for each, n in proposal.new_nodes.items())
        return sum(each.price for each in proposal.leaving) - paid

    def allows(self, proposal: Proposal, beside: Proposal) -> bool:
        """Whether the proposal is within every limit, `beside` others that are not ordered."""
        least = sum(each.price for each in proposal.leaving) * self.settings.replace_min_saving
        both = together([beside, proposal])
        moving = [*self.under_way.leaving, *both.leaving]
        return (
            self.saving(proposal) >= max(least / 100 - 1e-9, 1e-9)
            and self._store.allows(len(moving), sum(len(each.work) for each in moving))
            and not self._has_prepaid(moving)
            and self._is_within_budgets(both, adds_nodes=bool(proposal.new_nodes))
            and self._is_within_limits(both)
        )

    def fits_alone(self, proposal: Proposal) -> bool:
        """Whether its pods fit without other replacements' new nodes, which may never come."""
        return not self.obstacles([proposal], without=self._context.reserved)

    def obstacles(
        self,
        now: Sequence[Proposal],
        later: Sequence[Proposal] = (),
        without: Iterable[NodeInfo] = (),
    ) -> dict[NodeInfo, str]:
        """Says what blocks each old node that cannot be removed, when they are drained in order.

        The nodes that are on their way count only for those that drain `later`.
        """
        leaving = (each.node for each in together([*now, *later]).leaving)
        closed = [*leaving, *self._context.next_to_remove, *without]
        rescheduling, found = Rescheduling(self._context.capacity, closed), {}
        capacity = rescheduling.capacity
        for stage in map(together, (now, later)):
            for template, count in stage.new_nodes.items():
                launches = range(template.launches_owed, template.launches_owed + count)
                capacity.add_ready_nodes(template, list(map(template.zone_of_launch, launches)))
            for node in (each.node for each in stage.leaving):
                if why := rescheduling.remove(node, apart="kept", keeps_buffers=True):
                    found[node] = why.message
            for group in self._awaited:
                capacity.ready[capacity.upcoming.get(group, [])] = True
        return found

    def independent(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Returns the proposals whose pods still fit when all, and those begun, are done."""
        proposals = list(proposals)
        while proposals:
            obstacles = self.obstacles([], [self.under_way, *proposals])
            fit = [p for p in proposals if not any(each.node in obstacles for each in p.leaving)]
            if len(fit) == len(proposals):
                break
            proposals = fit or (proposals[:1] if len(proposals) > 1 else [])
        return proposals

    @cached_property
    def _scale_up(self) -> ScaleUp:
        return self._context.provisioner.scale_up.for_saving()

    @cached_property
    def _bill(self) -> Bill:
        """The bill without the nodes that are to be removed for other reasons than price."""
        own = {each.node for each in self.under_way.leaving}
        others = (node for node in self._context.next_to_remove if node not in own)
        return bill_without(self._inventory, others)

    def _has_prepaid(self, leaving: Iterable[PricedNode]) -> bool:
        """Whether removing these nodes would leave a prepaid instance unused."""
        world, nodes = self._inventory.world, (each.node for each in leaving)
        return bool(world.prepaid and prepaid_among(nodes, self._bill, world))

    def _is_within_budgets(self, proposal: Proposal, *, adds_nodes: bool) -> bool:
        """Whether --disruption-budget allows it. One that adds no node is also a scale-down."""
        allow = self._context.budget.nodes.allow_replacing
        nodes = [each.node for each in proposal.leaving]
        return allow(nodes, "cheaper") and (adds_nodes or allow(nodes, "unneeded"))

    def _is_within_limits(self, proposal: Proposal) -> bool:
        """Whether the limits allow the new nodes while the old ones are still there."""
        scale_up = self._context.provisioner.scale_up.for_saving()
        for template, count in proposal.new_nodes.items():
            if scale_up.headroom(template) < count or self.why_closed(template):
                return False
            # Its nodes are counted as free, so all of them must be.
            is_free = self._scale_up.unused_prepaid(template)
            if is_free and scale_up.unused_prepaid(template) < count:
                return False
            scale_up.add(template, count)
        return self._keeps_balance(proposal)

    def _keeps_balance(self, proposal: Proposal) -> bool:
        """Whether similar groups end no further apart than one node, or than they are now."""
        if not self.settings.balance_similar_node_groups:
            return True
        after = {template.group: template.group.target for template in self.templates}
        for template, count in proposal.new_nodes.items():
            after[template.group] += count * template.weight
        for node in (each.node for each in (*self.under_way.leaving, *proposal.leaving)):
            if node.group in after and node.instance:
                after[node.group] -= node.instance.weight
        for template in (each for each in self.templates if after[each.group] != each.group.target):
            peers = [each.group for each in self._peers_of(template)]
            was = np.ptp([group.target for group in peers])
            if np.ptp([after[group] for group in peers]) > max(was, template.weight):
                return False
        return True

    def _peers_of(self, template: GroupTemplate) -> list[GroupTemplate]:
        """Returns the group and those similar to it. Here, spot and on-demand groups never are."""
        if template not in self._peers:
            capacity_type = template.group.cloud.capacity_type
            self._peers[template] = [template] + [
                other
                for other in self.templates
                if self.settings.balance_similar_node_groups
                and other is not template
                and other.group.cloud.capacity_type == capacity_type
                and are_similar(template, other, self.settings)
            ]
        return self._peers[template]


def _would_start_over(pod: Pod) -> bool:
    """Whether an eviction would lose a Job's progress, which may be worth more than the saving."""
    may_end = pod.owner is not None and pod.owner.kind not in (*LONG_RUNNING, "DaemonSet")
    return must_complete(pod) or (may_end and not is_safe_to_evict(pod))

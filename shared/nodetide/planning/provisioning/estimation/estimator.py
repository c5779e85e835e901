"""Estimates the nodes that pods need, by packing them under every filter of the scheduler."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nodetide.planning.capacity.capacity import add_launches, mask_of
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.planning.provisioning.estimation.node_adder import NodeAdder
from nodetide.planning.provisioning.estimation.placement import Placement, place_on_upcoming
from nodetide.planning.provisioning.estimation.spending_order import served_by_priority, stages
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.expanders.choice import Options, choose
from nodetide.planning.provisioning.expanders.priorities import Priorities
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.scheduling.simulation import Mask, Simulation
from nodetide.settings import Settings

_MOST_CHECKS = 3


@dataclass(frozen=True)
class Estimate:
    """One choice of nodes, and where it puts the pods."""

    nodes: Counter[GroupTemplate]
    added_for: dict[GroupTemplate, Counter[str]]
    placement: Placement
    new_nodes: dict[int, GroupTemplate]
    """By index in the placement, the group of each node that is to be added."""
    finalists: Sequence[GroupTemplate] = ()
    """The groups that the expanders ranked best."""
    prepaid: Counter[GroupTemplate] = field(default_factory=Counter)
    """Those of the nodes that add nothing to the bill. Any revised estimate keeps them."""

    @property
    def usd_per_hour(self) -> float:
        paid = self.nodes - self.prepaid
        return sum(each.price.usd_per_hour * count for each, count in paid.items())

    def is_by_price(self, chain: Sequence[str]) -> bool:
        """Whether price alone chose among the finalists, so that a search may use any of them."""
        return "price" in chain and self.nodes.keys() <= set(self.finalists)

    def pods_on_new_nodes(self) -> dict[PodBatch, int]:
        taken = self.placement.indices
        counts = {each: sum(index in self.new_nodes for index in taken[each]) for each in taken}
        return {batch: count for batch, count in counts.items() if count}


@dataclass(eq=False)
class Estimator:
    """Makes estimates. `scale_up` holds the one that was last made or adopted."""

    simulation: Simulation
    upcoming: Mapping[str, Sequence[int]]
    templates: Sequence[GroupTemplate]
    scale_up: ScaleUp
    fits: TemplateFit
    settings: Settings
    priorities: Priorities
    now: float
    unreadable: Sequence[NodeGroup] = ()
    """Groups that have no template, but may have an order."""

    def by_expanders(self, batches: Sequence[PodBatch], chain: Sequence[str]) -> Estimate:
        """Chooses nodes for the batches, which are in the scheduler's order, by these expanders."""
        estimate = self._in_stages(batches, chain, cheapest_first=False)
        suited = (t for batch in estimate.placement.unplaced() for t in self.fits.suited(batch))
        if estimate.nodes and any(map(self.scale_up.is_held_by_cost, suited)):
            # The cost limit is reached, and a few large pods may have used it up.
            other = self._in_stages(batches, chain, cheapest_first=True)
            estimate = max(estimate, other, key=lambda each: served_by_priority(each.placement))
            self.adopt(estimate)
        return estimate

    def _in_stages(
        self, batches: Sequence[PodBatch], chain: Sequence[str], *, cheapest_first: bool
    ) -> Estimate:
        self._fill(Counter(), {})
        finalists: list[list[GroupTemplate]] = []
        placement, new_nodes = self._place(batches)
        # The next pass will place the pods this way, and must find that nothing is lacking.
        for _ in range(_MOST_CHECKS):
            adder = NodeAdder(placement, self.scale_up, self.fits, self.settings)
            placed_before = placement.count()
            self.fits.forget_ruled_out()  # They held for another placement.
            for due in stages(placement, self.scale_up, self.fits, cheapest_first=cheapest_first):
                finalists += self._add_nodes(adder, placement, due, chain)
            if placement.count() == placed_before:
                break
            placement, new_nodes = self._place(batches)
        return self.estimate(placement, new_nodes, finalists[0] if finalists else ())

    def of_nodes(self, batches: Sequence[PodBatch], nodes: Counter[GroupTemplate]) -> Estimate:
        """Returns the estimate for nodes that are already chosen, as the scheduler fills them."""
        self._fill(nodes, {})
        placement, new_nodes = self._place(())
        placement = Placement(placement.simulation, batches)
        for batch in batches:
            for index in placement.spread_out(batch):
                if index in new_nodes:
                    self.scale_up.added_for[new_nodes[index]][batch.digest] += 1
        for template in nodes:
            if not self.scale_up.added_for[template]:
                suited = (each for each in batches if self.fits.share_of_zones(each, template))
                self.scale_up.added_for[template][next(suited, batches[0]).digest] = 1
        return self.estimate(*self._place(batches))

    def place_first(self, batches: Sequence[PodBatch], reserved: Sequence[int]) -> Estimate:
        """Places pods on upcoming nodes other than the `reserved`, before any later estimate."""
        self.simulation = self.simulation.fork()
        for index in reserved:
            self.simulation.close(index)
        placement, new_nodes = self._place(batches)
        self.simulation = placement.simulation
        for index in reserved:
            self.simulation.reopen(index)
        return self.estimate(placement, new_nodes)

    def pack(
        self,
        placement: Placement,
        batch: PodBatch,
        new_nodes: Mapping[int, GroupTemplate],
        among: Mask | None = None,
        most: int | None = None,
    ) -> None:
        for index in placement.pack(batch, among, most):
            if index in new_nodes:
                self.scale_up.added_for[new_nodes[index]][batch.digest] += 1

    def add_node(
        self,
        placement: Placement,
        template: GroupTemplate,
        pods: Mapping[PodBatch, int],
        new_nodes: dict[int, GroupTemplate],
    ) -> None:
        """Adds one node, and puts on it those of these pods that the scheduler's rules allow."""
        self.scale_up.add(template, 1)
        zones = self.scale_up.zones(template, self.scale_up.nodes[template] - 1)
        added = add_launches(placement.simulation, template, zones)
        new_nodes.update(dict.fromkeys(added, template))
        for batch, count in pods.items():
            self.pack(placement, batch, new_nodes, mask_of(placement.simulation, added), count)

    def adopt(self, estimate: Estimate) -> None:
        """Makes `scale_up` hold this estimate's nodes."""
        self._fill(estimate.nodes, estimate.added_for)

    def _fill(
        self, nodes: Counter[GroupTemplate], added_for: Mapping[GroupTemplate, Counter[str]]
    ) -> None:
        for template in self.templates:
            self.scale_up.add(template, nodes[template] - self.scale_up.nodes[template])
            self.scale_up.added_for[template] = Counter(added_for.get(template, {}))

    def estimate(
        self,
        placement: Placement,
        new_nodes: dict[int, GroupTemplate],
        finalists: Sequence[GroupTemplate] = (),
    ) -> Estimate:
        scale_up = self.scale_up
        nodes, prepaid = +scale_up.nodes, scale_up.prepaid_nodes()
        best = list(dict.fromkeys([*finalists, *prepaid]))
        return Estimate(nodes, dict(scale_up.added_for), placement, new_nodes, best, prepaid)

    def _place(self, batches: Sequence[PodBatch]) -> tuple[Placement, dict[int, GroupTemplate]]:
        simulation, scale_up = self.simulation.fork(), self.scale_up
        coming = {group: list(indices) for group, indices in self.upcoming.items()}
        orders = {each.id: each.state.order for each in self.unreadable}
        added_for = {group: Counter(each.bought_for) for group, each in orders.items() if each}
        new_nodes: dict[int, GroupTemplate] = {}
        for template in self.templates:
            order = template.group.state.order
            added_for[template.id] = Counter(order.bought_for if order else {})
            if scale_up.nodes[template]:
                added = add_launches(simulation, template, scale_up.zones(template))
                coming.setdefault(template.id, []).extend(added)
                added_for[template.id] += scale_up.added_for[template]
                new_nodes.update(dict.fromkeys(added, template))
        return place_on_upcoming(simulation, batches, coming, added_for), new_nodes

    def _add_nodes(
        self, adder: NodeAdder, placement: Placement, due: Sequence[PodBatch], chain: Sequence[str]
    ) -> list[list[GroupTemplate]]:
        """Adds nodes until no group helps any more. Returns the finalists of each paid choice."""
        scale_up, fits, finalists = self.scale_up, self.fits, list[list[GroupTemplate]]()
        while True:
            growable = dict.fromkeys(filter(scale_up.headroom, self.templates))
            counts = {
                batch: len(placement.left(batch))
                for batch in packing_order(filter(placement.left, due))
                if fits.fits_any(batch, growable)
            }
            if not counts:
                return finalists
            for batch in (each for each in counts if each.shares_a_claim):
                _keep_together(batch, counts[batch], growable, fits)
            templates = [each for each in growable if any(fits.per_node(b, each) for b in counts)]
            progress = placement.count(), fits.ruled_out
            choice = choose(
                Options(counts, templates, fits, scale_up), chain, self.priorities, self.now
            )
            if not scale_up.is_only_prepaid:
                finalists.append(choice.finalists)
            adder.build(choice)
            if (placement.count(), fits.ruled_out) == progress:
                return finalists


def _keep_together(
    batch: PodBatch, pods: int, growable: Iterable[GroupTemplate], fits: TemplateFit
) -> None:
    """Rules out all but the groups whose node holds the most of the pods that share a claim."""
    slots = {template: fits.per_node(batch, template) for template in growable}
    most = min(pods, max(slots.values()))
    for template, fit_count in slots.items():
        if 0 < fit_count < most:
            fits.rule_out(
                batch, template, f"takes only {fit_count} of the pods that share its claim"
            )

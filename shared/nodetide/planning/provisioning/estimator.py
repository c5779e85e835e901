"""Fills the basket on paper: by packing the pods, with every rule of the scheduler's filters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodetide.planning.capacity.capacity import add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.build import NodeGroup
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.planning.provisioning.expanders import Options, choose
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.node_adder import NodeAdder
from nodetide.planning.provisioning.placement import Placement, seat
from nodetide.planning.provisioning.priorities import Priorities
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.scheduling.simulation import Simulation
from nodetide.settings import Settings

_MOST_CHECKS = 3


@dataclass(frozen=True)
class Estimate:
    """One content of the basket, and where it puts the pods."""

    nodes: Counter[GroupTemplate]
    bought_for: dict[GroupTemplate, Counter[str]]
    seating: Placement
    bought: dict[int, GroupTemplate]
    """The group of each of the seating's nodes that is in the basket."""
    finalists: Sequence[GroupTemplate] = ()
    """The groups that the expanders liked best."""

    def pods_on_new_nodes(self) -> dict[PodBatch, int]:
        seats = self.seating.seats
        counts = {each: sum(index in self.bought for index in seats[each]) for each in seats}
        return {demand: count for demand, count in counts.items() if count}


@dataclass(eq=False)
class Estimator:
    """The basket holds the draft that was last made or adopted."""

    simulation: Simulation
    upcoming: Mapping[str, Sequence[int]]
    offers: Sequence[GroupTemplate]
    basket: ScaleUp
    fits: Fits
    settings: Settings
    priorities: Priorities
    now: float
    unreadable: Sequence[NodeGroup] = ()
    """They have no offer, but may have an order."""

    def by_expanders(self, demands: Sequence[PodBatch], chain: Sequence[str]) -> Estimate:
        """`demands` are in the scheduler's order."""
        self._fill(Counter(), {})
        finalists: list[list[GroupTemplate]] = []
        seating, bought = self._seat(demands)
        # The next pass will seat the pods this way, and must find that nothing is lacking.
        for _ in range(_MOST_CHECKS):
            if not self._shop(seating, chain, finalists):
                break
            seating, bought = self._seat(demands)
        return self._draft(seating, bought, finalists[0] if finalists else ())

    def of_nodes(self, demands: Sequence[PodBatch], nodes: Counter[GroupTemplate]) -> Estimate:
        """For nodes that were chosen for the pods as a whole, which the scheduler will spread."""
        self._fill(nodes, {})
        seating, bought = self._seat(())
        seating = Placement(seating.simulation, demands)
        for demand in demands:
            for index in seating.spread_out(demand):
                if index in bought:
                    self.basket.bought_for[bought[index]][demand.digest] += 1
        for offer in nodes:
            if not self.basket.bought_for[offer]:
                suited = (each for each in demands if self.fits.share_of_zones(each, offer))
                self.basket.bought_for[offer][next(suited, demands[0]).digest] = 1
        return self._draft(*self._seat(demands))

    def seat_first(self, demands: Sequence[PodBatch], reserved: Sequence[int]) -> Estimate:
        """Buys nothing, and spares the `reserved` nodes. Later drafts get the room that is left."""
        self.simulation = self.simulation.fork()
        for index in reserved:
            self.simulation.close(index)
        seating, bought = self._seat(demands)
        self.simulation = seating.simulation
        for index in reserved:
            self.simulation.reopen(index)
        return self._draft(seating, bought)

    def adopt(self, draft: Estimate) -> None:
        self._fill(draft.nodes, draft.bought_for)

    def _fill(
        self, nodes: Counter[GroupTemplate], bought_for: Mapping[GroupTemplate, Counter[str]]
    ) -> None:
        for offer in self.offers:
            self.basket.add(offer, nodes[offer] - self.basket.nodes[offer])
            self.basket.bought_for[offer] = Counter(bought_for.get(offer, {}))

    def _draft(
        self,
        seating: Placement,
        bought: dict[int, GroupTemplate],
        finalists: Sequence[GroupTemplate] = (),
    ) -> Estimate:
        basket = self.basket
        return Estimate(+basket.nodes, dict(basket.bought_for), seating, bought, finalists)

    def _seat(self, demands: Sequence[PodBatch]) -> tuple[Placement, dict[int, GroupTemplate]]:
        simulation, basket = self.simulation.fork(), self.basket
        coming = {group: list(indices) for group, indices in self.upcoming.items()}
        orders = {each.group.id: each.memory.order for each in self.unreadable}
        bought_for = {group: Counter(each.bought_for) for group, each in orders.items() if each}
        bought: dict[int, GroupTemplate] = {}
        for offer in self.offers:
            order = offer.roster.memory.order
            bought_for[offer.id] = Counter(order.bought_for if order else {})
            if basket.nodes[offer]:
                added = add_launches(simulation, offer, basket.zones(offer))
                coming.setdefault(offer.id, []).extend(added)
                bought_for[offer.id] += basket.bought_for[offer]
                bought.update(dict.fromkeys(added, offer))
        return seat(simulation, demands, coming, bought_for), bought

    def _shop(
        self, seating: Placement, chain: Sequence[str], finalists: list[list[GroupTemplate]]
    ) -> bool:
        """Buys until no group is of any more use. Returns whether the seating has changed."""
        basket, fits = self.basket, self.fits
        builder = NodeAdder(seating, basket, fits, self.settings)
        fits.forget_strikes()  # They held for another seating.
        seated_before = seating.count()
        while True:
            offers = [offer for offer in self.offers if basket.room(offer)]
            counts = {
                demand: len(seating.left(demand))
                for demand in packing_order(seating.unseated())
                if any(fits.per_node(demand, offer) for offer in offers)
            }
            if not counts:
                return seating.count() > seated_before
            offers = [each for each in offers if any(fits.per_node(d, each) for d in counts)]
            progress = seating.count(), fits.strikes
            choice = choose(Options(counts, offers, fits, basket), chain, self.priorities, self.now)
            finalists.append(choice.finalists)
            builder.build(choice)
            if (seating.count(), fits.strikes) == progress:
                return seating.count() > seated_before

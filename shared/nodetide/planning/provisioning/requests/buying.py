"""Buys nodes for all of a request's unplaced pods, from any groups, or buys none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nodetide.model.text import count_of
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning import priorities
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimator import Estimator
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.requests.placing import RequestPlacement
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings

_GROUPS_NAMED = 3


@dataclass(frozen=True)
class Bought:
    placement: RequestPlacement
    pods: dict[str, dict[str, int]]
    """By group and digest."""


@dataclass(eq=False)
class Buyer:
    offers: Sequence[GroupTemplate]
    basket: ScaleUp
    world: World
    settings: Settings
    ledger: PlanBuilder

    def buy(self, request: str, begun: RequestPlacement) -> Bought | str:
        """Completes the placement and adds to the basket, or else says why it cannot."""
        extra = self.basket.sequel()
        drafter = Estimator(
            begun.simulation,
            {},
            self.offers,
            extra,
            self._fits,
            self.settings,
            self._priorities,
            self.ledger.now,
        )
        draft = drafter.by_expanders(begun.unplaced, self.settings.expander)
        seating = draft.seating
        if unseated := seating.unseated():
            pods = count_of(sum(len(seating.left(each)) for each in unseated), "pod")
            return f"{pods} would still have no node ({self._obstacles(unseated[0], extra)})"
        for offer, count in draft.nodes.items():
            self.basket.add(offer, count)
            self.basket.bought_for[offer] += draft.bought_for[offer]
            self.basket.requests[offer][request] = draft.bought_for[offer].total()
        nodes = begun.nodes.union(*seating.seats.values())
        return Bought(
            RequestPlacement(seating.simulation, nodes, []),
            {offer.id: dict(draft.bought_for[offer]) for offer in draft.nodes},
        )

    @cached_property
    def _fits(self) -> Fits:
        return Fits(self.offers, self.world.cluster)

    @cached_property
    def _priorities(self) -> priorities.Priorities:
        return priorities.read_priorities(self.world, self.settings, self.ledger)

    def _obstacles(self, demand: PodBatch, basket: ScaleUp) -> str:
        """Groups that would suit the pods come first."""
        causes = sorted(
            (misfit is not None, f"{offer.id}: {cause}")
            for offer in self.offers
            if (cause := (misfit := self._fits.why_not(demand, offer)) or basket.why_no_room(offer))
        )
        named = [text for _, text in causes[:_GROUPS_NAMED]]
        if more := len(causes) - len(named):
            named.append(f"and {more} more")
        return "; ".join(named) or "no group can add one"

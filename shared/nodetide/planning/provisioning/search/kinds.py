"""Groups whose nodes are interchangeable, so that a mix need only count them together."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.balancing import are_similar
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.expanders import Options, equivalents
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.search.burst import Burst
from nodetide.planning.provisioning.search.cheapest_mix import Bounds
from nodetide.scheduling.arrays import UNLIMITED, IntArray
from nodetide.scheduling.rehearsal import Cast, room_by_resources
from nodetide.settings import Settings

_LEAST_PRICE = 1e-4
"""So that nodes which are listed as free are not bought without need."""


class NodeKinds:
    def __init__(
        self,
        counts: Mapping[PodBatch, int],
        offers: Sequence[GroupTemplate],
        fits: Fits,
        basket: ScaleUp,
        settings: Settings,
    ) -> None:
        """`counts` are in the scheduler's order, and every offer serves one of them."""
        self._market = Options(counts, offers, fits, basket)
        self._fits, self._basket = fits, basket
        self._balancing = settings.balance_similar_node_groups
        self._columns = (
            _similar(offers, settings)
            if self._balancing
            else equivalents(self._market, range(len(offers)))
        )
        self._offers = [[offers[column] for column in kind] for kind in self._columns]

    def is_choosy(self, demand: PodBatch) -> bool:
        """Whether it matters to these pods which zones or groups of a kind the nodes are in."""
        shares = (
            {self._fits.share_of_zones(demand, each) for each in kind} for kind in self._offers
        )
        return demand.minds_neighbours or any(each not in ({0}, {1}) for each in shares)

    def burst(self, *, hopeful: bool) -> Burst:
        """If `hopeful`, a node that has not been seen yet gets half of its estimate's margin."""
        market = self._market
        allocatable = market.amounts([each.template.shape.allocatable for each in market.offers])
        margins = market.amounts([_margin(each) if hopeful else {} for each in market.offers]) // 2
        rooms = np.minimum(room_by_resources(market.free, market.requests), market.counts[:, None])
        caps = np.where(market.per_node < np.maximum(rooms, 1), market.per_node, UNLIMITED)
        cast = Cast(
            np.array([(allocatable + margins)[kind].min(axis=0) for kind in self._columns]),
            np.array([(market.free + margins)[kind].min(axis=0) for kind in self._columns]),
            market.requests,
            np.array([caps[:, kind].max(axis=1) for kind in self._columns]).T,
        )
        prices = [np.mean([each.price.usd_per_hour for each in kind]) for kind in self._offers]
        queue = sorted(
            (-demand.shape.priority, pod.created_at, row)
            for row, demand in enumerate(market.demands)
            for pod in demand.pods[-market.counts[row] :]
        )
        moments = np.unique(np.array(queue)[:, :2], axis=0, return_inverse=True)[1].ravel()
        return Burst(
            cast, np.maximum(prices, _LEAST_PRICE), np.array([row for *_, row in queue]), moments
        )

    def count(self, nodes: Counter[GroupTemplate]) -> IntArray:
        return np.array([sum(nodes[each] for each in kind) for kind in self._offers], np.int64)

    def bounds(self) -> Bounds:
        """For mixes that keep the nodes which are in the basket."""
        basket = self._basket
        least = self.count(basket.nodes)
        rooms = [sum(map(basket.room, kind)) for kind in self._offers]
        return Bounds(least, least + rooms, int(least.sum()) + basket.room_in_all())

    def fill_up(self, mix: IntArray) -> bool:
        """Adds to the basket until it holds the mix. False if a limit is in the way."""
        basket = self._basket
        for kind, lacking in zip(self._offers, mix - self.count(basket.nodes), strict=True):
            for _ in range(lacking):
                if not (roomy := [each for each in kind if basket.room(each)]):
                    return False
                basket.add(min(roomy, key=basket.size) if self._balancing else roomy[0], 1)
        return True


def _similar(offers: Sequence[GroupTemplate], settings: Settings) -> list[list[int]]:
    kinds: list[list[int]] = []
    for column, offer in enumerate(offers):
        if kind := next((k for k in kinds if are_similar(offers[k[0]], offer, settings)), None):
            kind.append(column)
        else:
            kinds.append([column])
    return kinds


def _margin(offer: GroupTemplate) -> Mapping[str, int]:
    return {} if offer.learned else offer.machine.margin

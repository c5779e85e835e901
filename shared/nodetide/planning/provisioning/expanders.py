"""Chooses the groups to buy from, by the chain of expanders."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nodetide.model.resources import CPU, MEMORY, PODS
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.fits import Fits
from nodetide.planning.provisioning.priorities import Priorities, priority_of
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.search.cheapest_packing import cheapest_mix
from nodetide.planning.provisioning.search.packing import Packing, Problem, first_fit
from nodetide.scheduling.arrays import IntArray
from nodetide.scheduling.node_table import MOST_ALLOCATABLE


@dataclass(frozen=True)
class Choice:
    openings: dict[PodBatch, list[tuple[list[GroupTemplate], int]]]
    """For each demand that is served, how many nodes to add, from which equivalent groups."""
    finalists: list[GroupTemplate]
    ranked: list[GroupTemplate]
    """Every group that could serve a demand, the best first."""


class Options:
    """The demands' and the groups' figures as arrays."""

    def __init__(
        self,
        counts: Mapping[PodBatch, int],
        offers: Sequence[GroupTemplate],
        fits: Fits,
        basket: ScaleUp,
    ) -> None:
        self.demands, self.offers = list(counts), list(offers)
        named = {name for demand in counts for name in demand.shape.requests}
        self.resources = [CPU, MEMORY, PODS, *sorted(named - {CPU, MEMORY, PODS})]
        self.requests = self.amounts([{**each.shape.requests, PODS: 1} for each in counts])
        self.free = self.amounts([offer.template.free for offer in offers])
        self.counts = np.array(list(counts.values()), np.int64)
        rooms = [[fits.per_node(demand, offer) for offer in offers] for demand in counts]
        self.per_node = np.minimum(np.array(rooms, np.int64), self.counts.sum())
        self._fits, self._basket = fits, basket

    def amounts(self, rows: Sequence[Mapping[str, int]]) -> IntArray:
        table = [
            [min(row.get(name, 0), MOST_ALLOCATABLE) for name in self.resources] for row in rows
        ]
        return np.array(table, np.int64)

    def price(self, column: int) -> float:
        """What a useful node costs, counting the launches that land in a zone of no use."""
        offer = self.offers[column]
        served = [each for each, n in zip(self.demands, self.per_node[:, column], strict=True) if n]
        shares = [self._fits.share_of_zones(demand, offer) for demand in served]
        return offer.price.usd_per_hour * len(shares) / sum(shares)

    def problem(self, kinds: Sequence[Sequence[int]]) -> tuple[Problem, list[int]]:
        """For these sets of equivalent columns, with the rows of the demands that they serve."""
        firsts = [columns[0] for columns in kinds]
        rows: list[int] = np.flatnonzero(self.per_node[:, firsts].any(axis=1)).tolist()
        headroom = [sum(self._basket.room(self.offers[each]) for each in kind) for kind in kinds]
        problem = Problem(
            self.requests[rows],
            self.counts[rows],
            self.free[firsts],
            self.per_node[rows][:, firsts],
            np.array([self.price(column) for column in firsts]),
            np.array(headroom, np.int64),
            self._basket.room_in_all(),
        )
        return problem, rows


def choose(market: Options, chain: Sequence[str], priorities: Priorities, now: float) -> Choice:
    """Every group of the market serves some demand and has room."""
    judge = _Scorer(market, priorities, now)
    deciding = chain[: chain.index("price")] if "price" in chain else chain
    keys = {
        column: [judge.key(name, column) for name in chain] for column in range(len(market.offers))
    }
    ranked = sorted(keys, key=lambda column: (keys[column], market.price(column)))
    best = keys[ranked[0]][: len(deciding)]
    finalists = [column for column in ranked if keys[column][: len(deciding)] == best]

    if "price" in chain:
        kinds = equivalents(market, finalists)
        problem, rows = market.problem(kinds)
        packing = cheapest_mix(problem)
    else:
        kinds = [ranked[:1]]
        packing, rows = judge.alone(ranked[0])
    openings: dict[PodBatch, list[tuple[list[GroupTemplate], int]]] = {
        market.demands[r]: [] for r in rows
    }
    nodes = zip(packing.openers.tolist(), packing.kinds.tolist(), strict=True)
    for (opener, kind), run in groupby(nodes):
        offers = [market.offers[column] for column in kinds[kind]]
        openings[market.demands[rows[opener]]].append((offers, len(list(run))))
    return Choice(
        openings,
        [market.offers[column] for column in finalists],
        [market.offers[column] for column in ranked],
    )


def equivalents(market: Options, columns: Sequence[int]) -> list[list[int]]:
    alike = defaultdict(list)
    for column in columns:
        figures = market.free[column].tobytes(), market.per_node[:, column].tobytes()
        alike[market.price(column), figures].append(column)
    return list(alike.values())


class _Scorer:
    """Scores a group by one expander, as if it alone were bought from. Lower is better."""

    def __init__(self, market: Options, priorities: Priorities, now: float) -> None:
        self._market, self._priorities, self._now = market, priorities, now
        self._packings: dict[bytes, Packing] = {}

    def alone(self, column: int) -> tuple[Packing, list[int]]:
        problem, rows = self._market.problem([[column]])
        figures = (problem.free, problem.headroom, self._market.per_node[:, column])
        key = b"".join(each.tobytes() for each in figures)
        if key not in self._packings:
            self._packings[key] = first_fit(problem, [[0]] * len(rows))
        return self._packings[key], rows

    def key(self, expander: str, column: int) -> float:
        market, offer = self._market, self._market.offers[column]
        if expander == "price":
            pods = np.minimum(market.per_node[:, column], market.counts)
            return market.price(column) / float(pods[pods > 0].mean())
        if expander == "priority":
            priority = priority_of(offer.id, self._priorities)
            return math.inf if priority is None else -priority
        if expander == "random":
            # Seeded by the time, so that the same inputs give the same plan.
            return int.from_bytes(hashlib.sha256(f"{self._now} {offer.id}".encode()).digest()[:6])
        packing, rows = self.alone(column)
        if expander == "most-pods":
            return float(packing.left.sum() - market.counts[rows].sum())
        if expander == "least-nodes":
            return len(packing.kinds)
        capacity = market.amounts([offer.template.shape.capacity])[0, :2] * len(packing.kinds)
        return round(
            float((1 - packing.used[:, :2].sum(axis=0) / np.maximum(capacity, 1)).sum()), 9
        )

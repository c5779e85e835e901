"""Adds the chosen nodes to the simulation, and keeps those that the scheduler's rules would use."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from nodetide.planning.capacity.capacity import add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.balancing import are_similar
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.expanders import Choice
from nodetide.planning.provisioning.fits import Fits, describe
from nodetide.planning.provisioning.placement import Placement
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.settings import Settings


class NodeAdder:
    def __init__(self, seating: Placement, basket: ScaleUp, fits: Fits, settings: Settings) -> None:
        self._seating, self._basket, self._fits, self._settings = seating, basket, fits, settings
        self._owners: dict[int, GroupTemplate] = {}
        self._similar: dict[tuple[GroupTemplate, GroupTemplate], bool] = {}

    def reuse(self, demand: PodBatch) -> list[int]:
        """Seats what it can of the demand on the nodes so far."""
        seats = self._seating.pack(demand)
        for index, count in Counter(seats).items():
            if offer := self._owners.get(index):
                self._basket.bought_for[offer][demand.digest] += count
        return seats

    def build(self, choice: Choice) -> None:
        for demand, openings in choice.openings.items():
            self.reuse(demand)
            if demand.wide_keys:
                openings = openings[:1]
            for number, (offers, count) in enumerate(openings, start=1):
                most = count if number < len(openings) else None
                self._serve(demand, offers, choice, most)

    def _serve(
        self, demand: PodBatch, chosen: list[GroupTemplate], choice: Choice, most: int | None
    ) -> None:
        useful = [offer for offer in choice.ranked if self._fits.per_node(demand, offer)]
        lead = chosen[0]
        if self._settings.balance_similar_node_groups:
            chosen = [each for each in useful if each is lead or self._are_similar(lead, each)]
        if not demand.wide_keys:
            self._extend(demand, [chosen], most)
            return
        peers = [
            offer
            for offer in choice.finalists
            if offer in useful and _machine(offer) == _machine(lead)
        ]
        self._extend(demand, self._lanes(demand, chosen, peers), most, final=False)
        self._extend(demand, self._lanes(demand, chosen, peers, useful), most)

    def _lanes(self, demand: PodBatch, *tiers: list[GroupTemplate]) -> list[list[GroupTemplate]]:
        """For each topology domain, the groups of the best tier that can grow there."""
        lanes: dict[object, list[GroupTemplate]] = {}
        for tier in tiers:
            found = defaultdict(list)
            for offer in tier:
                if self._basket.room(offer):
                    found[_domains(demand, offer)].append(offer)
            for domains, offers in found.items():
                lanes.setdefault(domains, offers if tier is tiers[0] else offers[:1])
        return list(lanes.values())

    def _extend(
        self,
        demand: PodBatch,
        lanes: list[list[GroupTemplate]],
        most: int | None,
        *,
        final: bool = True,
    ) -> None:
        """Adds nodes in turns until the pods are seated or no lane takes another."""
        budget = math.inf if most is None else most
        turns: Counter[int] = Counter()
        stalled: dict[GroupTemplate, str] = {}
        rate, progressed = None, False
        while (left := len(self._seating.left(demand))) and budget > 0:
            picks = self._pick(demand, lanes, stalled, turns, left, rate, budget)
            if not picks:
                if not (progressed and stalled):
                    break
                # Pods placed since a lane stalled may have lifted the minimum of a spread.
                stalled, progressed = {}, False
                continue
            seated, kept = self._try(demand, picks, stalled)
            if seated:
                progressed, budget = True, budget - kept
                rate = seated / max(kept, 1) if seated < left else None
        if final and self._seating.left(demand):
            for offer, cause in stalled.items():
                self._fits.strike(demand, offer, cause)

    def _pick(
        self,
        demand: PodBatch,
        lanes: list[list[GroupTemplate]],
        stalled: dict[GroupTemplate, str],
        turns: Counter[int],
        pods: float,
        rate: float | None,
        budget: float,
    ) -> Counter[GroupTemplate]:
        """Puts into the basket enough nodes for the pods, shared among the lanes."""
        basket, balancing = self._basket, self._settings.balance_similar_node_groups
        live = {n: [each for each in lane if each not in stalled] for n, lane in enumerate(lanes)}
        yields = {offer: self._yield(demand, offer) for lane in live.values() for offer in lane}
        picks: Counter[GroupTemplate] = Counter()
        while pods > 1e-9 and budget > 0 and (live := {n: v for n, v in live.items() if v}):
            heads = {n: min(v, key=basket.size) if balancing else v[0] for n, v in live.items()}
            lane = min(heads, key=lambda n: (turns[n], basket.size(heads[n])))
            offer = heads[lane]
            if not basket.room(offer):
                live[lane].remove(offer)
                continue
            basket.add(offer, 1)
            picks[offer] += 1
            turns[lane] += 1
            pods -= min(yields[offer], rate or math.inf)
            budget -= 1
        return picks

    def _yield(self, demand: PodBatch, offer: GroupTemplate) -> float:
        return self._fits.per_node(demand, offer) * self._fits.share_of_zones(demand, offer)

    def _try(
        self, demand: PodBatch, picks: Counter[GroupTemplate], stalled: dict[GroupTemplate, str]
    ) -> tuple[int, int]:
        """Returns how many pods were seated, and how many of the picked nodes stay."""
        added = {offer: self._add(offer, count) for offer, count in picks.items()}
        seats = self.reuse(demand)
        for offer, indices in added.items():
            # Where the cloud picks the zone, a useful launch may lie behind useless ones.
            while not seats and len(indices) < len(offer.launch_zones) and self._basket.room(offer):
                self._basket.add(offer, 1)
                indices += self._add(offer, 1)
                seats = self.reuse(demand)
        used = set(seats)
        for offer, indices in added.items():
            if used.isdisjoint(indices):
                refusals = self._seating.simulation.refusals(demand.pod, indices[0])
                stalled[offer] = describe(refusals, offer) or "other groups took its pods"
        kept = sum(self._drop_unused(offer, indices, used) for offer, indices in added.items())
        return len(seats), kept

    def _add(self, offer: GroupTemplate, count: int) -> list[int]:
        zones = self._basket.zones(offer, self._basket.nodes[offer] - count)
        indices = add_launches(self._seating.simulation, offer, zones)
        self._owners.update(dict.fromkeys(indices, offer))
        return indices

    def _drop_unused(self, offer: GroupTemplate, indices: Sequence[int], used: set[int]) -> int:
        """Only the last launches can be left out, since each one's zone follows from the others."""
        kept = max((n for n, index in enumerate(indices, start=1) if index in used), default=0)
        for index in indices[kept:]:
            self._seating.simulation.remove(index)
        self._basket.add(offer, kept - len(indices))
        return kept

    def _are_similar(self, one: GroupTemplate, other: GroupTemplate) -> bool:
        if (one, other) not in self._similar:
            self._similar[one, other] = are_similar(one, other, self._settings)
        return self._similar[one, other]


def _machine(offer: GroupTemplate) -> tuple[str, str]:
    return offer.machine.instance_type, offer.roster.group.capacity_type


def _domains(demand: PodBatch, offer: GroupTemplate) -> object:
    shapes = [offer.by_zone[zone].shape for zone in offer.launch_zones]
    return frozenset(tuple(shape.labels.get(key) for key in demand.wide_keys) for shape in shapes)

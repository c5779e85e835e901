"""Finds waiting pods a place on the nodes that are coming, so that nothing is bought twice."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodetide.model.pods import Pod
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation


class Placement:
    """One way of placing the demands, on a simulation of its own."""

    def __init__(self, simulation: Simulation, demands: Sequence[PodBatch]) -> None:
        self.simulation = simulation.fork()
        self.seats: dict[PodBatch, list[int]] = {demand: [] for demand in demands}
        """The node of each of a demand's leading pods."""

    def left(self, demand: PodBatch) -> Sequence[Pod]:
        return demand.pods[len(self.seats[demand]) :]

    def unseated(self) -> list[PodBatch]:
        return [demand for demand, seats in self.seats.items() if len(seats) < len(demand.pods)]

    def count(self) -> int:
        return sum(map(len, self.seats.values()))

    def pack(
        self, demand: PodBatch, among: Mask | None = None, most: int | None = None
    ) -> list[int]:
        return self._record(demand, self.simulation.pack(self.left(demand)[:most], among))

    def spread_out(self, demand: PodBatch) -> list[int]:
        return self._record(demand, self.simulation.spread_out(self.left(demand)))

    def _record(self, demand: PodBatch, placed: list[int]) -> list[int]:
        seats = [index for index in placed if index != NOWHERE]
        self.seats[demand] += seats
        return seats


def seat(
    simulation: Simulation,
    demands: Sequence[PodBatch],
    coming: Mapping[str, Sequence[int]],
    bought_for: Mapping[str, Counter[str]],
) -> Placement:
    """Packs the pods as they were packed when the nodes were bought, or as the scheduler would.

    If either way holds them all, enough is coming. The demands are in the scheduler's order.
    """
    replayed = Placement(simulation, demands)
    if not coming:
        return replayed
    _replay(replayed, coming, bought_for)
    if not replayed.unseated():
        return replayed
    imitated = Placement(simulation, demands)
    for demand in demands:
        imitated.spread_out(demand)
    return max(replayed, imitated, key=Placement.count)


def _replay(
    seating: Placement, coming: Mapping[str, Sequence[int]], bought_for: Mapping[str, Counter[str]]
) -> None:
    masks = {group: mask_of(seating.simulation, indices) for group, indices in coming.items()}
    owed: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for group in sorted(coming):
        for digest, count in bought_for.get(group, {}).items():
            owed[digest][group] = count
    order = packing_order(seating.seats)
    for demand in order:
        shares = owed[demand.digest]
        if demand.minds_neighbours and shares:
            # One group's share may only be placeable in step with the others'.
            others = [index for group in coming if group not in shares for index in coming[group]]
            seating.pack(demand, ~mask_of(seating.simulation, others))
            continue
        for group, count in shares.items():
            shares[group] -= len(seating.pack(demand, masks[group], count))
    for demand in order:
        seating.pack(demand)

"""Finds waiting pods a place on the nodes that are coming, so that nothing is bought twice."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nodetide.model.pods import Pod
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation


class Placement:
    """One way of placing the batches, on a simulation of its own."""

    def __init__(self, simulation: Simulation, batches: Sequence[PodBatch]) -> None:
        self.simulation = simulation.fork()
        self.indices: dict[PodBatch, list[int]] = {batch: [] for batch in batches}
        """The node of each of a batch's leading pods."""

    def left(self, batch: PodBatch) -> Sequence[Pod]:
        return batch.pods[len(self.indices[batch]) :]

    def unplaced(self) -> list[PodBatch]:
        return [batch for batch, taken in self.indices.items() if len(taken) < len(batch.pods)]

    def count(self) -> int:
        return sum(map(len, self.indices.values()))

    def pack(
        self, batch: PodBatch, among: Mask | None = None, most: int | None = None
    ) -> list[int]:
        return self._record(batch, self.simulation.pack(self.left(batch)[:most], among))

    def spread_out(self, batch: PodBatch) -> list[int]:
        return self._record(batch, self.simulation.spread_out(self.left(batch)))

    def _record(self, batch: PodBatch, placed: list[int]) -> list[int]:
        taken = [index for index in placed if index != NOWHERE]
        self.indices[batch] += taken
        return taken


def place_on_upcoming(
    simulation: Simulation,
    batches: Sequence[PodBatch],
    coming: Mapping[str, Sequence[int]],
    bought_for: Mapping[str, Counter[str]],
) -> Placement:
    """Packs the pods as they were packed when the nodes were bought, or as the scheduler would.

    If either way holds them all, enough is coming. The batches are in the scheduler's order.
    """
    replayed = Placement(simulation, batches)
    if not coming:
        return replayed
    _replay(replayed, coming, bought_for)
    if not replayed.unplaced():
        return replayed
    imitated = Placement(simulation, batches)
    for batch in batches:
        imitated.spread_out(batch)
    return max(replayed, imitated, key=Placement.count)


def _replay(
    placement: Placement,
    coming: Mapping[str, Sequence[int]],
    bought_for: Mapping[str, Counter[str]],
) -> None:
    masks = {group: mask_of(placement.simulation, indices) for group, indices in coming.items()}
    owed: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for group in sorted(coming):
        for digest, count in bought_for.get(group, {}).items():
            owed[digest][group] = count
    order = packing_order(placement.indices)
    for batch in order:
        shares = owed[batch.digest]
        if batch.minds_neighbours and shares:
            # One group's share may only be placeable in step with the others'.
            others = [index for group in coming if group not in shares for index in coming[group]]
            placement.pack(batch, ~mask_of(placement.simulation, others))
            continue
        for group, count in shares.items():
            shares[group] -= len(placement.pack(batch, masks[group], count))
    for batch in order:
        placement.pack(batch)

"""Places pending pods on the upcoming nodes, so that no node is added for them twice."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.scheduling.arrays import IntArray
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation


class Placement:
    """One way of placing the batches, on a simulation of its own."""

    def __init__(self, simulation: Simulation, batches: Sequence[PodBatch]) -> None:
        self.simulation = simulation.fork()
        self.indices: dict[PodBatch, list[int]] = {batch: [] for batch in batches}
        """By batch, the node of each pod that is placed. Those are the batch's first pods."""

    def left(self, batch: PodBatch) -> Sequence[Pod]:
        return batch.pods[len(self.indices[batch]) :]

    def unplaced(self) -> list[PodBatch]:
        return [batch for batch, taken in self.indices.items() if len(taken) < len(batch.pods)]

    def count(self) -> int:
        return sum(map(len, self.indices.values()))

    def pack(
        self,
        batch: PodBatch,
        among: Mask | None = None,
        most: int | None = None,
        ranks: IntArray | None = None,
    ) -> list[int]:
        return self._record(batch, self.simulation.pack(self.left(batch)[:most], among, ranks))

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
    added_for: Mapping[str, Counter[str]],
) -> Placement:
    """Packs the pods as they were packed when the nodes were ordered, or as the scheduler would.

    If either way holds them all, enough nodes are coming. The batches are in the scheduler's order.
    """
    replayed = Placement(simulation, batches)
    if not coming:
        return replayed
    _replay(replayed, coming, added_for)
    if not replayed.unplaced():
        return replayed
    imitated = Placement(simulation, batches)
    for batch in batches:
        imitated.spread_out(batch)
    best = max(replayed, imitated, key=Placement.count)
    if not any(batch.wide_keys for batch in batches) or not best.unplaced():
        return best
    # Filled by index, one zone's nodes all go to other pods, and a spread cannot use them.
    by_turns = Placement(simulation, batches)
    _replay(by_turns, coming, added_for, _turns_of_zones(simulation, coming))
    return max(best, by_turns, key=Placement.count)


def _turns_of_zones(simulation: Simulation, coming: Mapping[str, Sequence[int]]) -> IntArray:
    """Numbers each zone's coming nodes from 1, which is about the order of their launches."""
    turns, seen = np.zeros(len(simulation), np.int64), Counter[str | None]()
    for index in sorted(index for indices in coming.values() for index in indices):
        zone = simulation.labels(index).get(keys.ZONE)
        turns[index] = seen[zone] = seen[zone] + 1
    return turns


def _replay(
    placement: Placement,
    coming: Mapping[str, Sequence[int]],
    added_for: Mapping[str, Counter[str]],
    ranks: IntArray | None = None,
) -> None:
    """Packs each batch onto the groups that were scaled up for it, and then anywhere."""
    masks = {group: mask_of(placement.simulation, indices) for group, indices in coming.items()}
    owed: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for group in sorted(coming):
        for digest, count in added_for.get(group, {}).items():
            owed[digest][group] = count
    order = packing_order(placement.indices)
    for batch in order:
        shares = owed[batch.digest]
        if batch.depends_on_other_pods and shares:
            # One group's share may only be placeable in step with the others'.
            others = [index for group in coming if group not in shares for index in coming[group]]
            placement.pack(batch, ~mask_of(placement.simulation, others), ranks=ranks)
            continue
        for group, count in shares.items():
            shares[group] -= len(placement.pack(batch, masks[group], count, ranks))
    for batch in order:
        placement.pack(batch, ranks=ranks)

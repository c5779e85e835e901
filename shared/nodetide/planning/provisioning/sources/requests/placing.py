"""Simulates a request's pods on the nodes that exist or are on their way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodetide.model.pods import Pod
from nodetide.model.selectors import Labels
from nodetide.planning.capacity.capacity import mask_of
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation

Shares = Sequence[tuple[Sequence[int], Mapping[str, int]]]
"""For each group that was scaled up: its nodes, and by digest the pods meant for them."""


@dataclass(frozen=True)
class RequestPlacement:
    simulation: Simulation
    """With the placed pods bound."""
    nodes: frozenset[int]
    unplaced: list[PodBatch]
    domain: Labels = field(default_factory=dict)
    """The domain that a gang's pods are kept to."""


def count_pods(batches: Sequence[PodBatch]) -> int:
    return sum(len(batch.pods) for batch in batches)


def place(
    simulation: Simulation,
    batches: Sequence[PodBatch],
    among: Sequence[int] | None = None,
    shares: Shares = (),
) -> RequestPlacement:
    """Returns the first placement that holds all of the pods, or else the one that holds most."""
    allowed = mask_of(simulation, range(len(simulation)) if among is None else among)
    tried = []
    for placement in _ways(simulation, packing_order(batches), allowed, shares):
        if not placement.unplaced:
            return placement
        tried.append(placement)
    return min(tried, key=lambda each: count_pods(each.unplaced))


def place_on_draining(begun: RequestPlacement, leaving: Sequence[int]) -> RequestPlacement:
    """Places the remaining pods on these draining nodes. Only those that get a pod are restored."""
    if not (begun.unplaced and leaving):
        return begun
    simulation = begun.simulation.fork()
    for index in leaving:
        simulation.restore(index)
    rest = place(simulation, begun.unplaced, leaving)
    for index in set(leaving) - rest.nodes:
        rest.simulation.remove(index, "wide")
    return replace(rest, nodes=begun.nodes | rest.nodes)


def _ways(
    simulation: Simulation, batches: Sequence[PodBatch], allowed: Mask, shares: Shares
) -> Iterator[RequestPlacement]:
    if shares:
        replay = _Attempt(simulation, batches)
        for nodes, by_digest in shares:
            there, owed = allowed & mask_of(simulation, nodes), dict(by_digest)
            for batch in batches:
                if most := owed.get(batch.digest):
                    owed[batch.digest] -= replay.put(batch, Simulation.pack, there, most)
        yield replay.finish(Simulation.pack, allowed)
    yield _Attempt(simulation, batches).finish(Simulation.pack, allowed)
    if len(batches) > 1:
        yield _Attempt(simulation, batches).finish(Simulation.spread_out, allowed)


_Method = Callable[[Simulation, Sequence[Pod], Mask], list[int]]


class _Attempt:
    def __init__(self, simulation: Simulation, batches: Sequence[PodBatch]) -> None:
        self._simulation = simulation.fork()
        self._left = {batch: batch.pods for batch in batches}
        self._nodes: set[int] = set()

    def put(self, batch: PodBatch, method: _Method, among: Mask, most: int | None = None) -> int:
        indices = method(self._simulation, self._left[batch][:most], among)
        placed = len(indices) - indices.count(NOWHERE)
        self._nodes.update(indices[:placed])
        self._left[batch] = self._left[batch][placed:]
        return placed

    def finish(self, method: _Method, among: Mask) -> RequestPlacement:
        for batch in self._left:
            self.put(batch, method, among)
        unplaced = [replace(batch, pods=pods) for batch, pods in self._left.items() if pods]
        return RequestPlacement(self._simulation, frozenset(self._nodes), unplaced)

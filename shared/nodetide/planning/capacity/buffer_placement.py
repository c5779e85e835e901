"""Finds which ready nodes the placeholders of CapacityBuffers fit on.

The scheduler knows nothing of buffers, so placeholders are never bound in a simulation that places
real pods. They are fitted afterwards, always in this one way, so that a removal which leaves them
enough capacity is not followed by a scale-up.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nodetide.model.pods import Pod
from nodetide.planning.inventory.pods import Replicas
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation


class BufferPlacement:
    """The placeholders of all buffers, packed onto a set of nodes."""

    def __init__(self, simulation: Simulation, buffers: Sequence[Replicas], among: Mask) -> None:
        """Binds the placeholders in `simulation`."""
        self.counts = Counter[str]()
        """By buffer, how many of its pods fit."""
        self.nodes: set[int] = set()
        """The nodes that have any placeholder."""
        self._placed: list[tuple[Pod, list[int]]] = []
        for pods in buffers:
            indices = simulation.pack(pods, among)
            del indices[len(indices) - indices.count(NOWHERE) :]
            self.counts[pods.pod.key] = len(indices)
            self.nodes.update(indices)
            self._placed.append((pods.pod, indices))

    def by_node(self) -> dict[int, list[Pod]]:
        found = defaultdict(list)
        for pod, indices in self._placed:
            for index in indices:
                found[index].append(pod)
        return dict(found)

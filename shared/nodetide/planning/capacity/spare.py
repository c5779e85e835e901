"""Where CapacityBuffers have their room.

The scheduler knows nothing of it, so placeholders are never bound in a simulation that places real
pods. They are fitted afterwards, always in this one way: a removal that leaves them room is then
not followed by a purchase.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nodetide.model.pods import Pod
from nodetide.planning.inventory.pods import Replicas
from nodetide.scheduling.simulation import NOWHERE, Mask, Simulation


class SpareRoom:
    def __init__(self, simulation: Simulation, buffers: Sequence[Replicas], among: Mask) -> None:
        """Binds the placeholders in `simulation`."""
        self.counts = Counter[str]()
        """By buffer, how many of its pods have room."""
        self.pods: defaultdict[int, list[Pod]] = defaultdict(list)
        """By node, its placeholders."""
        for pods in buffers:
            for index, count in Counter(simulation.pack(pods, among)).items():
                if index != NOWHERE:
                    self.counts[pods.pod.key] += count
                    self.pods[index] += pods[:count]

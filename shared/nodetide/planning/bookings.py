"""The nodes that hold room for ProvisioningRequests, as the scheduler sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.inventory.build import NodeInfo
from nodetide.scheduling.simulation import Simulation


@dataclass(frozen=True)
class Bookings:
    simulation: Simulation
    """With none of the requests' pods in it, since the scheduler knows nothing of them."""
    holders: Mapping[int, str]
    """By the index of a real node, the key of a request that it holds room for."""

    def intrusion(self, host: NodeInfo, movers: Sequence[Pod]) -> Reason | None:
        """Why draining the node could cost a request its room."""
        if not (self.holders and movers):
            return None
        simulation = self.simulation.fork()
        simulation.remove(host.index)
        for pod, *_ in simulation.batches(movers):
            feasible = simulation.feasible(pod)
            if holder := next((key for i, key in self.holders.items() if feasible[i]), None):
                why = f"{pod.key} could move into the room held for ProvisioningRequest {holder}"
                return Reason(ReasonCode.BOOKED, why)
        return None

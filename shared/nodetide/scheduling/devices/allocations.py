"""Which devices are allocated to which claims, and which pods use those claims."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy

import numpy as np
from msgspec import Struct

from nodetide.model.devices import DeviceId, Devices
from nodetide.model.pods import Pod
from nodetide.model.selectors import NodeTerm
from nodetide.scheduling.arrays import IntArray, Mask, padded
from nodetide.scheduling.devices.matching import devices_of
from nodetide.scheduling.index.node_table import NodeTable

NO_NODE = -1


class ClaimAllocation(Struct, frozen=True, cache_hash=True):
    """One allocation of a claim. It lasts while it has a consumer."""

    claim: str
    """Its key, or "" for a pod's own claim that exists only in the simulation."""
    node: int = NO_NODE
    """The node whose own devices it has, if any."""
    own_devices: int = 0
    shared_devices: int = 0
    node_terms: tuple[NodeTerm, ...] | None = None


class AllocationTracker:
    def __init__(self, devices: Devices, table: NodeTable, bound: Sequence[Sequence[Pod]]) -> None:
        self.taken: IntArray = np.zeros(len(table), np.int64)
        """For each node, its allocated devices, as an index into `device_sets`."""
        # These two only grow, and serve every fork.
        self.device_sets = [0]
        self._set_numbers = {0: 0}
        self._consumers: dict[ClaimAllocation, tuple[int, ...]] = {}
        """Each consumer's node. NO_NODE for one outside the simulation, which is never unbound."""
        self._of_claim: dict[str, tuple[ClaimAllocation, ...]] = {}
        self._of_shared: tuple[ClaimAllocation, ...] = ()
        self._of_pod: dict[tuple[str, int], tuple[Sequence[ClaimAllocation], ...]] = {}
        """By uid and node. The pods made from one template may share a uid."""
        self.reserved: dict[str, list[ClaimAllocation]] = defaultdict(list)
        """By uid, what each consumer had at the start."""
        if devices.claims:
            self._read(devices, table, bound)

    def resized(self, size: int) -> AllocationTracker:
        """An independent copy."""
        tracker = copy(self)
        tracker.taken = padded(self.taken, size)
        tracker._consumers, tracker._of_claim = self._consumers.copy(), self._of_claim.copy()
        tracker._of_pod = self._of_pod.copy()
        return tracker

    def bind(self, pod: Pod, index: int, allocations: Sequence[ClaimAllocation]) -> None:
        self._of_pod[pod.uid, index] = (*self._of_pod.get((pod.uid, index), ()), allocations)
        for allocation in allocations:
            self._add(allocation, [index])

    def unbind(self, pod: Pod, index: int) -> None:
        if not (held := self._of_pod.get((pod.uid, index))):
            return
        self._of_pod[pod.uid, index] = held[:-1]
        for allocation in held[-1]:
            consumers = list(self._consumers[allocation])
            consumers.remove(index)
            self._consumers[allocation] = tuple(consumers)
            if allocation.own_devices and not consumers:
                self._set_taken(
                    allocation.node, self.taken_on(allocation.node) & ~allocation.own_devices
                )

    def taken_on(self, index: int) -> int:
        return self.device_sets[int(self.taken[index])]

    def shared_taken(self, present: Mask) -> int:
        taken = 0
        for allocation in self._of_shared:
            taken |= allocation.shared_devices if self.consumers(allocation, present) else 0
        return taken

    def consumers(self, allocation: ClaimAllocation, present: Mask) -> int:
        return sum(1 for node in self._consumers[allocation] if node == NO_NODE or present[node])

    def allocation_of(self, claim: str, present: Mask) -> ClaimAllocation | None:
        """The claim's allocation, if it has one. That ends with its last consumer."""
        allocations = self._of_claim.get(claim, ())
        return next((each for each in allocations if self.consumers(each, present)), None)

    def _add(self, allocation: ClaimAllocation, nodes: Iterable[int]) -> None:
        if allocation not in self._consumers:
            if allocation.claim:
                self._of_claim[allocation.claim] = (
                    *self._of_claim.get(allocation.claim, ()),
                    allocation,
                )
            if allocation.shared_devices:
                self._of_shared += (allocation,)
        self._consumers[allocation] = (*self._consumers.get(allocation, ()), *nodes)
        if allocation.own_devices:
            self._set_taken(
                allocation.node, self.taken_on(allocation.node) | allocation.own_devices
            )

    def _set_taken(self, index: int, devices: int) -> None:
        self.taken[index] = number = self._set_numbers.setdefault(devices, len(self.device_sets))
        if number == len(self.device_sets):
            self.device_sets.append(devices)

    def _read(self, devices: Devices, table: NodeTable, bound: Sequence[Sequence[Pod]]) -> None:
        places: dict[DeviceId, tuple[int, int]] = {}
        owners = [devices.shared_pools, *(shape.device_pools for shape in table.shapes)]
        for index, pools in enumerate(owners, NO_NODE):
            for position, (pool, device) in enumerate(devices_of(pools)):
                places[pool.driver, pool.name, device.name] = (index, 1 << position)
        node_of = {pod.uid: index for index, pods in enumerate(bound) for pod in pods}
        for key, claim in devices.claims.items():
            if claim.allocation is None:
                continue
            node, own, shared = NO_NODE, 0, 0
            for index, bit in (places[each] for each in claim.allocation.devices if each in places):
                if index == NO_NODE:
                    shared |= bit
                else:
                    node, own = index, own | bit
            allocation = ClaimAllocation(key, node, own, shared, claim.allocation.node_terms)
            self._add(
                allocation, [node_of.get(uid, NO_NODE) for uid in claim.reserved_for] or [NO_NODE]
            )
            for uid in claim.reserved_for:
                self.reserved[uid].append(allocation)
        for uid in self.reserved.keys() & node_of.keys():
            self._of_pod[uid, node_of[uid]] = (self.reserved[uid],)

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


class Grant(Struct, frozen=True, cache_hash=True):
    """One allocation of a claim. It lasts while it has a consumer."""

    claim: str
    """Its key, or "" for a pod's own claim that exists only in the simulation."""
    node: int = NO_NODE
    """The node whose own devices it has, if any."""
    own_devices: int = 0
    shared_devices: int = 0
    node_terms: tuple[NodeTerm, ...] | None = None


class Ledger:
    def __init__(self, devices: Devices, table: NodeTable, bound: Sequence[Sequence[Pod]]) -> None:
        self.taken: IntArray = np.zeros(len(table), np.int64)
        """For each node, an index into `device_sets`."""
        # These two only grow, and serve every fork.
        self.device_sets = [0]
        self._set_numbers = {0: 0}
        self._consumers: dict[Grant, tuple[int, ...]] = {}
        """The node of each. NO_NODE for one that is not in the simulation, and so never leaves."""
        self._of_claim: dict[str, tuple[Grant, ...]] = {}
        self._of_shared: tuple[Grant, ...] = ()
        self._of_pod: dict[tuple[str, int], tuple[Sequence[Grant], ...]] = {}
        """By uid and node. The pods made from one template may share a uid."""
        self.reserved: dict[str, list[Grant]] = defaultdict(list)
        """By uid, what each consumer had at the start."""
        if devices.claims:
            self._read(devices, table, bound)

    def resized(self, size: int) -> Ledger:
        """An independent copy."""
        ledger = copy(self)
        ledger.taken = padded(self.taken, size)
        ledger._consumers, ledger._of_claim = self._consumers.copy(), self._of_claim.copy()
        ledger._of_pod = self._of_pod.copy()
        return ledger

    def enter(self, pod: Pod, index: int, grants: Sequence[Grant]) -> None:
        self._of_pod[pod.uid, index] = (*self._of_pod.get((pod.uid, index), ()), grants)
        for grant in grants:
            self._add(grant, [index])

    def leave(self, pod: Pod, index: int) -> None:
        if not (held := self._of_pod.get((pod.uid, index))):
            return
        self._of_pod[pod.uid, index] = held[:-1]
        for grant in held[-1]:
            consumers = list(self._consumers[grant])
            consumers.remove(index)
            self._consumers[grant] = tuple(consumers)
            if grant.own_devices and not consumers:
                self._set_taken(grant.node, self.taken_on(grant.node) & ~grant.own_devices)

    def taken_on(self, index: int) -> int:
        return self.device_sets[int(self.taken[index])]

    def shared_taken(self, present: Mask) -> int:
        taken = 0
        for grant in self._of_shared:
            taken |= grant.shared_devices if self.consumers(grant, present) else 0
        return taken

    def consumers(self, grant: Grant, present: Mask) -> int:
        return sum(1 for node in self._consumers[grant] if node == NO_NODE or present[node])

    def grant_of(self, claim: str, present: Mask) -> Grant | None:
        """Kubernetes deallocates a claim when its last consumer has gone."""
        grants = self._of_claim.get(claim, ())
        return next((each for each in grants if self.consumers(each, present)), None)

    def _add(self, grant: Grant, nodes: Iterable[int]) -> None:
        if grant not in self._consumers:
            if grant.claim:
                self._of_claim[grant.claim] = (*self._of_claim.get(grant.claim, ()), grant)
            if grant.shared_devices:
                self._of_shared += (grant,)
        self._consumers[grant] = (*self._consumers.get(grant, ()), *nodes)
        if grant.own_devices:
            self._set_taken(grant.node, self.taken_on(grant.node) | grant.own_devices)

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
            grant = Grant(key, node, own, shared, claim.allocation.node_terms)
            self._add(grant, [node_of.get(uid, NO_NODE) for uid in claim.reserved_for] or [NO_NODE])
            for uid in claim.reserved_for:
                self.reserved[uid].append(grant)
        for uid in self.reserved.keys() & node_of.keys():
            self._of_pod[uid, node_of[uid]] = (self.reserved[uid],)

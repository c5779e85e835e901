"""The filters for volumes: VolumeBinding, VolumeZone, NodeVolumeLimits and ReadWriteOncePod."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from nodetide.model.pods import Pod
from nodetide.model.storage import Storage
from nodetide.scheduling.arrays import UNLIMITED, IntArray, Mask, padded
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result
from nodetide.scheduling.filters.volume_claims import (
    Claims,
    Disk,
    Need,
    inline_disks,
    topology_filters,
)
from nodetide.scheduling.index.node_table import NodeTable

_NO_VOLUME = -1
_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}

Used = str | Disk
"""A claim's key, or a disk."""


def has_volumes(pod: Pod) -> bool:
    return bool(pod.claims or pod.shape.inline_volumes)


def _disks(pod: Pod, needs: list[Need]) -> set[Disk]:
    return inline_disks(pod.shape) | {need.disk for need in needs if need.disk}


def _used(pod: Pod, needs: list[Need]) -> list[Used]:
    return [*(need.key for need in needs), *_disks(pod, needs)]


class _InitialUse:
    """Which nodes used each claim and disk at the start. Calculated only if a pod has volumes."""

    def __init__(self, claims: Claims, table: NodeTable, bound: Sequence[Sequence[Pod]]) -> None:
        self._claims = claims
        self._table = table
        self._bound = bound

    @cached_property
    def users(self) -> dict[Used, list[int]]:
        users = defaultdict(list)
        for index, pods in enumerate(self._bound):
            for pod in filter(has_volumes, pods):
                for used in _used(pod, self._claims.of(pod)):
                    users[used].append(index)
        return users

    @cached_property
    def held(self) -> dict[Disk, set[int]]:
        """The nodes where a VolumeAttachment holds a CSI volume, whether or not a pod uses it."""
        held = defaultdict(set)
        storage, indices = self._claims.storage, self._table.indices()
        for each in storage.attachments:
            volume = storage.volumes.get(each.volume_name)
            if volume and volume.driver and not volume.in_tree and each.node_name in indices:
                held[Disk(each.driver, volume.handle)].add(indices[each.node_name])
        return held

    @cached_property
    def attached(self) -> dict[str, IntArray]:
        nodes: dict[str, list[int]] = defaultdict(list)
        for disk in self.held.keys() | self.users.keys():
            if isinstance(disk, Disk):
                nodes[disk.driver].extend({*self.users.get(disk, ()), *self.held.get(disk, ())})
        return {driver: np.bincount(indices) for driver, indices in nodes.items()}


class VolumeFilter:
    """Tracks which nodes use which claims and disks, and filters nodes by that."""

    def __init__(self, storage: Storage, table: NodeTable, bound: Sequence[Sequence[Pod]]) -> None:
        self._claims = Claims(storage)
        self._initial = _InitialUse(self._claims, table, bound)
        self._users: dict[Used, list[int]] = {}
        """A node for each pod that uses it, where that has changed. Lists are replaced whole."""
        self._attached: dict[str, IntArray] = {}
        self._given: dict[tuple[str, int], tuple[str, int]] = {}
        """By claim and node, the class and position of the available volume that it took."""

    def fork(self) -> VolumeFilter:
        fork = copy(self)
        fork._users = dict(self._users)
        fork._attached = {driver: counts.copy() for driver, counts in self._attached.items()}
        fork._given = dict(self._given)
        return fork

    def bind(self, pod: Pod, index: int, table: NodeTable, present: Mask) -> None:
        needs = self._claims.of(pod)
        for need, volumes in self._matches(needs, table, present):
            if volumes[index] != _NO_VOLUME:
                self._given[need.key, index] = need.claim.storage_class, int(volumes[index])
        for used in _used(pod, needs):
            before = self._users_of(used)
            self._users[used] = [*before, index]
            if index not in before:
                self._count(used, index, 1, len(table))

    def unbind(self, pod: Pod, index: int, table: NodeTable) -> None:
        for used in _used(pod, self._claims.of(pod)):
            after = self._users[used] = list(self._users_of(used))
            after.remove(index)
            if index not in after:
                self._count(used, index, -1, len(table))
                if isinstance(used, str):
                    self._given.pop((used, index), None)

    def local_filters(self, pod: Pod, table: NodeTable, present: Mask) -> Iterator[FilterResult]:
        needs = self._claims.of(pod)
        matches = {need.key: volumes for need, volumes in self._matches(needs, table, present)}
        for need in needs:
            if need.problem is not None:
                yield filter_result(np.zeros(len(table), np.bool_), need.problem)
            elif need.topology is not None:
                yield from topology_filters(need.key, need.topology, table)
            else:
                yield from self._unbound_filters(need, matches.get(need.key), table, present)
        disks = _disks(pod, needs)
        for driver in {disk.driver for disk in disks}:
            yield self._limit_filter(driver, disks, table)

    def single_pod_filters(self, pod: Pod, present: Mask) -> Iterator[FilterResult]:
        for need in self._claims.of(pod):
            if need.single_pod and self._nodes_using(need.key, present):
                message = f"claim {need.key} is ReadWriteOncePod, and another pod uses it"
                refusal = Refusal("claim-in-use", message, need.key, local=False)
                yield filter_result(np.zeros(len(present), np.bool_), refusal)

    def slots(self, pod: Pod, own: set[Disk], table: NodeTable) -> IntArray:
        """How many pods the attach limits allow on each node, if they share all disks but `own`."""
        slots = np.full(len(table), UNLIMITED)
        shared = _disks(pod, self._claims.of(pod)) - own
        for driver, each in Counter(disk.driver for disk in own).items():
            taken = self._attached_to(driver, len(table)) + self._new(driver, shared, len(table))
            np.minimum(slots, np.maximum(table.volume_limit(driver) - taken, 0) // each, out=slots)
        return slots

    def likely_own_disks(self, pod: Pod, present: Mask) -> set[Disk]:
        """The pod's disks of which each replica would have its own."""
        return {
            need.disk
            for need in self._claims.of(pod)
            if need.disk
            and _MANY_NODES.isdisjoint(need.claim.access_modes)
            and not self._nodes_using(need.disk, present)
        }

    def own_disks(self, batch: Sequence[Pod], present: Mask) -> set[Disk] | None:
        """The first pod's disks that the others lack. None if they must be placed one by one."""
        first, second = (self._claims.of(pod) for pod in batch[:2])
        common = {need.key for need in first} & {need.key for need in second}
        if any(need.key in common and (need.waits or need.single_pod) for need in first):
            return None
        if any(self._may_match(need, present) for need in first):
            return None
        shared = _disks(batch[1], second)
        held = (node for disk in shared for node in self._initial.held.get(disk, ()))
        return None if any(present[node] for node in held) else _disks(batch[0], first) - shared

    def kinds(self, pods: Sequence[Pod], present: Mask) -> list[Hashable]:
        """For each pod, a value that is equal for pods whose claims ask the same of a node."""
        needs = [self._claims.of(pod) for pod in pods]
        uses = Counter(used for pair in zip(pods, needs, strict=True) for used in _used(*pair))

        def is_alone(used: Used | None) -> bool:
            if used is None:
                return True
            held = self._initial.held.get(used, ()) if isinstance(used, Disk) else ()
            in_use = self._nodes_using(used, present) or any(present[node] for node in held)
            return uses[used] == 1 and not in_use

        def kind(need: Need) -> Hashable:
            promised = need.waits and need.key in self._claims.promised
            if need.problem or promised or not (is_alone(need.key) and is_alone(need.disk)):
                return need.key
            return need.claim if need.waits else (need.topology, need.disk and need.disk.driver)

        return [tuple(map(kind, each)) for each in needs]

    def _unbound_filters(
        self, need: Need, volumes: IntArray | None, table: NodeTable, present: Mask
    ) -> Iterator[FilterResult]:
        users = self._nodes_using(need.key, present)
        if name := need.claim.selected_node or (users and table.names[min(users)]):
            message = f"claim {need.key} is being provisioned on node {name}"
            yield filter_result(
                table.named([name]), Refusal("selected-node", message, need.key, False)
            )
        if any((need.key, node) in self._given for node in users):
            return
        for passes, explain in self._claims.provisioning_filters(need, table):
            yield FilterResult(
                passes if volumes is None else passes | (volumes != _NO_VOLUME), explain
            )

    def _may_match(self, need: Need, present: Mask) -> bool:
        return (
            need.waits
            and not need.claim.selected_node
            and bool(self._claims.available_volumes(need.claim.storage_class))
            and not self._nodes_using(need.key, present)
            and bool(self._claims.suitable(need).any())
        )

    def _matches(
        self, needs: list[Need], table: NodeTable, present: Mask
    ) -> list[tuple[Need, IntArray]]:
        """For each claim that might take an available volume, which it would take on each node."""
        matches: list[tuple[Need, IntArray]] = []
        for need in needs:
            if not self._may_match(need, present):
                continue
            name = need.claim.storage_class
            free = self._claims.suitable(need).copy()
            for (_, node), (storage_class, position) in self._given.items():
                if storage_class == name and present[node]:
                    free[position] = False
            positions, nodes = self._claims.offers(name, table)
            on_offer = free[positions]
            for earlier, taken in matches:
                if earlier.claim.storage_class == name:
                    on_offer &= taken[nodes] != positions
            smallest = np.full(len(table), UNLIMITED)
            np.minimum.at(smallest, nodes[on_offer], positions[on_offer])
            matches.append((need, np.where(smallest == UNLIMITED, _NO_VOLUME, smallest)))
        return matches

    def _limit_filter(self, driver: str, disks: set[Disk], table: NodeTable) -> FilterResult:
        attached, limit = self._attached_to(driver, len(table)), table.volume_limit(driver)
        new = self._new(driver, disks, len(table))

        def explain(i: int) -> Iterator[Refusal]:
            message = (
                f"needs {new[i]} more {driver} volumes, has {attached[i]} of {limit[i]} in use"
            )
            yield Refusal("volume-limit", message, driver)

        return FilterResult((new == 0) | (attached + new <= limit), explain)

    def _new(self, driver: str, disks: set[Disk], size: int) -> IntArray:
        """How many disks each node would have to attach.

        As in the scheduler, a disk that only a VolumeAttachment holds is counted again.
        """
        new = np.zeros(size, np.int64)
        for disk in disks:
            if disk.driver == driver:
                new += 1
                new[self._users_of(disk)] -= 1
        return new

    def _count(self, used: Used, index: int, sign: int, size: int) -> None:
        if isinstance(used, Disk) and index not in self._initial.held.get(used, ()):
            self._attached_to(used.driver, size)[index] += sign

    def _attached_to(self, driver: str, size: int) -> IntArray:
        counts = self._attached.get(driver)
        if counts is None or len(counts) < size:
            if counts is None:
                counts = self._initial.attached.get(driver, np.zeros(0, np.int64))
            counts = self._attached[driver] = padded(counts, size)
        return counts

    def _users_of(self, used: Used) -> list[int]:
        return self._users[used] if used in self._users else self._initial.users.get(used, [])

    def _nodes_using(self, used: Used, present: Mask) -> list[int]:
        return [node for node in self._users_of(used) if present[node]]

"""What a pod's PersistentVolumeClaims require of a node, from the storage objects alone."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from nodetide.model import keys
from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import DISK, format_amount
from nodetide.model.selectors import NodeTerm, Requirement
from nodetide.model.storage import Claim, Storage, Volume
from nodetide.scheduling.arrays import IntArray, Mask
from nodetide.scheduling.filters.node_selection import describe, nearest_misses
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result
from nodetide.scheduling.index.node_table import NodeTable

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
_CURRENT_KEY = {
    keys.ZONE: keys.ZONE,
    keys.REGION: keys.REGION,
    keys.LEGACY_ZONE: keys.ZONE,
    keys.LEGACY_REGION: keys.REGION,
}


class Disk(NamedTuple):
    """What counts once toward a node's attach limit, however many pods use it."""

    driver: str
    handle: str


class VolumeTopology(Struct, frozen=True, cache_hash=True):
    """Where a bound volume can be used."""

    node_terms: tuple[NodeTerm, ...] | None
    zones: tuple[Requirement, ...]


class Need(NamedTuple):
    """What one claim requires. With neither a problem nor a topology, it waits for a consumer."""

    key: str
    claim: Claim
    disk: Disk | None
    problem: Refusal | None
    topology: VolumeTopology | None

    @property
    def waits(self) -> bool:
        return self.problem is None and self.topology is None

    @property
    def single_pod(self) -> bool:
        return "ReadWriteOncePod" in self.claim.access_modes


def inline_disks(shape: PodShape) -> set[Disk]:
    return {Disk(each.driver, each.handle) for each in shape.inline_volumes if each.driver}


class Claims:
    """Looks up claims and volumes. All forks of a simulation share one."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._needs: dict[str, Need] = {}
        self._suitable: dict[Claim, Mask] = {}

    def of(self, pod: Pod) -> list[Need]:
        """The pod's claims, smallest first: the order in which the scheduler finds them volumes.

        A claim that is listed twice comes twice: the scheduler wants two available volumes for it.
        """
        needs = [self._need(f"{pod.shape.namespace}/{name}") for name in pod.claims]
        return sorted(needs, key=lambda need: need.claim.size)

    def available_volumes(self, storage_class: str) -> list[str]:
        """The names of the volumes that an unbound claim might take, smallest first."""
        return self._available.get(storage_class, [])

    def suitable(self, need: Need) -> Mask:
        """For each available volume of its class, whether the claim can take it on some node."""
        claim = need.claim
        volumes = [
            self.storage.volumes[name] for name in self.available_volumes(claim.storage_class)
        ]
        if need.key in self.promised:
            own = [each.claim_key == need.key and _holds(each, claim) for each in volumes]
            if any(own):
                return np.array(own)
        if claim not in self._suitable:
            self._suitable[claim] = np.array([_suits(each, claim) for each in volumes], np.bool_)
        return self._suitable[claim]

    def offers(self, storage_class: str, table: NodeTable) -> tuple[IntArray, IntArray]:
        """Every pair of an available volume's position and a node that it can be used on."""

        def compute() -> tuple[IntArray, IntArray]:
            volumes = [self.storage.volumes[name] for name in self.available_volumes(storage_class)]
            nodes = [np.flatnonzero(_within(volume.node_terms, table)) for volume in volumes]
            positions = np.repeat(np.arange(len(nodes)), [len(each) for each in nodes])
            return positions, np.concatenate(nodes)

        return table.cached(("offers", storage_class), compute)

    def provisioning_filters(self, need: Need, table: NodeTable) -> Iterator[FilterResult]:
        name, size = need.claim.storage_class, need.claim.size
        storage_class = self.storage.classes[name]
        if storage_class.provisioner in _NO_PROVISIONER:
            message = f"has no free volume of class {name} for claim {need.key}"
            yield filter_result(
                np.zeros(len(table), np.bool_), Refusal("no-volume", message, need.key)
            )
            return
        if terms := storage_class.allowed_topologies:
            yield _terms_filter(terms, table, "volume-topology", f"storage class {name}")
        if size and storage_class.provisioner in self.storage.capacity_tracking_drivers:
            has_capacity = table.cached(
                ("capacity", name, size), lambda: self._with_capacity(name, size, table)
            )
            message = f"lacks {format_amount(DISK, size)} of class {name} for claim {need.key}"
            yield filter_result(has_capacity, Refusal("storage-capacity", message, need.key))

    @cached_property
    def promised(self) -> set[str]:
        """The unbound claims that a volume is already reserved for."""
        volumes = self.storage.volumes
        return {volumes[name].claim_key for names in self._available.values() for name in names}

    @cached_property
    def _available(self) -> dict[str, list[str]]:
        available: dict[str, list[str]] = {}
        volumes = self.storage.volumes
        for name in sorted(volumes, key=lambda name: (volumes[name].size, name)):
            volume = volumes[name]
            owner = self.storage.claims.get(volume.claim_key)
            if not volume.claim_key or (owner is not None and not owner.volume_name):
                available.setdefault(volume.storage_class, []).append(name)
        return available

    def _with_capacity(self, storage_class: str, size: int, table: NodeTable) -> Mask:
        mask = np.zeros(len(table), np.bool_)
        for each in self.storage.capacities:
            if each.storage_class == storage_class and each.largest_volume >= size and each.nodes:
                mask |= table.meeting_all(each.nodes.requirements)
        return mask

    def _need(self, key: str) -> Need:
        if key not in self._needs:
            claim = self.storage.claims.get(key)
            if claim is None:
                need = Need(key, Claim(), None, _problem(key, "missing", "does not exist"), None)
            else:
                volume = self.storage.volumes.get(claim.volume_name)
                topology = (
                    None if volume is None else VolumeTopology(volume.node_terms, _zones(volume))
                )
                disk = self._disk(key, claim, volume)
                need = Need(key, claim, disk, self._fault(key, claim, volume), topology)
            self._needs[key] = need
        return self._needs[key]

    def _disk(self, key: str, claim: Claim, volume: Volume | None) -> Disk | None:
        if volume is not None:
            return Disk(volume.driver, volume.handle) if volume.driver else None
        storage_class = self.storage.classes.get(claim.storage_class)
        return None if storage_class is None else Disk(storage_class.provisioner, f"claim {key}")

    def _fault(self, key: str, claim: Claim, volume: Volume | None) -> Refusal | None:
        if claim.deleting:
            return _problem(key, "deleting", "is being deleted")
        if claim.lost or (claim.bound and volume is None):
            return _problem(key, "lost", f"has lost its volume {claim.volume_name}")
        storage_class = self.storage.classes.get(claim.storage_class)
        waits = storage_class is not None and storage_class.waits_for_consumer
        if claim.bound or (waits and not claim.volume_name):
            return None
        return _problem(key, "unbound", "is not bound, and is not waiting for a node")


def topology_filters(
    key: str, topology: VolumeTopology, table: NodeTable
) -> Iterator[FilterResult]:
    if topology.node_terms is not None:
        yield _terms_filter(topology.node_terms, table, "volume-affinity", f"claim {key}")
    for zone in topology.zones:
        current = Requirement(_CURRENT_KEY[zone.key], "In", zone.values)
        passes = np.where(table.having(zone.key), table.meeting(zone), table.meeting(current))
        # A node with no zone or region label at all is taken to be in a one-zone cluster.
        passes |= table.meeting_all(Requirement(each, "DoesNotExist") for each in _CURRENT_KEY)
        message = f"lacks label {describe(zone)}, for claim {key}"
        yield filter_result(passes, Refusal("volume-zone", message, zone.key))


def _terms_filter(
    terms: tuple[NodeTerm, ...], table: NodeTable, code: str, owner: str
) -> FilterResult:
    def explain(index: int) -> Iterator[Refusal]:
        for key, miss in nearest_misses(terms, table.labels(index), None):
            yield Refusal(code, f"{miss}, for {owner}", key)

    return FilterResult(_within(terms, table), explain)


def _within(terms: tuple[NodeTerm, ...] | None, table: NodeTable) -> Mask:
    """The nodes that match. The scheduler gives these terms only labels, so matchFields holds."""
    return np.ones(len(table), np.bool_) if terms is None else table.matching(terms, by_name=False)


def _zones(volume: Volume) -> tuple[Requirement, ...]:
    listed = {key: volume.labels.get(key, "").split("__") for key in _CURRENT_KEY}
    return tuple(Requirement(key, "In", tuple(each)) for key, each in listed.items() if all(each))


def _holds(volume: Volume, claim: Claim) -> bool:
    return (
        volume.size >= claim.size
        and volume.volume_mode == claim.volume_mode
        and not volume.deleting
    )


def _suits(volume: Volume, claim: Claim) -> bool:
    return (
        volume.available
        and not volume.claim_key
        and _holds(volume, claim)
        and set(claim.access_modes) <= set(volume.access_modes)
        and (claim.selector is None or claim.selector.matches(volume.labels))
    )


def _problem(key: str, kind: str, words: str) -> Refusal:
    return Refusal(f"claim-{kind}", f"claim {key} {words}", key, local=False)

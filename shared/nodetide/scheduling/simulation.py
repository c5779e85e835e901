"""A simulated cluster: add or remove nodes, and see where the scheduler would put pods."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby

import numpy as np

from nodetide.model.devices import DeviceId, Devices
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import Pod, PodShape, PodTerm
from nodetide.model.scoring import DEFAULT_SCORING, Scoring
from nodetide.model.selectors import Labels
from nodetide.model.storage import Storage
from nodetide.scheduling import queue
from nodetide.scheduling.arrays import IntArray, Mask, Where
from nodetide.scheduling.devices.filter import DeviceFilter
from nodetide.scheduling.filters.inter_pod import Domains, InterPodFilters, Skew
from nodetide.scheduling.filters.node_resources import NodeResources, requested
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result, passing
from nodetide.scheduling.filters.volumes import VolumeFilter, has_volumes
from nodetide.scheduling.index.node_table import NodeTable
from nodetide.scheduling.index.pod_counts import PodCounts
from nodetide.scheduling.index.shape_index import Selection, ShapeIndex, selected_keys
from nodetide.scheduling.placement import Share, SpreadLimit, choose, choose_one
from nodetide.scheduling.scores.preferences import Preferences
from nodetide.scheduling.scores.resources import load_factors

__all__ = ["NOWHERE", "Domains", "IntArray", "Mask", "Refusal", "Simulation"]

NOWHERE = -1

_MOST_BLOCKERS = 3
_CLOSED = Refusal("closed", "takes no new pods")
_REMOVED = Refusal("removed", "is being removed")
_NO_DEVICES = Devices()


class Simulation:
    """Node `i` has index `i` and starts with the pods `bound[i]`. Indices are never reused."""

    def __init__(
        self,
        nodes: Sequence[Node],
        bound: Sequence[Sequence[Pod]],
        storage: Storage,
        namespaces: Mapping[str, Labels],
        scoring: Scoring = DEFAULT_SCORING,
        devices: Devices = _NO_DEVICES,
    ) -> None:
        if len(nodes) != len(bound):
            raise ValueError(f"{len(nodes)} nodes need as many lists of pods, not {len(bound)}")
        shape_index = ShapeIndex(bound, namespaces)
        self.scoring = scoring
        self._table = NodeTable(nodes, devices.extended_resources())
        self._resources = NodeResources(shape_index, len(nodes))
        self._pod_counts = PodCounts(shape_index, len(nodes))
        self._volumes = VolumeFilter(storage, self._table, shape_index.bound)
        self._devices = DeviceFilter(devices, nodes, self._table, bound)
        self._needs_devices = self._devices.needs.has_any
        self._present: Mask = np.ones(len(nodes), np.bool_)
        self._open: Mask = np.ones(len(nodes), np.bool_)
        self._empty_domains: dict[int, Domains] = {}
        self._watched = selected_keys(
            term for shape in shape_index.shapes for term in shape.anti_affinity
        )

    def __len__(self) -> int:
        return len(self._table)

    def name(self, index: int) -> str:
        return self._table.names[index]

    def labels(self, index: int) -> Labels:
        return self._table.labels(index)

    def fork(self) -> Simulation:
        """An independent copy, which is cheap to make."""
        fork = copy(self)
        fork._volumes = self._volumes.fork()
        fork._empty_domains = dict(self._empty_domains)
        fork._resize(len(self))
        return fork

    def add_nodes(
        self, names: Sequence[str], shape: NodeShape, initial_pods: Sequence[PodShape]
    ) -> range:
        """Adds nodes and returns their indices. Each gets its hostname label and `initial_pods`."""
        added = range(len(self), len(self) + len(names))
        self._table = self._table.extended(names, shape)
        self._resize(added.stop)
        indices = np.arange(added.start, added.stop)
        for initial in initial_pods:
            self._bind_all([Pod("", "", initial)] * len(added), indices)
        return added

    def bind(self, pod: Pod, index: int) -> None:
        """Puts the pod on the node, whether or not it fits."""
        self._resources.add(pod.shape, int(index), 1)
        self._count_pod(pod, int(index))
        if has_volumes(pod):
            self._volumes.bind(pod, int(index), self._table, self._present)
        if self._needs_devices(pod):
            self._devices.bind(pod, int(index), self._table, self._present)

    def unbind(self, pod: Pod, index: int) -> None:
        self._resources.add(pod.shape, int(index), -1)
        self._pod_counts.add(pod.shape, int(index), -1, pod.deleted_at is not None)
        if has_volumes(pod):
            self._volumes.unbind(pod, int(index), self._table)
        if self._needs_devices(pod):
            self._devices.unbind(pod, int(index))

    def close(self, index: int) -> None:
        """Stops the node taking pods. It is still a topology domain, and its pods still count."""
        self._open[index] = False

    def reopen(self, index: int) -> None:
        self._open[index] = True

    def remove(self, index: int, keeping: Domains = "none") -> None:
        """Takes the node and its pods out, until `restore`.

        A spread still counts the topology domains of a drained node until its Node is deleted:
        `keeping` says which of them.
        """
        self._present[index] = False
        self._empty_domains.pop(index, None)
        if keeping != "none":
            self._empty_domains[index] = keeping

    def restore(self, index: int) -> None:
        self._present[index] = True
        self._empty_domains.pop(index, None)

    def batches(self, pods: Sequence[Pod]) -> list[list[Pod]]:
        """Groups interchangeable pods, in the order of priority and then of age.

        Whether a claim is in use is decided now, so remove a node before batching its pods.
        """
        kinds: Sequence[Hashable] = [()] * len(pods)
        if any(pod.claims for pod in pods):
            kinds = self._volumes.kinds(pods, self._present)
        if any(pod.shape.resource_claims for pod in pods):
            kinds = list(zip(kinds, map(self._devices.needs, pods), strict=True))
        return queue.batches(pods, kinds, self._watched)

    def feasible(self, pod: Pod) -> Mask:
        """The nodes on which the pod passes every filter."""
        return passing(self._filters(pod))

    def refusals(self, pod: Pod, index: int) -> list[Refusal]:
        """Why each filter that fails on the node does so, the node's own causes first."""
        failed = [each for each in self._filters(pod) if not each.passes[index]]
        refusals = {refusal for each in failed for refusal in each.explain(index)}
        return sorted(refusals, key=lambda refusal: (not refusal.local, refusal))

    def failed_filters(self, pod: Pod) -> IntArray:
        """For each node, how many filters refuse the pod."""
        counts: IntArray = np.sum([~each.passes for each in self._filters(pod)], axis=0)
        return counts

    def preferences(self, pod: Pod) -> Preferences:
        """The pod's preferred anti-affinity and spread, valid until a pod or a node changes."""
        parts = self._table, self._pod_counts, self._resources, self._present, self.scoring
        return Preferences(pod.shape, self._inter_pod(pod), *parts)

    def selected_by(self, pod: Pod) -> Mask:
        """The nodes that meet its selector and its required node affinity."""
        return self._table.selected_by(pod.shape)

    def selects(self, terms: tuple[PodTerm, ...], pod: Pod) -> bool:
        return self._pod_counts.shape_index.matches(terms, pod.shape)

    def hosts_of(self, terms: tuple[PodTerm, ...]) -> Mask:
        """The nodes that have a pod which all of these terms select."""
        return self._pod_counts.occupied(Selection(terms)) & self._present

    def free_slots(self, pod: Pod) -> IntArray:
        """At most how many such pods fit on each node, whatever runs on the others.

        Replicas are assumed to have a claim each, unless it is in use or made for many nodes.
        """
        inter_pod = self._inter_pod(pod)
        slots = self._local_slots(pod, inter_pod)
        for key in inter_pod.self_anti_affinity_keys():
            np.minimum(slots, 1, out=slots, where=self._table.having(key))
        if pod.claims:
            own = self._volumes.likely_own_disks(pod, self._present)
            np.minimum(slots, self._volumes.slots(pod, own, self._table), out=slots)
        return slots

    def free_devices(self, index: int) -> Counter[str]:
        """By driver, how many of the node's own devices no claim has."""
        return self._devices.free(index, self._table)

    def taken_devices(self, index: int) -> set[DeviceId]:
        """Those of the node's own devices that claims have."""
        return self._devices.taken(index, self._table)

    def spread_out(self, batch: Sequence[Pod], among: Mask | None = None) -> list[int]:
        """Binds each pod of one batch to the feasible node that the scoring strategy prefers.

        Ties go to the lowest index. Returns an index or NOWHERE for each pod, placed pods first.
        """
        return self._place(batch, among, scored=True)

    def pack(
        self, batch: Sequence[Pod], among: Mask | None = None, ranks: IntArray | None = None
    ) -> list[int]:
        """As `spread_out`, but to the feasible node with the lowest rank, and then index."""
        return self._place(batch, among, scored=False, ranks=ranks)

    def blockers_of_spread(self, pod: Pod) -> list[str]:
        """A few domains that keep a spread constraint's minimum low, yet cannot take the pod."""
        inter_pod = self._inter_pod(pod)
        skews = inter_pod.skews()
        able = self._open_slots(pod, inter_pod) > 0
        blockers: set[str] = set()
        for skew in skews:
            stuck = skew.eligible & (skew.counts == skew.floor)
            stuck[skew.domains[able]] = False
            key = skew.constraint.topology_key
            nodes = np.flatnonzero(stuck[skew.domains]).tolist()
            blockers.update(self._table.labels(index)[key] for index in nodes)
        return sorted(blockers)[:_MOST_BLOCKERS]

    def _resize(self, size: int) -> None:
        """Replaces every array by a copy of this length."""
        added = np.ones(size - len(self._present), np.bool_)
        self._present = np.concatenate([self._present, added])
        self._open = np.concatenate([self._open, added])
        self._resources = self._resources.resized(size)
        self._pod_counts = self._pod_counts.resized(size)
        self._devices = self._devices.resized(size)

    def _inter_pod(self, pod: Pod) -> InterPodFilters:
        return InterPodFilters(
            pod.shape, self._table, self._pod_counts, self._present, self._empty_domains
        )

    def _filters(self, pod: Pod) -> Iterator[FilterResult]:
        shape, table, inter_pod = pod.shape, self._table, self._inter_pod(pod)
        fits = self._resources.fits(shape, table)
        yield FilterResult(fits, lambda index: self._resources.refusals(shape, table, index))
        yield from self._local_filters(pod, inter_pod)
        yield from self._cross_node_filters(pod, inter_pod)
        yield from map(inter_pod.skew_filter, inter_pod.skews())

    def _local_filters(self, pod: Pod, inter_pod: InterPodFilters) -> Iterator[FilterResult]:
        yield filter_result(self._present, _REMOVED)
        yield filter_result(self._open, _CLOSED)
        yield from self._table.filters(pod.shape)
        yield from inter_pod.local_filters()
        if has_volumes(pod):
            yield from self._volumes.local_filters(pod, self._table, self._present)
        if self._needs_devices(pod):
            yield from self._devices.filters(pod, self._table, self._present)

    def _cross_node_filters(self, pod: Pod, inter_pod: InterPodFilters) -> Iterator[FilterResult]:
        yield from inter_pod.affinity_filters()
        if pod.claims:
            yield from self._volumes.single_pod_filters(pod, self._present)

    def _local_slots(self, pod: Pod, inter_pod: InterPodFilters) -> IntArray:
        slots = self._resources.slots(pod.shape, self._table)
        slots *= passing(self._local_filters(pod, inter_pod))
        if self._needs_devices(pod):
            np.minimum(slots, self._devices.slots(pod, self._table, self._present), out=slots)
        return np.minimum(slots, 1) if inter_pod.excludes_itself() else slots

    def _open_slots(self, pod: Pod, inter_pod: InterPodFilters) -> IntArray:
        """How many such pods fit on each node, by every filter but the spread constraints' skew."""
        slots = self._local_slots(pod, inter_pod)
        for each in self._cross_node_filters(pod, inter_pod):
            slots *= each.passes
        return slots

    def _place(
        self,
        batch: Sequence[Pod],
        among: Mask | None,
        *,
        scored: bool,
        ranks: IntArray | None = None,
    ) -> list[int]:
        placed: list[int] = []
        while len(placed) < len(batch):
            rest = batch[len(placed) :]
            shape, table = rest[0].shape, self._table
            shares = [
                Share(
                    self._resources.used(each), table.divisor(each) / factor, requested(shape, each)
                )
                for each, factor in load_factors(self.scoring, shape.requests)
                if scored
            ]
            if ranks is not None:
                shares.append(Share(ranks, np.ones(len(ranks)), 0))
            if len(rest) > 1 and (by_count := self._limits_by_count(rest)):
                slots, limits = by_count
                chosen = choose(
                    len(rest), slots if among is None else slots * among, shares, limits
                )
                self._bind_all(rest[: len(chosen)], np.array(chosen))
                placed += chosen
                break
            feasible = self.feasible(rest[0])
            index = choose_one(feasible if among is None else feasible & among, shares)
            if index is None:
                break
            self.bind(rest[0], index)
            placed.append(index)
        return placed + [NOWHERE] * (len(batch) - len(placed))

    def _limits_by_count(self, batch: Sequence[Pod]) -> tuple[IntArray, list[SpreadLimit]] | None:
        """The free slots and the spread limits for a batch. None if its first pod must go alone."""
        pod, inter_pod = batch[0], self._inter_pod(batch[0])
        own = self._volumes.own_disks(batch, self._present) if pod.claims else set()
        if own is None or inter_pod.is_first_matching_pod():
            return None
        if self._needs_devices(pod) and not self._devices.are_independent(
            batch, self._table, self._present
        ):
            return None
        slots = self._open_slots(pod, inter_pod)
        if own:
            np.minimum(slots, self._volumes.slots(pod, own, self._table), out=slots)
        limits = []
        for skew in inter_pod.skews():
            if skew.counts_itself and pod.deleted_at is None:
                limits.append(_spread_limit(skew))
            else:
                slots *= skew.within_limit()
        for key in inter_pod.self_anti_affinity_keys():
            domains = self._table.domains(key)
            limits.append(
                SpreadLimit(domains, np.zeros(self._table.domain_count(key), np.int64), 1, 0)
            )
        return slots, limits

    def _bind_all(self, pods: Sequence[Pod], indices: IntArray) -> None:
        """Binds interchangeable pods, each to its own index."""
        if not pods:
            return
        self._resources.add(pods[0].shape, indices, 1)
        start = 0
        for _, alike in groupby(pod.shape for pod in pods):
            stop = start + len(list(alike))
            self._count_pod(
                pods[start], indices[start:stop] if stop > start + 1 else int(indices[start])
            )
            start = stop
        if has_volumes(pods[0]):
            for pod, index in zip(pods, indices.tolist(), strict=True):
                self._volumes.bind(pod, index, self._table, self._present)
        if self._needs_devices(pods[0]):
            for pod, index in zip(pods, indices.tolist(), strict=True):
                self._devices.bind(pod, index, self._table, self._present)

    def _count_pod(self, pod: Pod, where: Where) -> None:
        self._pod_counts.add(pod.shape, where, 1, pod.deleted_at is not None)
        if pod.shape.anti_affinity and not self._pod_counts.shape_index.was_bound(pod.shape):
            self._watched |= selected_keys(pod.shape.anti_affinity)


def _spread_limit(skew: Skew) -> SpreadLimit:
    setters = skew.eligible if skew.floor_can_rise else None
    return SpreadLimit(skew.domains, skew.counts, skew.constraint.max_skew, skew.floor, setters)

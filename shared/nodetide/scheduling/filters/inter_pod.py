"""The filters that depend on other pods.

They are NodePorts, InterPodAffinity, PodTopologySpread, and the inline disks of VolumeRestrictions.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import HostPort, InlineVolume, PodShape, PodTerm, Spread
from nodetide.model.selectors import Selector, Taint
from nodetide.scheduling.arrays import IntArray, Mask
from nodetide.scheduling.filters.node_selection import describe
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result
from nodetide.scheduling.index.node_table import MISSING, NodeTable
from nodetide.scheduling.index.pod_counts import PodCounts
from nodetide.scheduling.index.shape_index import PodFilter, Selection

_ANY_ADDRESS = "0.0.0.0"
_NEVER_SHARED = ("awsElasticBlockStore",)
_SHARED_IF_READ_ONLY = ("gcePersistentDisk", "iscsi", "rbd")
_OWN_TERM = ("pod-anti-affinity", "already has a pod matching")
_OTHERS_TERM = ("existing-anti-affinity", "has a pod with anti-affinity to")


_CORDON = Taint(keys.CORDON_TAINT)

Domains = Literal["none", "wide", "all"]
"""Which of a removed node's topology domains still count: none, all but its hostname, or all."""


class Skew(NamedTuple):
    """The pod counts of one spread constraint."""

    constraint: Spread
    domains: IntArray
    counts: IntArray
    """By domain."""
    eligible: Mask
    """By domain: it has a node that the constraint includes."""
    floor: int
    """The global minimum, which skew is measured from."""
    floor_can_rise: bool
    selects_itself: bool
    counts_itself: bool

    def within_limit(self) -> Mask:
        most = self.floor + self.constraint.max_skew - self.selects_itself
        within = self.counts <= most
        within[MISSING] = True
        return within[self.domains]


class InterPodFilters:
    """The filters for one pod. They are valid only until a pod or a node changes."""

    def __init__(
        self,
        pod: PodShape,
        table: NodeTable,
        pod_counts: PodCounts,
        present: Mask,
        empty_domains: Mapping[int, Domains],
    ) -> None:
        self._pod = pod
        self._table = table
        self._pod_counts = pod_counts
        self._shape_index = pod_counts.shape_index
        self._present = present
        self._empty_domains = empty_domains

    def local_filters(self) -> Iterator[FilterResult]:
        """The results that depend only on each node and its own pods."""
        for port in self._pod.host_ports:
            for other in self._shape_index.ports.get(port.port, ()):
                if _ports_clash(port, other):
                    message = f"host port {port.port}/{port.protocol} is in use"
                    yield filter_result(
                        ~self._pod_counts.occupied(other), Refusal("host-port", message)
                    )
        for disk in self._pod.inline_volumes:
            for other_disk in _conflicting_disks(disk):
                refusal = Refusal("disk-conflict", f"another pod here uses disk {disk.handle}")
                yield filter_result(~self._pod_counts.occupied(other_disk), refusal)
        terms: list[PodTerm | Spread] = [*self._pod.affinity, *self._pod.spread]
        for key in {term.topology_key for term in terms}:
            refusal = Refusal("topology-label", f"lacks topology label {key}", key)
            yield filter_result(self._table.having(key), refusal)

    def affinity_filters(self) -> Iterator[FilterResult]:
        pod = self._pod
        if pod.affinity and not self.is_first_matching_pod():
            for term in pod.affinity:
                near = self._near(Selection(pod.affinity), term.topology_key)
                passes = near | ~self._table.having(term.topology_key)
                yield self._affinity_filter(passes, term)
        if avoided := self._shape_index.avoided(pod):
            yield self._anti_affinity_filter(avoided)

    def is_first_matching_pod(self) -> bool:
        """Whether it matches its own affinity and no other pod does. It may then go anywhere."""
        terms = self._pod.affinity
        if not terms or not self._shape_index.matches(terms, self._pod):
            return False
        return not any(self._near(Selection(terms), term.topology_key).any() for term in terms)

    def excludes_itself(self) -> bool:
        """Whether its ports or disks keep a second such pod off any node."""
        disks = self._pod.inline_volumes
        return bool(self._pod.host_ports) or any(disk in _conflicting_disks(disk) for disk in disks)

    def self_anti_affinity_keys(self) -> set[str]:
        """The topology keys by which its anti-affinity keeps its own replicas apart."""
        terms = self._pod.anti_affinity
        return {
            term.topology_key for term in terms if self._shape_index.matches((term,), self._pod)
        }

    def skews(self, constraints: Sequence[Spread] | None = None) -> list[Skew]:
        """The counts of its DoNotSchedule constraints, unless others are given."""
        if not (constraints := self._pod.spread if constraints is None else constraints):
            return []
        labelled = np.ones(len(self._present), np.bool_)
        for constraint in constraints:
            labelled = labelled & self._table.having(constraint.topology_key)
        return [self._skew(constraint, labelled) for constraint in constraints]

    def skew_filter(self, skew: Skew) -> FilterResult:
        def explain(index: int) -> Iterator[Refusal]:
            key = skew.constraint.topology_key
            reached = skew.counts[skew.domains[index]] + skew.selects_itself - skew.floor
            message = (
                f"{self._domain(key, index)} would have a skew of {reached}, "
                f"and maxSkew is {skew.constraint.max_skew}"
            )
            yield Refusal("topology-spread", message, key, local=False)

        return FilterResult(skew.within_limit(), explain)

    def _skew(self, constraint: Spread, nodes: Mask) -> Skew:
        pod, table, selector = self._pod, self._table, constraint.selector
        if constraint.honours_affinity and (pod.node_selector or pod.node_terms is not None):
            nodes = nodes & table.selected_by(pod)
        if constraint.honours_taints:
            nodes = nodes & table.tolerated_by(pod)
        domains = table.domains(constraint.topology_key)
        counts = np.zeros(table.domain_count(constraint.topology_key), np.int64)
        eligible = np.zeros(len(counts), np.bool_)
        is_wide = constraint.topology_key != keys.HOSTNAME
        drained = [i for i, kept in self._empty_domains.items() if is_wide or kept == "all"]
        if not constraint.honours_taints or any(
            each.tolerates(_CORDON) for each in pod.tolerations
        ):
            eligible[domains[drained][nodes[drained]]] = True
        nodes = nodes & self._present
        eligible[domains[nodes]] = True
        # To the scheduler an empty selector matches the new pod, yet counts no running one.
        counts_any = selector is not None and bool(selector.requirements)
        if counts_any:
            selection = Selection((PodTerm("", selector, (pod.namespace,)),), False)
            np.add.at(counts, domains, self._pod_counts.counts(selection) * nodes)
        enough = int(np.count_nonzero(eligible)) >= max(constraint.min_domains, 1)
        floor = int(counts[eligible].min()) if enough else 0
        itself = selector is not None and selector.matches(pod.labels)
        return Skew(
            constraint, domains, counts, eligible, floor, enough, itself, itself and counts_any
        )

    def _near(self, pod_filter: PodFilter, key: str) -> Mask:
        """The nodes that share a topology domain with one of these pods."""
        hosts = self._pod_counts.occupied(pod_filter)
        hosts &= self._present
        if self._table.is_per_node(key):
            return hosts
        domains = self._table.domains(key)
        occupied = np.zeros(self._table.domain_count(key), np.bool_)
        occupied[domains[hosts]] = True
        occupied[MISSING] = False
        return occupied[domains]

    def _affinity_filter(self, passes: Mask, term: PodTerm) -> FilterResult:
        return FilterResult(
            passes, lambda i: [self._refusal("pod-affinity", "has no pod matching", term, i)]
        )

    def _anti_affinity_filter(self, avoided: Sequence[tuple[PodFilter, PodTerm]]) -> FilterResult:
        near = [self._near(pod_filter, term.topology_key) for pod_filter, term in avoided]

        def explain(index: int) -> Iterator[Refusal]:
            for (pod_filter, term), nodes in zip(avoided, near, strict=True):
                if nodes[index]:
                    code, words = _OWN_TERM if isinstance(pod_filter, Selection) else _OTHERS_TERM
                    yield self._refusal(code, words, term, index)

        return FilterResult(~reduce(or_, near), explain)

    def _refusal(self, code: str, words: str, term: PodTerm, index: int) -> Refusal:
        message = f"{self._domain(term.topology_key, index)} {words} {_pods(term.selector)}"
        return Refusal(code, message, term.topology_key, local=False)

    def _domain(self, key: str, index: int) -> str:
        return f"{key}={self._table.labels(index)[key]}"


def _pods(selector: Selector | None) -> str:
    if selector is None:
        return "a null selector"
    return ",".join(map(describe, selector.requirements)) or "any labels"


def _ports_clash(one: HostPort, other: HostPort) -> bool:
    same_address = one.ip == other.ip or _ANY_ADDRESS in (one.ip, other.ip)
    return one.protocol == other.protocol and same_address


def _conflicting_disks(disk: InlineVolume) -> list[InlineVolume]:
    """The ways of mounting this disk that cannot share a node with this one."""
    if disk.kind not in _NEVER_SHARED + _SHARED_IF_READ_ONLY:
        return []
    shares = disk.read_only and disk.kind in _SHARED_IF_READ_ONLY
    return [replace(disk, read_only=mode) for mode in ((False,) if shares else (False, True))]

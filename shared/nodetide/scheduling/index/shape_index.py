"""Which pod specs a selector matches, and which selectors match a spec, without trying every pair.

All forks of a simulation share one index. It only grows, and knows nothing of where pods went.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct

from nodetide.model.pods import HostPort, InlineVolume, Pod, PodShape, PodTerm, Spread
from nodetide.model.selectors import Labels, Requirement, Selector
from nodetide.scheduling.arrays import IntArray
from nodetide.scheduling.index.node_counts import NodeCounts, node_counts

T = TypeVar("T")


class Selection(Struct, frozen=True, cache_hash=True, gc=False):
    """The pods that match all of some terms."""

    terms: tuple[PodTerm, ...]
    counts_terminating: bool = True


PodFilter = Selection | PodTerm | HostPort | InlineVolume
"""Pods to count: a selection, or those that have an anti-affinity term, a port or a disk."""


def _anchor(selector: Selector | None, listed: Callable[[str, str], Sized]) -> Requirement | None:
    """The In requirement whose labels have the fewest entries `listed`, to narrow a search most."""
    named = [each for each in selector.requirements if each.operator == "In"] if selector else []
    if len(named) <= 1:
        return named[0] if named else None
    return min(named, key=lambda each: sum(len(listed(each.key, value)) for value in each.values))


class SelectorIndex(Generic[T]):
    """Finds the items whose selectors may match some labels."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str], list[T]] = defaultdict(list)
        self._unanchored: list[T] = []

    def add(self, selector: Selector | None, item: T) -> None:
        if anchor := _anchor(selector, lambda key, value: self._by_label.get((key, value), ())):
            for value in set(anchor.values):
                self._by_label[anchor.key, value].append(item)
        elif selector is not None:
            self._unanchored.append(item)

    def candidates(self, labels: Labels) -> Iterator[T]:
        yield from self._unanchored
        for label in labels.items():
            yield from self._by_label.get(label, ())


class ShapeIndex:
    def __init__(self, bound: Sequence[Sequence[Pod]], namespaces: Mapping[str, Labels]) -> None:
        self.bound = [tuple(pods) for pods in bound]
        self._namespaces = namespaces
        numbers: dict[PodShape, int] = {}
        by_pod = [numbers.setdefault(pod.shape, len(numbers)) for pods in bound for pod in pods]
        self._numbers, self.shapes = numbers, list(numbers)
        self._bound_shapes = len(self.shapes)
        self._members: dict[PodFilter, list[int]] = {}
        # Sparse, since an empty list for each shape keeps the garbage collector busy.
        self._pod_filters: dict[int, list[PodFilter]] = defaultdict(list)
        self._by_label: dict[str, dict[str | None, list[int]]] = {}
        self._selections: SelectorIndex[Selection] = SelectorIndex()
        self._anti_terms: SelectorIndex[PodTerm] = SelectorIndex()
        self._avoided: dict[PodShape, tuple[tuple[PodFilter, PodTerm], ...]] = {}
        self._first_counts: dict[PodFilter, NodeCounts] = {}
        self.ports: dict[int, list[HostPort]] = defaultdict(list)
        for number, shape in enumerate(self.shapes):
            if shape.anti_affinity or shape.host_ports or shape.inline_volumes:
                self._join_declared(shape, number)
        self.pod_shapes: IntArray = np.array(by_pod, np.int64)
        self.pod_nodes: IntArray = np.repeat(
            np.arange(len(bound)), np.array([len(pods) for pods in bound], np.int64)
        )

    def number(self, shape: PodShape) -> int:
        number = self._numbers.get(shape)
        return self._add_shape(shape) if number is None else number

    def was_bound(self, shape: PodShape) -> bool:
        """Whether a pod of this shape was on a node from the start."""
        return self.number(shape) < self._bound_shapes

    def pod_filters(self, number: int) -> Sequence[PodFilter]:
        """Of the filters that have been asked about, those that match this shape."""
        return self._pod_filters.get(number, ())

    def members(self, pod_filter: PodFilter) -> list[int]:
        if isinstance(pod_filter, Selection) and pod_filter not in self._members:
            self._select(pod_filter)
        return self._members.get(pod_filter, [])

    def first_counts(self, pod_filter: PodFilter) -> NodeCounts:
        """The matching pods on each real node, before any pod was moved."""
        if pod_filter not in self._first_counts:
            by_shape = self._first_nodes if counts_terminating(pod_filter) else self._staying_nodes
            nodes = [
                node for number in self.members(pod_filter) for node in by_shape.get(number, ())
            ]
            self._first_counts[pod_filter] = node_counts(nodes, len(self.bound))
        return self._first_counts[pod_filter]

    def avoided(self, shape: PodShape) -> tuple[tuple[PodFilter, PodTerm], ...]:
        """The pods that anti-affinity keeps this shape away from, each with the term that does so.

        Each of its own terms gives a Selection. Another pod's term that matches it gives the pods
        that have that term.
        """
        avoided = self._avoided.get(shape)
        if avoided is None:
            terms = self._anti_terms.candidates(shape.labels)
            avoided = self._avoided[shape] = (
                *((Selection((term,)), term) for term in shape.anti_affinity),
                *((term, term) for term in terms if self._matches(term, shape)),
            )
        return avoided

    def matches(self, terms: Iterable[PodTerm], shape: PodShape) -> bool:
        return all(self._matches(term, shape) for term in terms)

    def _matches(self, term: PodTerm, shape: PodShape) -> bool:
        return (
            self._reaches(term, shape.namespace)
            and term.selector is not None
            and term.selector.matches(shape.labels)
        )

    def _reaches(self, term: PodTerm, namespace: str) -> bool:
        if namespace in term.namespaces:
            return True
        selector = term.namespace_selector
        return selector is not None and selector.matches(self._namespaces.get(namespace, {}))

    @cached_property
    def _first_nodes(self) -> dict[int, list[int]]:
        return self._nodes_by_shape(with_terminating=True)

    @cached_property
    def _staying_nodes(self) -> dict[int, list[int]]:
        return self._nodes_by_shape(with_terminating=False)

    def _nodes_by_shape(self, *, with_terminating: bool) -> dict[int, list[int]]:
        nodes = defaultdict(list)
        for index, pods in enumerate(self.bound):
            for pod in pods:
                if with_terminating or pod.deleted_at is None:
                    nodes[self._numbers[pod.shape]].append(index)
        return nodes

    def _add_shape(self, shape: PodShape) -> int:
        number = self._numbers[shape] = len(self.shapes)
        self.shapes.append(shape)
        for key, by_value in self._by_label.items():
            by_value[shape.labels.get(key)].append(number)
        self._join_declared(shape, number)
        for selection in self._selections.candidates(shape.labels):
            if self.matches(selection.terms, shape):
                self._join(selection, number)
        return number

    def _join_declared(self, shape: PodShape, number: int) -> None:
        declared: list[PodFilter] = [*shape.anti_affinity, *shape.host_ports, *shape.inline_volumes]
        for held in dict.fromkeys(declared):
            if held not in self._members:
                self._members[held] = []
                if isinstance(held, PodTerm):
                    self._anti_terms.add(held.selector, held)
                    self._avoided.clear()
                elif isinstance(held, HostPort):
                    self.ports[held.port].append(held)
            self._join(held, number)

    def _select(self, selection: Selection) -> None:
        selector = selection.terms[0].selector
        self._members[selection] = []
        self._selections.add(selector, selection)
        candidates: Iterable[int] = range(len(self.shapes))
        if anchor := _anchor(selector, lambda key, value: self._shapes_by_value(key)[value]):
            by_value = self._shapes_by_value(anchor.key)
            candidates = [number for value in set(anchor.values) for number in by_value[value]]
        for number in candidates:
            if self.matches(selection.terms, self.shapes[number]):
                self._join(selection, number)

    def _shapes_by_value(self, key: str) -> dict[str | None, list[int]]:
        if key not in self._by_label:
            by_value = self._by_label[key] = defaultdict(list)
            for number, shape in enumerate(self.shapes):
                by_value[shape.labels.get(key)].append(number)
        return self._by_label[key]

    def _join(self, pod_filter: PodFilter, number: int) -> None:
        self._members[pod_filter].append(number)
        self._pod_filters[number].append(pod_filter)


def counts_terminating(pod_filter: PodFilter) -> bool:
    return not isinstance(pod_filter, Selection) or pod_filter.counts_terminating


def selected_keys(terms: Iterable[PodTerm | Spread]) -> frozenset[str]:
    selectors = (term.selector for term in terms if term.selector)
    return frozenset(each.key for selector in selectors for each in selector.requirements)

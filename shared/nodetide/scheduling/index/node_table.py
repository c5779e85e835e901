"""Nodes as columns, so that a rule is evaluated once per distinct value and not once per node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from copy import copy
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeShape
from nodetide.model.pods import PodShape
from nodetide.model.selectors import Labels, NodeTerm, Requirement, Taint, Toleration
from nodetide.scheduling.arrays import UNLIMITED, FloatArray, IntArray, Mask
from nodetide.scheduling.filters.node_selection import label_refusals, taint_refusals, untolerated
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

MISSING = 0
"""The number of a label's value on a node that lacks the label."""

MOST_ALLOCATABLE = 2**50
"""Amounts are cut to a pebibyte, so that thousands of them can be summed in 64 bits."""

_CORDON = (Taint(keys.CORDON_TAINT),)
_CORDONED = Refusal("cordoned", "is cordoned")


def _cached(method: Callable[[NodeTable, Key], T]) -> Callable[[NodeTable, Key], T]:
    @wraps(method)
    def lookup(table: NodeTable, key: Key) -> T:
        try:
            result: T = table._cache[method, key]
        except KeyError:
            result = table._cache[method, key] = method(table, key)
        return result

    return lookup


class NodeTable:
    """An immutable table of nodes. Its arrays are shared, and must not be written to."""

    def __init__(self, nodes: Sequence[Node], from_devices: Container[str] = ()) -> None:
        """`from_devices` has the extended resources that a DeviceClass serves."""
        self._from_devices = from_devices
        self.names = tuple(node.name for node in nodes)
        self.shapes = tuple(node.shape for node in nodes)
        self._cordoned = [index for index, node in enumerate(nodes) if node.cordoned]
        self._real: NodeTable | None = None
        self._real_count = len(nodes)
        self._columns: dict[Hashable, IntArray] = {}
        self._cache: dict[Hashable, Any] = {}
        # These only grow, and serve every table that extends this one.
        self._values: dict[str, dict[str | None, int]] = defaultdict(lambda: {None: MISSING})
        self._taint_sets: dict[tuple[Taint, ...], int] = {}
        self._tolerated: dict[tuple[Toleration, ...], list[bool]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self.names)

    def extended(self, names: Sequence[str], shape: NodeShape) -> NodeTable:
        table = copy(self)
        table.names = self.names + tuple(names)
        table.shapes = self.shapes + (shape,) * len(names)
        table._real = self if self._real is None else self._real
        table._columns = dict(self._columns)
        table._cache = {}
        return table

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches a result that depends on these nodes, and on nothing that placing pods changes."""
        if key not in self._cache:
            self._cache[key] = compute()
        result: T = self._cache[key]
        return result

    def labels(self, index: int) -> Labels:
        labels = self.shapes[index].labels
        return labels if index < self._real_count else {**labels, keys.HOSTNAME: self.names[index]}

    @_cached
    def domains(self, key: str) -> IntArray:
        """The number of each node's value for a label. The numbers' order means nothing."""
        values = self._values[key]

        def read(start: int, stop: int) -> Iterable[int]:
            found: Iterable[str | None]
            if key == keys.HOSTNAME and start >= self._real_count:
                found = self.names[start:stop]
            else:
                found = [shape.labels.get(key) for shape in self.shapes[start:stop]]
            return [values.setdefault(value, len(values)) for value in found]

        return self._column(("label", key), read)

    def domain_count(self, key: str) -> int:
        """More than any number in `domains(key)`, once that has been called."""
        return len(self._values[key])

    @_cached
    def is_per_node(self, key: str) -> bool:
        """Whether every node has this label, and no two share its value."""
        sizes = np.bincount(self.domains(key), minlength=MISSING + 1)
        return bool(sizes[MISSING] == 0 and sizes.max() <= 1)

    @_cached
    def divisor(self, resource: str) -> FloatArray:
        """Turns an amount into a share of each node."""
        return np.maximum(self.allocatable(resource), 1).astype(float)

    @_cached
    def allocatable(self, resource: str) -> IntArray:
        """Each node's amount. It has no limit where the device filter decides instead."""
        otherwise = MOST_ALLOCATABLE if resource in self._from_devices else 0
        return self.shape_column(
            ("allocatable", resource),
            lambda shape: min(shape.allocatable.get(resource) or otherwise, MOST_ALLOCATABLE),
        )

    @_cached
    def lacks(self, resource: str) -> Mask:
        """The nodes that advertise none."""
        amounts = self.shape_column(("has", resource), lambda s: s.allocatable.get(resource, 0) > 0)
        return amounts < 1

    def volume_limit(self, driver: str) -> IntArray:
        return self.shape_column(
            ("volumes", driver), lambda shape: shape.volume_limits.get(driver, UNLIMITED)
        )

    @_cached
    def having(self, key: str) -> Mask:
        return self.meeting(Requirement(key, "Exists"))

    @_cached
    def meeting(self, requirement: Requirement) -> Mask:
        domains, values = self.domains(requirement.key), self._values[requirement.key]
        if requirement.operator in ("Gt", "Lt"):
            return np.array([requirement.admits(value) for value in values])[domains]
        admitted = np.full(len(values), requirement.operator in ("NotIn", "Exists"))
        for value in (None, *requirement.values):
            if value in values:
                admitted[values[value]] = requirement.admits(value)
        return admitted[domains]

    def meeting_all(self, requirements: Iterable[Requirement]) -> Mask:
        mask = np.ones(len(self), np.bool_)
        for requirement in requirements:
            mask &= self.meeting(requirement)
        return mask

    def matching(self, terms: Sequence[NodeTerm], *, by_name: bool = True) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        for term in terms:
            if term.labels or term.fields:
                matches = self.meeting_all(term.labels)
                for field in term.fields if by_name else ():
                    matches &= self.named(field.values) == (field.operator == "In")
                mask |= matches
        return mask

    def named(self, names: Iterable[str]) -> Mask:
        indices = self.indices()
        mask = np.zeros(len(self), np.bool_)
        mask[[indices[name] for name in names if name in indices]] = True
        return mask

    def indices(self) -> dict[str, int]:
        return self.cached("indices", lambda: {name: i for i, name in enumerate(self.names)})

    @_cached
    def selected_by(self, pod: PodShape) -> Mask:
        def compute() -> Mask:
            pairs = pod.node_selector.items()
            mask = self.meeting_all(Requirement(key, "In", (value,)) for key, value in pairs)
            return mask if pod.node_terms is None else mask & self.matching(pod.node_terms)

        return self.cached(("selected", *pod.node_selector.items(), pod.node_terms), compute)

    def tolerated_by(self, pod: PodShape) -> Mask:
        return self.cached(("tolerated", pod.tolerations), lambda: self._tolerated_by(pod))

    @_cached
    def filters(self, pod: PodShape) -> list[FilterResult]:
        """The results of the filters for taints, node selection and cordons."""
        filters = [
            FilterResult(
                self.tolerated_by(pod), lambda i: taint_refusals(pod, self.shapes[i].taints)
            )
        ]
        if pod.node_selector or pod.node_terms is not None:
            selected = self.selected_by(pod)
            filters.append(
                FilterResult(selected, lambda i: label_refusals(pod, self.labels(i), self.names[i]))
            )
        if self._cordoned and untolerated(pod.tolerations, _CORDON):
            filters.append(filter_result(self.cached("uncordoned", self._uncordoned), _CORDONED))
        return filters

    def _uncordoned(self) -> Mask:
        mask = np.ones(len(self), np.bool_)
        mask[self._cordoned] = False
        return mask

    def _tolerated_by(self, pod: PodShape) -> Mask:
        sets = self._taint_sets
        column = self.shape_column("taints", lambda node: sets.setdefault(node.taints, len(sets)))
        verdicts = self._tolerated[pod.tolerations]
        verdicts += [not untolerated(pod.tolerations, each) for each in list(sets)[len(verdicts) :]]
        return np.array(verdicts, np.bool_)[column]

    def shape_column(self, key: Hashable, value: Callable[[NodeShape], int]) -> IntArray:
        def read(start: int, stop: int) -> Iterable[int]:
            values, previous, last = [], None, 0
            for shape in self.shapes[start:stop]:
                if shape is not previous:
                    previous, last = shape, value(shape)
                values.append(last)
            return values

        return self._column(key, read)

    def _column(self, key: Hashable, read: Callable[[int, int], Iterable[int]]) -> IntArray:
        """Reads only the nodes that no table before this one has read."""
        column = self._columns.get(key)
        if column is None:
            if self._real is None:
                column = np.array(read(0, self._real_count), np.int64)
            else:
                column = self._real._column(key, read)
            self._columns[key] = column
        if len(column) < len(self.names):
            rest = np.array(read(len(column), len(self.names)), np.int64)
            column = self._columns[key] = np.concatenate([column, rest])
        return column

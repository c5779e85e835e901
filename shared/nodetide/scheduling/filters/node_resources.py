"""The NodeResourcesFit filter: what the pods on each node request, and how many more fit."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

import numpy as np

from nodetide.model.pods import PodShape
from nodetide.model.resources import PODS, format_amount
from nodetide.scheduling.arrays import IntArray, Mask, Where, add_at, padded
from nodetide.scheduling.filters.result import Refusal
from nodetide.scheduling.index.node_table import MOST_ALLOCATABLE, NodeTable
from nodetide.scheduling.index.shape_index import ShapeIndex


def requested(pod: PodShape, resource: str) -> int:
    amount = pod.requests.get(resource, 0)
    return amount if amount <= MOST_ALLOCATABLE else MOST_ALLOCATABLE + 1


class NodeResources:
    def __init__(self, shape_index: ShapeIndex, size: int) -> None:
        self._size = size
        self._used: dict[str, IntArray] = {PODS: np.bincount(shape_index.pod_nodes, minlength=size)}
        requests = [shape.requests for shape in shape_index.shapes]
        for resource in set().union(*requests):
            amounts = [each.get(resource, 0) for each in requests]
            if max(amounts) > MOST_ALLOCATABLE:
                amounts = [requested(shape, resource) for shape in shape_index.shapes]
            by_pod = np.array(amounts, np.int64)[shape_index.pod_shapes]
            np.add.at(self.used(resource), shape_index.pod_nodes, by_pod)

    def resized(self, size: int) -> NodeResources:
        """An independent copy."""
        node_resources = copy(self)
        node_resources._size = size
        node_resources._used = {
            resource: padded(used, size) for resource, used in self._used.items()
        }
        return node_resources

    def used(self, resource: str) -> IntArray:
        if resource not in self._used:
            self._used[resource] = np.zeros(self._size, np.int64)
        return self._used[resource]

    def add(self, pod: PodShape, where: Where, sign: int) -> None:
        add_at(self._used[PODS], where, sign)
        for resource in pod.requests:
            add_at(self.used(resource), where, sign * requested(pod, resource))

    def slots(self, pod: PodShape, table: NodeTable) -> IntArray:
        """How many more such pods fit on each node."""
        slots = table.allocatable(PODS) - self._used[PODS]
        for resource in pod.requests:
            if amount := requested(pod, resource):
                free = table.allocatable(resource) - self.used(resource)
                np.minimum(slots, free // amount, out=slots)
        np.maximum(slots, 0, out=slots)
        return slots

    def fits(self, pod: PodShape, table: NodeTable) -> Mask:
        """Where `slots` is not zero, without the cost of dividing."""
        fits = self._used[PODS] < table.allocatable(PODS)
        for resource in pod.requests:
            if amount := requested(pod, resource):
                fits &= self.used(resource) + amount <= table.allocatable(resource)
        return fits

    def refusals(self, pod: PodShape, table: NodeTable, index: int) -> Iterator[Refusal]:
        slots = int(table.allocatable(PODS)[index])
        if self._used[PODS][index] >= slots:
            yield Refusal("pod-slots", f"is at its limit of {slots} pods", PODS)
        for resource, amount in pod.requests.items():
            free = max(0, int(table.allocatable(resource)[index] - self.used(resource)[index]))
            if amount > free:
                needs, has = format_amount(resource, amount), format_amount(resource, free)
                if needs == has:
                    needs, has = str(amount), str(free)
                yield Refusal("resources", f"needs {needs} {resource}, has {has} free", resource)

"""How many pods that match a PodFilter are on each node, counted when first asked for."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from nodetide.model.pods import PodShape
from nodetide.scheduling.arrays import IntArray, Mask, Where
from nodetide.scheduling.index.node_counts import NodeCounts
from nodetide.scheduling.index.shape_index import PodFilter, ShapeIndex, counts_terminating


class _Move(NamedTuple):
    """A bind or an unbind. It heads an immutable linked list that forks share."""

    where: Where
    sign: int
    terminating: bool
    earlier: _Move | None


def _oldest_first(move: _Move | None) -> list[_Move]:
    moves = []
    while move is not None:
        moves.append(move)
        move = move.earlier
    return moves[::-1]


class PodCounts:
    def __init__(self, shape_index: ShapeIndex, size: int) -> None:
        self.shape_index = shape_index
        self._size = size
        self._moves: dict[int, _Move] = {}
        self._counts: dict[PodFilter, NodeCounts] = {}

    def resized(self, size: int) -> PodCounts:
        """An independent copy."""
        pod_counts = copy(self)
        pod_counts._size = size
        pod_counts._moves = dict(self._moves)
        pod_counts._counts = dict(self._counts)
        return pod_counts

    def add(self, shape: PodShape, where: Where, sign: int, terminating: bool) -> None:
        number = self.shape_index.number(shape)
        move = self._moves[number] = _Move(where, sign, terminating, self._moves.get(number))
        for pod_filter in self.shape_index.pod_filters(number):
            if (counts := self._counts.get(pod_filter)) is not None:
                self._counts[pod_filter] = self._after(move, pod_filter, counts)

    def counts(self, pod_filter: PodFilter) -> IntArray:
        """Pods on removed nodes are included. The array must not be written to, or kept."""
        return self._current(pod_filter).array(self._size)

    def occupied(self, pod_filter: PodFilter) -> Mask:
        """A new array of the nodes that have such a pod, removed nodes included."""
        return self._current(pod_filter).occupied(self._size)

    def _current(self, pod_filter: PodFilter) -> NodeCounts:
        counts = self._counts.get(pod_filter)
        if counts is None:
            counts = self.shape_index.first_counts(pod_filter)
            for number in self.shape_index.members(pod_filter):
                for move in _oldest_first(self._moves.get(number)):
                    counts = self._after(move, pod_filter, counts)
            self._counts[pod_filter] = counts
        return counts

    def _after(self, move: _Move, pod_filter: PodFilter, counts: NodeCounts) -> NodeCounts:
        if move.terminating and not counts_terminating(pod_filter):
            return counts
        return counts.plus(move.where, move.sign, self._size)

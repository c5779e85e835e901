"""A quick first-fit packing by resources alone, for comparing possible scale-ups.

Arrays are by batch, kind of node and resource. Batches come in their packing order.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nodetide.scheduling.arrays import FloatArray, IntArray, Mask

LEAST_PRICE = 1e-4
"""The price that searches assume for a free node, so that none is added without need."""


@dataclass(frozen=True)
class Problem:
    """The pods to pack, and the kinds of node that may be added for them."""

    requests: IntArray
    counts: IntArray
    free: IntArray
    per_node: IntArray
    """By batch and kind. Zero where the kind is of no use."""
    prices: FloatArray
    headroom: IntArray
    most_nodes: int


@dataclass(frozen=True)
class Packing:
    """The nodes that a packing adds, and the pods on each."""

    kinds: IntArray
    """By node."""
    openers: IntArray
    """By node, the batch that it was added for."""
    used: IntArray
    suitable: Mask
    """By node and kind: whether its pods could all run there, if they fitted."""
    left: IntArray
    placed: Sequence[tuple[int, IntArray, IntArray]]
    """A batch, some nodes, and how many of its pods each of them has."""

    def pods(self) -> IntArray:
        """By node and batch."""
        pods = np.zeros((len(self.kinds), len(self.left)), np.int64)
        for batch, nodes, counts in self.placed:
            pods[nodes, batch] += counts
        return pods


def first_fit(
    problem: Problem, choices: Sequence[Sequence[int]], splits: Sequence[bool] = ()
) -> Packing:
    """Each batch fills the nodes so far, then adds nodes of its kinds of choice, in that order.

    A batch that splits adds only full nodes so, and the rest go on whatever is cheapest for them.
    """
    nodes = _Nodes(problem)
    left = problem.counts.copy()
    for batch, kinds in enumerate(choices):
        if not kinds:
            continue
        waiting = nodes.fill(batch, int(left[batch]), 0)
        if waiting and splits and splits[batch]:
            rest = waiting % int(problem.per_node[batch, kinds[0]])
            waiting = rest + nodes.open(batch, kinds[0], waiting - rest)
            kinds = sorted(kinds, key=lambda kind: _cost_alone(problem, batch, kind, waiting))
        for kind in kinds:
            if waiting:
                waiting = nodes.open(batch, kind, waiting)
        left[batch] = waiting
    return nodes.packing(left)


def _cost_alone(problem: Problem, batch: int, kind: int, pods: int) -> float:
    return float(-(-pods // problem.per_node[batch, kind]) * problem.prices[kind])


class _Nodes:
    def __init__(self, problem: Problem) -> None:
        most = min(problem.most_nodes, int(problem.counts.sum()), int(problem.headroom.sum()))
        self._problem = problem
        self._count = 0
        self._headroom: list[int] = problem.headroom.tolist()
        self._kinds = np.zeros(most, np.int64)
        self._openers = np.zeros(most, np.int64)
        self._free = np.zeros((problem.free.shape[1], most), np.int64)
        self._suitable = np.ones((most, len(problem.free)), np.bool_)
        self._placed: list[tuple[int, IntArray, IntArray]] = []

    def open(self, batch: int, kind: int, pods: int) -> int:
        """Adds the nodes that these pods need, as far as allowed. Returns the pods left."""
        wanted = -(-pods // int(self._problem.per_node[batch, kind]))
        count = min(wanted, self._headroom[kind], len(self._kinds) - self._count)
        added = slice(self._count, self._count + count)
        self._kinds[added], self._openers[added] = kind, batch
        self._free[:, added] = self._problem.free[kind][:, None]
        self._headroom[kind] -= count
        self._count += count
        return self.fill(batch, pods, added.start)

    def fill(self, batch: int, pods: int, start: int) -> int:
        if start == self._count:
            return pods
        request, per_node = self._problem.requests[batch], self._problem.per_node[batch]
        free = self._free[:, start : self._count]
        fit_count = per_node[self._kinds[start : self._count]]
        for resource, amount in enumerate(request.tolist()):
            if amount:
                np.minimum(fit_count, free[resource] // amount, out=fit_count)
        fitting = np.flatnonzero(fit_count > 0)[:pods]
        fit_count = fit_count[fitting]
        taken = np.minimum(fit_count, np.maximum(pods - (np.cumsum(fit_count) - fit_count), 0))
        free[:, fitting] -= request[:, None] * taken
        nodes = start + fitting
        self._suitable[nodes] &= per_node >= taken[:, None]
        self._placed.append((batch, nodes, taken))
        return pods - int(taken.sum())

    def packing(self, left: IntArray) -> Packing:
        count = self._count
        kinds = self._kinds[:count]
        used = self._problem.free[kinds] - self._free[:, :count].T
        return Packing(
            kinds, self._openers[:count], used, self._suitable[:count], left, self._placed
        )

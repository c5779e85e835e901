"""A count of pods for each node, in memory that grows with the pods and not with the nodes.

Each workload with anti-affinity or a spread has its own, and most have a few replicas. Counts never
change, so forks of a simulation share them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from nodetide.scheduling.arrays import IntArray, Mask, Where, add_at, padded

_NODES_PER_LISTED_POD = 32
"""With more pods than one in so many nodes, an array is faster, and small enough for each pod."""


class _Sparse(Struct, frozen=True, gc=False):
    nodes: tuple[int, ...]
    """Each pod's node."""

    def array(self, size: int) -> IntArray:
        return np.bincount(np.array(self.nodes, np.int64), minlength=size)

    def occupied(self, size: int) -> Mask:
        mask = np.zeros(size, np.bool_)
        for node in self.nodes:
            mask[node] = True
        return mask

    def plus(self, where: Where, sign: int, size: int) -> NodeCounts:
        if sign > 0:
            added = (where,) if isinstance(where, int) else where.tolist()
            return node_counts((*self.nodes, *added), size)
        if isinstance(where, int) and where in self.nodes:
            position = self.nodes.index(where)
            return _Sparse(self.nodes[:position] + self.nodes[position + 1 :])
        return _Dense(self.array(size)).plus(where, sign, size)


class _Dense(Struct, frozen=True, gc=False):
    counts: IntArray

    def array(self, size: int) -> IntArray:
        return self.counts if len(self.counts) == size else padded(self.counts, size)

    def occupied(self, size: int) -> Mask:
        return self.array(size).astype(np.bool_)

    def plus(self, where: Where, sign: int, size: int) -> NodeCounts:
        counts = padded(self.counts, size)
        add_at(counts, where, sign)
        return _Dense(counts)


NodeCounts = _Sparse | _Dense


def node_counts(nodes: Sequence[int], size: int) -> NodeCounts:
    """Counts one pod for each entry of `nodes`, in a cluster of this size."""
    sparse = _Sparse(tuple(nodes))
    return sparse if len(nodes) * _NODES_PER_LISTED_POD <= size else _Dense(sparse.array(size))

"""A burst of pending pods and the kinds of node, as arrays for the search in `burst_mix`."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nodetide.scheduling.arrays import FloatArray, IntArray
from nodetide.scheduling.batch_simulation import BatchInput, slots_by_resources

_TRIES_BETWEEN_NODES = 50
"""The scheduler gets to the end of so short a queue before the next node is Ready."""
_PODS_IN_A_ROW = 4
"""About how many neighbours in the queue a node takes as it turns Ready."""


@dataclass(frozen=True)
class Burst:
    sizes: BatchInput
    prices: FloatArray
    batches: IntArray
    """By pod, in the queue's order."""
    moments: IntArray
    """By pod, rising. The order of the pods that share one is not known."""

    def sample(self, share: float) -> "Burst":
        """Returns about that share of every batch, in the same order."""
        by_batch = np.argsort(self.batches, kind="stable")
        taken = np.floor(np.arange(len(by_batch) + 1) * share + 0.5)
        kept = np.sort(by_batch[np.diff(taken) > 0])
        return replace(self, batches=self.batches[kept], moments=self.moments[kept])

    def with_capacity_for_each(self, mixes: FloatArray) -> FloatArray:
        """Adds nodes to each mix in which a batch would not fit even alone."""
        mixes = mixes.copy()
        for count, per_node, shares in zip(self._counts, self._per_node, self._shares, strict=True):
            lacking, kind = count - np.floor(mixes) @ per_node, shares.argmin()
            mixes[:, kind] += np.ceil(np.maximum(lacking, 0) / max(per_node[kind], 1))
        return mixes

    def queues(self, count: int, together: int, random: np.random.RandomState) -> IntArray:
        """Returns orders that the queue may have. Replicas are adjacent in half, and mixed in half.

        All but the first `together` are for nodes that join one by one. The scheduler then cycles
        through its queue, since every change of a node makes it try all pods again, and each node
        is filled from wherever it has got to.
        """
        pods = len(self.batches)
        keys = random.random_sample((count, pods))
        keys[::2] = random.random_sample((len(keys[::2]), len(self.sizes.requests)))[
            :, self.batches
        ]
        queues = self.batches[np.argsort(self.moments + keys, axis=1, kind="stable")]
        if pods <= _TRIES_BETWEEN_NODES:
            return queues
        turns = random.random_sample((count - together, pods))[:, np.arange(pods) // _PODS_IN_A_ROW]
        order = np.argsort(turns, axis=1, kind="stable")
        queues[together:] = np.take_along_axis(queues[together:], order, axis=1)
        return queues

    def cost_of_stranded(self, left: IntArray) -> FloatArray:
        """Estimates what a second wave costs for these pods, whose last axis is by batch."""
        shares = self._shares.min(axis=1)
        smallest = self._node_prices.min(axis=1)
        unfilled = ((left > 0) * (smallest - shares / 2)).max(axis=-1)
        costs: FloatArray = left @ shares + unfilled * 0.5
        return costs

    def simple_mixes(self) -> FloatArray:
        """Returns starting mixes: each batch on its cheapest kind, and all that fits on each."""
        kinds = np.arange(len(self.prices))
        own = self._shares.argmin(axis=1)
        loads = self.sizes.requests[:, None, :] / np.maximum(self.sizes.free, 1)
        loads = loads * self._counts[:, None, None]
        targets = [own, *(np.where(self._per_node[:, kind] > 0, kind, own) for kind in kinds)]
        return np.array(
            [
                (loads * (target[:, None] == kinds)[..., None]).sum(axis=0).max(axis=1)
                for target in targets
            ]
        )

    @cached_property
    def _counts(self) -> IntArray:
        return np.bincount(self.batches, minlength=len(self.sizes.requests))

    @cached_property
    def _per_node(self) -> IntArray:
        return np.minimum(self.sizes.caps, slots_by_resources(self.sizes.free, self.sizes.requests))

    @cached_property
    def _node_prices(self) -> FloatArray:
        """By batch and kind. Infinite where the kind is of no use."""
        return np.where(self._per_node > 0, self.prices, np.inf)

    @cached_property
    def _shares(self) -> FloatArray:
        """By batch and kind, a pod's share of the price of a node that is full of such pods."""
        return self._node_prices / np.maximum(self._per_node, 1)

"""Simulates thousands of replacements at once, by resources and the scheduler's scores alone."""

from dataclasses import dataclass

import numpy as np

from nodetide.scheduling.arrays import FloatArray, IntArray, Mask
from nodetide.scheduling.scores.resources import Scorer

NONE = -1
"""Pads a row of candidates, of templates or of pods."""

_ROUNDING = 1e-6
_REPULSION = 1.0
"""About what each pod of its kind takes from a node's score, of which resources give 1."""


@dataclass(frozen=True)
class Table:
    """Candidates, their pods, and the places that those may move to, as arrays.

    A place is a node that stays for now, or else a new node of a template, in that order.
    Resources start with CPU and memory. A candidate's pods are in the order of their eviction.
    """

    free: FloatArray
    """By place and resource, as is `allocatable`."""
    allocatable: FloatArray
    place_ranks: FloatArray
    """By place, its group's priority."""
    template_prices: FloatArray
    node_prices: FloatArray
    node_places: IntArray
    """By candidate, its place. NONE if it cannot take other nodes' pods."""
    evictions: IntArray
    """By candidate."""
    pods_of: IntArray
    """By candidate, its pods."""
    requests: FloatArray
    """By pod, as are the rest."""
    suits: Mask
    """By pod and place."""
    ranks: FloatArray
    kinds: IntArray
    """Pods of one kind, other than NONE, keep or prefer to keep off each other's nodes."""
    most_alike: IntArray
    """How many of its kind a node may have, and still take it."""
    alike: IntArray
    """By pod and place, how many of its kind are there."""
    scorer: Scorer

    @property
    def nodes(self) -> int:
        return len(self.free) - len(self.template_prices)

    def queues(self, leaving: IntArray) -> IntArray:
        """Returns, for each row of candidates, their pods in the order of eviction."""
        pods = np.where(leaving[..., None] == NONE, NONE, self.pods_of[leaving])
        pods = pods.reshape(len(leaving), -1)
        packed = np.take_along_axis(pods, np.argsort(pods == NONE, axis=1, kind="stable"), axis=1)
        return packed[:, : max(1, int((pods != NONE).sum(axis=1).max(initial=0)))]

    def unplaced(
        self, leaving: IntArray, new_nodes: IntArray, noise: FloatArray | None = None
    ) -> Mask:
        """Returns, by swap and pod, whether the pod gets no node, or one of lower priority."""
        is_pod = self.queues(leaving) != NONE
        unplaced: Mask = (self.place(leaving, new_nodes, noise) == NONE) & is_pod
        return unplaced

    def place(
        self, leaving: IntArray, new_nodes: IntArray, noise: FloatArray | None = None
    ) -> IntArray:
        """Returns, by swap and pod, the pod's node or NONE. New nodes follow those that stay.

        `noise` adds to the score of each node of each swap.
        """
        swaps, queues = np.arange(len(leaving)), self.queues(leaving)
        staying = np.broadcast_to(np.arange(self.nodes), (len(swaps), self.nodes))
        places = np.concatenate(
            [staying, np.where(new_nodes == NONE, 0, self.nodes + new_nodes)], axis=1
        )
        gone = np.where(leaving == NONE, NONE, self.node_places[leaving])
        is_open = np.concatenate(
            [(staying[..., None] != gone[:, None]).all(2), new_nodes != NONE], 1
        )
        # Indexing would leave resources as the innermost axis, which is several times slower.
        free = self.free.T.astype(np.float32).take(places, axis=1)
        scored = self.scorer.columns
        to_percent = (100 / np.maximum(self.allocatable[:, scored], _ROUNDING)).T.astype(np.float32)
        to_percent, requests = to_percent.take(places, axis=1), self.requests.T.astype(np.float32)
        chosen, queued_kinds = np.full(queues.shape, NONE), self.kinds[queues]
        for turn in range(queues.shape[1]):
            rows = swaps[queues[:, turn] != NONE]
            pods = queues[rows, turn]
            after = free.take(rows, axis=1)
            after -= requests[:, pods, None]
            fits = (after.min(axis=0) >= -_ROUNDING) & is_open[rows]
            fits &= np.take_along_axis(self.suits[pods], places[rows], axis=1)
            left = after[scored] * to_percent.take(rows, axis=1)
            scores = self.scorer.scores(pods, left, whole=False) / 100
            if (kinds := self.kinds[pods, None]).max(initial=NONE) != NONE:
                alike = np.take_along_axis(self.alike[pods], places[rows], axis=1)
                is_alike = (queued_kinds[rows, :turn] == kinds) & (kinds != NONE)
                row, earlier = np.nonzero(is_alike & (chosen[rows, :turn] != NONE))
                np.add.at(alike, (row, chosen[rows[row], earlier]), 1)
                fits &= alike <= self.most_alike[pods, None]
                scores -= alike * _REPULSION
            scores = np.where(fits, scores if noise is None else scores + noise[rows], -np.inf)
            best = scores.argmax(axis=1)
            placed = fits.any(axis=1) & (self.place_ranks[places[rows, best]] >= self.ranks[pods])
            rows, best = rows[placed], best[placed]
            free[:, rows, best] -= requests[:, pods[placed]]
            chosen[rows, turn] = best
        return chosen

"""Simulates a burst of pods on many candidate sets of new nodes at once.

Each pod goes to the node with the best score for resources, which is a whole number. The scheduler
breaks ties at random, so every candidate is run several times.

It knows resources, and through `caps` taints, node selection and one replica to a node. It knows no
other rule between pods. The tests check its scores against a real kube-scheduler.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nodetide.model.resources import CPU, MEMORY, MIB, PODS
from nodetide.model.scoring import DEFAULT_SCORING, Scoring
from nodetide.scheduling.arrays import FloatArray, IntArray, Mask
from nodetide.scheduling.scores.resources import Floats, Scorer

_UNSET_REQUESTS = (100, 200 * MIB)
"""The CPU and memory that NodeResourcesFit counts for a pod that asks for none."""

_EXACT_BITS = 24
"""Single precision is twice as fast, and exact for whole numbers of this length."""

_CELLS_AT_ONCE = 2**14
"""Runs times nodes: small enough for the processor's cache."""

_STEP_OVERHEAD = 6000
"""What numpy's calls cost for each pod, in cells."""


@dataclass(frozen=True)
class BatchInput:
    """Kinds of node and batches of pods. Resources start with CPU and memory, and include pods."""

    allocatable: IntArray
    """By kind and resource, as is `free`."""
    free: IntArray
    requests: IntArray
    """By batch and resource."""
    caps: IntArray
    """By batch and kind: the most pods that one node takes, whatever its resources."""
    resources: Sequence[str] = (CPU, MEMORY, PODS)
    scoring: Scoring = DEFAULT_SCORING


def simulate_bursts(
    sizes: BatchInput,
    queues: IntArray,
    together: int,
    candidates: IntArray,
    random: np.random.RandomState,
) -> IntArray:
    """Counts the pods left without a node, by candidate, queue and batch.

    A queue holds each pod's batch, in order. A candidate holds the number of nodes of each kind.
    The nodes join `together` for so many of the first queues. For the rest they join one by one,
    and each is filled before the next is there, so that scores play no part.
    """
    left = np.zeros((len(candidates), len(queues), len(sizes.requests)), np.int64)
    for rows, width in _chunks(len(queues), candidates):
        nodes = _Nodes(
            sizes, _shuffled_kinds(candidates[rows], width, len(queues), random), together
        )
        placed = np.array([nodes.place(batches) for batches in queues.T])
        pod, queue, row = np.nonzero(~placed)
        np.add.at(left, (rows[row], queue, queues[queue, pod]), 1)
    return left


def work_of(pods: int, runs: int, candidates: IntArray) -> int:
    """What `simulate_bursts` costs, in scores of one pod on one node."""
    cells = (runs * len(rows) * width for rows, width in _chunks(runs, candidates))
    return sum(each + _STEP_OVERHEAD for each in cells) * pods


def _chunks(runs: int, candidates: IntArray) -> Iterator[tuple[IntArray, int]]:
    """Yields candidates of a similar size, with the most nodes that any of them has."""
    sizes = np.maximum(candidates.sum(axis=1), 1)
    rows = np.argsort(-sizes, kind="stable")
    while len(rows):
        width = int(sizes[rows[0]])
        at_once = max(1, _CELLS_AT_ONCE // (width * runs))
        yield rows[:at_once], width
        rows = rows[at_once:]


def _shuffled_kinds(
    candidates: IntArray, width: int, runs: int, random: np.random.RandomState
) -> IntArray:
    """Each node's kind, by queue, candidate and position. The first position wins a tie.

    A position without a node has the kind after the last.
    """
    places = np.array([random.permutation(width) for _ in range(runs)])
    ends = candidates.cumsum(axis=1)
    kinds: IntArray = (places[:, None, :, None] >= ends[None, :, None, :]).sum(axis=3)
    return kinds


class _Nodes:
    """The new nodes of every run. Arrays are by resource, queue, candidate and position."""

    def __init__(self, sizes: BatchInput, kinds: IntArray, together: int) -> None:
        runs, candidates, width = kinds.shape
        self._runs = np.arange(runs)
        self._together = together
        self._firsts = np.arange(0, kinds.size, width).reshape(runs, candidates)
        largest = sizes.allocatable.max(axis=0).tolist()
        units = np.array([2 ** max(0, each.bit_length() - _EXACT_BITS) for each in largest])
        self._scorer = Scorer(sizes.scoring, sizes.resources, sizes.requests)
        scored = self._scorer.columns
        others = (each for each in range(len(units)) if each not in scored)
        scarce = [*scored, *(each for each in others if _can_run_out(sizes, each))]

        def by_node(by_kind: IntArray | FloatArray) -> Floats:
            padded = np.pad(by_kind.T, ((0, 0), (0, 1)), constant_values=-1)
            return padded.astype(np.float32).take(kinds, axis=1)

        def by_batch(amounts: IntArray) -> Floats:
            return amounts.T.astype(np.float32)[:, :, None, None]

        self._free = by_node((sizes.free // units)[:, scarce])
        self._requests = by_batch((sizes.requests // units)[:, scarce])
        self._to_percent = by_node(100 / np.maximum(sizes.allocatable // units, 1)[:, scored])
        unset = (sizes.requests[:, :2] == 0) * np.array(_UNSET_REQUESTS)
        self._unset = by_batch(unset // units[:2]) if unset.any() else None
        self._assumed = np.zeros_like(self._to_percent[:2])
        self._slots = None
        if (sizes.caps < slots_by_resources(sizes.free, sizes.requests)).any():
            caps = np.minimum(sizes.caps, np.iinfo(np.int16).max).astype(np.int16)
            self._slots = np.pad(caps, ((0, 0), (0, 1))).take(kinds, axis=1)

    def place(self, batches: IntArray) -> Mask:
        """Binds each queue's next pod. Returns by queue and candidate whether it found a node."""
        requests = self._requests.take(batches, axis=1)
        after = self._free - requests
        fits = after.min(axis=0) >= 0
        if self._slots is not None:
            fits &= self._slots[batches, self._runs] > 0
        scores = fits.astype(np.float32)
        scores[: self._together] *= self._scores(batches[: self._together], after)
        best = self._firsts + scores.argmax(axis=2)
        placed: Mask = fits.take(best)
        self._free.reshape(len(requests), -1)[:, best] -= placed * requests[..., 0]
        if self._unset is not None:
            self._assumed.reshape(2, -1)[:, best] += placed * self._unset[:, batches, 0]
        if self._slots is not None:
            self._slots.ravel()[best + batches[:, None] * fits.size] -= placed
        return placed

    def _scores(self, batches: IntArray, after: Floats) -> Floats:
        """The scores in the first queues, whose next pods are of these batches."""
        first, assumed = np.s_[:, : len(batches)], None
        to_percent = self._to_percent[first]
        if self._unset is not None:
            assumed = (self._assumed[first] + self._unset[:, batches]) * to_percent[:2]
        return self._scorer.scores(batches, after[: len(to_percent)][first] * to_percent, assumed)


def slots_by_resources(free: IntArray, requests: IntArray) -> IntArray:
    """By batch and kind, how many pods fit on an empty node."""
    asked = requests[:, None, :]
    slots = np.where(asked > 0, free[None] // np.maximum(asked, 1), np.iinfo(np.int64).max)
    least: IntArray = slots.min(axis=2)
    return least


def _can_run_out(sizes: BatchInput, resource: int) -> bool:
    """Whether it may be used up while a node still has CPU for the pod."""
    asking = sizes.requests[:, resource] > 0
    per_millicore = sizes.requests[asking, resource] / np.maximum(sizes.requests[asking, 0], 1e-9)
    most = per_millicore.max(initial=0) * np.maximum(sizes.free[:, 0], 1)
    return bool((most > sizes.free[:, resource]).any())

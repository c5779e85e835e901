"""kube-scheduler's scores for resources: NodeResourcesFit, and NodeResourcesBalancedAllocation."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from nodetide.model.resources import CPU, DISK, MEMORY, PODS, Resources
from nodetide.model.scoring import DEFAULT_WEIGHTS, Scoring
from nodetide.scheduling.arrays import FloatArray, IntArray

Floats = NDArray[np.float32]

_ROUNDING = np.float32(1e-4)


def _counts(resource: str, is_requested: bool) -> bool:
    """An extended resource counts only for a pod that asks for it, and pod slots never do."""
    return resource in (CPU, MEMORY, DISK) or (is_requested and resource != PODS)


def load_factors(scoring: Scoring, requests: Resources) -> Iterator[tuple[str, int]]:
    """Each resource's factor. The node with the least sum of used shares times these wins."""
    for resource, weight in scoring.weights:
        if _counts(resource, bool(requests.get(resource))):
            yield resource, -weight if scoring.packs else weight


class Scorer:
    """Scores many pods on many nodes at once. `resources` start with CPU and memory."""

    def __init__(
        self, scoring: Scoring, resources: Sequence[str], requests: IntArray | FloatArray
    ) -> None:
        """`requests` are by pod and resource."""
        given = dict(scoring.weights)
        weights = np.array(
            [
                given.get(name, 0) * np.where(asked > 0, _counts(name, True), _counts(name, False))
                for name, asked in zip(resources, requests.T, strict=True)
            ],
            np.float32,
        )
        self.columns = [0, 1, *(at for at in range(2, len(resources)) if weights[at].any())]
        """The resources that `scores` reads, in its order."""
        weights = weights[self.columns]
        weights /= np.maximum(weights.sum(axis=0), 1)
        self._weights = None if scoring.weights == DEFAULT_WEIGHTS else weights
        self._packs = scoring.packs
        is_balanced = requests[:, :2].sum(axis=1) > 0
        self._is_balanced = None if is_balanced.all() else is_balanced

    def scores(
        self, pods: IntArray, left: Floats, assumed: Floats | None = None, *, whole: bool = True
    ) -> Floats:
        """The scores, positive wherever the pod fits. The scheduler's own are `whole` numbers.

        `left`, which is overwritten, is the percentage that each node would have free with the pod:
        by column, then by entry of `pods`, then by any axes of nodes. `assumed` is the percentage
        of CPU and memory that counts as used for pods that ask for none.
        """
        by_pod = (len(pods), *[1] * (left.ndim - 2))
        balance = np.abs(left[0] - left[1])
        balance *= -0.5
        balance += 101 + _ROUNDING
        if self._is_balanced is not None:
            balance = np.where(self._is_balanced[pods].reshape(by_pod), balance, 1)
        if assumed is not None:
            np.maximum(left[:2] - assumed, 0, out=left[:2])
        if self._packs:
            np.subtract(100, left, out=left)
        if whole:
            np.floor(balance, out=balance)
            left += _ROUNDING
            np.floor(left, out=left)
        if self._weights is None:
            scores: Floats = left[0] + left[1]
            scores *= 0.5
        else:
            left *= self._weights[:, pods].reshape(-1, *by_pod)
            scores = left.sum(axis=0) + _ROUNDING
        if whole:
            np.floor(scores, out=scores)
        scores += balance
        return scores

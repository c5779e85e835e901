"""How the cluster's scheduler ranks the nodes that a pod fits."""

from typing import Annotated

from msgspec import Meta, Struct

from nodetide.model.resources import CPU, MEMORY

LEAST_ALLOCATED, MOST_ALLOCATED = "LeastAllocated", "MostAllocated"
STRATEGIES = (LEAST_ALLOCATED, MOST_ALLOCATED)
MOST_WEIGHT = 100
DEFAULT_WEIGHTS = ((CPU, 1), (MEMORY, 1))


class Scoring(Struct, frozen=True):
    """The `scoringStrategy` of kube-scheduler's NodeResourcesFit plugin."""

    strategy: str = LEAST_ALLOCATED
    weights: tuple[tuple[str, Annotated[int, Meta(ge=1, le=MOST_WEIGHT)]], ...] = DEFAULT_WEIGHTS
    """By resource name."""

    @property
    def packs(self) -> bool:
        return self.strategy == MOST_ALLOCATED

    def __str__(self) -> str:
        """As --scheduler-scoring takes it."""
        return ",".join([self.strategy, *(f"{name}={weight}" for name, weight in self.weights)])


DEFAULT_SCORING = Scoring()

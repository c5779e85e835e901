"""What every benchmark reports, and how CPU time is taken."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Baseline(NamedTuple):
    """Cluster Autoscaler's figure for the same work."""

    value: float
    target_ratio: float | None = None
    """Ours must be at most this share of it."""
    stopped: bool = False
    """It had not finished, so the true figure is higher."""
    detail: str = ""


class Measurement(NamedTuple):
    case: str
    value: float
    unit: str
    """Empty for a count."""
    target: float | None = None
    """The value must stay below this."""
    detail: str = ""
    baseline: Baseline | None = None

    @property
    def is_met(self) -> bool:
        baseline = self.baseline
        if (
            baseline
            and baseline.target_ratio
            and self.value > baseline.value * baseline.target_ratio
        ):
            return False
        return self.target is None or self.value < self.target


class Failed(Exception):
    """The work was not done, so there is nothing to measure."""


def cpu_seconds(work: Callable[[], T], repeats: int) -> tuple[float, T]:
    """The median CPU time of this process over the repeats, and the last result."""
    times = []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return statistics.median(times), result

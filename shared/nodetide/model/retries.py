"""Deadlines and retries for calls to Kubernetes and the clouds. Only reads are retried."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from nodetide.model.clock import Clock
from nodetide.model.errors import TryLater, Unreachable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.25
# A second attempt replaces a connection that died while the function was frozen. Each one costs a
# whole timeout, so there is no third.
ATTEMPTS_WHEN_UNREACHABLE = 2


class Deadline:
    """The time, by the clock, at which every call must have ended."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.at = math.inf

    def allows(self, seconds: float) -> bool:
        """Whether a call that starts now and takes so long ends in time."""
        return self._clock.now() + seconds <= self.at

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Inside the block, the deadline is at most so many seconds from now."""
        whole = self.at
        self.at = min(whole, self._clock.now() + seconds)
        try:
            yield
        finally:
            self.at = whole


def retry_try_later(error: Exception) -> float | None:
    """The default `retry_after` of `retry_read`: retries TryLater, and nothing else."""
    return 0.0 if isinstance(error, TryLater) else None


def retry_read(
    read: Callable[[], T],
    clock: Clock,
    until: float,
    *,
    attempts: int = 5,
    retry_after: Callable[[Exception], float | None] = retry_try_later,
) -> T:
    """Calls `read` until it succeeds, with exponential back-off, or raises its last error.

    No retry starts at or after `until`. `retry_after` returns the seconds that the server asked to
    add to the back-off, or None for an error that must not be retried.
    """
    unreachable = 0
    for failures in range(attempts - 1):
        try:
            return read()
        except Exception as error:
            unreachable += isinstance(error, Unreachable)
            asked = retry_after(error)
            if asked is None or unreachable == ATTEMPTS_WHEN_UNREACHABLE:
                raise
            pause = asked + _FIRST_PAUSE_SECONDS * 2**failures * random.uniform(0.5, 1)
            if clock.now() + pause >= until:
                raise
        clock.sleep(pause)
    return read()

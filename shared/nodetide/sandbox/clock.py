"""Simulated time, which passes only when something sleeps."""

import heapq
import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

START = 1_767_261_600.0  # 2026-01-01 10:00 UTC
STEP_SECONDS = 5.0


class SimulatedClock:
    """Calls `on_step` at the end of every sleep, at every alarm, and each few seconds between."""

    def __init__(self, on_step: Callable[[], object] = lambda: None) -> None:
        self._now = START
        self._on_step = on_step
        self._alarms: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        end = self._now + seconds
        while self._now < end:
            alarm = self._alarms[0][0] if self._alarms else end
            self._now = min(end, alarm, self._now + STEP_SECONDS)
            while self._alarms and self._alarms[0][0] <= self._now:
                heapq.heappop(self._alarms)[2]()
            self._on_step()

    def repeating(self, seconds: float, work: Callable[[], None]) -> AbstractContextManager[None]:
        """Never gets to the work, which is the worst case: a slow call is a frozen process."""
        return nullcontext()

    def skip_to(self, moment: float) -> None:
        """Sleeps until then, but takes no steps before the first alarm."""
        first = min(moment, self._alarms[0][0]) if self._alarms else moment
        self._now = max(self._now, first - STEP_SECONDS)
        self.sleep(moment - self._now)

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        """Has something happen later, even in the middle of nodetide's own sleep."""
        heapq.heappush(self._alarms, (self._now + seconds, next(self._order), event))

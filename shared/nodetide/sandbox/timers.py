"""Actions that a simulated cloud will carry out later."""

from collections.abc import Callable

from nodetide.model.clock import Clock


class Timers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._pending: list[tuple[float, Callable[[], object]]] = []

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        self._pending.append((self._clock.now() + seconds, action))
        self._pending.sort(key=lambda each: each[0])

    def step(self) -> None:
        while self._pending and self._pending[0][0] <= self._clock.now():
            self._pending.pop(0)[1]()

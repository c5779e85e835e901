"""Time as a dependency, so that tests and the demo can simulate hours in a moment."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def repeating(self, seconds: float, work: Callable[[], None]) -> AbstractContextManager[None]:
        """Calls `work` in the background every so many seconds while the block runs."""

"""Records every call into a simulated world, and injects faults before or after it."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Call:
    at: float
    service: str
    """A cloud's service, or "kubernetes"."""
    operation: str
    """A cloud's operation, or a method of the Cluster protocol."""
    params: dict[str, Any]
    writes: bool


class Crash(BaseException):
    """The calling process was killed. None of its later calls arrives, `finally` or not."""


Effect = BaseException | Callable[[Call], object]
"""An error to raise, or something to do, which may raise."""


@dataclass
class _Rule:
    operation: str
    effect: Effect
    times: float
    when: Callable[[Call], bool] | None

    def apply(self, call: Call) -> None:
        if self.times <= 0 or self.operation not in ("*", call.operation):
            return
        if self.when is None or self.when(call):
            self.times -= 1
            if isinstance(self.effect, BaseException):
                raise self.effect
            self.effect(call)


class Faults:
    """An error raised before a call stops it; one raised after it loses only the reply."""

    def __init__(self) -> None:
        self.writes: list[Call] = []
        """Every write that took effect, in order."""
        self.calls: Counter[tuple[str, str]] = Counter()
        """Every attempt, by service and operation."""
        self._before: list[_Rule] = []
        self._after: list[_Rule] = []
        self._crashed: set[int] = set()
        """A thread stands for a process."""

    def before(
        self,
        operation: str,
        effect: Effect,
        *,
        times: float = 1,
        when: Callable[[Call], bool] | None = None,
    ) -> None:
        """`operation` may be "*", and `times` may be infinite."""
        self._before.append(_Rule(operation, effect, times, when))

    def after(
        self,
        operation: str,
        effect: Effect,
        *,
        times: float = 1,
        when: Callable[[Call], bool] | None = None,
    ) -> None:
        self._after.append(_Rule(operation, effect, times, when))

    def clear(self) -> None:
        self._before.clear()
        self._after.clear()

    def restart(self) -> None:
        """A new process takes the place of one that crashed."""
        self._crashed.discard(threading.get_ident())

    def written(self, operation: str) -> list[Call]:
        return [call for call in self.writes if call.operation == operation]

    def guard(self, call: Call, perform: Callable[[], Result]) -> Result:
        if threading.get_ident() in self._crashed:
            raise Crash
        self.calls[call.service, call.operation] += 1
        self._apply(self._before, call)
        result = perform()
        if call.writes:
            self.writes.append(call)
        self._apply(self._after, call)
        return result

    def _apply(self, rules: list[_Rule], call: Call) -> None:
        try:
            for rule in list(rules):
                rule.apply(call)
        except Crash:
            self._crashed.add(threading.get_ident())
            raise

"""What the open --schedule windows ask of each group. Only the time decides: nothing is stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from nodetide.model.windows import format_moment
from nodetide.settings import Settings


@dataclass(frozen=True)
class Scheduled:
    """What --schedule asks of one group now. The times are formatted for messages."""

    minimum: int = 0
    minimum_until: str = ""
    no_scale_down_until: str = ""


class Calendar:
    """The --schedule windows that are open now."""

    def __init__(self, settings: Settings, now: float) -> None:
        ends = ((window, window.open_until(now)) for window in settings.schedule)
        self._open = sorted(
            ((window, end) for window, end in ends if end), key=lambda each: -each[1].timestamp()
        )

    def no_sleep_until(self) -> str:
        return next((format_moment(end) for each, end in self._open if each.forbids_sleep), "")

    def of_group(self, group: str) -> Scheduled:
        """Returns what the open windows ask of the group.

        Where windows overlap, the highest minimum holds, and the latest end is named.
        """
        minimums = [
            (size, format_moment(end))
            for window, end in self._open
            for name, size in window.minimums
            if name == group
        ]
        bans = (format_moment(end) for window, end in self._open if window.forbids_scale_down)
        size, until = max(minimums, key=lambda each: each[0], default=(0, ""))
        return Scheduled(size, until, next(bans, ""))


def next_edges(settings: Settings, now: float) -> Iterator[float]:
    """Yields the time at which each window next opens or closes."""
    of_budgets = (budget.window for budget in settings.disruption_budget if budget.window)
    for window in (*settings.schedule, *of_budgets):
        for opens, closes in islice(window.spans(now), 1):
            yield (opens if opens.timestamp() > now else closes).timestamp()


def holds_soon(settings: Settings, group: str, size: int, now: float, within: float) -> bool:
    """Whether a window is about to open that would keep every node of a group of that size."""
    return any(
        now < opens.timestamp() <= now + within
        for window in settings.schedule
        if window.forbids_scale_down
        or any(name == group and minimum >= size for name, minimum in window.minimums)
        for opens, _ in islice(window.spans(now), 2)
    )

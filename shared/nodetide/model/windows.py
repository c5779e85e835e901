"""Recurring spans of wall-clock time.

Cron is matched against a local clock that never runs backwards. So a time that a daylight-saving
change skips comes at the change, and one that it repeats comes only the first time. A span that
lies wholly in a skipped hour does not open.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)
_MOST_EMPTY_SPANS = 1000


class Span(NamedTuple):
    opens: datetime
    closes: datetime
    """Both are in the window's zone."""


class Window(Struct, frozen=True):
    """Open from each match of `start` until the next match of `end`, which wins a tie."""

    start: str
    end: str
    zone: str
    minimums: tuple[tuple[str, int], ...] = ()
    """Group ids, with sizes."""
    forbids_scale_down: bool = False
    forbids_sleep: bool = False

    def open_until(self, now: float) -> datetime | None:
        wall = _wall_time(now, self.zone)
        if _last(self.start, wall) <= _last(self.end, wall):
            return None
        return _moment(_next(self.end, wall), self.zone)

    def spans(self, now: float) -> Iterator[Span]:
        """Yields the span that is open, if any, and then those to come."""
        closed, empty = _last(self.end, _wall_time(now, self.zone)), 0
        while empty < _MOST_EMPTY_SPANS:
            opened = _next(self.start, closed)
            closed = _next(self.end, opened - _SECOND)
            span = Span(_moment(opened, self.zone), _moment(closed, self.zone))
            if span.opens < span.closes:
                yield span
            else:
                empty += 1


def format_moment(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M %Z}"


def zone_names() -> list[str]:
    return files("tzdata").joinpath("zones").read_text().split()


@cache
def _zone(name: str) -> ZoneInfo:
    """The zone from the tzdata package, since the system's rules may be missing or differ."""
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, name)


def _next(cron: str, wall: datetime) -> datetime:
    return next(CronSim(cron, wall))


def _last(cron: str, wall: datetime) -> datetime:
    """The latest match at or before this time."""
    return next(CronSim(cron, wall + _SECOND, reverse=True))


def _wall_time(now: float, zone: str) -> datetime:
    """The local time, which stands still while an hour is repeated."""
    minute = int(now // 60) * 60
    while (local := datetime.fromtimestamp(minute, _zone(zone))).fold:
        minute -= 60
    return local.replace(tzinfo=None)


def _moment(wall: datetime, zone: str) -> datetime:
    moment = wall.replace(tzinfo=_zone(zone))
    while moment.astimezone(UTC).astimezone(moment.tzinfo) != moment:
        moment += _MINUTE
    return moment

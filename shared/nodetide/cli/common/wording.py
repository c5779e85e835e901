"""Short forms for amounts of money and for long lists."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from nodetide.model.mode import Mode

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

_MOST_NAMES = 3
_HOURS_A_MONTH = 730


def monthly(usd_per_hour: float) -> str:
    return f"${usd_per_hour * _HOURS_A_MONTH:,.0f}"


def dollars(amount: float) -> str:
    return f"${amount:,.3f}" if amount < 10 else f"${amount:,.2f}"


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Groups the items by key, with the largest group first."""
    groups: dict[_Key, list[_Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items(), key=lambda entry: -len(entry[1])))


def some(names: Sequence[str]) -> str:
    """Lists the names, as in "a, b and 5 more" if there are many."""
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1} more"


def describe_mode(mode: Mode) -> str:
    if mode.kind == "paused":
        return f"nodetide is {mode.message}. Add --dry-run to see what it would do once resumed"
    if mode.kind == "dry-run":
        return "This is a dry run: with --dry-run, nodetide only logs these actions"
    return f"nodetide is on standby, and would only log these actions: {mode.message}"

"""What operators ask for in the ConfigMaps nodetide-pause and nodetide-wake.

People write these with kubectl too, so an entry that cannot be read keeps nodes.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct

from nodetide.model.groups import Group
from nodetide.model.text import shortened

LONGEST_REASON = 200
MOST_PAUSES = 50
"""With these limits, the pauses fit in their backup on the Lease."""

_LONGEST_GROUP = 255
_PAUSE_FIELDS = ("group", "until", "reason")


class Pause(Struct, frozen=True, omit_defaults=True):
    """A pause of voluntary changes. It is stored, so only add optional fields."""

    group: str | None = None
    """The id or display name of the paused group. None for every group."""
    until: float | None = None
    """When it ends. None if it lasts until it is removed."""
    reason: str = ""
    """The operator's reason."""
    is_tag: bool = False
    """It comes from the tag nodetide/paused, and not from the ConfigMap."""

    def holds_at(self, now: float) -> bool:
        return self.until is None or now < self.until

    def is_for(self, group: Group) -> bool:
        """Whether it names that group."""
        return self.group in (group.id, group.display_name)

    def __str__(self) -> str:
        end = f" until {format_time(self.until)}" if self.until is not None else ""
        return f"paused{end}: {self.reason}"


class Wake(Struct, frozen=True, omit_defaults=True):
    """Keeps the cluster awake, or with `sleep_at` lets it sleep at once."""

    until: float | None = None
    """When it stops keeping the cluster awake. None if it has no end."""
    sleep_at: float | None = None
    """When `nodetide sleep` asked for the idle timer to run out."""
    fault: str | None = None
    """Why its data cannot be read."""

    def holds_at(self, now: float) -> bool:
        return self.sleep_at is None and (self.until is None or now < self.until)


def pause_entries(data: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The fields of each pause, by the prefix that its keys share, such as `web.`."""
    entries: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, value in sorted(data.items()):
        name = key.rpartition(".")[2]
        entries[key.removesuffix(name)][name] = value.strip()
    return dict(entries) or {"": {}}


def parse_pauses(data: Mapping[str, str], place: str) -> tuple[Pause, ...]:
    """The pauses in a ConfigMap's data. `place` names the ConfigMap."""
    entries = pause_entries(data)
    if len(entries) > MOST_PAUSES:
        return (Pause(reason=f"the ConfigMap {place} holds over {MOST_PAUSES} pauses"),)
    return tuple(parse_pause(fields, place) for fields in entries.values())


def parse_pause(fields: Mapping[str, str], place: str) -> Pause:
    """One pause. If it cannot be read, it pauses everything, with no end."""
    try:
        _check_keys(fields, _PAUSE_FIELDS)
        if "group" in fields and not 0 < len(fields["group"]) <= _LONGEST_GROUP:
            raise ValueError("its group is empty, or too long for a name")
        reason = fields.get("reason", "")[:LONGEST_REASON] or f"the ConfigMap {place} exists"
        return Pause(fields.get("group"), _time(fields, "until"), reason)
    except ValueError as error:
        return Pause(reason=shortened(f"the ConfigMap {place} cannot be read: {error}"))


def parse_wake(data: Mapping[str, str]) -> Wake:
    try:
        _check_keys(data, ("until", "sleep-at"))
        if len(data) > 1:
            raise ValueError("it has both until and sleep-at")
        return Wake(_time(data, "until"), _time(data, "sleep-at"))
    except ValueError as error:
        return Wake(fault=shortened(str(error)))


def format_time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _check_keys(fields: Mapping[str, str], known: tuple[str, ...]) -> None:
    if unknown := fields.keys() - known:
        raise ValueError(f"the key {min(unknown)!r} is not one of {', '.join(known)}")


def _time(fields: Mapping[str, str], key: str) -> float | None:
    if key not in fields:
        return None
    try:
        moment = datetime.fromisoformat(fields[key].strip())
        if moment.tzinfo:
            return moment.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{key} is {fields[key]!r}, not a time such as 2030-01-31T18:00:00Z")

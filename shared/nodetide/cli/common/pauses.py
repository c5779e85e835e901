"""Describes pauses, and edits one pause in the ConfigMap without changing the others."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

from nodetide.cli.common.wording import some
from nodetide.model.controls import Pause, format_time, parse_pause, pause_entries
from nodetide.runtime.reporting.status.last_pass import GroupStatus, LastPass


def entries_of(pause: Pause) -> dict[str, str]:
    """Returns the pause's entries. The group is hashed, as its name may not be a valid key."""
    prefix = hashlib.sha256(pause.group.encode()).hexdigest()[:12] if pause.group else "all"
    fields = {
        "group": pause.group,
        "until": pause.until and format_time(pause.until),
        "reason": pause.reason,
    }
    return {f"{prefix}.{name}": str(value) for name, value in fields.items() if value}


def without_pauses(
    data: Mapping[str, str] | None, is_over: Callable[[Pause], bool]
) -> dict[str, str]:
    """Returns the ConfigMap's data without the pauses that `is_over` selects."""
    entries = pause_entries(data) if data is not None else {}
    return {
        prefix + name: value
        for prefix, fields in entries.items()
        if not is_over(parse_pause(fields, "nodetide-pause"))
        # An empty ConfigMap pauses everything. That pause needs a key once there are others.
        for name, value in (fields or {"reason": ""}).items()
    }


def display_names(last: LastPass | None) -> dict[str, str]:
    return {group.name: group.display_name or "" for group in last.groups} if last else {}


def describe_pause(pause: Pause) -> str:
    return f"{f'group {pause.group}' if pause.group else 'everything'} is {pause}"


def paused_groups(last: LastPass) -> list[GroupStatus]:
    """Returns the groups that are paused by name."""
    named = {pause.group for pause in last.pauses if pause.group}
    return [group for group in last.groups if named & {group.name, group.display_name}]


def is_each_group_paused(last: LastPass) -> bool:
    return 0 < len(paused_groups(last)) == len(last.groups)


def describe_groups(groups: Sequence[GroupStatus]) -> str:
    titles = some([group.title for group in groups])
    return f"groups {titles} are paused" if groups[1:] else f"group {titles} is paused"

"""Words for pauses, and edits of nodetide-pause that leave other pauses' keys as they are."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

from nodetide.cli.common.wording import some
from nodetide.model.controls import Pause, format_time, parse_pause, pause_entries
from nodetide.runtime.reporting.status.last_pass import GroupStatus, LastPass


def keys_of(pause: Pause) -> dict[str, str]:
    """A group's name may hold what a key may not."""
    prefix = hashlib.sha256(pause.group.encode()).hexdigest()[:12] if pause.group else "all"
    fields = {
        "group": pause.group,
        "until": pause.until and format_time(pause.until),
        "reason": pause.reason,
    }
    return {f"{prefix}.{name}": str(value) for name, value in fields.items() if value}


def without(data: Mapping[str, str] | None, is_over: Callable[[Pause], bool]) -> dict[str, str]:
    entries = pause_entries(data) if data is not None else {}
    return {
        prefix + name: value
        for prefix, fields in entries.items()
        if not is_over(parse_pause(fields, "nodetide-pause"))
        # No data at all pauses everything, and needs a key to go on doing so beside others.
        for name, value in (fields or {"reason": ""}).items()
    }


def display_names(last: LastPass | None) -> dict[str, str]:
    return {group.name: group.display_name or "" for group in last.groups} if last else {}


def describe(pause: Pause) -> str:
    return f"{f'group {pause.group}' if pause.group else 'everything'} is {pause}"


def paused_groups(last: LastPass) -> list[GroupStatus]:
    """Those that a pause names."""
    named = {pause.group for pause in last.pauses if pause.group}
    return [group for group in last.groups if named & {group.name, group.display_name}]


def is_each_group_paused(last: LastPass) -> bool:
    return 0 < len(paused_groups(last)) == len(last.groups)


def describe_groups(groups: Sequence[GroupStatus]) -> str:
    titles = some([group.title for group in groups])
    return f"groups {titles} are paused" if groups[1:] else f"group {titles} is paused"

"""Parses the priority expander's ConfigMap: priorities, each with patterns of group names."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.text import shortened
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.settings import Settings, inputs
from nodetide.settings.yaml_files import load_documents

_LOWEST_THAT_WINS = -1


class Pattern(NamedTuple):
    text: str
    search: Callable[[str], object]
    display_names: Mapping[str, str]

    def matches(self, group_id: str) -> bool:
        name = self.display_names.get(group_id)
        return bool(self.search(group_id) or (name and self.search(name)))


Priorities = list[tuple[int, Pattern]]


def read_priorities(world: World, settings: Settings, plan: PlanBuilder) -> Priorities:
    """Returns the priorities, and warns if the ConfigMap is needed and cannot be used."""
    if "priority" not in settings.expander:
        return []
    try:
        return parse_priorities(world.priorities, world.fleet.display_names)
    except ValueError as error:
        name = f"{settings.namespace}/{keys.PRIORITY_CONFIG_MAP}"
        plan.warn(f"the ConfigMap {name} is skipped: {shortened(str(error))}")
        return []


def parse_priorities(
    text: str | None, display_names: Mapping[str, str] | None = None
) -> Priorities:
    """Parses the ConfigMap's `priorities`. Raises ValueError."""
    if text is None:
        raise ValueError("it is missing, or has no key named priorities")
    try:
        table = next(iter(load_documents(text.encode(), "it", inputs.PRIORITIES)), None)
    except BadInput as error:
        raise ValueError(str(error)) from None
    if not isinstance(table, dict) or not table:
        raise ValueError("it is not a map from priorities to lists of patterns")
    priorities = []
    for priority, patterns in table.items():
        if not re.fullmatch(r"-?[0-9]{1,18}", str(priority)):
            raise ValueError(f"the priority {priority!r} is not a whole number")
        if not isinstance(patterns or [], list):
            raise ValueError(f"priority {priority} has no list of patterns")
        for pattern in map(str, patterns or []):
            priorities += [
                (int(priority), Pattern(pattern, _compiled(pattern), display_names or {}))
            ]
    return priorities


def priority_of(group_id: str, priorities: Priorities) -> int | None:
    matched = [number for number, pattern in priorities if pattern.matches(group_id)]
    return max((number for number in matched if number >= _LOWEST_THAT_WINS), default=None)


def _compiled(pattern: str) -> Callable[[str], object]:
    """Compiles with RE2, which has Go's syntax and never backtracks."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern {pattern!r} is malformed: {cause}") from None
    return search

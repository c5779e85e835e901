"""Parses and writes the value of --disruption-budget."""

import re
from typing import get_args

from nodetide.model.disruptions import NodeBudget, RemovalReason
from nodetide.settings.schedules import WINDOW_KEYS, parts_of, spell_window, window_of
from nodetide.settings.values import FlagType, append_new

_KEYS = ("nodes", "reason", "group", *WINDOW_KEYS)
_REASONS = tuple(each for each in get_args(RemovalReason) if each != "sleep")
_EXAMPLE = "nodes=10%,reason=drift,start=0_9_*_*_mon-fri,end=0_17_*_*_*,zone=Europe/Berlin"


def _budget(text: str) -> NodeBudget:
    given = parts_of(text, _KEYS, "reason", _EXAMPLE)
    if not given["nodes"]:
        raise ValueError(f"{text!r} lacks nodes, as in {_EXAMPLE}")
    match = re.fullmatch(r"([0-9]{1,9}) ?(%?)", given["nodes"][0])
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError(
            f"nodes {given['nodes'][0]!r} is not a count, or a whole percentage up to 100%"
        )
    for reason in given["reason"]:
        if reason not in _REASONS:
            raise ValueError(
                f"reason {reason!r} is not one of {', '.join(_REASONS)} (repeat reason= for more)"
            )
    for group in given["group"]:
        if not group or "," in group:
            raise ValueError(f"group {group!r} is not one name: give each group a flag of its own")
    return NodeBudget(
        int(match[1]),
        bool(match[2]),
        tuple(dict.fromkeys(given["reason"])),
        "".join(given["group"]),
        window_of(text, given, _EXAMPLE) if any(given[key] for key in WINDOW_KEYS) else None,
    )


def spell_budget(budget: NodeBudget) -> str:
    return ",".join(
        [
            f"nodes={budget.nodes}{'%' * budget.is_percentage}",
            *(f"reason={reason}" for reason in budget.reasons),
            *([f"group={budget.group}"] if budget.group else []),
            *([spell_window(budget.window)] if budget.window else []),
        ]
    )


BUDGETS = FlagType(
    "BUDGET",
    lambda text: (_budget(text),),
    lambda budgets: [spell_budget(each) for each in budgets],
    append_new,
)

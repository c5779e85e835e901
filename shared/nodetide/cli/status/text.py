"""Prints the last pass on one screen. Each list shows its most urgent rows and counts the rest."""

from collections.abc import Sequence

from rich.console import Console

from nodetide.cli.common.terminal import print_heading, print_line, print_table
from nodetide.cli.common.wording import dollars, some
from nodetide.model.durations import format_duration
from nodetide.model.plan import RolloutSummary
from nodetide.model.text import count_of
from nodetide.runtime.reporting.status.last_pass import GroupStatus, LastPass, Wait

_MOST_ROWS = 3
_MOST_GROUPS = 8


def age(since: float, now: float) -> str:
    seconds = max(0, int(now - since))
    return format_duration(seconds if seconds < 600 else seconds - seconds % 60)


def print_last_pass(console: Console, last: LastPass, now: float, headline: str) -> None:
    cost = f"{'about ' * last.cost_is_estimated}{dollars(last.usd_per_hour)} an hour"
    print_line(console, f"Last loop {age(last.at, now)} ago, by version {last.version}: {cost}")
    if paused := [pause.group for pause in last.pauses if pause.group]:
        print_line(console, f"Paused groups: {some(paused)}")
    if last.why_awake:
        print_line(console, f"Awake, as {last.why_awake}")
    backoffs = [
        f"{group.title}, {age(last.at, group.backoff_until)} left: {group.problem}"
        for group in last.groups
        if group.backoff_until
    ]
    held = [f"{g.title}: {g.problem}" for g in last.groups if g.problem and not g.backoff_until]
    problems = [each for each in last.problems if each != headline]
    _print_list(console, "Problems and warnings", [*problems, *last.warnings, *held])
    _print_list(console, "Back-offs", backoffs)
    _print_list(console, "Roll-outs", [_progress(g, g.rollout) for g in last.groups if g.rollout])
    _print_list(console, "Scale-ups", _lines(last.scale_ups, last.at))
    _print_list(console, "Drains", _lines(last.drains, last.at), last.drain_count)
    _print_list(console, "Pending pods", _lines(last.pending_pods, last.at), last.pending_pod_count)
    groups = sorted(last.groups, key=_rank)[:_MOST_GROUPS]
    print_heading(console, _heading("Groups", len(groups), len(last.groups)))
    headers = ("GROUP", "TARGET", "MIN:MAX", "READY", "STARTING", "NOT READY", "REMOVING")
    print_table(console, headers, map(_row, groups))


def _progress(group: GroupStatus, rollout: RolloutSummary) -> str:
    counts = {
        "drifted": rollout.drifted,
        "past the maximum age": rollout.expired,
        "being replaced": rollout.replacing,
        "blocked": rollout.kept,
    }
    nodes = group.ready + group.starting + group.unready + group.leaving
    line = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    why = f"stopped, as {rollout.stopped}" if rollout.stopped else rollout.waits
    return f"{group.title}: {line}, of {count_of(nodes, 'node')}" + (f"; {why}" if why else "")


def _lines(waits: Sequence[Wait], now: float) -> list[str]:
    return [f"{w.name}, for {age(w.since, now)}: {w.message}".removesuffix(": ") for w in waits]


def _print_list(console: Console, title: str, lines: Sequence[str], count: int = 0) -> None:
    if shown := lines[:_MOST_ROWS]:
        print_heading(console, _heading(title, len(shown), count or len(lines)))
    for line in shown:
        print_line(console, line, depth=1)


def _heading(title: str, shown: int, count: int) -> str:
    return f"{title} ({count})" if shown == count else f"{title} ({shown} of {count}; see -o json)"


def _rank(group: GroupStatus) -> tuple[bool, bool, int]:
    is_changing = group.starting or group.leaving or group.ready != group.target
    return not (group.problem or group.unready), not is_changing, -group.target


def _row(group: GroupStatus) -> list[str]:
    sizes = group.target, f"{group.minimum}:{group.maximum}"
    nodes = group.ready, group.starting, group.unready, group.leaving
    return [group.title, *map(str, (*sizes, *nodes))]

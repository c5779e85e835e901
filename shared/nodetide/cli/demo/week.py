"""`nodetide demo`: plays the simulated week, and prints a few hours of it and the bill."""

from collections.abc import Iterable
from datetime import UTC, datetime

from rich.console import Console

from nodetide.cli.common.terminal import print_heading, print_line, print_table
from nodetide.cli.common.wording import some
from nodetide.cli.plan.text import print_actions
from nodetide.model.plan import Action, Grow, MarkNode
from nodetide.model.text import count_of
from nodetide.runtime.results import PassResult
from nodetide.sandbox.week.run import Totals, Week, name_of_group, totals_of_week
from nodetide.sandbox.week.script import DAY, HOUR, MONDAY
from nodetide.sandbox.world import SimulatedWorld

_PERIODS_SHOWN = ((0, 7, 8), (0, 8, 9), (0, 14, 15), (0, 19, 20), (2, 6, 8.1), (2, 10, 13))
"""The day, from Monday, and the first and last hour. One scripted event begins each."""

_NEXT_STEPS = (
    "Try it by hand, with `make sandbox`: docs/tutorial.md",
    "See what your own cluster could save: docs/how-to/cut-the-bill.md",
    "Move from Cluster Autoscaler: docs/migrating.md",
)


def run_demo(console: Console, cloud_provider: str = "aws") -> None:
    account = {"aws": "AWS account", "oci": "OCI tenancy"}[cloud_provider]
    print_line(console, f"A week on a simulated cluster and {account}", style="bold")
    print_line(
        console, "The load is scripted. Under each event is the last change that nodetide made."
    )
    week = Week(cloud_provider, with_features=True)
    with week.world as world:
        for day, start, end in _PERIODS_SHOWN:
            week.play_until(MONDAY + day * DAY + start * HOUR)
            event = week.next_event
            print_heading(console, f"{_time(event.at, '%a %H:%M')} {event.title}")
            _print_last_change(console, week.play(MONDAY + day * DAY + end * HOUR))
            _print_cluster(console, world)
        week.play_until(MONDAY + 7 * DAY)
    _print_bill(console, week.totals, totals_of_week(cloud_provider, with_features=False))
    print_heading(console, "What to try next")
    for step in _NEXT_STEPS:
        print_line(console, step, depth=1)


def _print_last_change(console: Console, passes: Iterable[PassResult]) -> None:
    """Prints the period's last scale-up or drain, with the reason that nodetide gave."""
    changes = [
        each.action
        for result in passes
        for each in result.results
        if each.status == "done" and _adds_or_drains_a_node(each.action)
    ]
    print_actions(console, changes[-1:])


def _adds_or_drains_a_node(action: Action) -> bool:
    return (
        action.purpose == "start-drain"
        if isinstance(action, MarkNode)
        else isinstance(action, Grow)
    )


def _print_cluster(console: Console, world: SimulatedWorld) -> None:
    groups = world.plan.groups
    if held := [name_of_group(each.group) for each in groups if each.hold]:
        print_line(console, f"{some(held)} cannot launch instances, and are backed off", depth=1)
    sizes = ", ".join(
        f"{each.current} {name_of_group(each.group)}" for each in groups if each.current
    )
    nodes = count_of(sum(each.current for each in groups), "node") + (
        f" ({sizes})" if sizes else ""
    )
    state = (
        f"At {_time(world.clock.now(), '%H:%M')}: {nodes}, ${world.plan.cost.before:.2f} an hour"
    )
    print_line(console, state, depth=1, style="cyan")


def _print_bill(console: Console, ours: Totals, plain: Totals) -> None:
    def column(totals: Totals) -> list[str]:
        waits = f"{totals.mean_wait:.0f} s, {max(totals.waits.values()):.0f} s"
        return [f"${totals.bill:.2f}", waits, str(len(totals.evicted)), str(totals.lost_pods)]

    titles = ["Bill", "Pods' wait: mean, longest", "Pods evicted", "Pods lost with a node"]
    print_heading(
        console, "The whole week, with --schedule, --replace-with-cheaper and --sleep-after"
    )
    print_table(
        console, ("", ">WITH", ">WITHOUT"), zip(titles, column(ours), column(plain), strict=True)
    )
    saved = f"${round(plain.bill, 2) - round(ours.bill, 2):.2f} ({1 - ours.bill / plain.bill:.0%})"
    print_line(
        console, f"Saved: {saved}, at the simulated account's prices", depth=1, style="green"
    )


def _time(seconds: float, layout: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(layout)

"""A week in the embedded world. Only the load is scripted: the real pass does the rest."""

import calendar
from collections import Counter
from datetime import UTC, datetime

from rich.console import Console

from nodetide.cli.plan_text import print_actions
from nodetide.cli.terminal import print_heading, print_line, print_table
from nodetide.cli.wording import grouped, some
from nodetide.model.plan import Action, Grow, MarkNode
from nodetide.model.text import count_of
from nodetide.runtime.results import PassResult
from nodetide.sandbox.week.run import Totals, Week, name_of_group, totals_of_week
from nodetide.sandbox.week.script import DAY, HOUR, MONDAY, Event
from nodetide.sandbox.world import SimulatedWorld

_TOLD = ((0, 7, 9), (0, 14, 15), (0, 19, 20), (2, 6, 9), (2, 10, 13), (5, 2, 6))
"""The day, from Monday, and the hours. The other days are like Monday."""


def run_demo(console: Console, cloud_provider: str = "aws") -> None:
    account = "AWS account" if cloud_provider == "aws" else "OCI tenancy"
    print_line(console, f"A week on a simulated cluster, {account} and clock", style="bold")
    week = Week(cloud_provider, with_features=True)
    for flag in week.flags:
        print_line(console, flag, depth=1, style="dim")
    with week.world as world:
        for day, start, end in _TOLD:
            _pass_over(week, MONDAY + day * DAY + start * HOUR)
            told: set[Grow] = set()
            for news in week.play(MONDAY + day * DAY + end * HOUR):
                if isinstance(news, Event):
                    _announce(console, world, news)
                else:
                    _tell(console, news, told)
            _show_cluster(console, world)
        _pass_over(week, MONDAY + 7 * DAY)
        lost = len(world.kubelets.lost)
    _show_bill(console, week.totals, totals_of_week(cloud_provider, with_features=False))
    print_line(console, f"{count_of(lost, 'pod')} lost with a node.", depth=1)


def _pass_over(week: Week, until: float) -> None:
    for _ in week.play(until):
        pass


def _announce(console: Console, world: SimulatedWorld, event: Event) -> None:
    waiting = [pod for pod in world.waiting() if pod.shape.namespace != "kube-system"]
    need = f": {count_of(len(waiting), 'pod')} cannot be scheduled" if waiting else ""
    print_heading(console, f"{_time(event.at)} {event.title}{need}")


def _tell(console: Console, result: PassResult, told: set[Grow]) -> None:
    """An order that fails and is tried again is told once."""
    done = [action for action, status, *_ in result.results if status == "done"]
    orders = [each for each in done if isinstance(each, Grow) and each not in told]
    told.update(orders)
    if news := [*orders, *filter(_starts_a_drain, done)]:
        print_line(console, _time(result.plan.at), style="dim")
        print_actions(console, news)


def _show_cluster(console: Console, world: SimulatedWorld) -> None:
    plan, pods = world.plan, Counter(pod.node_name for pod in world.running())

    def boxes(names: list[str]) -> str:
        return " ".join(f"[{pods[name]}]" for name in names)

    rows = [
        (
            name_of_group(group.group),
            ", ".join(group.zones),
            group.instance_type or "",
            boxes(world.node_names(name_of_group(group.group))),
            f"${group.current * (group.usd_per_node_hour or 0):.2f}",
        )
        for group in plan.groups
        if group.current
    ]
    if virtual := [node.name for node in world.nodes() if node.is_virtual]:
        rows.append(("unmanaged", "", "virtual nodes", boxes(virtual), "-"))
    nodes = f"{count_of(len(world.nodes()), 'node')}, {count_of(pods.total(), 'pod')}"
    rows.append(("total", "", "", nodes, f"${plan.cost.before:.2f}"))
    print_heading(console, f"{_time(world.clock.now())} The cluster")
    print_table(console, ("GROUP", "ZONE", "TYPE", "NODES [PODS]", "AN HOUR"), rows)
    for hold, held in grouped((g for g in plan.groups if g.hold), lambda g: g.hold).items():
        names = some([name_of_group(each.group) for each in held])
        print_line(console, f"{names} cannot grow: {hold}", depth=1, style="yellow")


def _show_bill(console: Console, ours: Totals, plain: Totals) -> None:
    def column(account: Totals) -> list[str]:
        return [
            *(f"${dollars:.2f}" for dollars in (*account.dollars, account.bill)),
            f"{account.mean_wait:.0f} s",
            f"{max(totals.waits.values()):.0f} s",
            str(len(totals.evicted)),
        ]

    titles = [*calendar.day_name, "The week", "Pods' mean wait", "Longest wait", "Pods evicted"]
    print_heading(console, "The bill, with and without sleep, the calendar and trades")
    rows = zip(titles, column(ours), column(plain), strict=True)
    print_table(console, ("", "WITH", "WITHOUT"), rows)
    saving = f"They save {1 - ours.bill / plain.bill:.0%}, at the simulated account's prices."
    print_line(console, saving, depth=1)


def _starts_a_drain(action: Action) -> bool:
    return isinstance(action, MarkNode) and action.purpose == "start-drain"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%a %H:%M")

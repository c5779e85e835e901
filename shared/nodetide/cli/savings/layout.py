"""Turns the report into the sentences and tables that both the terminal and the page show."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodetide.cli.common.wording import dollars, grouped, monthly, some
from nodetide.cli.savings.options import Option
from nodetide.cli.savings.report import Report
from nodetide.model.text import count_of
from nodetide.settings.published import name_in

_WHERE = ("cloud-provider", "cluster-name", "namespace", "node-group-auto-discovery", "nodes")
_SOURCES = {
    "file": "--prices",
    "list": "list price",
    "spot-history": "spot price",
    "estimate": "estimate",
}


class Figure(NamedTuple):
    name: str
    usd_per_hour: float
    note: str


class Section(NamedTuple):
    title: str
    note: str
    headers: Sequence[str] = ()
    """A header that starts with > marks a column of numbers."""
    rows: Sequence[Sequence[str]] = ()
    is_worded: bool = False
    """Its last column explains the one before it."""


def title_of(report: Report) -> str:
    return f"What the nodes of {report.cluster} cost" if report.cluster else "What the nodes cost"


def figures(report: Report) -> Iterator[Figure]:
    def against_now(cost: float) -> str:
        if report.usd_per_hour_saved is None or not (now := report.usd_per_hour_now):
            return ""
        share = f"{abs(cost - now) / now:.0%} {'less' if cost < now else 'more'}"
        return share if monthly(cost) != monthly(now) else "no change"

    def figure(
        name: str, cost: float, *notes: str, tried: Sequence[Option] | None = None
    ) -> Figure:
        """`tried` has the options that it counts on. None is for a figure that is never sampled."""
        is_estimated = report.estimated or any(each.estimated for each in tried or ())
        is_sampled = report.sampled_nodes and tried is not None
        marks = ("estimated prices" * is_estimated, "from a sample" if is_sampled else "")
        return Figure(name, cost, ", ".join(filter(None, (*notes, *marks))))

    options, cost = report.options, report.usd_per_hour_settled
    yield figure("Now", report.usd_per_hour_now, count_of(report.nodes_now, "node"))
    if report.unknown_because:
        return
    tried: list[Option] | None = [] if report.settled_from_sample else None
    if (without := report.usd_per_hour_settled_without_what_if) is not None:
        yield figure("Settled, without the what-if", without, tried=tried)
    notes = (count_of(report.nodes_settled, "node"), against_now(cost))
    name = "Settled, with the what-if" if report.what_if else "Settled"
    yield figure(name, cost, *notes, tried=tried)
    tried = [options.flags_together] if options.flags_together else []
    if saved := _saved(tried):
        yield figure("With the flags below", cost := cost - saved, against_now(cost), tried=tried)
    if more := _saved(options.groups):
        name = "With the flags and groups below"
        yield figure(name, cost - more, against_now(cost - more), tried=options.groups)


def warnings(report: Report) -> Iterator[str]:
    if report.unknown_because:
        yield f"No saving can be worked out: {report.unknown_because}."
    if report.pods_left_waiting:
        pods = count_of(report.pods_left_waiting, "pod")
        yield f"{pods} would be left pending, so the settled bill is not counted as a saving."
    if still := report.pods_waiting_settled - report.pods_left_waiting:
        pods = count_of(still, "pending pod")
        yield f"These figures leave out {pods} that cannot get a node: `nodetide plan` says why."
    if (served := report.pods_waiting_now - still) > 0 and not report.unknown_because:
        yield f"The settled bill includes capacity for {count_of(served, 'pod')} pending now."
    if report.estimated:
        yield "Some prices are estimates: see Prices."
    yield from report.notes


def meaning(report: Report) -> str:
    if report.unknown_because:
        return ""
    flags = " ".join(each for each in report.flags_in_force if name_in(each) not in _WHERE)
    return (
        "Settled is the bill once nodetide has made all its changes, which can take days, if "
        f"the pods stay as they are and it runs with {flags or 'its default flags'}."
    )


def sections(report: Report) -> Iterator[Section]:
    if report.nodes_settled and not report.unknown_because:
        yield from _options(report)
        yield _blockers(report)
    if report.usd_per_hour_now:
        yield _namespaces(report)
    if report.prices:
        yield _prices(report)


def _saved(options: Sequence[Option]) -> float:
    return sum(max(each.usd_per_hour_saved or 0, 0) for each in options)


def _row(option: Option, *, hourly: bool = False) -> tuple[str, ...]:
    if (saved := option.usd_per_hour_saved) is None:
        pods = count_of(option.pods_left_waiting, "pod")
        return "-", shlex.join(option.flags), f"no saving: it would leave {pods} pending"
    amount = (dollars if hourly else monthly)(saved) if saved > 0 else "nothing"
    if option.estimated and saved > 0:
        amount = f"about {amount}"
    if not option.finished:
        amount = f"{amount} or more" if saved > 0 else "unknown"
    return amount, shlex.join(option.flags), option.what


def _options(report: Report) -> Iterator[Section]:
    options = report.options
    rows = list(map(_row, options.flags))
    if (together := options.flags_together) and together.flags[1:] and _saved([together]):
        amount, _, what = _row(together)
        rows.append((amount, "all together", what))
    if rows:
        note = "What each alone would take off the settled bill. Each causes more evictions."
        yield Section(
            "What flags would save", note, (">A month", "Flag", "What it does"), rows, True
        )
    if options.groups:
        yield Section(
            "What new groups would save",
            "Each on top of those flags and the groups before it, with --replace-with-cheaper.",
            (">A month", "To try it", "Instance type"),
            list(map(_row, options.groups)),
            is_worded=True,
        )
    elif report.finished:
        yield Section(
            "What new groups would save",
            "No other instance type was found that would save 1% or more.",
        )
    if rows := [_row(each, hourly=True) for each in options.at_times]:
        note = "These are in none of the figures above."
        yield Section(
            "What flags would save at times", note, (">An hour", "Flag", "When"), rows, True
        )


def _blockers(report: Report) -> Section:
    title = "What blockers cost"
    if not report.blockers:
        return Section(title, "No pod, budget or minimum would block an underused node's removal.")
    note = (
        f"Of the settled bill, {monthly(report.usd_per_hour_blocked)} a month is for underused "
        "nodes whose pods would fit on other nodes. A node can be in several rows. Alone counts "
        "only the nodes that have no other blocker."
    )
    rows = [
        (
            monthly(each.usd_per_hour),
            monthly(each.usd_per_hour_alone),
            f"{each.nodes:,}",
            each.subject,
            each.example.message,
        )
        for each in report.blockers
    ]
    return Section(
        title, note, (">A month", ">Alone", ">Nodes", "Blocker", "For example"), rows, True
    )


def _namespaces(report: Report) -> Section:
    costs = [(report.usd_per_hour_idle, "(idle: requested by no pod)")]
    costs += ((each.usd_per_hour, each.namespace) for each in report.namespaces)
    rows = [(monthly(cost), f"{cost / report.usd_per_hour_now:.0%}", name) for cost, name in costs]
    note = "The bill now, by the CPU, memory and GPUs that pods request."
    return Section("Cost by namespace", note, (">A month", ">Share", "Namespace"), rows)


def _prices(report: Report) -> Section:
    cases = grouped(
        report.prices, lambda each: (each.instance_type, each.usd_per_hour, each.source)
    )
    rows = [
        (dollars(price), kind, _SOURCES[source], some([e.display_name or e.group for e in alike]))
        for (kind, price, source), alike in cases.items()
    ]
    rows.sort(key=lambda row: (row[2] != "estimate", row[1]))
    note = "For one node, without disks or traffic. --prices takes what you really pay."
    return Section("Prices", note, (">An hour", "Type", "Source", "Groups"), rows)

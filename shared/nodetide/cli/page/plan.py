"""The page's sections: the bill, the changes, the blockers, and the pods that wait."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from xml.etree.ElementTree import Element

from nodetide.cli.page.fleet import groups_table, legend, nodes_table, rows_of
from nodetide.cli.page.markup import Content, document, table, tag
from nodetide.cli.plan_text import describe_actions, describe_mode
from nodetide.cli.reasons.blockers import Blocked, Blocker, find_blocked
from nodetide.cli.reasons.keepers import Fate, fate_of
from nodetide.cli.reasons.nodes import hourly_price
from nodetide.cli.wording import grouped, monthly, some
from nodetide.model.plan import Action, Plan, PodVerdict
from nodetide.model.text import count_of
from nodetide.planning import Decision
from nodetide.version import __version__

_SHOWN_AT_FIRST = 6


def plan_page(decision: Decision, what_if: Content = None) -> bytes:
    plan, blocked = decision.plan, find_blocked(decision)
    rows = rows_of(decision, blocked)
    cluster = decision.inventory.settings.cluster_name
    title = f"Plan for {cluster}" if cluster else "Plan"
    moment = datetime.fromtimestamp(plan.at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    return document(
        title,
        tag("header", tag("h1", title), tag("p.quiet", f"nodetide {__version__}, {moment}")),
        tag("p.notice", describe_mode(decision.inventory.mode))
        if decision.inventory.mode.message
        else None,
        what_if,
        _figures(decision, blocked),
        _section("What would change", _changes(plan.actions)),
        _section("What blockers cost", *_blockers(blocked)),
        _section(f"Groups ({len(plan.groups)})", legend(), groups_table(plan.groups, rows)),
        _section(f"Waiting pods ({len(plan.pods):,})", _pods(plan.pods)) if plan.pods else None,
        _requests(plan),
        _warnings(plan),
        _section(f"Nodes ({len(rows):,})", *nodes_table(rows)),
    )


def _section(heading: str, *content: Content) -> Element:
    return tag("section", tag("h2", heading), *content)


def _figures(decision: Decision, blocked: Blocked) -> Element:
    cost, nodes = decision.plan.cost, decision.inventory.nodes
    change = cost.after - cost.before
    difference = f"{monthly(abs(change))} {'less' if change < 0 else 'more'}"
    fates = grouped(nodes, partial(fate_of, decision))

    def priced(fate: Fate) -> tuple[float, str]:
        alike = fates.get(fate, [])
        return sum(hourly_price(decision, node) or 0 for node in alike), count_of(
            len(alike), "node"
        )

    figures = (
        ("Now", cost.before, "some prices are estimates" if cost.estimated else "managed groups"),
        ("After this pass", cost.after, difference if change else "no change"),
        ("Draining or leaving", *priced("leaving")),
        ("Unneeded, soon to go", *priced("unneeded")),
        ("Kept by blockers", blocked.usd_per_hour, count_of(len(blocked.nodes), "node")),
    )
    return tag(
        "dl.figures",
        *(
            tag(
                "div",
                tag("dt", name),
                tag("dd.amount", monthly(hourly), tag("small", "a month")),
                tag("dd.quiet", note),
            )
            for name, hourly, note in figures
        ),
    )


def _changes(actions: Sequence[Action]) -> Element:
    if not actions:
        return tag("p.quiet", "Nothing.")
    return _list([tag("li", line) for line in describe_actions(actions)])


def _requests(plan: Plan) -> Element | None:
    rows = [
        tag(
            "tr",
            tag("td", some([each.request for each in alike])),
            tag("td", tag("code", reason.code), reason.message),
            tag("td.number", f"{len(alike):,}"),
        )
        for reason, alike in grouped(plan.requests, lambda each: each.reason).items()
    ]
    content = _long_table(("Requests", "Why", ">Count"), rows)
    return _section(f"ProvisioningRequests ({len(plan.requests):,})", content) if rows else None


def _warnings(plan: Plan) -> Element | None:
    items = [tag("li", warning) for warning in plan.warnings]
    return _section(f"Warnings ({len(items):,})", _list(items)) if items else None


def _list(items: Sequence[Element]) -> Element:
    first, rest = items[:_SHOWN_AT_FIRST], items[_SHOWN_AT_FIRST:]
    return tag("div", tag("ul", *first), _more(len(rest), tag("ul", *rest)))


def _long_table(headers: Sequence[str], rows: Sequence[Element]) -> Element:
    first, rest = rows[:_SHOWN_AT_FIRST], rows[_SHOWN_AT_FIRST:]
    return tag("div", table(headers, first), _more(len(rest), table(headers, rest)))


def _more(count: int, content: Element) -> Element | None:
    return tag("details", tag("summary", f"{count:,} more"), content) if count else None


def _blockers(blocked: Blocked) -> list[Element]:
    if not blocked.blockers:
        return [tag("p.quiet", "Nothing keeps a node that the cluster could do without.")]
    headers = ("Blocker", "For example", ">Nodes", ">A month", ">Alone")
    note = (
        "These nodes are underused, and their pods would fit on the rest. "
        "Alone is the part for nodes that no other blocker keeps."
    )
    return [tag("p.quiet", note), _long_table(headers, [*map(_blocker, blocked.blockers)])]


def _blocker(blocker: Blocker) -> Element:
    return tag(
        "tr",
        tag("td.name", tag("div", tag("b", blocker.subject)), tag("code", blocker.example.code)),
        tag("td", f"{blocker.nodes[0]}: {blocker.example.message}"),
        tag("td.number", f"{len(blocker.nodes):,}"),
        tag("td.number", tag("b", monthly(blocker.usd_per_hour))),
        tag("td.number", monthly(blocker.usd_per_hour_alone)),
    )


def _pods(pods: Sequence[PodVerdict]) -> Element:
    cases = grouped(pods, lambda pod: (pod.reason, *pod.groups.items())).values()
    unserved_first = sorted(cases, key=lambda case: not case[0].groups)
    return _long_table(("Pods", "Why", ">Count"), [*map(_pod_case, unserved_first)])


def _pod_case(pods: Sequence[PodVerdict]) -> Element:
    reason, names = pods[0].reason, [pod.pod for pod in pods]
    label = some(names)
    everyone = tag("details", tag("summary", label), ", ".join(names))
    causes = [tag("li", tag("b", name), cause) for name, cause in pods[0].groups.items()]
    by_group = tag("details", tag("summary", "each group"), tag("ul", *causes))
    return tag(
        "tr",
        tag("td", label if label == ", ".join(names) else everyone),
        tag("td", tag("code", reason.code), reason.message, by_group if causes else None),
        tag("td.number", f"{len(pods):,}"),
    )

"""The page of `plan -o html`: the bill, the actions, the blockers and the pending pods."""

from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element

from nodetide.cli.common.blocker_costs import BlockedNodes, BlockerCost, find_blocked
from nodetide.cli.common.nodes import Fate, fate_of, hourly_price
from nodetide.cli.common.page.markup import (
    Content,
    document,
    figure,
    long_list,
    long_table,
    page_header,
    section,
    tag,
)
from nodetide.cli.common.wording import describe_mode, grouped, monthly, some
from nodetide.cli.plan.page_nodes import groups_table, legend, nodes_table, rows_of
from nodetide.cli.plan.text import describe_actions
from nodetide.model.plan import Action, Plan, PodVerdict
from nodetide.model.reasons import Reason
from nodetide.model.text import count_of
from nodetide.planning import Decision


def plan_page(decision: Decision, what_if: Content = None) -> bytes:
    plan, blocked = decision.plan, find_blocked(decision)
    rows = rows_of(decision, blocked)
    cluster, mode = decision.inventory.settings.cluster_name, decision.inventory.mode
    title = f"Plan for {cluster}" if cluster else "Plan"
    return document(
        title,
        page_header(title, plan.at),
        tag("p.notice", describe_mode(mode)) if mode.message else None,
        what_if,
        _figures(decision, blocked),
        section("What would change", _changes(plan.actions)),
        section("What blockers cost", *_blockers(blocked)),
        section(f"Groups ({len(plan.groups)})", legend(), groups_table(plan.groups, rows)),
        section(f"Pending pods ({len(plan.pods):,})", _pods(plan.pods)) if plan.pods else None,
        _reasons_table(
            "ProvisioningRequests", "Requests", {e.request: e.reason for e in plan.requests}
        ),
        _reasons_table("CapacityBuffers", "Buffers", {e.buffer: e.reason for e in plan.buffers}),
        _warnings(plan),
        section(f"Nodes ({len(rows):,})", *nodes_table(rows)),
        script="filter.js",
    )


def _figures(decision: Decision, blocked: BlockedNodes) -> Element:
    cost, nodes = decision.plan.cost, decision.inventory.nodes
    change = cost.after - cost.before
    difference = f"{monthly(abs(change))} {'less' if change < 0 else 'more'}"
    fates = grouped(nodes, partial(fate_of, decision))

    def priced(fate: Fate) -> tuple[float, str]:
        alike = fates.get(fate, [])
        hourly = sum(hourly_price(decision, node) or 0 for node in alike)
        return hourly, count_of(len(alike), "node")

    figures = (
        ("Now", cost.before, "some prices are estimates" if cost.estimated else "managed groups"),
        ("After this plan", cost.after, difference if change else "no change"),
        ("Being removed", *priced("leaving")),
        ("Unneeded", *priced("unneeded")),
        ("Blocked from removal", blocked.usd_per_hour, count_of(len(blocked.nodes), "node")),
    )
    cards = (figure(name, monthly(hourly), note) for name, hourly, note in figures)
    return tag("dl.figures", *cards)


def _changes(actions: Sequence[Action]) -> Element:
    if not actions:
        return tag("p.quiet", "Nothing.")
    return long_list([tag("li", line) for line in describe_actions(actions)])


def _reasons_table(kind: str, noun: str, reasons: dict[str, Reason]) -> Element | None:
    rows = [
        tag(
            "tr",
            tag("td", some(alike)),
            tag("td", tag("code", reason.code), reason.message),
            tag("td.number", f"{len(alike):,}"),
        )
        for reason, alike in grouped(reasons, reasons.__getitem__).items()
    ]
    content = long_table((noun, "Why", ">Count"), rows)
    return section(f"{kind} ({len(reasons):,})", content) if rows else None


def _warnings(plan: Plan) -> Element | None:
    items = [tag("li", warning) for warning in plan.warnings]
    return section(f"Warnings ({len(items):,})", long_list(items)) if items else None


def _blockers(blocked: BlockedNodes) -> list[Element]:
    if not blocked.blockers:
        return [tag("p.quiet", "Nothing blocks the removal of an underused node.")]
    headers = ("Blocker", "For example", ">Nodes", ">A month", ">Alone")
    note = (
        "These nodes are underused, and their pods would fit on other nodes. "
        "Alone counts only the nodes that have no other blocker."
    )
    return [tag("p.quiet", note), long_table(headers, [*map(_blocker, blocked.blockers)])]


def _blocker(blocker: BlockerCost) -> Element:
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
    return long_table(("Pods", "Why", ">Count"), [*map(_pod_case, unserved_first)])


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

"""The page's table of groups, with a gauge for each node, and the table that those link to."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from nodetide.cli.common.blocker_costs import BlockedNodes
from nodetide.cli.common.nodes import fate_of, hourly_price, requested
from nodetide.cli.common.page.markup import table, tag
from nodetide.cli.common.wording import dollars, grouped, monthly
from nodetide.cli.plan.text import describe_zones
from nodetide.model.durations import format_duration
from nodetide.model.plan import GroupSummary
from nodetide.model.reasons import Reason
from nodetide.model.resources import CPU, GPUS, MEMORY, format_amount
from nodetide.planning import Decision, NodeInfo

_KINDS = ("needed", "blocked", "unneeded", "leaving", "unmanaged")
_LABELS = {kind: kind for kind in (*_KINDS, "new")} | {"leaving": "being removed"}
_MOST_NEW_GAUGES = 300


class Row(NamedTuple):
    node: NodeInfo
    kind: str
    amounts: dict[str, tuple[int, int]]
    """Requested and allocatable, by resource."""
    usd_per_hour: float | None
    reasons: Sequence[Reason]
    seconds_left: float | None

    @property
    def share(self) -> float:
        return max((asked / there for asked, there in self.amounts.values()), default=0.0)

    @property
    def group(self) -> str | None:
        return self.node.group.id if self.node.group else None


def rows_of(decision: Decision, blocked: BlockedNodes) -> list[Row]:
    return [
        _row(decision, node, blocked.nodes.get(node.name, [])) for node in decision.inventory.nodes
    ]


def _row(decision: Decision, node: NodeInfo, blockers: list[Reason]) -> Row:
    verdict, fate = decision.verdict(node), fate_of(decision, node)
    asked, there = requested(node), node.obj.shape.allocatable
    return Row(
        node,
        fate if fate != "stays" else "blocked" if blockers else "needed",
        {
            name: (asked.get(name, 0), there[name])
            for name in (CPU, MEMORY, *GPUS)
            if there.get(name)
        },
        hourly_price(decision, node),
        list(dict.fromkeys([*verdict.reasons, *blockers])),
        verdict.removal_at - decision.inventory.now if verdict.removal_at else None,
    )


def legend() -> Element:
    keys = (tag("span", tag(f"i.gauge.{kind}"), label) for kind, label in _LABELS.items())
    note = "Each node is filled by its most requested resource."
    return tag("p.legend.quiet", *keys, tag("span", note))


def groups_table(groups: Sequence[GroupSummary], rows: Sequence[Row]) -> Element:
    members = grouped(rows, lambda row: row.group)
    lines = [_group(group, members.get(group.group, [])) for group in groups]
    if others := members.get(None):
        blank = (tag("td") for _ in range(3))
        lines.append(tag("tr", tag("td.quiet", "in no managed group"), *blank, _gauges(others, 0)))
    return table(("Group", ">Size", ">Min to max", ">Node/hour", "Nodes"), lines)


def _group(group: GroupSummary, members: Sequence[Row]) -> Element:
    about = f"{group.instance_type or ''} {describe_zones(group.zones)}"
    about += f" {group.group}" if group.display_name else ""
    price = "-" if group.usd_per_node_hour is None else dollars(group.usd_per_node_hour)
    planned = tag("b", f"→ {group.planned}") if group.planned != group.current else None
    weight = min((row.node.instance.weight for row in members if row.node.instance), default=1)
    delivered = sum(row.node.instance.weight for row in members if row.node.instance)
    gauges = _gauges(members, max(0, group.planned - delivered) // weight)
    if group.hold:
        gauges.append(tag("p.notice", f"cannot scale up: {group.hold}"))
    return tag(
        "tr",
        tag("td.name", tag("b", group.display_name or group.group), tag("div.quiet", about)),
        tag("td.number", str(group.current), planned),
        tag("td.number", f"{group.minimum} to {group.maximum}"),
        tag("td.number", f"about {price}" if group.price_source == "estimate" else price),
        gauges,
    )


def _gauges(rows: Sequence[Row], new: int) -> Element:
    real = (
        tag(
            f"a.gauge.{row.kind}",
            href=f"#node-{row.node.index}",
            title=f"{row.node.name}: {row.share:.0%} requested, {_LABELS[row.kind]}",
            style=_filled(row.share),
            tabindex="-1",
        )
        for row in sorted(rows, key=lambda row: (_KINDS.index(row.kind), -row.share))
    )
    coming = (tag("i.gauge.new") for _ in range(min(new, _MOST_NEW_GAUGES)))
    rest = f"and {new - _MOST_NEW_GAUGES:,} more" if new > _MOST_NEW_GAUGES else None
    return tag("td.wide", tag("div.gauges", *real, *coming, rest))


def nodes_table(rows: Sequence[Row]) -> list[Element]:
    hint = "Filter by name, group, label or reason"
    search = tag("input", type="search", id="filter", placeholder=hint, aria_label=hint)
    in_order = sorted(rows, key=lambda row: (row.kind in ("needed", "unmanaged"), row.share))
    nodes = table(("Node", "Requested", ">A month", "Why"), map(_node, in_order))
    nodes.set("id", "nodes")
    return [tag("p", search, tag("output.quiet", id="matches")), nodes]


def _node(row: Row) -> Element:
    labels = [tag("li", f"{k}={v}") for k, v in sorted(row.node.obj.shape.labels.items())]
    kind = tag("span.kind", _LABELS[row.kind])
    group = row.node.group.cloud.display_name if row.node.group else "no group"
    about = tag("details.quiet", tag("summary", group or row.group, kind), tag("ul", *labels))
    bars = (
        tag(
            "div.usage",
            tag("i.bar", style=_filled(asked / there)),
            f"{format_amount(name, asked)} of {format_amount(name, there)} {name}",
        )
        for name, (asked, there) in row.amounts.items()
    )
    reasons = [tag("div", tag("code", each.code), each.message) for each in row.reasons]
    if row.seconds_left and row.seconds_left >= 1:
        wait = format_duration(round(row.seconds_left))
        when = (
            f"the cloud's deadline is in {wait}"
            if row.node.forced
            else f"removed in {wait} at the earliest"
        )
        reasons.append(tag("div.quiet", when))
    return tag(
        f"tr.{row.kind}",
        tag("td.name", tag("b", row.node.name), about),
        tag("td", *bars),
        tag("td.number", monthly(row.usd_per_hour) if row.usd_per_hour else "-"),
        tag("td.wide", *reasons),
        id=f"node-{row.node.index}",
    )


def _filled(share: float) -> str:
    return f"--full:{min(share, 1):.0%}"

"""Prints the explanation of one pod, node, request or buffer."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from nodetide.cli.common.terminal import print_heading, print_line, print_table
from nodetide.cli.common.wording import dollars, monthly
from nodetide.cli.explain.buffers import BufferExplanation
from nodetide.cli.explain.nodes import NodeExplanation
from nodetide.cli.explain.pods import GroupFit, PodExplanation
from nodetide.cli.explain.requests import RequestExplanation
from nodetide.model.durations import format_duration
from nodetide.model.groups import group_title
from nodetide.model.notices import date_of
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import Condition
from nodetide.model.resources import CPU, MEMORY, Resources, format_amount
from nodetide.model.text import count_of


def print_pod(console: Console, pod: PodExplanation) -> None:
    print_line(console, f"Pod {pod.pod}", style="bold")
    print_line(console, f"requests {_amounts(pod.requests, pod.requests) or 'nothing'}", depth=1)
    _print_reasons(console, [pod.reason])
    if pod.keeps_node:
        print_heading(console, "It blocks its node's removal")
        _print_reasons(console, pod.keeps_node)
    _print_remedies(console, pod.remedies)
    if pod.groups:
        print_heading(console, f"Groups ({len(pod.groups)})")
    _print_groups(console, pod.groups, pod.requests)


def print_request(console: Console, request: RequestExplanation, now: float) -> None:
    print_line(console, f"ProvisioningRequest {request.request}", style="bold")
    print_line(console, f"of class {request.class_name}", depth=1)
    _print_reasons(console, [request.reason])
    if request.until is not None:
        step = "It is retried" if request.reason.code == ReasonCode.NO_CAPACITY else "This ends"
        print_line(console, f"{step} in {_time_to(request.until, now)}.", depth=1)
    _print_remedies(console, request.remedies)
    _print_conditions(console, request.conditions)
    for pods in request.pod_sets:
        print_heading(console, f"{count_of(pods.count, 'pod')} of PodTemplate {pods.template}")
        if pods.requests is None:
            print_line(console, "the PodTemplate does not exist", depth=1)
        else:
            asked = _amounts(pods.requests, pods.requests) or "nothing"
            print_line(console, f"each requests {asked}", depth=1)
            _print_groups(console, pods.groups, pods.requests)


def print_buffer(console: Console, buffer: BufferExplanation) -> None:
    print_line(console, f"CapacityBuffer {buffer.buffer}", style="bold")
    if buffer.requests:
        print_line(
            console, f"each pod requests {_amounts(buffer.requests, buffer.requests)}", depth=1
        )
    _print_reasons(console, [buffer.reason])
    _print_remedies(console, buffer.remedies)
    _print_conditions(console, buffer.conditions)
    if buffer.nodes:
        print_heading(console, f"Nodes with its spare capacity ({len(buffer.nodes)})")
    for node, count in buffer.nodes.items():
        print_line(console, f"{node}: {count_of(count, 'pod')}", depth=1)


def _print_conditions(console: Console, conditions: Sequence[Condition]) -> None:
    if conditions:
        print_heading(console, "Conditions")
    for each in conditions:
        text = f"{each.type}={each.status} since {date_of(each.at)} ({each.reason}): {each.message}"
        print_line(console, text, depth=1)


def print_node(console: Console, node: NodeExplanation, now: float) -> None:
    print_line(console, f"Node {node.node}", style="bold")
    if node.group:
        price = f", {monthly(node.usd_per_hour)} a month" if node.usd_per_hour else ""
        price += ", prepaid" * node.prepaid
        group = group_title(node.group, node.display_name)
        print_line(console, f"{node.instance_type} in {group}{price}", depth=1)
    unready = [each for each in node.reasons if each.code == ReasonCode.NOT_READY]
    _print_reasons(console, unready)
    console.print()
    rows = [_usage(name, node) for name in dict.fromkeys([CPU, MEMORY, *node.requested])]
    print_table(console, ("RESOURCE", "REQUESTED", "ALLOCATABLE", "SHARE"), rows)
    is_removable = node.fate in ("unneeded", "leaving")
    print_heading(console, "Why it will be removed" if is_removable else "Why it stays")
    _print_reasons(console, (each for each in node.reasons if each not in unready))
    print_heading(console, "When it will be removed")
    print_line(console, _when(node, now), depth=1)
    _print_remedies(console, node.remedies)


def _print_remedies(console: Console, remedies: Sequence[str]) -> None:
    if remedies:
        print_heading(console, "What would change this")
    for remedy in remedies:
        print_line(console, remedy, depth=1)


def _print_groups(console: Console, groups: Iterable[GroupFit], requests: Resources) -> None:
    for group in sorted(groups, key=lambda each: (bool(each.obstacles), not each.pods_per_node)):
        _print_group(console, group, requests)


def _print_reasons(console: Console, reasons: Iterable[Reason]) -> None:
    for reason in reasons:
        print_line(console, f"{reason.code}: {reason.message}", depth=1)


def _print_group(console: Console, group: GroupFit, requests: Resources) -> None:
    heading = group_title(group.group, group.display_name)
    if group.usd_per_node_hour is not None:
        free = _amounts(group.free, [CPU, MEMORY, *requests])
        price = dollars(group.usd_per_node_hour)
        heading += f": a new {group.instance_type} at {price} an hour has {free} free"
    print_line(console, heading, depth=1, style="cyan")
    for obstacle in group.obstacles:
        print_line(console, f"ruled out: {obstacle}", depth=2)
    if not group.obstacles:
        text = f"fits: a new node can run {count_of(group.pods_per_node, 'such pod')}"
        print_line(console, text, depth=2, style="green")


def _amounts(resources: Resources, names: Iterable[str]) -> str:
    return ", ".join(
        f"{format_amount(name, resources.get(name, 0))} {name}" for name in dict.fromkeys(names)
    )


def _usage(name: str, node: NodeExplanation) -> tuple[str, ...]:
    asked, there = node.requested.get(name, 0), node.allocatable.get(name, 0)
    share = f"{asked / there:.0%}" if there else "-"
    return name, format_amount(name, asked), format_amount(name, there), share


def _when(node: NodeExplanation, now: float) -> str:
    if node.fate == "leaving":
        if not any(each.code == ReasonCode.BUDGET for each in node.reasons):
            return "It is being removed now."
        blocked = "Its drain is blocked until the budget allows an eviction."
        if node.removal_at is None or node.removal_at <= now:
            return blocked
        return f"{blocked} The cloud's deadline is in {_time_to(node.removal_at, now)} regardless."
    if node.unneeded_seconds is None:
        return "nodetide will never remove it."
    if node.fate == "stays" and node.removal_at is not None:
        wait = _time_to(node.removal_at, now)
        if any(each.code == ReasonCode.REPAIR for each in node.reasons):
            return f"In {wait} at the earliest, if it stays unhealthy."
        return f"In {wait} at the earliest, for sleep or consolidation, if the load is unchanged."
    if node.fate == "stays":
        wait = format_duration(node.unneeded_seconds)
        return f"Not while any of these applies. After that, it must stay unneeded for {wait}."
    if node.removal_at is None:
        return "It has been unneeded long enough, and is drained once nothing above delays it."
    wait = _time_to(node.removal_at, now)
    return f"Its drain starts in {wait} at the earliest, if it stays unneeded."


def _time_to(moment: float, now: float) -> str:
    return format_duration(max(1, round(moment - now)))

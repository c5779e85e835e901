"""Prints a plan. Items with the same reason share a line, so a large cluster stays readable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import assert_never

from rich.console import Console

from nodetide.cli.common.terminal import print_heading, print_line, print_mode, print_table
from nodetide.cli.common.wording import dollars, grouped, monthly, some
from nodetide.model.durations import format_duration
from nodetide.model.groups import group_title
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.plan import (
    Action,
    BufferVerdict,
    Cost,
    Evict,
    GroupSummary,
    Grow,
    MarkNode,
    NodeVerdict,
    Plan,
    PodVerdict,
    RequestVerdict,
    Terminate,
)
from nodetide.model.reasons import ReasonCode
from nodetide.model.text import count_of
from nodetide.runtime.reporting.plan_logger import PURPOSES, describe

_OnNode = MarkNode | Evict | Terminate

_MOST_CASES = 5
_MOST_WARNINGS = 20
_REST = "-o json lists them all"


def print_plan(console: Console, plan: Plan, mode: Mode = ACTIVE) -> None:
    print_mode(console, mode)
    print_line(console, "Actions", style="bold")
    print_actions(console, plan.actions)
    if plan.pods:
        print_heading(console, f"Pending pods ({len(plan.pods)})")
        print_pods(console, plan.pods)
    if plan.requests:
        print_heading(console, f"ProvisioningRequests ({len(plan.requests)})")
        print_requests(console, plan.requests, plan.at)
    if plan.buffers:
        print_heading(console, f"CapacityBuffers ({len(plan.buffers)})")
        print_buffers(console, plan.buffers)
    if plan.nodes:
        print_heading(console, f"Nodes ({len(plan.nodes)})")
        print_nodes(console, plan.nodes, plan.at)
    print_heading(console, f"Groups ({len(plan.groups)})")
    print_groups(console, plan.groups)
    print_heading(console, "Cost")
    print_line(console, describe_cost(plan.cost), depth=1)
    if plan.warnings:
        print_heading(console, f"Warnings ({len(plan.warnings)})")
        for warning in plan.warnings[:_MOST_WARNINGS]:
            print_line(console, warning, depth=1, style="yellow")
        _print_rest(console, len(plan.warnings[_MOST_WARNINGS:]), "other warning", depth=1)


def print_actions(console: Console, actions: Sequence[Action]) -> None:
    if not actions:
        print_line(console, "none", depth=1)
    for action in actions:
        if not isinstance(action, _OnNode):
            style = "green" if isinstance(action, Grow) else "none"
            print_line(console, describe_action(action), depth=1, style=style)
    on_nodes = [action for action in actions if isinstance(action, _OnNode)]
    for alike in grouped(on_nodes, _kind).values():
        cases = list(grouped(alike, lambda action: action.reason).values())
        for case in cases[:_MOST_CASES]:
            print_line(console, _describe_alike(case), depth=1)
        if rest := [action for case in cases[_MOST_CASES:] for action in case]:
            text = f"{_verb(rest)} {count_of(len(rest), 'other node')} ({_REST})"
            print_line(console, text, depth=1)


def print_pods(console: Console, pods: Sequence[PodVerdict]) -> None:
    for code, alike in grouped(pods, lambda pod: pod.reason.code).items():
        print_line(console, f"{code}: {count_of(len(alike), 'pod')}", depth=1, style="cyan")
        by_case = grouped(alike, lambda pod: (pod.reason.message, *pod.groups.items()))
        cases = list(by_case.values())
        for case in cases[:_MOST_CASES]:
            names = some([pod.pod for pod in case])
            print_line(console, f"{names}: {case[0].reason.message}", depth=2)
            _print_obstacles(console, case[0].groups)
        _print_rest(console, sum(map(len, cases[_MOST_CASES:])), "other pod", depth=2)


def print_requests(console: Console, requests: Sequence[RequestVerdict], now: float) -> None:
    for code, alike in grouped(requests, lambda each: each.reason.code).items():
        print_line(console, f"{code}: {count_of(len(alike), 'request')}", depth=1, style="cyan")
        cases = list(grouped(alike, lambda each: (each.reason.message, each.until)).values())
        for case in cases[:_MOST_CASES]:
            text = f"{some([each.request for each in case])}: {case[0].reason.message}"
            if case[0].until is not None:
                step = "next attempt" if code == ReasonCode.NO_CAPACITY else "ends"
                text += f"; {step} in {format_duration(max(0, round(case[0].until - now)))}"
            print_line(console, text, depth=2)
        _print_rest(console, sum(map(len, cases[_MOST_CASES:])), "other request", depth=2)


def print_buffers(console: Console, buffers: Sequence[BufferVerdict]) -> None:
    for code, alike in grouped(buffers, lambda each: each.reason.code).items():
        print_line(console, f"{code}: {count_of(len(alike), 'buffer')}", depth=1, style="cyan")
        for each in alike[:_MOST_CASES]:
            print_line(console, f"{each.buffer}: {each.reason.message}", depth=2)
        _print_rest(console, len(alike[_MOST_CASES:]), "other buffer", depth=2)


def print_nodes(console: Console, nodes: Sequence[NodeVerdict], now: float) -> None:
    """Prints the nodes by reason. A node with several reasons appears under each."""
    pairs = [(node, reason) for node in nodes for reason in node.reasons]
    for code, alike in grouped(pairs, lambda pair: pair[1].code).items():
        concerned = {node.node: node for node, _ in alike}
        heading = f"{code}: {count_of(len(concerned), 'node')}{_removal(concerned.values(), now)}"
        print_line(console, heading, depth=1, style="cyan")
        shown: set[str] = set()
        cases = grouped(alike, lambda pair: pair[1].message)
        for message, case in list(cases.items())[:_MOST_CASES]:
            names = [node.node for node, _ in case]
            print_line(console, f"{some(names)}: {message}", depth=2)
            shown.update(names)
        _print_rest(console, len(concerned) - len(shown), "other node", depth=2)


def print_groups(console: Console, groups: Sequence[GroupSummary]) -> None:
    if not groups:
        print_line(console, "none", depth=1)
        return
    headers = ("GROUP", "SIZE", "MIN:MAX", "READY", "STARTING", "TYPE", "ZONES", "NODE/HOUR")
    print_table(console, headers, map(_group_row, groups))
    for hold, held in grouped((g for g in groups if g.hold), lambda group: group.hold).items():
        names = some([group_title(group.group, group.display_name) for group in held])
        print_line(console, f"{names} cannot scale up: {hold}", depth=1, style="yellow")


def describe_action(action: Action) -> str:
    return _describe_alike([action]) if isinstance(action, _OnNode) else describe(action)


def describe_actions(actions: Sequence[Action]) -> list[str]:
    """Returns a line for each action. Nodes with the same action and reason share one."""
    singles = [describe(action) for action in actions if not isinstance(action, _OnNode)]
    cases = defaultdict(list)
    for action in actions:
        if isinstance(action, _OnNode):
            cases[_kind(action), action.reason].append(action)
    return singles + [_describe_alike(case) for case in cases.values()]


def describe_cost(cost: Cost) -> str:
    text = f"{dollars(cost.before)} an hour"
    if dollars(cost.after) != dollars(cost.before):
        change = cost.after - cost.before
        difference = f"{'+' if change > 0 else '-'}{monthly(abs(change))} a month"
        text += f" now, {dollars(cost.after)} after these actions ({difference})"
    if cost.limit:
        text += f"; --max-usd-per-hour is {dollars(cost.limit)}"
    if prepaid := cost.prepaid_used + cost.prepaid_unused:
        text += f"; {dollars(prepaid)} is prepaid, {dollars(cost.prepaid_unused)} of it unused"
    return f"{text}; an estimate, as some prices are unknown" if cost.estimated else text


def _kind(action: _OnNode) -> object:
    return action.purpose if isinstance(action, MarkNode) else type(action)


def _verb(alike: Sequence[_OnNode]) -> str:
    match first := alike[0]:
        case MarkNode():
            return PURPOSES[first.purpose]
        case Evict():
            return "drain"
        case Terminate():
            return "terminate"
        case _:
            assert_never(first)


def _describe_alike(alike: Sequence[_OnNode]) -> str:
    return f"{_verb(alike)} {some([action.node for action in alike])}: {alike[0].reason}"


def _print_obstacles(console: Console, by_group: dict[str, str]) -> None:
    cases = list(grouped(by_group, by_group.__getitem__).items())
    for obstacle, groups in cases[:_MOST_CASES]:
        print_line(console, f"{some(groups)}: {obstacle}", depth=3, style="dim")
    hidden = sum(len(groups) for _, groups in cases[_MOST_CASES:])
    _print_rest(console, hidden, "other group", depth=3)


def _removal(nodes: Iterable[NodeVerdict], now: float) -> str:
    moments = [node.removal_at for node in nodes if node.removal_at is not None]
    if not moments or (seconds := round(min(moments) - now)) <= 0:
        return ""
    return f", next removal in {format_duration(seconds)} at the earliest"


def _group_row(group: GroupSummary) -> tuple[str, ...]:
    price = "-" if group.usd_per_node_hour is None else dollars(group.usd_per_node_hour)
    return (
        group_title(group.group, group.display_name),
        f"{group.current}" + (f" -> {group.planned}" if group.planned != group.current else ""),
        f"{group.minimum}:{group.maximum}",
        str(group.ready_nodes),
        str(group.upcoming_nodes),
        group.instance_type or "-",
        describe_zones(group.zones) or "-",
        f"{price} (estimate)" if group.price_source == "estimate" else price,
    )


def describe_zones(names: Sequence[str]) -> str:
    """Lists zones briefly, as in us-east-1a,b,c."""
    if len({name[:-1] for name in names}) == 1:
        return ",".join([names[0], *(name[-1:] for name in names[1:])])
    return ", ".join(names)


def _print_rest(console: Console, count: int, noun: str, *, depth: int) -> None:
    if count:
        print_line(console, f"and {count_of(count, noun)} ({_REST})", depth=depth, style="dim")

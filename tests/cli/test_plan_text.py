import io

import pytest
from msgspec.structs import replace
from rich.console import Console

from nodetide.cli.plan.text import describe_cost, print_plan
from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.nodes import NodeChange
from nodetide.model.plan import (
    Cost,
    Evict,
    Eviction,
    GroupSummary,
    Grow,
    MarkNode,
    NodeVerdict,
    Plan,
    PodVerdict,
    Terminate,
)
from nodetide.model.reasons import Reason
from nodetide.model.state import State

EMPTY = Plan(1000, (), (), (), (), Cost(0, 0, False), (), None, State())
GROUP = GroupSummary(
    "web", 0, 9, 1, 3, 1, 0, "m5.large", ("us-east-1a",), "learned", 0.096, "list", None
)


def lines(mode=ACTIVE, width=200, **parts):
    console = Console(file=io.StringIO(), width=width)
    print_plan(console, replace(EMPTY, **parts), mode)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_a_plan_with_nothing_to_do_says_so():
    assert lines()[:2] == ["Actions", "none"]


def test_standby_comes_first():
    assert lines(Mode("standby", "someone else holds the Lease"))[0].endswith(
        ": someone else holds the Lease"
    )


def test_each_action_has_its_reason_and_alike_ones_share_a_line():
    pod = Eviction("default", "web-1", "uid", 30)
    actions = (
        Terminate("a", "web", "i-1", NodeChange(), "it is empty"),
        Grow("web", 1, 3, "5 pods wait"),
        Terminate("b", "web", "i-2", NodeChange(), "it is empty"),
        Evict("c", (pod, pod), NodeChange(), "evicting 2 pods"),
        MarkNode("d", "start-drain", NodeChange(), "it is unneeded"),
    )

    assert lines(actions=actions)[1:5] == [
        "scale up web from 1 to 3: 5 pods wait",
        "terminate a, b: it is empty",
        "drain c: evicting 2 pods",
        "start draining d: it is unneeded",
    ]


def test_pods_with_one_reason_share_a_line_with_what_rules_out_each_group():
    groups = {"a": "too small", "gpu": "tainted", "b": "too small"}
    pods = tuple(PodVerdict(f"ns/p{n}", Reason("no-fit", "none fits"), groups) for n in range(40))

    assert lines(pods=pods)[3:8] == [
        "Pending pods (40)",
        "no-fit: 40 pods",
        "ns/p0, ns/p1 and 38 more: none fits",
        "a, b: too small",
        "gpu: tainted",
    ]


def test_a_node_appears_under_each_reason_with_the_time_left():
    nodes = (
        NodeVerdict("a", "web", 0.1, (Reason("disk", "local data"), Reason("budget", "none left"))),
        NodeVerdict("b", "web", 0.0, (Reason("unneeded", "empty"),), removal_at=1090),
    )

    shown = lines(nodes=nodes)

    assert {"a: local data", "a: none left"} <= set(shown)
    assert "unneeded: 1 node, next removal in 1m30s at the earliest" in shown


def test_a_large_cluster_fits_on_a_page_and_what_is_left_out_is_counted():
    many = range(5000)

    shown = lines(
        actions=tuple(Terminate(f"n{n}", "web", "i", NodeChange(), f"idle {n}s") for n in many),
        pods=tuple(PodVerdict(f"p{n}", Reason("no-fit", f"needs {n}"), {}) for n in many),
        nodes=tuple(NodeVerdict(f"n{n}", "web", 1, (Reason("busy", f"{n} pods"),)) for n in many),
        warnings=tuple(f"warning {n}" for n in many),
    )

    assert len(shown) < 60
    assert [line.partition(" (")[0] for line in shown if "-o json" in line] == [
        "terminate 4995 other nodes",
        "and 4995 other pods",
        "and 4995 other nodes",
        "and 4980 other warnings",
    ]


def test_groups_show_their_growth_their_holds_and_which_prices_are_estimates():
    held = replace(GROUP, group="gpu", planned=1, price_source="estimate", hold="backed off")

    shown = lines(groups=(GROUP, held))

    assert "web 1 -> 3 0:9 1 0 m5.large us-east-1a $0.096" in shown
    assert "gpu 1 0:9 1 0 m5.large us-east-1a $0.096 (estimate)" in shown
    assert "gpu cannot scale up: backed off" in shown


@pytest.mark.parametrize(
    ("cost", "text"),
    [
        (Cost(0.192, 0.192, False), "$0.192 an hour"),
        (Cost(1, 12, False), "$1.000 an hour now, $12.00 after these actions (+$8,030 a month)"),
        (Cost(2, 1, False), "$2.000 an hour now, $1.000 after these actions (-$730 a month)"),
        (Cost(1, 1, True), "$1.000 an hour; an estimate, as some prices are unknown"),
    ],
)
def test_cost_shows_its_change_and_admits_an_estimate(cost, text):
    assert describe_cost(cost) == text


def test_text_from_the_cluster_is_never_markup_or_a_terminal_command():
    shown = lines(groups=(replace(GROUP, group="[/bold]:smile:"),), warnings=("[red]a\x1b[2J\nb",))

    assert any(line.startswith("[/bold]:smile: ") for line in shown)
    assert shown[-1] == r"[red]a\x1b[2J b"


@pytest.mark.parametrize(
    ("zones", "text"),
    [
        (("us-east-1a", "us-east-1c"), "us-east-1a,c"),
        (("us-east-1a", "us-east-1-bos-1a"), "us-east-1a, us-east-1-bos-1a"),
    ],
)
def test_zones_are_shortened_only_when_they_share_a_region(zones, text):
    assert f"web 1 -> 3 0:9 1 0 m5.large {text} $0.096" in lines(
        groups=(replace(GROUP, zones=zones),)
    )


def test_a_narrow_terminal_never_splits_a_name():
    name = "ip-10-0-1-10.eu-central-1.compute.internal"

    assert name in lines(width=30, warnings=(f"the node {name} is odd",))

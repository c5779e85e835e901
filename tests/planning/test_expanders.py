import pytest

from nodetide.model.groups import Price
from nodetide.planning import parse_priorities, priority_of
from tests.planning.builders import GPU, Scenario, grown, machine, pod_codes, shape

BALANCE = "--balance-similar-node-groups"


def market(expander, priorities=None):
    """Each expander has its own favourite for twelve pods of one core and one GiB."""
    scenario = Scenario(f"--expander={expander}")
    scenario.group("cheap", machine(2, 16, 0.1))
    scenario.group("snug", machine(4, 4, 1.0))
    scenario.group("huge", machine(32, 128, 5.0))
    scenario.world_fields["priorities"] = priorities
    scenario.pending(12)
    return scenario


@pytest.mark.parametrize(
    ("expander", "priorities", "added"),
    [
        ("price", None, {"cheap": 6}),
        ("least-waste", None, {"snug": 3}),
        ("least-nodes", None, {"huge": 1}),
        ("priority", "10: ['.*']\n20: [nu]", {"snug": 3}),
        ("priority,least-nodes", "10: [cheap, snug]", {"snug": 3}),
        ("priority,price", "10: [huge, snug]", {"snug": 3}),
        ("most-pods,least-nodes", None, {"huge": 1}),
        ("least-nodes,priority", "10: [snug]", {"huge": 1}),
        ("priority,least-nodes", "10: [no-such-group]", {"huge": 1}),
    ],
)
def test_each_expander_breaks_the_ties_of_the_one_before(expander, priorities, added):
    assert grown(market(expander, priorities).plan()) == added


def test_most_pods_prefers_the_group_that_serves_every_shape():
    scenario = Scenario("--expander=most-pods")
    scenario.group("small", machine(2, 8, 0.1))
    scenario.group("large", machine(8, 32, 9.0))
    scenario.pending(1, shape(6))
    scenario.pending(2)
    assert grown(scenario.plan()) == {"large": 1}


def test_random_varies_with_the_time_alone():
    scenario, picked = market("random"), set()
    for _ in range(20):
        scenario.now += 1
        assert scenario.plan() == scenario.plan()
        picked |= grown(scenario.plan()).keys()
    assert picked == {"cheap", "snug", "huge"}


@pytest.mark.parametrize("text", [None, "[", "- a", "high: [a]", "1: a", "1: ['(']"])
def test_malformed_priorities_are_reported_and_stop_nothing(text):
    plan = market("priority,least-nodes", text).plan()
    assert grown(plan) == {"huge": 1}
    assert "cluster-autoscaler-priority-expander is skipped" in plan.warnings[0]


def test_patterns_have_gos_syntax_and_never_backtrack():
    table = parse_priorities(r"{1: ['(.*)*x'], 2: ['^\pL+-[[:digit:]]\z']}")
    assert [priority_of(name, table) for name in ("a" * 200, "web-1")] == [None, 2]


def test_what_a_full_favourite_leaves_goes_to_the_next_in_the_same_pass():
    scenario = market("priority", "20: [snug]\n10: [cheap]")
    scenario.resize("snug", maximum=2)
    assert grown(scenario.plan()) == {"snug": 2, "cheap": 2}


@pytest.mark.parametrize(
    ("pods", "added"),
    [(1, {"small": 1}), (6, {"large": 1}), (10, {"large": 1, "small": 1}), (16, {"large": 2})],
)
def test_the_cheapest_mix_puts_the_remainder_on_a_smaller_node(pods, added):
    scenario = Scenario()
    scenario.group("small", machine(2, 8, 1.0))
    scenario.group("large", machine(8, 32, 2.5))
    scenario.pending(pods)
    assert grown(scenario.plan()) == added


def test_opposite_shapes_share_a_node_that_is_cheapest_for_neither():
    scenario = Scenario()
    scenario.group("compute", machine(4, 4, 0.7))
    scenario.group("memory", machine(2, 16, 0.7))
    scenario.group("general", machine(4, 16, 1.0))
    scenario.pending(1, shape(3, 1))
    scenario.pending(1, shape(1, 14))
    assert grown(scenario.plan()) == {"general": 1}


def test_plain_pods_fill_a_gpu_node_but_never_add_one():
    scenario = Scenario()
    scenario.group("plain")
    scenario.group("gpu", machine(4, 16, 5.0, extra={GPU: 1}))
    scenario.pending(1, shape(extra={GPU: 1}), created_at=scenario.now - 9)
    scenario.pending(7)
    plan = scenario.plan()
    assert (grown(plan), pod_codes(plan)) == ({"gpu": 1, "plain": 1}, {"scale-up"})


def test_a_price_list_comes_before_a_quote_and_a_quote_before_an_estimate():
    scenario = Scenario()
    scenario.group("one", machine(4, 16, 1.0))
    scenario.group("two", machine(4, 17, 2.0))
    scenario.pending()
    assert (grown(scenario.plan()), scenario.plan().cost.estimated) == ({"one": 1}, True)
    scenario.world_fields["quotes"] = {"c4m17/on-demand": Price(0.5, "list")}
    assert (grown(scenario.plan()), scenario.plan().cost.estimated) == ({"two": 1}, False)
    scenario.world_fields["price_list"] = {"c4m17/on-demand": 3.0}
    assert grown(scenario.plan()) == {"one": 1}


def zonal(flags, label="topology.k8s.aws/zone-id"):
    scenario = Scenario(flags)
    for zone in "abc":
        scenario.group(zone, machine(labels={label: f"id-{zone}"}), zones=zone)
    return scenario


@pytest.mark.parametrize(
    ("flags", "label", "groups"),
    [
        ("", "topology.k8s.aws/zone-id", 1),
        (BALANCE, "topology.k8s.aws/zone-id", 3),
        (BALANCE, "eks.amazonaws.com/nodegroup", 3),
        (BALANCE, "team", 1),
        (f"{BALANCE} --balancing-ignore-label=team", "team", 3),
    ],
)
def test_only_similar_groups_share_a_scale_up(flags, label, groups):
    scenario = zonal(flags, label)
    scenario.pending(6, shape(4))
    assert list(grown(scenario.plan()).values()) == [6 // groups] * groups


def test_balancing_fills_the_smallest_groups_first_and_empty_ones_take_part():
    scenario = zonal(BALANCE)
    for name in ("one", "two"):
        scenario.node(name, "a")
        scenario.running(name, shape(4))
    scenario.pending(7, shape(4))
    assert grown(scenario.plan()) == {"a": 1, "b": 3, "c": 3}


def test_a_balancing_label_makes_unlike_groups_partners():
    scenario = Scenario(f"{BALANCE} --balancing-label=pool")
    scenario.group("one", machine(4, 16, labels={"pool": "x"}))
    scenario.group("two", machine(4, 32, labels={"pool": "x"}), zones="b")
    scenario.pending(4, shape(4))
    assert grown(scenario.plan()) == {"one": 2, "two": 2}

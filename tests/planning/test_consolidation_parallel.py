import pytest

from nodetide.model.pods import Owner
from tests.planning.builders import budget, evicted, grown, marked, shape
from tests.planning.scenarios import (
    CONSOLIDATE,
    cluster,
    fill,
    labelled,
    node_reasons,
    only_replica,
    until,
)

FREELY = f"{CONSOLIDATE} --replace-max-disruption=100"


def full_nodes(flags="", nodes=4):
    return fill(cluster(f"{FREELY} {flags}", old=(4, 1.0), new=(4, 0.3)), "old", nodes, pods=4)


def two_pools(flags=""):
    """Each pool's pods can run only on its own costly node, or on its own cheap group."""
    groups = {"costly_a": (4, 1.0), "a": (4, 0.3), "costly_b": (4, 1.0), "b": (4, 0.4)}
    scenario = labelled(
        cluster(f"{FREELY} {flags}", **groups), "pool", costly_a="a", a="a", costly_b="b", b="b"
    )
    for pool in "ab":
        scenario.controllers[pool] = 4
        pods = shape(app=pool, node_selector={"pool": pool})
        fill(scenario, f"costly_{pool}", 1, 4, pods, owner=Owner("ReplicaSet", pool, pool))
    return scenario


def drains(plan):
    return marked(plan, "start-drain")


def test_each_consolidation_says_what_it_saves():
    plan = two_pools().plan()

    assert "1 node of a, saving at least $0.700 an hour" in node_reasons(plan, "costly_a0")
    assert "1 node of b, saving at least $0.600 an hour" in node_reasons(plan, "costly_b0")


@pytest.mark.parametrize(
    ("flags", "added", "at_once"),
    [
        ("", 10, 1),
        ("--max-drain-parallelism=3", 10, 3),
        ("--max-drain-parallelism=12 --max-scale-down-parallelism=12", 12, 12),
        ("--max-drain-parallelism=12 --disruption-budget=nodes=2", 2, 2),
        ("--max-drain-parallelism=12 --replace-max-disruption=20", 3, 3),
    ],
)
def test_consolidations_run_side_by_side_within_every_limit(flags, added, at_once):
    scenario = full_nodes(f"{flags} --scale-down-unneeded-time=1m", nodes=15)

    assert grown(until(scenario, grown)) == {"new": added}
    assert len(drains(until(scenario, drains))) == at_once


def test_consolidations_share_a_pod_disruption_budget():
    scenario = full_nodes("--max-drain-parallelism=4")
    scenario.budgets = [budget(8)]

    assert len(drains(until(scenario, drains))) == 2


@pytest.mark.parametrize("late", "ab")
def test_a_consolidation_whose_nodes_do_not_come_holds_up_no_other(late):
    scenario, (other,) = two_pools(), set("ab") - {late}
    scenario.short.add(late)
    ordered_at = until(scenario, grown).at
    plan = until(scenario, drains)

    assert (drains(plan), plan.at) == ([f"costly_{other}0"], ordered_at + 60)
    until(scenario, lambda plan: "is cancelled" in "".join(plan.warnings))
    assert list(scenario.state.replacements.group_back_offs) == [late]


def test_a_closed_budget_holds_up_only_its_own_consolidation():
    scenario = two_pools()
    until(scenario, grown)
    scenario.budgets = [budget(0, "a")]

    assert drains(scenario.advance()) == ["costly_b0"]


def test_no_consolidation_takes_the_new_node_of_one_that_has_ended_for_its_own():
    scenario = full_nodes(nodes=2)
    until(scenario, grown)
    scenario.short.add("new")
    scenario.node("first", "new", age=0)
    plans = [scenario.advance() for _ in range(8)]
    assert (scenario.sizes(), scenario.evictions) == ({"old": 1, "new": 2}, 4)
    assert not any(plan.warnings for plan in plans)

    scenario.short.clear()
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"new": 2}, 8)
    assert scenario.state.replacements.records == []


def test_two_consolidations_do_not_count_on_the_same_free_capacity():
    scenario = fill(cluster(f"{FREELY} --max-drain-parallelism=5", main=(4, 1.0)), "main", nodes=5)

    assert [each.new_nodes for each in scenario.plan().state.replacements.records] == [{}]


def test_a_consolidation_waits_if_its_pods_would_take_the_capacity_of_an_earlier_one():
    scenario = cluster(FREELY, costly=(8, 4.0), wide=(8, 1.0), costly_b=(4, 2.0), b=(4, 0.3))
    fill(scenario, "costly", pods=1, pod_shape=shape(8, app="large"))
    fill(scenario, "costly_b", pods=4)
    assert grown(until(scenario, grown)) == {"wide": 1, "b": 1}
    scenario.budgets = [budget(0, "large")]

    assert "it waits for an earlier consolidation" in node_reasons(scenario.advance(), "costly_b0")
    scenario.budgets = []
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"wide": 1, "b": 1}, 5)


def test_consolidations_that_fail_together_back_their_group_off_once():
    scenario = full_nodes()
    scenario.short.add("new")
    until(scenario, lambda plan: "is cancelled" in "".join(plan.warnings))

    assert scenario.state.replacements.group_back_offs["new"].seconds == 1800


def test_a_last_ready_replica_keeps_only_its_own_node():
    scenario = two_pools()
    scenario.controllers["failing"], owner = 2, Owner("ReplicaSet", "failing", "failing")
    scenario.edit_pod(min(scenario.pods), owner=owner)
    scenario.node("foreign", None)
    scenario.running("foreign", shape(4), owner=owner, ready=False)
    scenario.settle()

    assert scenario.sizes() == {"costly_a": 1, "b": 1}
    assert "is the last ready replica" in node_reasons(scenario.plan(), "costly_a0")


@pytest.mark.parametrize("seconds_to_stop", [0, 300])
def test_a_drain_waits_for_an_earlier_one_whose_capacity_its_pods_could_take(seconds_to_stop):
    kept = (8, 1.0, {"minimum": 1, "maximum": 1})
    flags = f"{FREELY} --max-drain-parallelism=2 --scale-down-utilization-threshold=0.1"
    scenario = fill(cluster(flags, old=(4, 2.0), new=(6, 3.0), kept=kept), "old", nodes=2, pods=0)
    fill(scenario, "kept", pods=1, pod_shape=shape(5.5))
    large = only_replica(scenario, "old0", 3.5, "StatefulSet")
    for cpu in (2, 1.9):
        only_replica(scenario, "old1", cpu)
    assert drains(until(scenario, drains)) == ["old0", "old1"]

    assert list(evicted(scenario.step(10))) == [large]
    scenario.edit_pod(large, deleted_at=scenario.now + seconds_to_stop)
    for _ in range(seconds_to_stop // 60):
        assert f"it waits for default/{large} to move" in node_reasons(scenario.step(60), "old1")
    pod = scenario.pods.pop(large)
    scenario.pending(1, pod.shape, created_at=scenario.now, owner=pod.owner)
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"kept": 1, "new": 1}, 2)


def test_drains_whose_pods_go_to_different_nodes_evict_together():
    assert len(evicted(until(two_pools("--max-drain-parallelism=2"), evicted))) == 6

import pytest

from nodetide.model.pods import Owner
from tests.planning.builders import budget, evicted, grown, marked, shape
from tests.planning.scenes import (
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
    scene = labelled(
        cluster(f"{FREELY} {flags}", **groups), "pool", costly_a="a", a="a", costly_b="b", b="b"
    )
    for pool in "ab":
        scene.controllers[pool] = 4
        pods = shape(app=pool, node_selector={"pool": pool})
        fill(scene, f"costly_{pool}", 1, 4, pods, owner=Owner("ReplicaSet", pool, pool))
    return scene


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
    scene = full_nodes(f"{flags} --scale-down-unneeded-time=1m", nodes=15)

    assert grown(until(scene, grown)) == {"new": added}
    assert len(drains(until(scene, drains))) == at_once


def test_consolidations_share_a_pod_disruption_budget():
    scene = full_nodes("--max-drain-parallelism=4")
    scene.budgets = [budget(8)]

    assert len(drains(until(scene, drains))) == 2


@pytest.mark.parametrize("late", "ab")
def test_a_consolidation_whose_nodes_do_not_come_holds_up_no_other(late):
    scene, (other,) = two_pools(), set("ab") - {late}
    scene.short.add(late)
    ordered_at = until(scene, grown).at
    plan = until(scene, drains)

    assert (drains(plan), plan.at) == ([f"costly_{other}0"], ordered_at + 60)
    until(scene, lambda plan: "is cancelled" in "".join(plan.warnings))
    assert list(scene.state.trading.resting_groups) == [late]


def test_a_closed_budget_holds_up_only_its_own_consolidation():
    scene = two_pools()
    until(scene, grown)
    scene.budgets = [budget(0, "a")]

    assert drains(scene.tick()) == ["costly_b0"]


def test_no_consolidation_takes_the_new_node_of_one_that_has_ended_for_its_own():
    scene = full_nodes(nodes=2)
    until(scene, grown)
    scene.short.add("new")
    scene.node("first", "new", age=0)
    plans = [scene.tick() for _ in range(8)]
    assert (scene.sizes(), scene.evictions) == ({"old": 1, "new": 2}, 4)
    assert not any(plan.warnings for plan in plans)

    scene.short.clear()
    scene.settle()
    assert (scene.sizes(), scene.evictions) == ({"new": 2}, 8)
    assert scene.state.trading.records == []


def test_two_consolidations_do_not_count_on_the_same_free_capacity():
    scene = fill(cluster(f"{FREELY} --max-drain-parallelism=5", main=(4, 1.0)), "main", nodes=5)

    assert [each.bought for each in scene.plan().state.trading.records] == [{}]


def test_a_consolidation_waits_if_its_pods_would_take_the_capacity_of_an_earlier_one():
    scene = cluster(FREELY, costly=(8, 4.0), wide=(8, 1.0), costly_b=(4, 2.0), b=(4, 0.3))
    fill(scene, "costly", pods=1, pod_shape=shape(8, app="large"))
    fill(scene, "costly_b", pods=4)
    assert grown(until(scene, grown)) == {"wide": 1, "b": 1}
    scene.budgets = [budget(0, "large")]

    assert "it waits for an earlier consolidation" in node_reasons(scene.tick(), "costly_b0")
    scene.budgets = []
    scene.settle()
    assert (scene.sizes(), scene.evictions) == ({"wide": 1, "b": 1}, 5)


def test_consolidations_that_fail_together_back_their_group_off_once():
    scene = full_nodes()
    scene.short.add("new")
    until(scene, lambda plan: "is cancelled" in "".join(plan.warnings))

    assert scene.state.trading.resting_groups["new"].seconds == 1800


def test_a_last_ready_replica_keeps_only_its_own_node():
    scene = two_pools()
    scene.controllers["failing"], owner = 2, Owner("ReplicaSet", "failing", "failing")
    scene.edit_pod(min(scene.pods), owner=owner)
    scene.node("foreign", None)
    scene.running("foreign", shape(4), owner=owner, ready=False)
    scene.settle()

    assert scene.sizes() == {"costly_a": 1, "b": 1}
    assert "is the last ready replica" in node_reasons(scene.plan(), "costly_a0")


@pytest.mark.parametrize("seconds_to_stop", [0, 300])
def test_a_drain_waits_for_an_earlier_one_whose_capacity_its_pods_could_take(seconds_to_stop):
    kept = (8, 1.0, {"minimum": 1, "maximum": 1})
    flags = f"{FREELY} --max-drain-parallelism=2 --scale-down-utilization-threshold=0.1"
    scene = fill(cluster(flags, old=(4, 2.0), new=(6, 3.0), kept=kept), "old", nodes=2, pods=0)
    fill(scene, "kept", pods=1, pod_shape=shape(5.5))
    large = only_replica(scene, "old0", 3.5, "StatefulSet")
    for cpu in (2, 1.9):
        only_replica(scene, "old1", cpu)
    assert drains(until(scene, drains)) == ["old0", "old1"]

    assert list(evicted(scene.step(10))) == [large]
    scene.edit_pod(large, deleted_at=scene.now + seconds_to_stop)
    for _ in range(seconds_to_stop // 60):
        assert f"it waits for default/{large} to move" in node_reasons(scene.step(60), "old1")
    pod = scene.pods.pop(large)
    scene.waiting(1, pod.shape, created_at=scene.now, owner=pod.owner)
    scene.settle()
    assert (scene.sizes(), scene.evictions) == ({"kept": 1, "new": 1}, 2)


def test_drains_whose_pods_go_to_different_nodes_evict_together():
    assert len(evicted(until(two_pools("--max-drain-parallelism=2"), evicted))) == 6

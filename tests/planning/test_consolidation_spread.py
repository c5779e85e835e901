"""Consolidation of pods that prefer to run apart, as Helm charts ask for it."""

import pytest
from msgspec.structs import replace

from nodetide.model.keys import HOSTNAME, ZONE
from nodetide.model.pods import Owner, SeparationPreferences
from tests.planning.builders import grown, marked, shape, spread, term
from tests.planning.scenes import CONSOLIDATE, cluster, fill, node_reasons, until

FREELY = (
    f"{CONSOLIDATE} --replace-max-disruption=100 --scale-down-utilization-threshold=0.01 "
    "--scale-down-unneeded-time=0s --scale-down-delay-after-add=0s --replace-min-node-age=0s"
)
BITNAMI = SeparationPreferences(((1, *term()),))
BY_ZONE = SeparationPreferences(((100, *term(key=ZONE)),))
OVER_NODES, OVER_ZONES = (
    SeparationPreferences(spread=spread(key=HOSTNAME)),
    SeparationPreferences(spread=spread()),
)
OVER_BOTH = SeparationPreferences(spread=spread() + spread(key=HOSTNAME))


def crowding(scene, key=HOSTNAME):
    counts = scene.crowding(key, lambda pod: pod.shape.labels["app"] == "web")
    return sorted(counts.values())


def other_pods(scene, node, pod_shape, number=1):
    scene.controllers["other"] = number
    scene.running(node, pod_shape, number, owner=Owner("ReplicaSet", "other", "other"))


@pytest.mark.parametrize(
    ("apart", "memory"), [(BY_ZONE, 40), (OVER_ZONES, 40), (OVER_ZONES, 1), (OVER_BOTH, 1)]
)
@pytest.mark.parametrize(("price", "left"), [(0.7, "cheap_b"), (1.0, "b")])
def test_each_replica_stays_in_its_zone_though_another_is_cheaper(apart, memory, price, left):
    b = {"zones": "b"}
    scene = cluster(FREELY, a=(16, 1.0), b=(16, 1.0, b), cheap_a=(12, 0.6), cheap_b=(12, price, b))
    for zone in "ab":
        fill(scene, zone, pods=1, pod_shape=shape(1, memory, apart=apart))
    scene.settle()

    assert (scene.sizes(), crowding(scene, ZONE)) == ({"cheap_a": 1, left: 1}, [1, 1])


@pytest.mark.parametrize(
    ("apart", "after"),
    [
        (SeparationPreferences(), [3]),
        (BITNAMI, [1, 1, 1]),
        (OVER_NODES, [1, 1, 1]),
        (SeparationPreferences(spread=(replace(*spread(key=HOSTNAME), max_skew=3),)), [3]),
    ],
)
def test_replicas_are_joined_on_one_node_only_as_far_as_they_allow(apart, after):
    scene = cluster(FREELY, old=(4, 4.0), new=(16, 1.0))
    fill(scene, "old", 3, 1, shape(3, apart=apart)).settle()

    assert (list(scene.sizes()), crowding(scene)) == (["new"], after)


@pytest.mark.parametrize("apart", [BITNAMI, OVER_NODES, OVER_BOTH])
def test_more_replicas_than_nodes_move_to_cheaper_nodes_and_no_closer(apart):
    scene = cluster(FREELY, large=(16, 4.0), small=(4, 1.0))
    fill(scene, "large", 3, 3, shape(0.8, apart=apart)).settle()

    assert (list(scene.sizes()), scene.evictions) == (["small"], 9)
    assert max(crowding(scene)) <= 3


@pytest.mark.parametrize("apart", [BITNAMI, OVER_NODES])
def test_a_node_is_removed_with_no_new_one_if_its_replica_finds_a_node_without_another(apart):
    scene = fill(cluster(FREELY, main=(4, 1.0)), "main", 2, 1, shape(1, apart=apart))
    scene.node("third", "main")
    other_pods(scene, "third", shape(2.5, app="other"))
    scene.settle()

    assert (scene.sizes(), crowding(scene)) == ({"main": 2}, [1, 1])


def test_a_pod_is_not_moved_next_to_the_pods_of_another_app_that_it_avoids():
    scene = cluster(FREELY, main=(4, 1.0), db=(4, 1.0, {"minimum": 1}))
    fill(scene, "main", 1, 1, shape(1, apart=SeparationPreferences(((1, *term("db")),))))
    scene.node("db0", "db")
    other_pods(scene, "db0", shape(1, app="db"))
    scene.settle()

    assert scene.evictions == 0
    assert "preference to run apart as well as now" in node_reasons(scene.plan(), "main0")


def with_capacity_beside_a_replica(apart):
    scene = cluster(
        FREELY, old=(4, 4.0), new=(4, 1.0), kept=(16, 1.0, {"minimum": 1, "maximum": 1})
    )
    for group in ("old", "kept"):
        fill(scene, group, 1, 1, shape(3, apart=apart))
    return scene


@pytest.mark.parametrize(
    ("apart", "consolidates"),
    [(BITNAMI, True), (replace(BITNAMI, has_other_preferences=True), False)],
)
def test_no_consolidation_counts_on_a_score_that_is_not_simulated(apart, consolidates):
    assert bool(with_capacity_beside_a_replica(apart).plan().state.trading.records) is consolidates


def test_a_stopping_pod_still_repels_its_replacement_from_its_zone():
    def plan(apart):
        scene = with_capacity_beside_a_replica(apart)
        labels = scene.nodes["kept0"].shape.labels | {ZONE: "b"}
        scene.edit_node("kept0", shape=replace(scene.nodes["kept0"].shape, labels=labels))
        return scene.plan()

    assert plan(OVER_ZONES).state.trading.records
    assert not plan(BY_ZONE).state.trading.records


@pytest.mark.parametrize("priority", [0, -100])
def test_nothing_is_evicted_once_the_new_node_has_filled_with_other_pods(priority):
    scene = with_capacity_beside_a_replica(BITNAMI)
    (drained,) = marked(until(scene, lambda plan: marked(plan, "start-drain")), "start-drain")
    (new,) = scene.nodes.keys() - {drained, "kept0"}
    other_pods(scene, new, shape(3, app="other", priority=priority))

    plan = scene.tick()

    assert marked(plan, "cancel-drain") == [drained]
    assert "prefers to run apart by kubernetes.io/hostname" in plan.actions[0].reason
    assert not grown(plan)


def test_the_preference_is_still_kept_once_other_pods_have_been_evicted():
    scene = cluster(FREELY, old=(8, 4.0), new=(8, 1.0), kept=(4, 1.0, {"minimum": 1, "maximum": 1}))
    for group in ("old", "kept"):
        fill(scene, group, 1, 1, shape(1, apart=BITNAMI))
    other_pods(scene, "old0", shape(6.5, app="other"))
    until(scene, lambda plan: scene.evictions)
    (new,) = scene.nodes.keys() - {"old0", "kept0"}
    other_pods(scene, new, shape(1, app="other"))

    assert marked(scene.tick(), "cancel-drain") == ["old0"]
    assert (scene.evictions, crowding(scene)) == (1, [1, 1])

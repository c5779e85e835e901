"""Consolidation of pods that prefer to run apart, as Helm charts ask for it."""

import pytest
from msgspec.structs import replace

from nodetide.model.keys import HOSTNAME, ZONE
from nodetide.model.pods import Owner, SeparationPreferences
from tests.planning.builders import grown, marked, shape, spread, term
from tests.planning.scenarios import CONSOLIDATE, cluster, fill, node_reasons, until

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


def crowding(scenario, key=HOSTNAME):
    counts = scenario.crowding(key, lambda pod: pod.shape.labels["app"] == "web")
    return sorted(counts.values())


def other_pods(scenario, node, pod_shape, number=1):
    scenario.controllers["other"] = number
    scenario.running(node, pod_shape, number, owner=Owner("ReplicaSet", "other", "other"))


@pytest.mark.parametrize(
    ("apart", "memory"), [(BY_ZONE, 40), (OVER_ZONES, 40), (OVER_ZONES, 1), (OVER_BOTH, 1)]
)
@pytest.mark.parametrize(("price", "left"), [(0.7, "cheap_b"), (1.0, "b")])
def test_each_replica_stays_in_its_zone_though_another_is_cheaper(apart, memory, price, left):
    b = {"zones": "b"}
    scenario = cluster(
        FREELY, a=(16, 1.0), b=(16, 1.0, b), cheap_a=(12, 0.6), cheap_b=(12, price, b)
    )
    for zone in "ab":
        fill(scenario, zone, pods=1, pod_shape=shape(1, memory, apart=apart))
    scenario.settle()

    assert (scenario.sizes(), crowding(scenario, ZONE)) == ({"cheap_a": 1, left: 1}, [1, 1])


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
    scenario = cluster(FREELY, old=(4, 4.0), new=(16, 1.0))
    fill(scenario, "old", 3, 1, shape(3, apart=apart)).settle()

    assert (list(scenario.sizes()), crowding(scenario)) == (["new"], after)


@pytest.mark.parametrize("apart", [BITNAMI, OVER_NODES, OVER_BOTH])
def test_more_replicas_than_nodes_move_to_cheaper_nodes_and_no_closer(apart):
    scenario = cluster(FREELY, large=(16, 4.0), small=(4, 1.0))
    fill(scenario, "large", 3, 3, shape(0.8, apart=apart)).settle()

    assert (list(scenario.sizes()), scenario.evictions) == (["small"], 9)
    assert max(crowding(scenario)) <= 3


@pytest.mark.parametrize("apart", [BITNAMI, OVER_NODES])
def test_a_node_is_removed_with_no_new_one_if_its_replica_finds_a_node_without_another(apart):
    scenario = fill(cluster(FREELY, main=(4, 1.0)), "main", 2, 1, shape(1, apart=apart))
    scenario.node("third", "main")
    other_pods(scenario, "third", shape(2.5, app="other"))
    scenario.settle()

    assert (scenario.sizes(), crowding(scenario)) == ({"main": 2}, [1, 1])


def test_a_pod_is_not_moved_next_to_the_pods_of_another_app_that_it_avoids():
    scenario = cluster(FREELY, main=(4, 1.0), db=(4, 1.0, {"minimum": 1}))
    fill(scenario, "main", 1, 1, shape(1, apart=SeparationPreferences(((1, *term("db")),))))
    scenario.node("db0", "db")
    other_pods(scenario, "db0", shape(1, app="db"))
    scenario.settle()

    assert scenario.evictions == 0
    assert "preference to run apart as well as now" in node_reasons(scenario.plan(), "main0")


def with_capacity_beside_a_replica(apart):
    scenario = cluster(
        FREELY, old=(4, 4.0), new=(4, 1.0), kept=(16, 1.0, {"minimum": 1, "maximum": 1})
    )
    for group in ("old", "kept"):
        fill(scenario, group, 1, 1, shape(3, apart=apart))
    return scenario


@pytest.mark.parametrize(
    ("apart", "consolidates"),
    [(BITNAMI, True), (replace(BITNAMI, has_other_preferences=True), False)],
)
def test_no_consolidation_counts_on_a_score_that_is_not_simulated(apart, consolidates):
    assert (
        bool(with_capacity_beside_a_replica(apart).plan().state.replacements.records)
        is consolidates
    )


def test_a_stopping_pod_still_repels_its_replacement_from_its_zone():
    def plan(apart):
        scenario = with_capacity_beside_a_replica(apart)
        labels = scenario.nodes["kept0"].shape.labels | {ZONE: "b"}
        scenario.edit_node("kept0", shape=replace(scenario.nodes["kept0"].shape, labels=labels))
        return scenario.plan()

    assert plan(OVER_ZONES).state.replacements.records
    assert not plan(BY_ZONE).state.replacements.records


@pytest.mark.parametrize("priority", [0, -100])
def test_nothing_is_evicted_once_the_new_node_has_filled_with_other_pods(priority):
    scenario = with_capacity_beside_a_replica(BITNAMI)
    (drained,) = marked(until(scenario, lambda plan: marked(plan, "start-drain")), "start-drain")
    (new,) = scenario.nodes.keys() - {drained, "kept0"}
    other_pods(scenario, new, shape(3, app="other", priority=priority))

    plan = scenario.advance()

    assert marked(plan, "cancel-drain") == [drained]
    assert "prefers to run apart by kubernetes.io/hostname" in plan.actions[0].reason
    assert not grown(plan)


def test_the_preference_is_still_kept_once_other_pods_have_been_evicted():
    scenario = cluster(
        FREELY, old=(8, 4.0), new=(8, 1.0), kept=(4, 1.0, {"minimum": 1, "maximum": 1})
    )
    for group in ("old", "kept"):
        fill(scenario, group, 1, 1, shape(1, apart=BITNAMI))
    other_pods(scenario, "old0", shape(6.5, app="other"))
    until(scenario, lambda plan: scenario.evictions)
    (new,) = scenario.nodes.keys() - {"old0", "kept0"}
    other_pods(scenario, new, shape(1, app="other"))

    assert marked(scenario.advance(), "cancel-drain") == ["old0"]
    assert (scenario.evictions, crowding(scenario)) == (1, [1, 1])

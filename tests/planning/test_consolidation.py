from itertools import pairwise
from random import Random

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.plan import Grow
from nodetide.model.pods import Owner
from nodetide.model.selectors import NodeTerm, Requirement
from nodetide.model.state import State
from nodetide.planning.decide import decide
from tests.planning.builders import (
    budget,
    evicted,
    grown,
    machine,
    marked,
    node_codes,
    shape,
    spread,
    term,
)
from tests.planning.scenarios import (
    CONSOLIDATE,
    cluster,
    fill,
    labelled,
    node_reasons,
    only_replica,
    oversized,
    until,
)

HOUR = 3600


def test_nothing_is_consolidated_unless_asked_for():
    scenario = oversized("")
    scenario.settle()

    assert scenario.sizes() == {"large": 1}
    assert node_codes(scenario.plan(), "large0") == ["no-place"]


def test_a_large_node_is_replaced_by_a_small_one_once_the_load_has_held_steady():
    scenario = oversized()
    first = scenario.advance()
    assert first.actions == ()
    assert "replaces it with 1 node of small, saving at least $3.000" in node_reasons(
        first, "large0"
    )
    assert first.nodes[0].removal_at == first.next_pass_at == first.at + 600

    assert until(scenario, grown).at == first.at + 600
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"small": 1}, 3)
    assert scenario.state.replacements.consolidation is None


def test_cheaper_sets_with_capacity_only_in_total_do_not_hide_the_one_that_holds_the_pods():
    odd = {f"odd{n}": (5, 1 + n / 100) for n in range(3)}
    scenario = fill(cluster(large=(16, 4.0), right=(9, 2.5), **odd), "large", pod_shape=shape(3))

    assert "with 1 node of right" in node_reasons(scenario.advance(), "large0")


@pytest.mark.parametrize(("timer", "wait"), [("20s", 20), ("10m", 300)])
def test_the_search_is_repeated_as_soon_as_a_short_timer_asks(timer, wait):
    scenario = oversized(f"{CONSOLIDATE} --scale-down-unneeded-time={timer}", pods=16)
    searched_at = scenario.advance().at
    for name in sorted(scenario.pods)[3:]:
        del scenario.pods[name]
    plans = (scenario.advance(10) for _ in range(40))

    assert (
        next(plan.at for plan in plans if plan.state.replacements.consolidation)
        == searched_at + wait
    )


def test_a_dip_in_load_that_passes_adds_no_node():
    scenario = oversized()
    for _ in range(9):
        scenario.advance()
    scenario.running("large0", number=11)
    scenario.settle()

    assert not any(plan.actions for plan in scenario.plans)


def test_several_nodes_are_replaced_by_one():
    scenario = cluster(
        f"{CONSOLIDATE} --replace-max-disruption=100", large=(8, 1.5), small=(4, 1.0)
    )
    fill(scenario, "small", nodes=3, pods=1, pod_shape=shape(2.5)).settle()

    assert (scenario.sizes(), scenario.evictions) == ({"large": 1}, 3)


@pytest.mark.parametrize("flags", ["", "--max-nodes-total=4"])
def test_a_busy_node_is_removed_with_no_new_one_if_the_others_have_capacity(flags):
    scenario = fill(cluster(f"{CONSOLIDATE} {flags}", main=(4, 1.0)), "main", nodes=4)
    scenario.settle()

    assert scenario.sizes() == {"main": 3}
    assert not any(map(grown, scenario.plans))


def with_competing_pods(kind="ReplicaSet"):
    """The small pod fits where the large one must go, and would score higher there."""
    scenario = cluster(costly=(8, 4.0), cheap=(4, 3.0), kept=(8, 1.0, {"minimum": 1, "maximum": 1}))
    fill(scenario, "kept", pods=1, pod_shape=shape(5.5, 22))
    scenario.node("costly0", "costly")
    large, small = (only_replica(scenario, "costly0", cpu, kind) for cpu in (3.5, 2))
    until(scenario, lambda plan: marked(plan, "start-drain"))
    return scenario, large, small


def test_a_pod_that_could_take_the_only_place_of_another_is_evicted_after_it():
    scenario, large, small = with_competing_pods()

    assert [list(evicted(scenario.advance())) for _ in range(2)] == [[large], [small]]
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"kept": 1, "cheap": 1}, 2)


def test_a_pod_is_not_evicted_once_an_earlier_one_has_taken_its_capacity():
    scenario, _, _ = with_competing_pods()
    scenario.advance()
    scenario.running("kept0", shape(2))

    assert marked(scenario.advance(), "cancel-drain") == ["costly0"]
    assert scenario.evictions == 1


def test_a_pod_waits_for_a_stopping_one_whose_replacement_needs_the_same_capacity():
    scenario, large, _ = with_competing_pods("StatefulSet")
    assert list(evicted(scenario.step(10))) == [large]
    scenario.edit_pod(large, deleted_at=scenario.now + 30)
    plan = scenario.step(10)

    assert not evicted(plan)
    assert f"it waits for default/{large} to stop" in node_reasons(plan, "costly0")


def test_a_pod_does_not_take_the_capacity_of_a_last_ready_replica_that_is_to_go_before_it():
    scenario = cluster(
        costly=(16, 4.0), cheap=(8, 3.0), kept=(8, 1.0, {"minimum": 1, "maximum": 1})
    )
    fill(scenario, "kept", pods=1, pod_shape=shape(5.5))
    scenario.controllers["large"] = 2
    fill(
        scenario,
        "costly",
        pods=2,
        pod_shape=shape(3.5),
        owner=Owner("ReplicaSet", "large", "large"),
    )
    only_replica(scenario, "costly0", 2)
    before = set(scenario.pods)
    until(scenario, evicted)
    (starting,) = scenario.pods.keys() - before
    scenario.edit_pod(starting, ready=False)

    assert "stays until another replica is Ready" in node_reasons(scenario.advance(), "costly0")
    scenario.edit_pod(starting, ready=True)
    scenario.settle()
    assert (scenario.sizes(), scenario.evictions) == ({"kept": 1, "cheap": 1}, 3)


def test_pods_with_spare_capacity_are_evicted_together():
    scenario = oversized(pods=1)
    only_replica(scenario, "large0", 0.5)

    assert len(evicted(until(scenario, evicted))) == 2


def test_nothing_is_drained_until_every_new_node_is_ready():
    scenario = fill(cluster(costly=(8, 4.0), cheap=(4, 0.5)), "costly", pods=7)
    assert grown(until(scenario, grown)) == {"cheap": 2}
    scenario.short.add("cheap")
    scenario.node("first", "cheap", age=0)
    scenario.node("second", "cheap", age=0, ready=False)

    plan = scenario.advance()
    assert node_codes(plan, "costly0") == ["traded"]
    assert node_codes(plan, "first") == ["replacement"]
    scenario.edit_node("second", ready=True)
    assert marked(scenario.advance(), "start-drain") == ["costly0"]


def test_a_short_group_is_tried_ever_more_rarely_and_used_once_it_delivers():
    scenario = cluster(
        steady=(4, 1.0), spot=(4, 0.3, {"capacity_type": "spot", "can_protect": True})
    )
    fill(scenario, "steady").short.add("spot")
    for _ in range(24 * 15):
        scenario.advance(240)

    tries = [plan.at for plan in scenario.plans if grown(plan)]
    gaps = [(later - at) / HOUR for at, later in pairwise(tries)]
    assert 4 <= len(tries) <= 9
    assert gaps[0] > 0.5
    assert 4 < gaps[-1] < 5
    assert scenario.evictions == 0
    assert any(
        "is cancelled: the cloud launched too few" in "".join(p.warnings) for p in scenario.plans
    )
    assert any(
        "spot cannot grow: it is backed off" in node_reasons(plan, "steady0")
        for plan in scenario.plans
    )

    scenario.short.clear()
    scenario.settle()
    assert scenario.sizes() == {"spot": 1}
    assert scenario.state.replacements.group_back_offs == {}


def test_a_new_node_that_is_too_small_evicts_nothing_and_is_removed():
    scenario = oversized()
    until(scenario, grown)
    scenario.node("runt", "small", real=machine(2, 8), age=0)
    assert "fits on no remaining node" in "".join(scenario.advance().warnings)
    for _ in range(20):
        scenario.advance()

    assert (scenario.sizes(), scenario.evictions) == ({"large": 1}, 0)


@pytest.mark.parametrize("minutes", [5, 11, 12, 13])
def test_a_lost_state_costs_only_time(minutes):
    scenario = oversized()
    for _ in range(minutes):
        scenario.advance()
    scenario.state = State()
    scenario.settle()

    assert (scenario.sizes(), scenario.evictions) == ({"small": 1}, 3)


def test_a_drain_that_an_operator_stops_ends_the_consolidation():
    scenario = oversized(f"{CONSOLIDATE} --scale-down-utilization-threshold=0.1")
    until(scenario, lambda plan: marked(plan, "start-drain"))
    scenario.edit_node("large0", taints=())
    for _ in range(25):
        scenario.advance()

    assert (scenario.sizes(), scenario.evictions) == ({"large": 1}, 0)
    assert "backed off for 30m" in node_reasons(scenario.plans[-1], "large0")


@pytest.mark.parametrize(
    ("price", "flags", "quoted", "consolidates"),
    [
        (0.85, "", True, True),
        (0.86, "", True, False),
        (0.95, "--replace-min-saving=5", True, True),
        (1.0, "--replace-min-saving=0", True, False),
        (0.7, "", False, False),
        (0.5, "", False, True),
    ],
)
def test_the_saving_must_be_enough_even_if_estimates_are_wrong(price, flags, quoted, consolidates):
    scenario = cluster(f"{CONSOLIDATE} {flags}", quoted=quoted, old=(4, 1.0), new=(4, price))
    fill(scenario, "old").settle()

    assert scenario.sizes() == {"new" if consolidates else "old": 1}


def test_a_group_of_several_types_is_priced_at_its_highest_price():
    scenario = fill(cluster(old=(4, 1.0)), "old")
    scenario.group("mixed", machine(4, 16, 0.2), machine(8, 32, 1.0))

    assert node_codes(scenario.plan(), "old0") == ["in-use", "no-trade"]


@pytest.mark.parametrize(
    ("flags", "pod", "cause"),
    [
        ("--replace-min-node-age=48h", {}, "younger than --replace-min-node-age"),
        ("--replace-max-disruption=0", {}, "--replace-max-disruption"),
        ("--max-nodes-total=1", {}, "--max-nodes-total"),
        ("--expander=priority", {}, "ConfigMap cannot be used"),
        ("--scale-down-enabled=false", {}, "--scale-down-enabled"),
        ("--schedule='start=0 0 1 1 *,end=0 0 1 12 *,zone=UTC,scale-down=off'", {}, "--schedule"),
        ("", {"owner": None}, "no controller"),
        ("", {"owner": Owner("Job", "owner", "owner")}, "must finish first"),
        ("", {"annotations": {keys.SAFE_TO_EVICT: "false"}}, "safe-to-evict=false"),
        ("", {"annotations": {keys.SAFE_TO_EVICT: "on-completion"}}, "must finish first"),
    ],
)
def test_the_plan_says_what_keeps_a_busy_node_from_being_consolidated(flags, pod, cause):
    scenario = fill(cluster(f"{CONSOLIDATE} {flags}", old=(4, 1.0), new=(4, 0.3)), "old", **pod)

    assert not scenario.run(900).state.replacements.consolidation
    assert cause in node_reasons(scenario.plan(), "old0")


def test_a_budget_that_closes_while_the_node_boots_holds_the_drain():
    scenario = oversized()
    until(scenario, grown)
    scenario.budgets = [budget(0)]
    assert node_codes(scenario.advance(), "large0") == ["traded", "budget"]

    scenario.budgets = [budget(1)]
    assert marked(scenario.advance(), "start-drain") == ["large0"]


def test_no_hour_moves_more_pods_than_the_cap_and_none_moves_twice():
    scenario = fill(cluster(old=(4, 1.0), new=(4, 0.3)), "old", nodes=20, pods=4)
    scenario.settle()

    starts = [plan.at for plan in scenario.plans for _ in marked(plan, "start-drain")]
    assert (scenario.sizes(), scenario.evictions) == ({"new": 20}, 80)
    assert max(sum(at <= each < at + HOUR for each in starts) for at in starts) == 4


@pytest.mark.parametrize(("best", "left"), [("old", "old"), ("new", "new"), (".*", "new")])
def test_no_pod_is_moved_into_a_group_of_lower_priority(best, left):
    scenario = fill(
        cluster(f"{CONSOLIDATE} --expander=priority", old=(4, 1.0), new=(4, 0.3)), "old"
    )
    scenario.world_fields["priorities"] = f"10: ['.*']\n20: ['{best}']"
    scenario.settle()

    assert scenario.sizes() == {left: 1}


def test_similar_groups_stay_balanced_though_one_zone_is_cheapest():
    spot = {"capacity_type": "spot"}
    scenario = cluster(
        f"{CONSOLIDATE} --balance-similar-node-groups --replace-max-disruption=100",
        old=(4, 1.0),
        a=(4, 0.2, spot),
        b=(4, 0.4, spot | {"zones": "b"}),
    )
    fill(scenario, "old", nodes=6, pods=4).settle()

    assert scenario.sizes() == {"a": 3, "b": 3}


def test_one_large_node_is_replaced_by_small_ones_across_similar_groups():
    spot = {name: (4, 0.3, {"capacity_type": "spot", "zones": name}) for name in "abc"}
    scenario = cluster(f"{CONSOLIDATE} --balance-similar-node-groups", old=(32, 8.0), **spot)
    fill(scenario, "old", pods=24).settle()

    assert scenario.sizes() == {"a": 2, "b": 2, "c": 2}


def test_a_group_keeps_its_minimum():
    scenario = cluster(old=(4, 1.0, {"minimum": 2}), new=(4, 0.3))
    fill(scenario, "old", nodes=3, pods=4).settle()

    assert scenario.sizes() == {"old": 2, "new": 1}


def test_pods_that_keep_apart_get_a_node_each():
    scenario = cluster(f"{CONSOLIDATE} --replace-max-disruption=100", old=(8, 2.0), new=(4, 0.5))
    fill(scenario, "old", nodes=3, pods=1, pod_shape=shape(anti_affinity=term()))

    assert grown(until(scenario, grown)) == {"new": 3}


def test_a_spread_pod_is_moved_within_its_zone():
    zone_b = {"zones": "b"}
    scenario = cluster(a=(8, 2.0), b=(4, 0.2, zone_b), small=(4, 0.5))
    for group in "ab":
        fill(scenario, group, pod_shape=shape(spread=spread()))

    assert scenario.plan().state.replacements.consolidation.new_nodes == {"small": 1}


@pytest.mark.parametrize("seed", range(3))
def test_any_cluster_settles_at_a_lower_bill_and_then_stays_as_it_is(seed):
    random = Random(seed)
    scenario = cluster(s=(4, 1.0), m=(8, 1.9), l=(16, 4.2), spot=(8, 1.0, {"maximum": 2}))
    for number in range(12):
        scenario.node(f"n{number}", random.choice("ml"))
        for _ in range(random.randint(2, 4)):
            scenario.running(f"n{number}", shape(random.uniform(0.2, 2), random.uniform(1, 8)))
    world = scenario.world()
    backwards = replace(
        world.cluster, nodes=world.cluster.nodes[::-1], pods=world.cluster.pods[::-1]
    )
    scenario.settings = replace(scenario.settings, scale_down_utilization_threshold=0.01)
    before = scenario.plan()
    assert before.state.replacements.consolidation
    assert (
        decide(replace(world, cluster=backwards), State(), scenario.settings, scenario.now)
        == before
    )

    scenario.settle()
    assert scenario.plan().cost.after < 0.5 * before.cost.before
    assert all(
        "consolidate" in a.reason for p in scenario.plans for a in p.actions if isinstance(a, Grow)
    )
    assert not any(scenario.advance(240).actions for _ in range(30))


@pytest.mark.parametrize("key", [keys.ARCH, keys.OS])
@pytest.mark.parametrize(
    ("small", "lists_both", "left"),
    [("a", False, "small"), ("b", False, "large"), ("a b", False, "large"), ("b", True, "small")],
)
def test_a_pod_changes_platform_only_if_it_lists_the_other(key, small, lists_both, left):
    scenario = labelled(cluster(large=(16, 4.0), small=(4, 1.0)), key, large="a", small=small)
    both = (NodeTerm((Requirement(key, "In", ("a", "b")),)),)
    fill(scenario, "large", pod_shape=shape(node_terms=both if lists_both else None))
    scenario.settle()

    assert scenario.sizes() == {left: 1}


def test_no_consolidation_is_made_while_the_scheduler_could_pick_another_architecture():
    scenario = cluster(large=(16, 4.0), small=(4, 1.0), arm=(4, 0.5, {"minimum": 1}))
    labelled(scenario, keys.ARCH, large="amd64", small="amd64", arm="arm64")
    scenario.controllers["other"] = 2
    fill(fill(scenario, "large"), "arm", pods=2, owner=Owner("ReplicaSet", "other", "other"))
    scenario.settle()

    assert (scenario.sizes(), scenario.evictions) == ({"large": 1, "arm": 1}, 0)


@pytest.mark.parametrize("group", ["large", "small"])
def test_a_group_of_both_spot_and_on_demand_is_not_consolidated(group):
    scenario = oversized()
    scenario.edit_group(group, mixes_markets=True)
    scenario.settle()

    assert scenario.sizes() == {"large": 1}
    assert "mixes spot and on-demand" in node_reasons(scenario.plan(), "large0")


def test_a_custom_controllers_pod_is_left_to_finish():
    flags = f"{CONSOLIDATE} --skip-nodes-with-custom-controller-pods=false"
    scenario = oversized(flags, owner=Owner("Workflow.argoproj.io", "run", "run"))

    assert "must finish first" in node_reasons(scenario.plan(), "large0")


@pytest.mark.parametrize(
    ("start", "effect", "held"),
    [
        ("11_8", "scale-down=off", True),
        ("11_8", "min=large:1", True),
        ("11_8", "min=small:1", False),
        ("0_10", "scale-down=off", False),
    ],
)
def test_no_consolidation_starts_just_before_a_window_that_would_keep_its_node(start, effect, held):
    scenario = oversized(
        f"{CONSOLIDATE} --schedule=start={start}_*_*_*,end=0_12_*_*_*,zone=UTC,{effect}"
    )

    plan = scenario.plan()

    assert (plan.state.replacements.consolidation is None) is held
    assert ("--schedule is about to keep it" in node_reasons(plan, "large0")) is held


@pytest.mark.parametrize(("strategy", "nodes"), [("LeastAllocated", 3), ("MostAllocated", 2)])
def test_a_consolidation_counts_on_a_tight_fit_only_where_the_scheduler_packs(strategy, nodes):
    flags = f"{CONSOLIDATE} --scheduler-scoring={strategy} --scale-down-utilization-threshold=0.01"
    scenario = cluster(flags, costly=(8, 4.0), kept=(8, 9.0, {"minimum": 2, "maximum": 2}))
    for name, cpus in (("kept0", [5]), ("kept1", [4]), ("costly0", [2.9, 2.1, 1.8])):
        scenario.node(name, name[:-1])
        for cpu in cpus:
            only_replica(scenario, name, cpu)
    scenario.settle()

    assert len(scenario.nodes) == nodes
    assert scenario.evictions == 3 * (3 - nodes)

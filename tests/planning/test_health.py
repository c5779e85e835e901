"""Launches and nodes that go wrong, and what must not be added again and again because of it."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import Group, LaunchFailure, Size
from nodetide.model.plan import Discard, Shrink, Unprotect
from nodetide.model.selectors import Taint
from tests.planning.builders import (
    GPU,
    Scenario,
    grown,
    machine,
    node_codes,
    pod_codes,
    shape,
    term,
)

KEEP_NODES = "--scale-down-enabled=false"


def actions(plan, kind):
    return [each for each in plan.actions if isinstance(each, kind)]


def cheap_and_expensive(flags="", **fields):
    scenario = Scenario(flags)
    scenario.group("main", machine(price=1), **fields)
    scenario.group("costly", machine(price=2))
    return scenario


def edit_instance(scenario, name, **fields):
    listed = scenario.groups["main"].size.instances
    edited = [replace(each, **fields) if each.id == f"i-{name}" else each for each in listed]
    scenario.resize("main", instances=tuple(edited))


@pytest.mark.parametrize(("age", "fallback"), [(0, {"costly": 1}), (None, {"costly": 1}), (60, {})])
def test_only_a_failure_newer_than_the_order_ends_it(age, fallback):
    scenario = cheap_and_expensive()
    scenario.pending()
    scenario.step()
    at = None if age is None else scenario.now - age
    scenario.edit_group("main", launch_failure=LaunchFailure(at, "no capacity"))

    assert grown(scenario.step(10)) == fallback


def test_a_shrink_waits_for_pending_instances_and_protection_for_the_excess_to_end():
    scenario = cheap_and_expensive(
        KEEP_NODES, can_protect=True, launch_failure=LaunchFailure(None, "no")
    )
    scenario.node("n")
    scenario.resize("main", target=2)
    edit_instance(scenario, "n", state="pending")
    assert actions(scenario.step(), Shrink) == []
    edit_instance(scenario, "n", state="running")
    assert [(each.target, each.protect) for each in actions(scenario.step(), Shrink)] == [
        (1, ("i-n",))
    ]

    scenario.instance("late")
    scenario.resize("main", target=1)
    assert actions(scenario.step(120), Unprotect) == []
    edit_instance(scenario, "late", state="terminating")
    assert [each.instances for each in actions(scenario.step(), Unprotect)] == [("i-n",)]


def test_a_trickle_of_pods_does_not_keep_a_silent_order_alive():
    scenario = cheap_and_expensive()
    for _ in range(2):
        scenario.pending(1, shape(4))
        scenario.run(480)

    assert (scenario.groups["main"].size.target, scenario.groups["costly"].size.target) == (0, 2)


@pytest.mark.parametrize("kind", ["unregistered", "failed"])
@pytest.mark.parametrize("forced", [False, True])
def test_an_unregistered_instance_at_the_minimum_is_replaced_only_by_force(kind, forced):
    scenario = cheap_and_expensive(f"--force-delete-{kind}-nodes={forced}".lower(), minimum=2)
    scenario.node("n")
    scenario.instance("unregistered")
    scenario.step()
    edit_instance(scenario, "unregistered", failure="it broke" if kind == "failed" else None)
    plan = scenario.step(10 if kind == "failed" else 901)

    assert [each.replace for each in actions(plan, Discard)] == [True] * forced
    assert (f"--force-delete-{kind}-nodes" in str(plan.warnings)) != forced


def test_an_unregistered_instance_that_is_heavier_than_its_order_is_not_taken_for_the_minimum():
    scenario = cheap_and_expensive(KEEP_NODES)
    scenario.node("n", "costly")
    scenario.instance("unregistered")
    edit_instance(scenario, "unregistered", weight=4, failure="it broke")

    assert [each.replace for each in actions(scenario.step(), Discard)] == [False]


def test_no_unregistered_instance_is_removed_while_a_busy_node_names_no_instance():
    scenario = cheap_and_expensive()
    for name in ("matched", "nameless"):
        scenario.node(name)
        scenario.running(name, shape(4))
    scenario.edit_node("nameless", provider_id="")
    scenario.step()
    plan = scenario.step(901)

    assert actions(plan, Discard) == []
    assert "nameless runs pods and names no instance" in str(plan.warnings)


def test_a_group_whose_instances_never_join_stops_growing_until_it_is_fixed():
    scenario = Scenario()
    scenario.group()
    scenario.pending(5, shape(4))
    scenario.step()
    for number in range(5):
        scenario.instance(number)
    plan = scenario.run(7200)
    assert scenario.groups["main"].size.target == 5
    assert "no instance matches any Node" in str(plan.warnings)

    for number in range(5):
        edit_instance(scenario, number, outdated=True)
    assert grown(scenario.step()) == {"main": 5}


def test_new_nodes_that_never_start_halt_only_their_own_group():
    scenario = cheap_and_expensive()
    scenario.pending(5, shape(4))
    scenario.step()
    for number in range(5):
        scenario.node(f"n{number}", age=0, ready=False)
    scenario.step()

    assert grown(scenario.step(901)) == {"costly": 5}


def test_a_gpu_that_never_comes_fails_the_order_while_other_nodes_still_start():
    scenario = Scenario()
    scenario.group("main", machine(extra={GPU: 1}))
    for name in ("first", "second"):
        scenario.pending(1, shape(extra={GPU: 1}))
        scenario.step()
        scenario.node(name, real=machine(), age=0)
        scenario.run(420)
    plan = scenario.step(61)

    assert grown(plan) == {}
    assert "never advertised its accelerators" in plan.groups[0].hold


def test_an_unknown_taint_gets_the_whole_startup_time():
    scenario = cheap_and_expensive()
    scenario.pending()
    scenario.step()
    scenario.node("n", real=machine(taints=(Taint("example.com/warming"),)), age=0)
    plan = scenario.run(840)
    assert (pod_codes(plan), "--startup-taint" in str(plan.nodes)) == ({"node-on-its-way"}, True)

    assert grown(scenario.step(61)) == {"costly": 1}


def test_a_taint_set_by_hand_on_a_young_node_is_not_learned():
    scenario = Scenario()
    scenario.group()
    scenario.node("n", age=200)
    scenario.running("n")
    scenario.step()
    scenario.edit_node("n", taints=[Taint("investigating")])
    scenario.pending()

    assert pod_codes(scenario.step(10)) == {"scale-up"}


def test_a_taint_that_only_one_old_node_shows_earns_one_trial():
    scenario, tainted = Scenario(KEEP_NODES), machine(taints=(Taint("dedicated"),))
    scenario.group()
    scenario.node("old", real=tainted)
    scenario.pending()
    assert pod_codes(scenario.step()) == {"trial"}

    scenario.node("new", real=tainted, age=0)
    assert (pod_codes(scenario.run(7200)), scenario.groups["main"].size.target) == (
        {"no-group-fits"},
        2,
    )


def test_launches_into_the_wrong_zone_are_tried_ever_more_rarely_but_not_abandoned():
    scenario, lonely = Scenario(KEEP_NODES), shape(anti_affinity=term(key=keys.ZONE))
    scenario.group(zones="ab")
    scenario.node("old")
    scenario.running("old", lonely)
    scenario.pending(1, lonely)
    minutes = []
    for minute in range(0, 300, 5):
        if grown(scenario.step(300)):
            minutes.append(minute)
            scenario.node(f"wrong-{minute}", zone="a", age=0)

    gaps = [later - earlier for earlier, later in pairwise(minutes)]
    assert [gap // 60 for gap in gaps] == [0, 0, 1, 2]


def test_a_node_from_a_warm_pool_counts_as_starting_however_old_its_node_is():
    scenario = cheap_and_expensive(warm_instances=("i-warm",))
    scenario.node("warm", group=None, ready=False)
    scenario.pending()
    assert grown(scenario.step()) == {"main": 1}

    scenario.edit_group("main", warm_instances=())
    scenario.instance("warm")
    plan = scenario.step(10)
    assert (grown(plan), node_codes(plan, "warm")) == ({}, ["starting"])


@pytest.mark.parametrize("ready", [True, False])
def test_virtual_nodes_count_toward_no_limit_health_figure_or_capacity(ready):
    scenario = cheap_and_expensive("--max-nodes-total=1")
    for number in range(5):
        scenario.node(name := f"virtual-{number}", group=None, ready=ready)
        scenario.edit_node(name, provider_id=f"ocid1.virtualnode.oc1.phx.{number}")
    scenario.pending()
    plan = scenario.step()

    assert (grown(plan), len(plan.actions)) == ({"main": 1}, 1)


def test_an_oci_node_is_matched_by_its_labels_and_teaches_none_of_its_own():
    scenario, own = (
        Scenario(),
        {"instance-id_prefix": "ocid1", "instance-id_suffix": "x", "hostname": "n"},
    )
    scenario.group()
    scenario.node("n", real=machine(labels=own | {"team": "red"}))
    scenario.edit_node("n", provider_id="")
    edit_instance(scenario, "n", id="ocid1.x")

    assert scenario.plan().state.groups["main"].shapes["c4m16"].shape.labels == {"team": "red"}


def make_unreadable(scenario):
    scenario.groups["main"] = Group("main", Size(0, 0, 0), problem="it is throttled")


@pytest.mark.parametrize("has_registered", [False, True])
def test_an_unreadable_groups_upcoming_nodes_count_until_they_are_overdue(has_registered):
    scenario = cheap_and_expensive()
    scenario.pending(1, shape(3))
    scenario.step()
    if has_registered:
        scenario.node("n", age=0, ready=False)
        scenario.step()
    make_unreadable(scenario)
    scenario.pending(1, shape(1))
    plan = scenario.step(10)
    assert (grown(plan), pod_codes(plan)) == ({}, {"node-on-its-way"})

    assert grown(scenario.step(900)) == {"costly": 1}


def test_an_unreadable_groups_upcoming_nodes_count_toward_the_limits():
    scenario = cheap_and_expensive("--max-nodes-total=3")
    scenario.pending(2, shape(4))
    scenario.step()
    make_unreadable(scenario)
    scenario.pending(2, shape(4))

    assert grown(scenario.step(10)) == {"costly": 1}


def test_a_group_that_never_had_a_node_loses_only_the_instances_that_were_ordered():
    scenario = cheap_and_expensive(KEEP_NODES)
    scenario.node("n", "costly")
    scenario.running("n", shape(4))
    scenario.instance("theirs")
    scenario.pending()
    scenario.pending(1, shape(4))
    scenario.step()
    scenario.instance("ours")
    scenario.step(10)

    assert [each.instance for each in actions(scenario.step(901), Discard)] == ["i-ours"]


def test_a_group_that_once_had_a_node_loses_any_unregistered_instance():
    scenario = cheap_and_expensive(KEEP_NODES)
    scenario.node("n", "costly")
    scenario.node("former")
    scenario.step()
    del scenario.nodes["former"]
    scenario.step(10)

    assert [each.instance for each in actions(scenario.step(901), Discard)] == ["i-former"]


def test_with_no_node_to_vouch_for_a_deletion_a_broken_group_is_tried_only_twice():
    scenario = Scenario()
    scenario.group()
    scenario.pending()
    for number in range(20):
        if grown(plan := scenario.step(600)):
            scenario.instance(number)

    assert scenario.groups["main"].size.target == 2
    assert "2 of its instances never joined" in plan.groups[0].hold


def test_a_second_wave_is_not_ordered_early_while_the_first_ones_group_is_unreadable():
    scenario = Scenario()
    scenario.group("main", machine(8, 16))
    scenario.group("spacious", machine(4, 32))
    for number, *needs in [(7, 1, 10), (7, 4, 3), (5, 4, 1), (3, 1, 11), (3, 4, 4), (3, 3, 10)]:
        scenario.pending(number, shape(*needs))
        scenario.now += 2
    assert scenario.step().state.groups["main"].order.deferrals
    make_unreadable(scenario)

    assert grown(scenario.step(10)) == {}

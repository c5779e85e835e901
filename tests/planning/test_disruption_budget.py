"""Scenarios begin on Friday 2027-01-15 at 08:00 UTC."""

import pytest

from nodetide.model import keys
from nodetide.planning.inventory.drain_records import ForcedRecord
from tests.planning.builders import START, Scenario, evicted, grown, marked, shape, terminated
from tests.planning.scenarios import (
    CONSOLIDATE,
    DEAD,
    DEADLOCK,
    cluster,
    fill,
    node_reasons,
    oversized,
    set_condition,
    until,
)

AT_ONCE = "--scale-down-unneeded-time=0s"
MORNING = "start=0_7_*_*_*,end=0_9_*_*_*,zone=UTC"
REPAIRS = "--force-delete-unregistered-nodes --scale-down-unready-time=0s"


def flags(*budgets):
    return " ".join(f"--disruption-budget={each}" for each in budgets)


def empty(*budgets, more="", **sizes):
    scenario = Scenario(f"{AT_ONCE} {more} {flags(*budgets)}")
    for group, size in sizes.items():
        scenario.group(group)
        for number in range(size):
            scenario.node(f"{group}{number}", group)
    return scenario


def drains(plan):
    """The group of each drain that starts."""
    return "".join(sorted(name[0] for name in marked(plan, "start-drain")))


@pytest.mark.parametrize(
    ("budgets", "started"),
    [
        ((), "aaaabbbb"),
        (("nodes=2",), "aa"),
        (("nodes=30%",), "aaa"),
        (("nodes=30%,group=a",), "aabbbb"),
        (("nodes=5", "nodes=1,group=a", "nodes=90%"), "abbbb"),
        (("nodes=0,group=b",), "aaaa"),
        (("nodes=0%",), ""),
        (("nodes=0,reason=drift,reason=repair",), "aaaabbbb"),
        (("nodes=1,reason=drift,reason=unneeded",), "a"),
        ((f"nodes=1,{MORNING}",), "a"),
        (("nodes=0,start=5_8_*_*_*,end=0_9_*_*_*,zone=UTC",), "aaaabbbb"),
    ],
)
def test_the_tightest_budget_that_applies_holds(budgets, started):
    scenario = empty(*budgets, a=4, b=4)
    scenario.node("unmanaged", None)
    scenario.node("unmanaged-too", None, ready=False)
    scenario.node("unmanaged-also", None)

    assert drains(scenario.step()) == started
    assert drains(scenario.step(1)) == ""


def test_a_flag_that_is_tighter_holds_and_is_named():
    plan = empty("nodes=3", more="--max-scale-down-parallelism=2", a=3).step()

    assert drains(plan) == "aa"
    assert node_reasons(plan, "a2").endswith("--max-scale-down-parallelism is reached")


def test_the_reason_names_the_budget_that_lasts_and_a_pass_follows_its_end():
    scenario = empty("nodes=2", "nodes=0,start=0_7_*_*_*,end=30_8_*_*_*,zone=UTC", a=1)
    assert scenario.step().next_pass_at == START + 1800

    scenario = empty("nodes=0,start=0_7_*_*_*,end=30_8_*_*_*,zone=UTC", f"nodes=0%,{MORNING}", a=1)
    plan = scenario.step()
    assert plan.actions == ()
    assert node_reasons(plan, "a0") == (
        "--disruption-budget nodes=0% allows no removal until Fri 2027-01-15 09:00 UTC"
    )
    assert drains(scenario.step(3600)) == "a"


def test_a_drain_under_way_finishes_in_a_window_and_no_other_starts():
    scenario = empty("nodes=1", "nodes=0,start=1_8_*_*_*,end=0_9_*_*_*,zone=UTC", a=2)
    assert node_reasons(scenario.step(), "a1").endswith(
        "allows 1 node at a time, and a0 is being removed"
    )

    assert terminated(scenario.step(60)) == ["a0"]
    scenario.run(600)
    assert list(scenario.nodes) == ["a1"]


def test_a_node_that_may_not_be_removed_does_not_take_the_capacity_of_one_that_may():
    scenario = empty("nodes=0,group=a", a=1, b=1)
    scenario.running("a0", shape(0.5, app="small"))
    scenario.running("b0", shape(1))

    assert drains(scenario.step()) == "b"


def test_unready_nodes_use_up_a_budget_but_not_for_each_other():
    scenario = empty("nodes=1", a=3)
    for name in ("a1", "a2"):
        scenario.edit_node(name, ready=False)

    plan = scenario.step()
    assert drains(plan) == ""
    assert node_reasons(plan, "a0").endswith("and a1 is not Ready (with 1 other node)")

    scenario.settings = empty("nodes=1", more="--scale-down-unready-time=0s").settings
    assert marked(scenario.step(1), "start-drain") == ["a1"]


@pytest.mark.parametrize("budget", ["nodes=0", "nodes=1"])
def test_instances_that_the_cloud_reclaims_are_never_held_and_use_up_the_budget(budget):
    scenario = empty(budget, a=5)
    for name in ("a0", "a1"):
        scenario.running(name, shape(app=name))
        notice = ForcedRecord("interruption", START, "a", f"i-{name}", START + 120)
        scenario.edit_node(
            name, annotations={keys.FORCED_DRAIN: notice.change().annotations[keys.FORCED_DRAIN]}
        )

    plan = scenario.step()

    assert len(evicted(plan)) == 2
    assert drains(plan) == ""
    assert any(
        f"--disruption-budget {budget} allows" in node_reasons(plan, name)
        for name in scenario.nodes
    )


@pytest.mark.parametrize(
    ("budget", "repaired"),
    [("nodes=1", ["a0"]), ("nodes=0,reason=unneeded", ["a0", "b0"]), ("nodes=0", [])],
)
def test_only_repairs_count_against_a_repair(budget, repaired):
    scenario = empty(budget, more=REPAIRS, a=1, b=1)
    for group in "ab":
        scenario.resize(group, minimum=1)
        scenario.edit_node(f"{group}0", ready=False)

    plan = scenario.step()

    assert marked(plan, "doom") == repaired
    assert ("--disruption-budget" in node_reasons(plan, "b0")) == ("b0" not in repaired)


@pytest.mark.parametrize(
    ("budget", "started"),
    [
        ("nodes=1", "aab"),
        ("nodes=0,reason=drift", "aab"),
        ("nodes=0,reason=unneeded", ""),
        ("nodes=0,group=b", "aa"),
    ],
)
def test_sleep_is_forbidden_by_a_budget_of_no_nodes_and_not_slowed_by_another(budget, started):
    scenario = empty(budget, more="--sleep-after=1m", a=2, b=1)
    for name in scenario.nodes:
        scenario.running(name, shape(3, namespace="kube-system"))
    scenario.step()

    plan = scenario.step(60)

    assert drains(plan) == started
    assert ("allows no removal" in node_reasons(plan, "b0")) == ("b" not in started)


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("nodes=0,reason=cheaper", "allows no removal"),
        ("nodes=0,start=15_8_*_*_*,end=0_9_*_*_*,zone=UTC", "from Fri 2027-01-15 08:15 UTC until"),
    ],
)
def test_no_replacement_is_ordered_that_a_budget_would_leave_idle(budget, words):
    scenario = oversized(f"{CONSOLIDATE} {flags(budget)}")

    plans = [scenario.advance() for _ in range(20)]

    assert not any(plan.actions for plan in plans)
    assert words in node_reasons(plans[0], "large0")


@pytest.mark.parametrize(("nodes", "sizes"), [(1, {"small": 3}), (3, {"large": 1})])
def test_a_consolidation_must_fit_the_budget_whole(nodes, sizes):
    chosen = f"{CONSOLIDATE} --replace-max-disruption=100 {flags(f'nodes={nodes}')}"
    scenario = cluster(chosen, large=(8, 1.5), small=(4, 1.0))
    fill(scenario, "small", nodes=3, pods=1, pod_shape=shape(2.5)).settle()

    assert scenario.sizes() == sizes


def test_a_node_whose_replacement_is_ordered_keeps_its_place_in_the_budget():
    scenario = oversized(
        f"{CONSOLIDATE} {AT_ONCE} --scale-down-delay-after-add=0s {flags('nodes=1')}"
    )
    until(scenario, grown)
    scenario.group("spare")
    scenario.node("spare0", "spare", cordoned=True)

    assert node_reasons(scenario.step(1), "spare0").endswith("and large0 is being removed")
    assert marked(scenario.advance(), "start-drain") == ["large0"]
    assert '"reason":"cheaper"' in scenario.nodes["large0"].annotations[keys.DRAIN]


def test_a_consolidation_does_not_stand_in_for_a_scale_down_that_is_forbidden():
    scenario = cluster(f"{CONSOLIDATE} {flags('nodes=0,reason=unneeded')}", small=(4, 1.0))
    fill(scenario, "small", nodes=2, pods=1).settle()

    assert scenario.sizes() == {"small": 2}


@pytest.mark.parametrize(("named", "started"), [("a", "bc"), ("ab", "c")])
def test_a_display_name_stands_for_every_group_that_has_it(named, started):
    scenario = empty("nodes=0,group=pool", a=1, b=1, c=1)
    for group in named:
        scenario.edit_group(group, display_name="pool")

    plan = scenario.step()

    assert (drains(plan), plan.warnings) == (started, ())


@pytest.mark.parametrize(
    ("budget", "started"), [("nodes=0", ""), ("nodes=5", ""), ("nodes=0,reason=drift", "ab")]
)
def test_a_budget_whose_group_matches_none_holds_every_group_for_its_reasons(budget, started):
    plan = empty(f"{budget},group=A", a=1, b=1).step()

    assert drains(plan) == started
    assert ("matches no managed group, so allows no removal" in node_reasons(plan, "b0")) == (
        not started
    )
    assert plan.warnings == ("--disruption-budget names A, which is not a managed group",)


@pytest.mark.parametrize(("cause", "repaired"), [("repair", ["b0"]), ("unresponsive", [])])
def test_only_dead_nodes_repairs_count_against_a_dead_nodes(cause, repaired):
    scenario = empty("nodes=1", more="--repair-nodes", a=5, b=5)
    scenario.running("a0", shape())
    record = ForcedRecord(cause, START, "a", "i-a0", fault="KernelReady=False")
    scenario.edit_node(
        "a0", annotations={keys.FORCED_DRAIN: record.change().annotations[keys.FORCED_DRAIN]}
    )
    set_condition(scenario, "a0", DEAD if cause == "unresponsive" else DEADLOCK)
    set_condition(scenario, "b0", DEAD)

    assert marked(scenario.step(), "doom") == repaired

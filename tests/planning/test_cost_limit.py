"""--max-usd-per-hour."""

import pytest
from msgspec.structs import replace

from nodetide.cli.explain.pods import explain_pod
from nodetide.model.errors import BadInput
from nodetide.model.plan import Evict
from nodetide.model.pods import Owner
from nodetide.model.resources import GIB, MEMORY
from nodetide.model.selectors import Taint
from nodetide.settings import parse_settings
from tests.cli.decisions import decision_of
from tests.planning.builders import Scenario, grown, machine, shape
from tests.planning.scenarios import (
    CONSOLIDATE,
    DEADLOCK,
    RolloutScenario,
    fill,
    node_reasons,
    priced,
    set_condition,
)

FLAG = "--max-usd-per-hour"


def served(plan):
    return {each.pod.rpartition("/")[2] for each in plan.pods if each.bought_from}


@pytest.mark.parametrize("value", ["-1", "nan", "inf", "$5", "1,5", "ten", ""])
def test_a_bad_value_is_refused_by_name(value):
    with pytest.raises(BadInput, match=FLAG):
        parse_settings([f"{FLAG}={value}"])


def test_groups_share_it_with_the_nodes_on_their_way_and_the_reason_names_it():
    scenario = priced(f"{FLAG}=0.7", large=(8, 0.2, {"maximum": 2}), small=(2, 0.1))
    scenario.pending(100)

    plan = scenario.step()

    assert (grown(plan), plan.cost.after, plan.warnings) == ({"large": 2, "small": 3}, 0.7, ())
    assert f"small: another node would exceed {FLAG}=0.7;" in plan.pods[-1].reason.message
    assert grown(scenario.step(10)) == {}


def test_a_group_of_several_types_counts_at_its_highest_price_and_estimates_are_named():
    scenario = Scenario(f"{FLAG}=7")
    scenario.group("main", machine(4, 16, 1.0), machine(8, 32, 3.0))
    scenario.pending(100)

    plan = scenario.plan()

    assert grown(plan) == {"main": 2}
    assert plan.pods[-1].groups["main"].endswith("at estimated prices")
    assert "relies on estimated prices" in plan.warnings[0]


def test_a_group_that_mixes_markets_counts_as_on_demand():
    mixed = (4, 1.0, {"capacity_type": "spot", "mixes_markets": True})
    scenario = priced(f"{FLAG}=9", main=mixed)
    scenario.world_fields["price_list"]["c4m16/on-demand"] = 3.0
    scenario.node("one", cordoned=True)
    scenario.pending(100)

    assert grown(scenario.plan()) == {"main": 2}


def test_a_group_that_cannot_be_read_counts_as_it_last_did():
    scenario = Scenario(f"{FLAG}=3")
    for name in ("main", "other"):
        scenario.group(name)
    scenario.node("one", "other", cordoned=True)
    scenario.resize("other", target=2)
    scenario.step()
    scenario.edit_group("other", problem="throttled", machines=())
    scenario.pending(100)

    assert grown(scenario.step(10)) == {"main": 1}


def test_no_scale_up_is_checked_by_other_prices_while_the_list_has_yet_to_be_read():
    scenario = Scenario(f"{FLAG}=3")
    scenario.group()
    scenario.pending(1)
    scenario.world_fields["awaits_price_list"] = True

    plan = scenario.plan()

    assert grown(plan) == {}
    assert "until --prices has been read" in plan.pods[0].reason.message


def test_the_schedule_obeys_it_and_says_so():
    window = "start=0_0_*_*_*,end=59_23_*_*_*,zone=UTC,min=main:5"
    scenario = priced(f"{FLAG}=2 --schedule={window}", main=(4, 1.0))

    plan = scenario.plan()

    assert grown(plan) == {"main": 2}
    assert FLAG in plan.warnings[0]


def test_above_it_nothing_is_removed_and_only_prepaid_nodes_are_added():
    scenario = priced(f"{FLAG}=1", {"paid": 1}, main=(4, 2.0), paid=(2, 1.0))
    scenario.node("one")
    scenario.running("one", number=4)
    scenario.pending(10)

    plan = scenario.plan()

    assert (grown(plan), len(plan.actions), plan.cost.excess) == ({"paid": 1}, 1, 2)
    assert f"the bill is $2.000 an hour above {FLAG}=1" in plan.warnings[0]


@pytest.mark.parametrize("expander", ["price", "least-nodes"])
def test_a_tight_limit_serves_the_highest_priority_and_then_the_most_pods(expander):
    scenario = priced(f"{FLAG}=3 --expander={expander}", huge=(64, 9), large=(8, 2), small=(4, 1))
    urgent = scenario.pending(1, shape(4, app="urgent", priority=9))
    scenario.pending(5, shape(8, app="big"))
    small = scenario.pending(8, shape(1, app="small"))

    assert served(scenario.plan()) == {*urgent, *small}


def test_a_drifted_node_does_not_count_against_its_replacement():
    scenario = RolloutScenario(f"--replace-drifted {FLAG}=3")

    assert scenario.roll() == ["old0", "old1", "old2"]
    assert (scenario.largest, {plan.cost.excess for plan in scenario.plans}) == (4, {0})


def test_a_drifted_node_waits_where_its_replacement_would_stay_above_it():
    scenario = RolloutScenario(f"--replace-drifted {FLAG}=2.5")

    plan = scenario.run(300)

    assert scenario.groups["main"].size.target == 3
    assert FLAG in node_reasons(plan, "old0")


def test_no_replacement_passes_it_that_pending_pods_would_take():
    scenario = RolloutScenario(f"--replace-drifted {FLAG}=3")
    scenario.pending(4, shape(2))

    scenario.run(300)

    assert scenario.groups["main"].size.target == 3


@pytest.mark.parametrize(("waiting", "after"), [(0, {"small": 1}), (4, {"large": 1})])
def test_above_it_nodes_are_replaced_for_price_unless_pending_pods_would_stay(waiting, after):
    scenario = fill(priced(f"{CONSOLIDATE} {FLAG}=0.5", large=(16, 4.0), small=(4, 1.0)), "large")
    scenario.edit_node("large0", taints=[Taint("closed", "", "NoSchedule")])
    scenario.pending(waiting)

    for _ in range(30):
        scenario.advance()

    assert scenario.sizes() == after


def at_the_limit():
    """Twenty pods wait for the limit, beside four that run."""
    scenario = priced(f"{FLAG}=1 --repair-nodes", main=(4, 1.0), costly=(5, 5.0))
    scenario.node("n0")
    scenario.running("n0", number=4)
    other = Owner("ReplicaSet", "other", "other")
    return scenario, scenario.pending(
        20, shape(app="other"), owner=other, created_at=scenario.now - 900
    )


@pytest.mark.parametrize("takers", [0, 1])
def test_a_repair_passes_it_but_not_again_if_others_take_the_new_node(takers):
    scenario, others = at_the_limit()
    set_condition(scenario, "n0", DEADLOCK)

    plan = scenario.step()
    assert grown(plan) == {"main": 1}
    assert f"4 pending pods of lost nodes, which {FLAG} does not limit" in str(plan.actions)
    assert grown(scenario.step(10)) == {}

    # It turns out too small for them, or the scheduler gives it to other pods.
    scenario.node("new", age=0, real=None if takers else machine(3, 16))
    for name in others[: 4 * takers]:
        scenario.edit_pod(name, node_name="new", scheduling="", phase="Running")
    assert sum(grown(scenario.step(60)).values()) == 1 - takers


@pytest.mark.parametrize("pods_linger", [True, False])
def test_a_node_that_vanished_is_replaced_by_a_costlier_one_if_its_own_group_cannot(pods_linger):
    scenario, _ = at_the_limit()
    scenario.step()
    del scenario.nodes["n0"]
    scenario.resize("main", instances=())
    if pods_linger:
        assert grown(scenario.step(60)) == {}
    scenario.pods = {name: pod for name, pod in scenario.pods.items() if not pod.node_name}
    scenario.now += 30
    replacements = scenario.pending(4)
    assert grown(scenario.step()) == {}

    scenario.edit_group("main", size=replace(scenario.groups["main"].size, target=0, maximum=0))
    plan = scenario.step(60)

    assert (grown(plan), served(plan)) == ({"costly": 1}, set(replacements))
    assert grown(scenario.step(10)) == {}


def test_at_the_limit_a_drifted_node_of_mixed_markets_is_replaced():
    scenario = RolloutScenario(f"--replace-drifted {FLAG}=7.5")
    scenario.edit_group("main", capacity_type="spot", mixes_markets=True)

    assert scenario.roll() == ["old0", "old1", "old2"]


@pytest.mark.parametrize("gib", [1, 16.5])
def test_explain_names_it_also_where_it_holds_back_a_trial(gib):
    scenario = Scenario(f"{FLAG}=0.5")
    scenario.group("main", machine(margin={MEMORY: GIB}))
    (name,) = scenario.pending(1, shape(1, gib))

    answer = explain_pod(decision_of(scenario), scenario.pods[name])

    assert answer.reason.code == "cannot-grow"
    assert FLAG in answer.reason.message
    assert FLAG in answer.groups[0].obstacles[0]


@pytest.mark.parametrize(("siblings", "left"), [(1, ["new"]), (0, ["n0", "new"])])
def test_a_repair_ends_though_others_took_its_new_node_unless_no_replica_would_run(siblings, left):
    scenario, others = at_the_limit()
    set_condition(scenario, "n0", DEADLOCK)
    plans = [scenario.step(10) for _ in range(3)]
    assert not any(isinstance(each, Evict) for plan in plans for each in plan.actions)
    scenario.node("new", age=0)
    for name in others[:4]:
        scenario.edit_pod(name, node_name="new", scheduling="", phase="Running", ready=True)
    scenario.running("new", shape(0, 0), number=siblings)

    for _ in range(15):
        scenario.advance()

    assert (list(scenario.nodes), scenario.sizes()) == (left, {"main": len(left)})


@pytest.mark.parametrize(("maximum", "awaits_prices"), [(2, False), (9, True)])
def test_a_limit_that_is_far_off_makes_no_repair_evict_pods_that_fit_nowhere(
    maximum, awaits_prices
):
    scenario = priced(f"{FLAG}=100 --repair-nodes", main=(4, 1.0, {"maximum": maximum}))
    scenario.node("n0")
    scenario.running("n0", number=4)
    set_condition(scenario, "n0", DEADLOCK)
    assert grown(scenario.step()) == {"main": 1}
    scenario.node("new", age=0)
    scenario.running("new", shape(app="other"), 3, owner=Owner("ReplicaSet", "other", "other"))
    scenario.running("new", shape(0, 0))
    scenario.world_fields["awaits_price_list"] = awaits_prices

    assert "it waits for free capacity" in node_reasons(scenario.step(10), "n0")


@pytest.mark.parametrize("maximum", [3, 9])
@pytest.mark.parametrize(("limit", "price", "stay"), [(3, 2.0, 3), (5, 2.0, 1), (2, 1.0, 0)])
def test_no_node_is_drained_first_that_the_cloud_would_relaunch_above_it(
    maximum, limit, price, stay
):
    scenario = RolloutScenario(
        f"--replace-drifted {FLAG}={limit}", pods=1, minimum=3, maximum=maximum
    )
    scenario.edit_instances(instance_type="earlier")
    scenario.world_fields["price_list"] = {"earlier/on-demand": 1.0, "c4m16/on-demand": price}

    for _ in range(40):
        plan = scenario.advance()

    assert len(scenario.old()) == stay
    assert all(FLAG in node_reasons(plan, name) for name in scenario.old())

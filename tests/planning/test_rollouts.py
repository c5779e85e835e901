from collections import Counter

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.groups import GroupOptions
from nodetide.model.pods import Owner
from nodetide.model.state import State
from tests.planning.builders import DAY, budget, grown, marked, node_codes, shape
from tests.planning.scenarios import REPLACE_DRIFTED, RolloutScenario, node_reasons, until


def progress(plan):
    return plan.groups[0].rollout


def test_nothing_is_replaced_unless_asked_for():
    plan = RolloutScenario("").plan()

    assert (plan.actions, progress(plan)) == ((), None)


@pytest.mark.parametrize("minimum", [0, 3])
@pytest.mark.parametrize("flags", [REPLACE_DRIFTED, "--max-node-age=120h"])
def test_nodes_are_replaced_oldest_first_and_each_pod_moves_once(flags, minimum):
    scenario = RolloutScenario(flags, minimum=minimum)
    first = scenario.advance()
    assert (grown(first), marked(first, "soft-taint")) == ({"main": 1}, scenario.old())
    assert node_codes(first, "old0") == ["drifted" if flags == REPLACE_DRIFTED else "expired"]
    assert progress(first).replacing == 1

    assert scenario.roll() == ["old0", "old1", "old2"]
    scenario.settle()
    assert (scenario.evictions, scenario.launched, scenario.largest) == (9, 3, 4)
    assert (scenario.state.groups["main"].rollout, scenario.state.replacements.ordered) == (
        None,
        [],
    )


def test_a_groups_tag_sets_its_maximum_age():
    scenario = RolloutScenario("", options=GroupOptions(max_node_age=9.5 * DAY))
    scenario.settle()

    assert scenario.old() == ["old1", "old2"]


def test_nothing_starts_until_the_soft_taints_are_set():
    scenario = RolloutScenario(f"{REPLACE_DRIFTED} --max-bulk-soft-taint-count=2", nodes=5)

    assert [bool(grown(scenario.advance())) for _ in range(3)] == [False, False, True]


def test_replacements_run_side_by_side_within_the_budget_once_one_has_worked():
    scenario = RolloutScenario(
        f"{REPLACE_DRIFTED} --max-drain-parallelism=9 --disruption-budget=nodes=3", nodes=8
    )
    assert grown(scenario.advance()) == {"main": 1}
    scenario.roll()

    assert (scenario.largest, scenario.launched, scenario.evictions) == (11, 7, 24)


def test_a_closed_budget_neither_scales_up_nor_taints():
    plan = RolloutScenario(f"{REPLACE_DRIFTED} --disruption-budget=nodes=0,reason=drift").plan()

    assert plan.actions == ()
    assert "allows no removal" in progress(plan).waits


def test_nodes_whose_pods_fit_on_new_ones_need_no_scale_up():
    scenario = RolloutScenario(pods=1)
    scenario.roll()

    assert (scenario.launched, scenario.evictions) == (1, 3)


@pytest.mark.parametrize("minimum", [0, 2])
def test_empty_nodes_are_replaced_only_for_the_minimum(minimum):
    scenario = RolloutScenario(nodes=2, pods=0, minimum=minimum)
    scenario.roll()

    assert scenario.launched == len(scenario.nodes) == minimum


def test_a_new_node_is_not_unneeded_while_the_drain_is_held():
    scenario = RolloutScenario(
        f"{REPLACE_DRIFTED} --scale-down-unneeded-time=0s --scale-down-delay-after-add=0s"
    )
    scenario.advance()
    scenario.budgets = [budget(0)]
    for _ in range(5):
        assert node_codes(scenario.advance(), "new1") == ["replacement"]
    scenario.budgets = []
    scenario.roll()

    assert scenario.launched == 3


@pytest.mark.parametrize("rebalances", [False, True])
def test_pods_that_need_their_zone_get_it_wherever_the_cloud_launches(rebalances):
    scenario = RolloutScenario(nodes=6, pods=0, zones="abc", rebalances_zones=rebalances)
    for name, node in scenario.nodes.items():
        scenario.running(name, shape(3, node_selector={keys.ZONE: node.shape.labels[keys.ZONE]}))
    scenario.roll()
    assert not any("is cancelled" in each for plan in scenario.plans for each in plan.warnings)
    scenario.settle()

    assert Counter(n.shape.labels[keys.ZONE] for n in scenario.nodes.values()) == Counter("aabbcc")
    assert scenario.largest <= 9
    assert scenario.evictions == 6


def test_side_by_side_the_zones_stay_even_though_the_oldest_are_all_in_one():
    flags = f"{REPLACE_DRIFTED} --max-drain-parallelism=6"
    scenario = RolloutScenario(
        flags, nodes=12, pods=4, zones="abc", minimum=12, rebalances_zones=True
    )
    for name in scenario.old()[::3]:
        scenario.edit_node(name, created_at=scenario.now - 30 * DAY)
    for name in scenario.old():
        scenario.edit_node(name, created_at=scenario.nodes[name].created_at - 2 * DAY)
    scenario.roll()

    assert scenario.launched <= 14
    assert not any("is cancelled" in each for plan in scenario.plans for each in plan.warnings)


@pytest.mark.parametrize("minimum", [0, 3])
def test_in_a_group_at_its_maximum_a_node_is_drained_first_if_its_pods_fit(minimum):
    scenario = RolloutScenario(
        f"{REPLACE_DRIFTED} --max-drain-parallelism=3", pods=2, minimum=minimum, maximum=3
    )
    scenario.roll()
    scenario.settle()

    assert scenario.largest == 3
    assert len(scenario.nodes) >= max(minimum, 2)
    assert all(progress(plan).replacing <= 1 for plan in scenario.plans if progress(plan))
    assert all(pod.node_name for pod in scenario.pods.values())


def test_otherwise_the_reason_says_what_to_raise():
    scenario = RolloutScenario(maximum=3)
    plan = scenario.run(600)

    assert (scenario.evictions, len(scenario.old())) == (0, 3)
    assert "at its maximum of 3" in node_reasons(plan, "old0")
    assert progress(plan).waits.endswith("raise the group's maximum")


def test_it_keeps_out_of_the_clouds_own_update():
    scenario = RolloutScenario(updating="an instance refresh is InProgress")
    plan = scenario.plan()
    assert (plan.actions, progress(plan).waits) == ((), "an instance refresh is InProgress")

    scenario.edit_group("main", updating=None)
    scenario.edit_instances(being_replaced="Auto Scaling has found it unhealthy")
    assert scenario.plan().actions == ()


def test_a_node_that_its_pods_keep_past_its_age_is_reported_and_stays():
    scenario = RolloutScenario("--max-node-age=120h")
    scenario.running("old0", shape(0.1), annotations={keys.SAFE_TO_EVICT: "false"})
    scenario.settle()

    plan = scenario.plan()
    assert (scenario.old(), progress(plan).kept) == (["old0"], 1)
    assert "keeps 1 node past the maximum age, such as old0" in plan.warnings[0]


def test_no_node_is_added_for_pods_that_a_new_node_could_not_run():
    scenario = RolloutScenario(nodes=1, pods=0)
    scenario.running("old0", shape(node_selector={keys.HOSTNAME: "old0"}))
    plan = scenario.run(3600)

    assert scenario.sizes() == {"main": 1}
    assert "new nodes of its group would not help" in node_reasons(plan, "old0")


@pytest.mark.parametrize("minimum", [0, 3])
def test_losing_the_state_at_every_pass_adds_no_node_twice(minimum):
    scenario = RolloutScenario(minimum=minimum)
    scenario.short = {"main"}
    for step in range(60):
        scenario.advance()
        scenario.state, scenario.short = State(), {"main"} if step % 3 else set()

    assert (scenario.old(), scenario.launched, scenario.largest, scenario.evictions) == (
        [],
        3,
        4,
        9,
    )


def test_a_lack_of_capacity_backs_off_and_is_no_bad_image():
    scenario = RolloutScenario()
    scenario.short = {"main"}
    plan = until(scenario, lambda plan: any("is cancelled" in each for each in plan.warnings))
    assert progress(plan).stopped is None

    scenario.short = set()
    assert len(scenario.roll()) == 3


def test_a_pod_that_fails_where_others_work_goes_back_to_its_old_node():
    owner = Owner("ReplicaSet", "picky", "picky")

    class Picky(RolloutScenario):
        def _schedule(self):
            super()._schedule()
            for pod in [p for p in self.pods.values() if p.shape.labels["app"] == "picky"]:
                self.edit_pod(pod.name, owner=owner, ready=pod.node_name in self.old())

    scenario = Picky()
    scenario.controllers[owner.uid] = 1
    scenario.running("old0", shape(app="picky"), owner=owner)
    scenario.settle()

    assert "did not turn Ready on the new node new1" in progress(scenario.plan()).stopped
    assert list(scenario.nodes) == ["old0", "old1", "old2"]
    assert all(pod.ready for pod in scenario.pods.values())


class EverDrifted(RolloutScenario):
    def _boot(self):
        super()._boot()
        self.edit_instances(drift="its image is old")


@pytest.mark.parametrize(
    "group",
    [
        {},
        {"minimum": 3, "maximum": 3, "pods": 1},
        {"nodes": 1, "minimum": 1, "maximum": 1, "pods": 0},
    ],
)
def test_it_stops_when_a_new_node_is_drifted_too(group):
    scenario = EverDrifted(**group)
    for _ in range(90):
        plan = scenario.advance()

    assert scenario.launched == 1
    assert "the new node new1 has drifted too" in progress(plan).stopped


def test_a_node_that_was_launched_before_the_change_and_joins_after_it_stops_nothing():
    scenario = RolloutScenario()
    late = scenario.nodes.pop("old2")
    scenario.pods = {key: pod for key, pod in scenario.pods.items() if pod.node_name != "old2"}
    scenario.step()
    scenario.nodes["old2"] = replace(late, created_at=scenario.now + 30)

    assert progress(scenario.step(60)).stopped is None


@pytest.mark.parametrize(("closed", "code"), [("drift", "expired"), ("age", "drifted")])
def test_a_node_that_is_drifted_and_too_old_is_replaced_for_the_reason_that_is_allowed(
    closed, code
):
    scenario = RolloutScenario(
        f"{REPLACE_DRIFTED} --max-node-age=120h --disruption-budget=nodes=0,reason={closed}"
    )
    scenario.running("old2", shape(0.1), annotations={keys.SAFE_TO_EVICT: "false"})
    assert node_codes(scenario.advance(), "old0") == [code]
    scenario.settle()

    assert scenario.old() == ["old2"]
    assert "keeps 1 node past the maximum age" in scenario.plan().warnings[0]


def test_an_empty_node_that_is_not_ready_does_not_wait_for_itself():
    scenario = RolloutScenario(f"{REPLACE_DRIFTED} --disruption-budget=nodes=10%", pods=0)
    scenario.edit_node("old1", ready=False)

    assert marked(scenario.step(), "start-drain") == ["old1"]


@pytest.mark.parametrize(("minutes", "is_used"), [(30, True), (10, True), (5, False)])
def test_a_short_opening_is_used_or_else_warned_of(minutes, is_used):
    window = f"start={minutes}_8_*_*_*,end=0_8_*_*_*,zone=UTC"
    scenario = RolloutScenario(f"{REPLACE_DRIFTED} --disruption-budget=nodes=0,{window}", nodes=1)
    plans = [scenario.advance() for _ in range(10)]

    assert bool(scenario.old()) != is_used
    for text in (" ".join(plans[0].warnings), node_reasons(plans[0], "old0")):
        assert ("too short to start a new node" in text) != is_used

"""A failing seed of `make soak` belongs in SEEDS, where it fails in the same way every time."""

from collections import Counter

import pytest

from tests.safety.trials.base import Trial
from tests.safety.trials.budgets import BudgetTrial
from tests.safety.trials.buffers import BufferTrial
from tests.safety.trials.consolidation import ConsolidationTrial
from tests.safety.trials.devices import DeviceTrial
from tests.safety.trials.drains import DrainTrial
from tests.safety.trials.repairs import RepairTrial
from tests.safety.trials.rollouts import RolloutTrial
from tests.safety.trials.sleep import SleepTrial
from tests.safety.trials.spending import SpendingTrial
from tests.safety.trials.steering import SteeringTrial
from tests.safety.trials.surges import SurgeTrial

SEEDS = {"aws": (0, 1, 2, 3, 4, 7), "oci": (0, 1, 3)}
FAULTS = {
    "change load",
    "crashes",
    "delay reads",
    "events",
    "fail launches",
    "interrupt",
    "break a dependency",
    "lose state",
    "pause",
    "protect",
    "schedule a reboot",
    "lost replies",
    "stalls",
    "switches within a call",
    "throttle",
}


@pytest.mark.parametrize("cloud", SEEDS)
def test_the_safety_rules_hold_through_random_faults_and_the_cluster_converges(cloud):
    seen = Counter()
    for seed in SEEDS[cloud]:
        print(f"seed {seed}")
        seen += Trial(cloud, seed).run()

    assert seen.keys() >= FAULTS | {"Grow", "Evict", "Terminate", "Shrink"}


@pytest.mark.parametrize(("cloud", "seed"), [("aws", 0), ("oci", 0)])
def test_they_hold_too_for_a_cluster_that_sleeps_wakes_and_follows_a_schedule(cloud, seed):
    seen = SleepTrial(cloud, seed).run()

    assert all(seen[each] for each in ("steps asleep", "crashes", "Grow", "Evict", "Terminate"))


@pytest.mark.parametrize("cloud", SEEDS)
def test_they_hold_too_for_a_cluster_that_consolidates_its_nodes(cloud):
    """Two seeds, as the faults may remove the expensive nodes before consolidation does."""
    seen = ConsolidationTrial(cloud, 0).run() + ConsolidationTrial(cloud, 1).run()

    assert all(seen[each] for each in ("drains for a replacement", "crashes", "Grow", "Terminate"))
    assert seen["steps with concurrent replacements"]
    assert seen["moves of pods that prefer to run apart"]


@pytest.mark.parametrize(
    ("cloud", "seed"), [("aws", 0), ("aws", 1), ("oci", 0), ("oci", 59), ("oci", 70)]
)
def test_they_hold_too_for_spread_workloads_under_every_reason_to_remove_a_node(cloud, seed):
    seen = DrainTrial(cloud, seed).run()

    assert all(seen[each] for each in ("voluntary evictions", "crashes", "Grow", "Terminate"))


@pytest.mark.parametrize("cloud", SEEDS)
def test_they_hold_too_while_nodes_are_repaired(cloud):
    assert RepairTrial(cloud, 0).run()["steps of repairs"]


@pytest.mark.parametrize("cloud", SEEDS)
def test_they_hold_too_under_a_disruption_budget_which_is_never_exceeded(cloud):
    seen = BudgetTrial(cloud, 0).run()

    assert seen["drains within the budget"] > 1


@pytest.mark.parametrize("cloud", SEEDS)
def test_they_hold_too_for_services_that_get_a_successor_first(cloud):
    seen = SurgeTrial(cloud, 0).run()

    assert all(seen[each] for each in ("PatchPod", "roll out", "crashes", "Terminate"))


def test_they_hold_too_for_steered_bursts_whose_holds_end_in_time():
    seen = SteeringTrial("aws", 0).run()

    assert all(seen[each] for each in ("SteerPods", "lift-hold", "holds on schedule", "crashes"))


@pytest.mark.parametrize("cloud", SEEDS)
def test_they_hold_too_while_new_images_are_rolled_out(cloud):
    seen = RolloutTrial(cloud, 0).run()

    assert all(seen[each] for each in ("drains for a replacement", "change image", "crashes"))


def test_they_hold_too_under_a_limit_on_cost_which_only_lost_nodes_pass():
    seen = SpendingTrial("aws", 1).run()

    assert all(seen[f"scale-ups {where} the limit"] for where in ("within", "above"))


def test_they_hold_too_with_a_buffer_whose_capacity_is_then_kept():
    seen = BufferTrial("oci", 0).run()

    assert all(seen[each] for each in ("UpdateBuffer", "crashes", "Grow", "Terminate"))


def test_they_hold_too_for_pods_that_claim_devices():
    seen = DeviceTrial("aws", 0).run()

    assert all(seen[each] for each in ("scale-ups for claims", "crashes", "Evict", "Terminate"))

"""Drains that could not finish, that finish slowly, or that fail again and again."""

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Owner
from tests.planning.builders import OWNER, Scenario, budget, evicted, marked, node_codes, shape
from tests.planning.scenarios import idle

HOURS = 3600
HOLD = f"{keys.DELAY_DELETION_PREFIX}test"
DATABASE = Owner("StatefulSet", "db", "owner")


def with_two_gaps(flags=""):
    """The other nodes have 1.2 and 0.6 cores free, so the larger pod must come first."""
    scenario = Scenario(f"--scale-down-unneeded-time=0s {flags}")
    scenario.group()
    scenario.node("n")
    for name, used in (("spacious", 2.8), ("tight", 3.4)):
        scenario.node(name, None)
        scenario.running(name, shape(used))
    scenario.running("n", shape(0.5))
    return scenario


@pytest.mark.parametrize(
    ("flags", "fields", "code"),
    [
        ("", {}, "draining"),
        ("", {"owner": DATABASE}, "no-place"),
        ("--drain-priority-config=0:60,100:60", {}, "no-place"),
    ],
)
def test_replacements_are_placed_in_the_order_in_which_they_would_come(flags, fields, code):
    scenario = with_two_gaps(flags)
    scenario.running("n", shape(1.1, priority=100), **fields)
    assert node_codes(scenario.plan(), "n") == [code]


def held_by_a_budget(replacement):
    scenario, (first, second) = idle(pods=2)
    scenario.running("spare", shape(0.1))
    scenario.budgets = [budget(1)]
    scenario.run(5)
    del scenario.pods[first]
    owner = OWNER if replacement.labels["app"] == "web" else Owner("ReplicaSet", "other", "other")
    scenario.running("spare", replacement, ready=False, created_at=scenario.now, owner=owner)
    scenario.budgets = [budget(0)]
    scenario.step(1)
    return scenario, second


def test_a_drain_waits_for_a_slow_replacement_to_free_the_budget():
    scenario, second = held_by_a_budget(shape())
    assert node_codes(scenario.step(400), "n") == ["draining"]
    scenario.budgets = [budget(1)]
    assert list(evicted(scenario.step(10))) == [second]


@pytest.mark.parametrize(("app", "patience"), [("web", 720), ("unrelated", 120)])
def test_the_wait_for_a_replacement_has_an_end(app, patience):
    scenario, _ = held_by_a_budget(shape(app=app))
    assert marked(scenario.step(patience), "cancel-drain") == []
    assert marked(scenario.step(1), "cancel-drain") == ["n"]


@pytest.mark.parametrize(
    "limit", ["--max-graceful-termination-sec=600", "--max-graceful-termination-sec=0"]
)
def test_a_pod_that_was_already_stopping_holds_up_no_other_drain(limit):
    scenario, (pod,) = idle(f"--max-scale-down-parallelism=1 {limit}")
    scenario.edit_pod(pod, grace_seconds=6 * HOURS, deleted_at=scenario.now + 5 * HOURS)
    scenario.run(60)
    scenario.node("next")
    scenario.running("next")
    plan = scenario.step(10)
    assert marked(plan, "start-drain") == ["next"]
    assert node_codes(plan, "n") == ["draining"]


def test_an_evicted_pod_holds_the_turn_until_it_is_well_past_its_time():
    scenario, (pod,) = idle()
    scenario.edit_pod(pod, grace_seconds=6 * HOURS)
    scenario.run(5)
    scenario.edit_pod(pod, deleted_at=scenario.now + 600)
    scenario.node("next")
    scenario.running("next")
    assert node_codes(scenario.run(1200), "next") == ["unneeded", "queued"]
    assert marked(scenario.step(60), "start-drain") == ["next"]


@pytest.mark.parametrize("verdict", ["", "SchedulerError"])
def test_a_pod_that_no_scheduler_judges_keeps_a_node_for_minutes_only(verdict):
    scenario = Scenario()
    scenario.group()
    scenario.node("n")
    scenario.pending(scheduling=verdict, created_at=scenario.now)
    assert node_codes(scenario.step(300), "n") == ["no-place"]
    assert node_codes(scenario.step(1), "n") == ["unneeded"]


def test_a_negative_delay_is_no_delay():
    scenario, (pod,) = idle("--node-delete-delay-after-taint=-1m --scale-down-delay-after-add=-1s")
    scenario.edit_pod(pod, created_at=scenario.now - 10)
    scenario.step()
    assert list(evicted(scenario.step())) == [pod]


def fail_a_drain(scenario, *, seen_empty):
    """The evicted pod's replacement names the same node. Returns the back-off."""
    scenario.run(5)
    scenario.pods.clear()
    if seen_empty:
        scenario.edit_node("n", annotations=scenario.nodes["n"].annotations | {HOLD: ""})
        scenario.step(1)
    scenario.running("n", created_at=scenario.now + 1)
    assert marked(scenario.step(10), "cancel-drain") == ["n"]
    failed_at = scenario.now
    while not marked(scenario.step(300), "start-drain"):
        pass
    return scenario.now - failed_at


@pytest.mark.parametrize("seen_empty", [False, True])
def test_each_failed_drain_doubles_the_back_off_up_to_a_day(seen_empty):
    scenario, _ = idle("--unremovable-node-recheck-timeout=5h")
    back_offs = [fail_a_drain(scenario, seen_empty=seen_empty) / HOURS for _ in range(4)]
    assert back_offs == [5, 10, 20, 24]


def test_failed_drains_are_forgotten_with_their_node():
    scenario, _ = idle()
    assert [fail_a_drain(scenario, seen_empty=False) for _ in range(2)] == [300, 600]
    del scenario.nodes["n"]
    state = scenario.step(1).state
    assert (state.drain_failed_at, state.drain_failures) == ({}, {})


def test_drains_that_start_together_are_judged_again_in_the_order_in_which_they_fitted():
    scenario = with_two_gaps("--max-drain-parallelism=2")
    scenario.node("z")
    scenario.running("z", shape(1.1))
    scenario.edit_node("n", cordoned=True)
    scenario.state = replace(
        scenario.state, unneeded_since={"z": 1}, timers_checked_at=scenario.now
    )
    assert marked(scenario.step(), "start-drain") == ["z", "n"]
    assert marked(scenario.step(1), "cancel-drain") == []

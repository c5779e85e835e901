"""Drains that could not finish, that finish slowly, or that fail again and again."""

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.pods import Owner
from tests.planning.builders import OWNER, Scene, budget, evicted, marked, node_codes, shape
from tests.planning.scenes import idle

HOURS = 3600
HOLD = f"{keys.DELAY_DELETION_PREFIX}test"
DATABASE = Owner("StatefulSet", "db", "owner")


def with_two_gaps(flags=""):
    """The other nodes have 1.2 and 0.6 cores free, so the larger pod must come first."""
    scene = Scene(f"--scale-down-unneeded-time=0s {flags}")
    scene.group()
    scene.node("n")
    for name, used in (("spacious", 2.8), ("tight", 3.4)):
        scene.node(name, None)
        scene.running(name, shape(used))
    scene.running("n", shape(0.5))
    return scene


@pytest.mark.parametrize(
    ("flags", "fields", "code"),
    [
        ("", {}, "draining"),
        ("", {"owner": DATABASE}, "no-place"),
        ("--drain-priority-config=0:60,100:60", {}, "no-place"),
    ],
)
def test_replacements_are_placed_in_the_order_in_which_they_would_come(flags, fields, code):
    scene = with_two_gaps(flags)
    scene.running("n", shape(1.1, priority=100), **fields)
    assert node_codes(scene.plan(), "n") == [code]


def held_by_a_budget(replacement):
    scene, (first, second) = idle(pods=2)
    scene.running("spare", shape(0.1))
    scene.budgets = [budget(1)]
    scene.run(5)
    del scene.pods[first]
    owner = OWNER if replacement.labels["app"] == "web" else Owner("ReplicaSet", "other", "other")
    scene.running("spare", replacement, ready=False, created_at=scene.now, owner=owner)
    scene.budgets = [budget(0)]
    scene.step(1)
    return scene, second


def test_a_drain_waits_for_a_slow_replacement_to_free_the_budget():
    scene, second = held_by_a_budget(shape())
    assert node_codes(scene.step(400), "n") == ["draining"]
    scene.budgets = [budget(1)]
    assert list(evicted(scene.step(10))) == [second]


@pytest.mark.parametrize(("app", "patience"), [("web", 720), ("unrelated", 120)])
def test_the_wait_for_a_replacement_has_an_end(app, patience):
    scene, _ = held_by_a_budget(shape(app=app))
    assert marked(scene.step(patience), "cancel-drain") == []
    assert marked(scene.step(1), "cancel-drain") == ["n"]


@pytest.mark.parametrize(
    "limit", ["--max-graceful-termination-sec=600", "--max-graceful-termination-sec=0"]
)
def test_a_pod_that_was_already_stopping_holds_up_no_other_drain(limit):
    scene, (pod,) = idle(f"--max-scale-down-parallelism=1 {limit}")
    scene.edit_pod(pod, grace_seconds=6 * HOURS, deleted_at=scene.now + 5 * HOURS)
    scene.run(60)
    scene.node("next")
    scene.running("next")
    plan = scene.step(10)
    assert marked(plan, "start-drain") == ["next"]
    assert node_codes(plan, "n") == ["draining"]


def test_an_evicted_pod_holds_the_turn_until_it_is_well_past_its_time():
    scene, (pod,) = idle()
    scene.edit_pod(pod, grace_seconds=6 * HOURS)
    scene.run(5)
    scene.edit_pod(pod, deleted_at=scene.now + 600)
    scene.node("next")
    scene.running("next")
    assert node_codes(scene.run(1200), "next") == ["unneeded", "queued"]
    assert marked(scene.step(60), "start-drain") == ["next"]


@pytest.mark.parametrize("verdict", ["", "SchedulerError"])
def test_a_pod_that_no_scheduler_judges_keeps_a_node_for_minutes_only(verdict):
    scene = Scene()
    scene.group()
    scene.node("n")
    scene.waiting(scheduling=verdict, created_at=scene.now)
    assert node_codes(scene.step(300), "n") == ["no-place"]
    assert node_codes(scene.step(1), "n") == ["unneeded"]


def test_a_negative_delay_is_no_delay():
    scene, (pod,) = idle("--node-delete-delay-after-taint=-1m --scale-down-delay-after-add=-1s")
    scene.edit_pod(pod, created_at=scene.now - 10)
    scene.step()
    assert list(evicted(scene.step())) == [pod]


def fail_a_drain(scene, *, seen_empty):
    """The evicted pod's replacement names the same node. Returns the back-off."""
    scene.run(5)
    scene.pods.clear()
    if seen_empty:
        scene.edit_node("n", annotations=scene.nodes["n"].annotations | {HOLD: ""})
        scene.step(1)
    scene.running("n", created_at=scene.now + 1)
    assert marked(scene.step(10), "cancel-drain") == ["n"]
    failed_at = scene.now
    while not marked(scene.step(300), "start-drain"):
        pass
    return scene.now - failed_at


@pytest.mark.parametrize("seen_empty", [False, True])
def test_each_failed_drain_doubles_the_back_off_up_to_a_day(seen_empty):
    scene, _ = idle("--unremovable-node-recheck-timeout=5h")
    back_offs = [fail_a_drain(scene, seen_empty=seen_empty) / HOURS for _ in range(4)]
    assert back_offs == [5, 10, 20, 24]


def test_failed_drains_are_forgotten_with_their_node():
    scene, _ = idle()
    assert [fail_a_drain(scene, seen_empty=False) for _ in range(2)] == [300, 600]
    del scene.nodes["n"]
    state = scene.step(1).state
    assert (state.drain_failed_at, state.drain_failures) == ({}, {})


def test_drains_that_start_together_are_judged_again_in_the_order_in_which_they_fitted():
    scene = with_two_gaps("--max-drain-parallelism=2")
    scene.node("z")
    scene.running("z", shape(1.1))
    scene.edit_node("n", cordoned=True)
    scene.state = replace(scene.state, unneeded_since={"z": 1}, timers_checked_at=scene.now)
    assert marked(scene.step(), "start-drain") == ["z", "n"]
    assert marked(scene.step(1), "cancel-drain") == []

"""What happens when something changes, or a call is refused, after the decision."""

from math import inf

import pytest

from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.sandbox.aws.moto_account import AwsError
from tests.runtime.records import DESCRIBE, GROW, TERMINATE, invoke, state, statuses
from tests.support.embedded import (
    BIG,
    QUICK,
    evictions,
    is_untouched,
    resizes,
    tainted_nodes,
    terminated_ids,
    writes_but_reports,
)

BUSY = AwsError("ScalingActivityInProgress", "Scaling activity is in progress")
DENIED = AwsError("AccessDenied", "not authorized")


def attempts(world, operation):
    return world.faults.calls["autoscaling", operation]


def run_to_termination(world):
    world.run(4, until=lambda: attempts(world, TERMINATE))


def test_a_busy_cloud_is_asked_once_a_pass_and_the_scale_up_stays_requested(world):
    world.deploy("app", 2, cpu=BIG)
    world.faults.before(GROW, BUSY)

    assert invoke(world).failed_actions == attempts(world, GROW) == 1
    assert state(world).groups["g"].backoff is None
    invoke(world)
    assert resizes(world) == [("g", 2)]


def test_a_refusing_group_is_passed_over_for_another(world):
    world.aws.add_group("large", instance_type="m5.4xlarge")
    world.deploy("app", cpu=BIG)
    world.faults.before(GROW, DENIED)
    invoke(world)
    invoke(world)

    assert "allow autoscaling:SetDesiredCapacity" in state(world).groups["g"].backoff.cause
    assert resizes(world) == [("large", 1)]


def test_a_refusal_is_reported_even_if_it_cannot_be_stored(world):
    def edit_the_state(call):
        world.cluster.config_maps.clear()
        raise DENIED

    world.deploy("app", cpu=BIG)
    world.faults.before(GROW, edit_the_state)

    assert invoke(world).failed_actions == 1
    assert "access denied" in world.results[-1].results[0].detail


def test_one_failed_action_stops_no_other(world):
    world.aws.add_group("h")
    world.deploy("app", 12, cpu=BIG)
    world.faults.before(GROW, BUSY)
    invoke(world)

    assert statuses(world) == ["failed", "done"]


@pytest.mark.parametrize(("bounds", "written"), [((0, 5, 10), []), ((0, 0, 1), [("g", 1)])])
def test_growth_respects_a_size_or_maximum_changed_since_the_decision(world, bounds, written):
    world.deploy("app", 2, cpu=BIG)
    world.faults.after("write_config_map", lambda _: world.aws.groups["g"].resize(*bounds))
    world.invoke()

    assert resizes(world) == written


def test_an_unreadable_fleet_is_an_error_and_never_an_empty_one(world, spare):
    world.run(3, until=lambda: tainted_nodes(world))
    world.faults.writes.clear()
    world.faults.before(DESCRIBE, AwsError("Throttling", "Rate exceeded"), times=inf)

    with pytest.raises(TryLater):
        world.invoke()
    assert writes_but_reports(world) == []


def test_a_pod_pinned_since_the_decision_stops_the_evictions(world, spare):
    def pin(call):
        patch = {"metadata": {"annotations": {keys.SAFE_TO_EVICT: "false"}}}
        world.api.patch("pods", world.pods("light")[0].name, patch)

    world.faults.before("pods_on", pin)
    world.run(2)

    assert evictions(world) == []
    assert is_untouched(world, spare)


def test_a_taint_removed_since_the_decision_stops_the_evictions(world, spare):
    untaint = {"spec": {"taints": None}}
    world.faults.before("pods_on", lambda _: world.api.patch("nodes", spare, untaint))
    world.run(3, until=lambda: world.faults.calls["kubernetes", "pods_on"])

    assert statuses(world) == ["skipped"]
    assert evictions(world) == []


def test_a_pod_that_lands_since_the_decision_stops_the_termination(world, spare):
    def is_empty(call):
        return not any(pod.node_name == spare for pod in world.pods())

    world.faults.before("pods_on", lambda _: world.deploy("late", on=[spare]), when=is_empty)
    world.run(3, until=lambda: world.pods("late"))

    assert statuses(world) == ["skipped"]
    assert world.aws.terminations == []


def test_a_refused_eviction_is_a_failure_and_the_others_continue(world, spare):
    world.deploy("other", on=[spare])
    world.faults.before("evict", Refused("denied by a webhook"))
    world.run(3, until=lambda: evictions(world))

    assert statuses(world) == ["failed"]


def test_a_refused_termination_cancels_the_drain_and_backs_off(world, spare):
    world.faults.before(TERMINATE, DENIED)
    run_to_termination(world)
    world.run(2, every=30)

    assert is_untouched(world, spare)
    assert attempts(world, TERMINATE) == 1


def test_a_drain_is_not_cancelled_if_the_refusal_means_that_the_instance_is_terminating(
    world, spare
):
    def ended_by_someone_else(call):
        group = world.aws.groups["pair"]
        group.terminate(group.instances[0], decrement=True)
        raise AwsError("ValidationError", "Instance Id not found")

    world.faults.before(TERMINATE, ended_by_someone_else)
    run_to_termination(world)

    assert "terminating" in str(world.faults.written("change_node")[-1].params["change"])


def test_an_unanswered_termination_gets_time_to_show_before_it_is_repeated(world, spare):
    world.faults.before(TERMINATE, AwsError("InternalFailure", "try again", 500))
    run_to_termination(world)
    asked_at = world.results[-1].plan.at
    world.run(2, until=lambda: world.aws.terminations)

    assert 30 <= world.aws.terminations[0].at - asked_at <= 40


def test_a_termination_whose_reply_is_lost_lowers_the_size_once(world, spare):
    world.faults.after(TERMINATE, AwsError("InternalFailure", "try again", 500))
    run_to_termination(world)
    world.run(2)

    assert world.sizes()["pair"] == attempts(world, TERMINATE) == 1


@pytest.fixture
def idle(world):
    """Two groups of four empty nodes, whose drains alternate."""
    world.configure(*QUICK)
    groups = [world.aws.add_group(name, (0, 0, 10)) for name in ("x", "y")]
    for size in range(1, 5):
        for group in groups:
            group.set_desired(size)
            group.fill(3600)
    world.run(3, until=lambda: len(tainted_nodes(world)) == 8)
    world.faults.calls.clear()
    return groups[0]


def test_a_groups_terminations_share_one_read_and_one_call(world, idle):
    passes = len(world.results)
    run_to_termination(world)

    assert len(terminated_ids(world)) == 8
    assert attempts(world, TERMINATE) == 2
    assert attempts(world, DESCRIBE) == len(world.results) - passes + 2


def test_a_shared_call_keeps_a_minimum_raised_since_the_decision(world, idle):
    def is_fresh_read(call):
        return call.params.get("AutoScalingGroupNames") == ["x"]

    world.faults.before(DESCRIBE, lambda _: idle.resize(2, 4, 10), when=is_fresh_read)
    run_to_termination(world)

    assert statuses(world)[:4] == ["done", "done", "skipped", "skipped"]
    assert idle.desired == 2


def test_a_node_that_gets_a_pod_is_left_out_of_the_shared_call(world, idle):
    taken = idle.instances[1]
    world.faults.before("pods_on", lambda _: world.deploy("late", on=[taken.node_name]))
    run_to_termination(world)

    assert idle.members == [taken]


def test_one_instance_that_fails_a_shared_call_stops_no_other(world, idle):
    gone, stuck, *_ = idle.instances
    world.faults.before(TERMINATE, lambda _: idle.terminate(gone, decrement=True))
    world.faults.before(TERMINATE, DENIED, when=lambda c: c.params.get("InstanceId") == stuck.id)
    run_to_termination(world)

    assert statuses(world)[:4] == ["failed", "failed", "done", "done"]
    assert (idle.members, idle.desired) == ([stuck], 1)
    assert is_untouched(world, stuck.node_name)
    assert not is_untouched(world, gone.node_name)


def test_slow_checks_end_a_shared_call_early_so_that_none_goes_stale(world, idle):
    world.faults.before("pods_on", lambda _: world.clock.sleep(0.6), times=8)
    run_to_termination(world)

    assert (len(terminated_ids(world)), attempts(world, TERMINATE)) == (8, 4)


def test_when_time_is_up_all_of_a_shared_call_is_reported_as_done(world, idle):
    world.faults.after(TERMINATE, lambda _: world.clock.sleep(200))
    run_to_termination(world)

    assert statuses(world) == ["done"] * 4 + ["skipped"] * 4
    assert len(terminated_ids(world)) == 4


def test_a_removal_that_open_watches_showed_is_decided_again(world, idle, monkeypatch):
    def show_what_the_watches_missed():
        world.deploy("missed", 8, cpu=BIG)
        return True

    monkeypatch.setattr(world.cluster, "close_watches", show_what_the_watches_missed)
    world.run(4, until=lambda: world.running("missed"))

    assert not terminated_ids(world)

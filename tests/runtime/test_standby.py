import pytest

from nodetide.model.plan import Grow
from tests.runtime.records import (
    OTHER_HOLDER,
    invoke,
    keep_holding,
    set_lease,
    start_cluster_autoscaler,
    state,
)
from tests.support.embedded import (
    BIG,
    evictions,
    is_untouched,
    resizes,
    tainted_nodes,
    writes_but_reports,
)


def test_beside_cluster_autoscaler_it_only_logs_what_it_would_do(world, spare, caplog):
    start_cluster_autoscaler(world)
    world.deploy("app", 2, cpu=BIG)

    assert "kube-system/ca-" in invoke(world).standby
    assert "would scale up g from 0 to 1" in caplog.text
    assert writes_but_reports(world) == []


def test_an_unschedulable_cluster_autoscaler_gets_a_node_and_then_the_cluster(world):
    start_cluster_autoscaler(world)
    world.run(5, until=lambda: world.results[-1].standby)

    assert resizes(world) == [("g", 1)]


def test_scaling_cluster_autoscaler_to_zero_is_the_cut_over(world, spare):
    start_cluster_autoscaler(world)
    world.deploy("app", 2, cpu=BIG)
    set_lease(world, OTHER_HOLDER)
    world.invoke()
    assert resizes(world) == []

    world.scale("ca", 0)  # It leaves without releasing the Lease.
    world.run(2, until=lambda: resizes(world))

    assert world.results[-1].standby is None


@pytest.mark.parametrize(
    "start_other", [start_cluster_autoscaler, lambda world: keep_holding(world, OTHER_HOLDER)]
)
@pytest.mark.parametrize("reached", [tainted_nodes, evictions])
def test_a_rollback_cancels_a_drain_under_way(world, spare, start_other, reached):
    world.run(3, until=lambda: reached(world))
    start_other(world)
    world.run(3, every=60)

    assert is_untouched(world, spare)
    assert world.aws.terminations == []


def test_a_rollback_leaves_the_drains_of_cluster_autoscaler_alone(world, spare):
    start_cluster_autoscaler(world)
    taint = {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}
    world.api.patch("nodes", spare, {"spec": {"taints": [taint]}})
    world.invoke()

    assert writes_but_reports(world) == []


def test_a_cluster_autoscaler_that_appears_during_the_watch_gets_the_lease_at_the_next_pass(
    world, spare
):
    world.configure("--watch-seconds=55")
    start = world.clock.now()
    world.clock.after(12, lambda: start_cluster_autoscaler(world))

    assert invoke(world).standby
    release = world.faults.written("write_lease")[-1]
    assert (release.params["lease"].holder, release.at - start) == ("", 20)


def a_cluster_autoscaler_pod(world):
    start_cluster_autoscaler(world, terminationGracePeriodSeconds=0)
    world.invoke()
    world.scale("ca", 0)


def another_holders_turn(world):
    set_lease(world, "", transitions=1)


def a_dead_holder(world):
    set_lease(world, OTHER_HOLDER, age=60)


def five_silent_minutes(world):
    world.clock.sleep(301)


@pytest.mark.parametrize(
    "gap", [a_cluster_autoscaler_pod, another_holders_turn, a_dead_holder, five_silent_minutes]
)
def test_unneeded_timers_restart_after(world, spare, gap):
    world.invoke()
    assert spare in state(world).unneeded_since
    world.clock.sleep(61)
    gap(world)

    assert "start-drain" not in str(world.new_autoscaler(world.settings).preview().plan.actions)
    world.invoke()
    assert tainted_nodes(world) == []
    assert state(world).unneeded_since[spare] == world.clock.now()


def test_unneeded_timers_run_on_from_one_process_to_the_next(world, spare):
    invoke(world)
    world.clock.sleep(61)
    invoke(world)

    assert tainted_nodes(world) == [spare]


def test_a_dry_run_and_a_preview_write_nothing_even_to_cancel_a_drain(world, spare):
    world.run(3, until=lambda: tainted_nodes(world))
    world.deploy("app", 3, cpu=BIG)
    start_cluster_autoscaler(world)
    world.faults.writes.clear()

    preview = world.new_autoscaler(world.settings).preview()
    world.configure("--dry-run", "--watch-seconds=55")
    summary = invoke(world)

    assert (summary.standby, summary.actions) == ("--dry-run is set", 0)
    assert any(isinstance(action, Grow) for action in world.plan.actions)
    assert preview.plan.actions == world.plan.actions
    assert world.faults.writes == []


@pytest.mark.parametrize("cause", ["maintenance", "rebalance", "imminent maintenance"])
def test_a_rollback_cancels_a_forced_drain_unless_the_instance_is_about_to_be_terminated(
    world, cause
):
    (machine,) = world.aws.add_group("old", (0, 1, 3), spot=True).instances
    world.deploy("app", cpu=BIG)
    world.configure("--drain-on-rebalance")
    if cause == "rebalance":
        world.aws.ec2.recommend_rebalance(machine)
    else:
        world.aws.ec2.schedule_maintenance(machine, 86_400 if cause == "maintenance" else 3000)
    world.deliver()
    assert not is_untouched(world, machine.node_name)

    keep_holding(world, OTHER_HOLDER)
    world.run(2, every=60)

    assert is_untouched(world, machine.node_name) == (cause != "imminent maintenance")

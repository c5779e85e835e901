"""Notices, hooks and pause, from the event to the cloud."""

import pytest

from nodetide.clouds.aws.events import parse_event
from nodetide.model import keys
from nodetide.model.errors import Busy, Conflict, TryLater
from nodetide.model.notices import Notice, date_of
from nodetide.planning.inventory.drain_records import forced_record_on
from nodetide.runtime.lease import LeaseLock
from nodetide.sandbox.embedded_oci import EmbeddedOciWorld
from nodetide.sandbox.objects import timestamp
from nodetide.sandbox.oci.pools import OciError
from tests.support.embedded import (
    BIG,
    evictions,
    forbid_evictions,
    is_untouched,
    occupy,
    resizes,
    scale_in,
    terminated_ids,
)


def deliver(world):
    notices = [each for event in world.aws.events.take() for each in parse_event(event)]
    summary = world.new_autoscaler(world.settings).handle(notices, on_pass=world.results.append)
    world.settle()
    return summary


def run(world, minutes):
    for _ in range(minutes):
        deliver(world)
        world.run(1, every=20)


def forced_drains(world):
    return [node.instance_id for node in world.nodes() if forced_record_on(node)]


@pytest.fixture
def spot(world):
    world.aws.add_group("spot", (2, 2, 4), spot=True)
    world.configure("--nodes=2:4:spot")
    occupy(world, world.node_names("spot"))
    return world.aws.groups["spot"]


@pytest.mark.parametrize("reclaim", [True, False])
@pytest.mark.parametrize("capacity_rebalance", [True, False])
def test_a_spot_notice_gets_exactly_one_replacement(world, spot, reclaim, capacity_rebalance):
    world.configure("--nodes=2:4:spot", "--drain-on-rebalance")
    spot.capacity_rebalance = capacity_rebalance
    world.aws.ec2.interrupt(spot.instances[0], reclaim=reclaim)
    deliver(world)
    assert (len(evictions(world)), len(spot.detached)) == (1, 0 if capacity_rebalance else 1)
    run(world, 12)

    assert (len(spot.launched), len(world.aws.instances()), len(world.running())) == (3, 2, 2)
    assert resizes(world) == []


def test_a_notice_after_a_recommendation_launches_no_second_replacement(world, spot):
    world.configure("--nodes=2:4:spot", "--drain-on-rebalance")
    world.aws.ec2.recommend_rebalance(victim := spot.instances[0])
    deliver(world)
    world.aws.ec2.interrupt(victim)
    run(world, 6)

    assert (len(spot.launched), spot.desired, len(world.running())) == (3, 2, 2)


@pytest.mark.parametrize("capacity_rebalance", [True, False])
def test_a_recommended_replacement_comes_before_the_drain(world, spot, capacity_rebalance):
    world.configure("--nodes=1:4:spot", "--drain-on-rebalance", "--terminate-hook")
    spot.minimum, spot.capacity_rebalance = 1, capacity_rebalance
    world.invoke()
    world.aws.ec2.recommend_rebalance(spot.instances[0])
    world.clock.sleep(5)
    deliver(world)
    assert (len(forced_drains(world)), evictions(world)) == (1, [])
    run(world, 8)
    world.aws.ec2.recommend_rebalance(spot.launched[2])
    spot.capacity_rebalance = False
    run(world, 3)

    assert (len(spot.launched), spot.desired, len(world.running())) == (3, 2, 2)
    assert forced_drains(world) == []


def test_a_node_that_cannot_be_replaced_on_a_recommendation_returns_to_service(world, spot):
    world.configure("--nodes=2:2:spot", "--drain-on-rebalance", "--max-node-provision-time=1m")
    world.aws.ec2.recommend_rebalance(spot.instances[0])
    run(world, 3)

    assert evictions(world) == []
    assert not any(node.cordoned or node.taint(keys.FORCED_DRAIN_TAINT) for node in world.nodes())


@pytest.mark.parametrize("disruption", ["maintenance", "stop"])
def test_other_disruptions_end_with_the_pods_on_one_new_node(world, spot, disruption):
    if disruption == "stop":
        world.aws.ec2.stop(spot.instances[0], after=60)
    else:
        world.aws.ec2.schedule_maintenance(spot.instances[0], after=86_400)
    run(world, 8)

    assert (len(spot.launched), spot.desired, len(world.running())) == (3, 2, 2)
    assert forced_drains(world) == []


def test_a_notice_is_answered_while_another_invocation_holds_the_lease(world, spot):
    lock = LeaseLock(world.cluster, world.settings, world.clock)
    lock.take(lock.read())
    world.aws.ec2.interrupt(spot.instances[0])
    before = world.clock.now()

    assert deliver(world).passes == 0
    assert (len(evictions(world)), spot.detached, world.clock.now()) == (1, [], before)


def test_a_forced_drains_annotation_wakes_the_lease_holder(world, spot):
    world.configure("--nodes=2:4:spot", "--watch-seconds=30", "--scan-interval=60s")
    victim, times = spot.instances[0].id, []

    def on_pass(result):
        times.append(result.plan.at)
        if len(times) == 1:
            notice = Notice("maintenance", times[0], victim, deadline=times[0] + 3000)
            world.new_autoscaler(world.settings).handle([notice])

    world.new_autoscaler(world.settings).invoke(on_pass=on_pass)

    assert times[1] - times[0] <= 2
    assert resizes(world) == [("spot", 3)]


def test_a_node_patch_that_loses_a_race_is_tried_again_and_then_reported(world, spot):
    world.aws.ec2.interrupt(spot.instances[0], reclaim=False)
    world.faults.before("change_node", Conflict("changed"), times=2)
    deliver(world)
    assert forced_drains(world) == [spot.launched[0].id]

    world.aws.ec2.interrupt(spot.launched[1], reclaim=False)
    world.faults.before("change_node", Conflict("changed"), times=100)
    with pytest.raises(TryLater, match="could not start a forced drain"):
        deliver(world)


def test_foreign_and_late_notices_change_nothing(world, spot):
    now, autoscaler = world.clock.now(), world.new_autoscaler(world.settings)
    autoscaler.handle([Notice("interruption", now, "i-0123456789abcdef0", deadline=now + 120)])
    assert not [call for call in world.faults.calls if "observe" in str(call)]

    autoscaler.handle([Notice("interruption", now - 999, spot.instances[0].id, deadline=now - 879)])
    assert (forced_drains(world), evictions(world)) == ([], [])


def test_hooks_follow_their_flags_and_an_idle_pass_makes_no_hook_call(world):
    hooks = world.aws.groups["g"].hooks
    world.configure("--terminate-hook", "--launch-hook")
    world.invoke()
    assert sorted(hooks.defined) == ["nodetide-launch", "nodetide-terminate"]

    world.faults.before("DescribeLifecycleHooks", AssertionError("described"), times=100)
    world.run(5, every=60)
    world.faults.clear()
    world.configure()
    world.invoke()
    assert not hooks.defined


def test_an_instance_refresh_is_drained_and_waits_for_ready_nodes(world, spot):
    world.configure("--nodes=2:4:spot", "--terminate-hook", "--launch-hook")
    world.invoke()
    spot.refresh()
    world.run(15)

    assert [wait.ended_by for wait in spot.hooks.ended] == ["completed"] * 4
    assert len(world.running()) == 2


def test_a_failed_launch_is_cancelled_and_our_protection_lifted(world):
    cheap = world.aws.add_group("cheap", (0, 2, 9), spot=True)
    occupy(world, world.node_names("cheap"))
    cheap.launch_error, cheap.instances[0].protected = "no capacity", True
    world.deploy("app", cpu=BIG)
    world.run(5)

    assert resizes(world) == [("cheap", 3), ("g", 1), ("cheap", 2)]
    assert [each.protected for each in cheap.instances] == [True, False]


def test_a_busy_group_is_asked_once_a_pass_and_that_is_no_failure(world):
    world.aws.add_group("idle", (0, 3, 3))
    world.configure("--scale-down-unneeded-time=0s")
    world.invoke()
    autoscaler = world.new_autoscaler(world.settings)
    world.clock.sleep(30)
    world.faults.before("TerminateInstanceInAutoScalingGroup", Busy("at work"))
    summary = autoscaler.invoke()
    assert (summary.failed_actions, world.sizes()["idle"]) == (0, 3)

    autoscaler.invoke()
    assert world.sizes()["idle"] == 0


@pytest.fixture
def held(world, spot):
    """An instance at our terminate hook, with a pod that its budget protects."""
    world.configure("--nodes=1:4:spot", "--terminate-hook")
    spot.minimum = 1
    forbid_evictions(world, "busy")
    world.invoke()
    scale_in(world, instance := spot.instances[0])
    return instance


def test_a_dry_run_leaves_hooks_alone(world, spot, held):
    world.configure("--nodes=1:4:spot", "--dry-run")
    world.faults.writes.clear()

    deliver(world)
    world.invoke()

    assert world.faults.writes == []


def test_a_notice_that_a_dry_run_drops_is_logged_with_its_instance_and_date(world, spot, caplog):
    world.configure("--nodes=1:4:spot", "--dry-run")
    world.aws.ec2.schedule_maintenance(spot.instances[0], after=86_400)
    date = date_of(world.clock.now() + 86_400)
    deliver(world)

    assert f"notice for {spot.instances[0].id} (due {date}) is dropped" in caplog.text


@pytest.mark.parametrize("kind", ["maintenance", "maintenance-off", "stopping"])
def test_a_notice_for_a_group_that_cannot_be_read_must_come_again(kind):
    world = EmbeddedOciWorld()
    (instance,) = world.oci.add_pool("p", (0, 1, 5)).instances
    world.settle()
    world.faults.before("GetNodePool", OciError(429, "TooManyRequests"), times=100)

    with pytest.raises(TryLater, match=f"affected by the {kind} notice for {instance.id}"):
        world.new_autoscaler(world.settings).handle([Notice(kind, world.clock.now(), instance.id)])


def test_a_notice_that_comes_before_its_node_must_come_again_and_delays_no_other(world, spot):
    spot.set_desired(3)
    world.clock.sleep(5)
    world.settle()
    first, newcomer = spot.instances[0], spot.instances[2]
    for instance in (first, newcomer):
        world.aws.ec2.interrupt(instance, reclaim=False)

    with pytest.raises(TryLater, match=f"{newcomer.id} .* has no Node to drain yet"):
        deliver(world)
    assert spot.detached == [first]


def test_a_recommendation_causes_no_scale_up_where_the_cloud_launches_the_replacement(world, spot):
    world.configure("--nodes=2:4:spot", "--drain-on-rebalance", "--terminate-hook")
    spot.capacity_rebalance = True
    world.invoke()
    world.aws.ec2.recommend_rebalance(spot.instances[0])
    run(world, 6)

    assert (len(spot.launched), resizes(world), len(world.running())) == (3, [], 2)
    assert (spot.desired, forced_drains(world)) == (2, [])


def test_a_stop_that_the_node_has_outlived_is_skipped(world, spot, caplog):
    world.aws.events.emit_state(spot.instances[0].id, "stopped")
    world.clock.sleep(240)
    deliver(world)

    assert forced_drains(world) == []
    assert "the node is running again" in caplog.text


def test_a_stop_from_before_the_node_turned_ready_is_skipped(world, spot):
    instance = spot.instances[0]
    world.aws.events.emit_state(instance.id, "stopping")
    world.clock.sleep(60)
    (node,) = (n for n in world.api.list("nodes") if n["metadata"]["name"] == instance.node_name)
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(world.clock.now())}
    world.api.update_status("nodes", node | {"status": node["status"] | {"conditions": [ready]}})
    deliver(world)

    assert forced_drains(world) == []


def test_the_stop_of_an_instance_that_no_node_names_costs_only_a_look_at_the_nodes(world, spot):
    world.aws.events.emit_state("i-0123456789abcdef0", "stopping")
    world.faults.before("DescribeAutoScalingGroups", AssertionError("described"))
    world.faults.calls.clear()

    assert deliver(world).passes == 0
    assert world.faults.calls == {("kubernetes", "current_nodes"): 1}


def test_a_node_that_returns_to_the_warm_pool_keeps_our_taints_until_it_wakes(world):
    world.configure("--nodes=0:2:reused", "--scale-down-unneeded-time=0s")
    group = world.aws.add_group("reused", (0, 2, 2))
    reuse = {"InstanceReusePolicy": {"ReuseOnScaleIn": True}}
    group.warm_pool = {"MinSize": 0, "PoolState": "Running", **reuse}
    busy, idle = group.instances
    occupy(world, [busy.node_name])

    world.run(2, every=30)
    assert group.warm == [idle]
    assert not is_untouched(world, idle.node_name)

    world.deploy("app", cpu=BIG)
    world.run(3, every=30)
    assert [pod.node_name for pod in world.running("app")] == [idle.node_name]
    assert (is_untouched(world, idle.node_name), terminated_ids(world)) == (True, [])

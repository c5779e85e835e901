"""Hooks, interruptions and the other ways in which the simulated account ends an instance."""

import math
from random import Random

import pytest

from nodetide.clouds.aws.events import parse_event
from nodetide.sandbox.aws.disruptions import REBOOT
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import occupy


def call(world, operation, **params):
    return world.aws.call("autoscaling", operation, AutoScalingGroupName="g", **params)


def causes(group):
    return [each.cause for each in group.terminations]


def kinds(world):
    return [notice.kind for event in world.aws.events.take() for notice in parse_event(event)]


def test_a_held_instance_keeps_its_pods_until_the_hook_times_out(world):
    group = world.aws.add_group("g", (0, 1, 1))
    occupy(world, world.node_names())
    world.aws.add_hook(group, "h", heartbeat=300)
    group.terminate(group.instances[0], decrement=True)
    world.clock.sleep(295)
    assert world.kubelets.lost == []
    world.clock.sleep(10)

    assert len(world.kubelets.lost) == 1
    assert [wait.ended_by for wait in group.hooks.ended] == ["timeout"]


def test_heartbeats_cannot_outlast_a_hundred_timeouts(world):
    group = world.aws.add_group("g", (0, 1, 1))
    (instance,) = group.instances
    world.aws.add_hook(group, "h", heartbeat=30)
    group.terminate(instance, decrement=True)
    for _ in range(120):
        call(world, "RecordLifecycleActionHeartbeat", LifecycleHookName="h", InstanceId=instance.id)
        world.clock.sleep(25)

    assert [(w.ended_by, w.ended_at - w.since) for w in group.hooks.ended] == [("cap", 3000)]
    with pytest.raises(AwsError, match="No active Lifecycle Action found"):
        call(world, "RecordLifecycleActionHeartbeat", LifecycleHookName="h", InstanceId=instance.id)


@pytest.mark.parametrize("heartbeat", [29, 7201])
def test_a_heartbeat_outside_the_limits_is_refused(world, heartbeat):
    with pytest.raises(AwsError, match="between 30 and 7200"):
        world.aws.add_hook(world.aws.add_group("g"), "h", heartbeat=heartbeat)


def test_deleting_a_launch_hook_abandons_the_instance_that_waits(world):
    group = world.aws.add_group("g")
    world.aws.add_hook(group, "h", "launch")
    group.set_desired(1)
    world.clock.sleep(60)
    assert len(world.nodes()) == 1
    call(world, "DeleteLifecycleHook", LifecycleHookName="h")
    world.clock.sleep(5)

    assert causes(group) == ["abandoned"]
    assert kinds(world) == ["launch-failed", "stopping"]


def test_a_hook_does_not_delay_a_reclaim_and_the_group_replaces_it_afterwards(world):
    group = world.aws.add_group("g", (0, 1, 1), spot=True)
    occupy(world, world.node_names())
    world.aws.add_hook(group, "nodetide-terminate")
    world.aws.ec2.interrupt(group.instances[0])
    world.clock.sleep(120)
    assert (len(world.kubelets.lost), len(group.launched)) == (1, 1)
    world.clock.sleep(120)

    assert (causes(group), len(group.launched)) == (["interruption"], 2)
    assert kinds(world) == ["rebalance", "interruption", "stopping", "stopping", "terminate-hook"]


@pytest.mark.parametrize(
    ("enabled", "error", "ended"),
    [(True, None, ["capacity-rebalance"]), (True, NO_CAPACITY, []), (False, None, [])],
)
def test_capacity_rebalancing_ends_an_instance_only_once_it_is_replaced(
    world, enabled, error, ended
):
    group = world.aws.add_group("g", (2, 2, 2), spot=True)
    call(world, "UpdateAutoScalingGroup", CapacityRebalance=enabled)
    group.launch_error = error
    world.aws.ec2.recommend_rebalance(group.instances[0])
    world.clock.sleep(600)

    assert (causes(group), len(group.launched), group.delivered) == (ended, 2 + len(ended), 2)


@pytest.mark.parametrize(("suspended", "ended"), [((), ["stopped"]), (["ReplaceUnhealthy"], [])])
def test_a_stopped_instance_is_replaced_unless_that_is_suspended(world, suspended, ended):
    group = world.aws.add_group("g", (0, 2, 2), suspended=suspended)
    world.aws.ec2.stop(group.instances[0])
    world.clock.sleep(300)

    assert (causes(group), len(group.launched)) == (ended, 2 + len(ended))


def test_maintenance_comes_at_the_time_that_its_event_gives(world):
    group = world.aws.add_group("g", (0, 1, 1))
    world.aws.ec2.schedule_maintenance(group.instances[0], after=600)
    (notice,) = parse_event(*world.aws.events.take("Health"))
    world.clock.sleep(700)

    assert [(t.at, t.cause) for t in group.terminations] == [(notice.deadline, "maintenance")]


def test_a_refresh_waits_for_each_launch_hook(world):
    group = world.aws.add_group("g", (0, 2, 2))
    world.aws.add_hook(group, "h", "launch", heartbeat=300)
    group.refresh()
    world.clock.sleep(300)
    assert causes(group) == ["refresh"]
    world.clock.sleep(600)

    assert (causes(group), group.instances) == (["refresh"] * 2, group.launched[2:])


def test_a_part_of_a_scale_up_may_arrive_and_not_all_of_that_work(world):
    group = world.aws.add_group("g", instance_type="g4dn.2xlarge")
    group.launch_error, group.launches_left = NO_CAPACITY, 2
    group.next_nodes = [NodeProfile(joins=False), NodeProfile(gpu_seconds=math.inf)]
    group.set_desired(3)
    world.clock.sleep(300)

    (node,) = world.nodes()
    assert group.delivered == 2
    assert not node.shape.allocatable.get("nvidia.com/gpu")


def test_a_frozen_read_hides_a_write_for_a_while(world):
    group = world.aws.add_group("g")
    group.freeze_reads(30)
    group.set_desired(1)
    assert group.describe()["DesiredCapacity"] == 0
    world.clock.sleep(30)

    assert group.describe()["DesiredCapacity"] == 1


def test_a_running_warm_instance_registers_before_it_is_a_member(world):
    group = world.aws.add_group("g", (0, 0, 1))
    call(world, "PutWarmPool", PoolState="Running")
    world.clock.sleep(60)

    assert (len(world.nodes()), group.instances) == (1, [])


def test_events_can_be_duplicated_reordered_dropped_and_batched(world):
    events = world.aws.events
    world.aws.ec2.interrupt(world.aws.add_group("g", (0, 1, 1)).instances[0])
    events.duplicate()
    events.shuffle(Random(1))
    events.drop(lambda event: "Rebalance" in event["detail-type"])
    first, second, bad = events.sqs_batch([*events.take(), "{"])["Records"]

    assert first["body"] == second["body"]
    assert first["messageId"] != second["messageId"]
    assert (bad["body"], events.pending) == ("{", [])


def test_a_reboot_leaves_the_instance_and_its_pods_and_closes_its_event(world):
    group = world.aws.add_group("g", (0, 1, 1))
    world.deploy("app")
    world.aws.ec2.schedule_maintenance(group.instances[0], after=600, code=REBOOT)
    ready = []
    for seconds in (590, 60, 200):
        world.clock.sleep(seconds)
        ready += [node.ready for node in world.nodes()]

    assert (ready, causes(group), world.kubelets.lost) == ([True, False, True], [], [])
    notices = [each for event in world.aws.events.take() for each in parse_event(event)]
    assert [(each.kind, each.detail) for each in notices] == [
        ("maintenance", REBOOT),
        ("maintenance-off", REBOOT),
    ]


def test_an_instance_that_is_started_again_runs_its_pods_again(world):
    (instance,) = world.aws.add_group("g", (0, 1, 1), suspended=["HealthCheck"]).instances
    world.deploy("app")
    world.aws.ec2.stop(instance)
    world.clock.sleep(120)
    assert world.running("app") == []

    world.aws.ec2.start(instance)
    world.clock.sleep(60)

    assert [pod.node_name for pod in world.running("app")] == [instance.node_name]

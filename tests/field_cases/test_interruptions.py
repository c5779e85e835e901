from random import Random

import pytest

from nodetide.cluster.protocol import Lease
from nodetide.model.errors import Conflict
from tests.support.embedded import (
    evictions,
    forbid_evictions,
    forced_drains,
    is_untouched,
    launches,
    occupy,
    resizes,
    terminated_ids,
)


def busy_spot_group(world, size=(0, 2, 6), **pod):
    group = world.aws.add_group("spot", size, spot=True)
    occupy(world, world.node_names(), **pod)
    world.invoke()
    world.hears_events = True
    return group, group.instances[0]


def assert_replaced_once(world, group):
    assert launches(world)["spot"] == sum(launches(world).values()) == 3
    assert group.desired == len(group.machines) == len(world.running("busy")) == 2
    assert all(is_untouched(world, name) for name in world.node_names())


@pytest.mark.parametrize(
    "size", [(0, 2, 6), (2, 2, 2)], ids=["within its bounds", "at both bounds"]
)
@pytest.mark.parametrize("rebalancing", ["off", "at the notice", "a little before"])
def test_a_spot_notice_drains_at_once_and_brings_exactly_one_replacement(world, rebalancing, size):
    group, leaving = busy_spot_group(world, size)
    world.aws.add_group("other")
    group.capacity_rebalance = rebalancing != "off"
    if rebalancing != "off":
        # Without a hook, Auto Scaling terminates the old instance once the new one is in service.
        world.configure("--terminate-hook")
        world.invoke()
    if rebalancing == "a little before":
        world.aws.ec2.recommend_rebalance(leaving)
        world.run(1 / 6)
    world.aws.ec2.interrupt(leaving)
    world.deliver()
    assert forced_drains(world) == [leaving.node_name]
    assert len(evictions(world)) == 1

    world.run(1.5, until=lambda: len(world.running("busy")) == 2)
    world.run(6, every=20)
    assert_replaced_once(world, group)


def test_an_edit_of_the_node_does_not_delay_its_replacement(world):
    group, leaving = busy_spot_group(world)
    releases = []

    def is_release(call):
        if "released" in str(call.params["change"]):
            releases.append(call)
        return call in releases

    world.faults.before("change_node", Conflict("it has changed"), when=is_release)
    world.aws.ec2.interrupt(leaving)

    world.deliver()

    assert releases
    assert group.detached == [leaving]


def test_a_spot_notice_on_a_managed_group_brings_exactly_one_replacement(world):
    group = world.aws.add_node_group("spot", (0, 2, 6), spot=True)
    occupy(world, world.node_names())
    world.hears_events = True
    world.aws.ec2.interrupt(group.instances[0])
    world.run(7, every=20)

    assert_replaced_once(world, group)


def test_a_spot_notice_does_not_wait_for_the_lease(world):
    _, leaving = busy_spot_group(world)
    place, now = ("kube-system", "cluster-autoscaler"), world.clock.now()
    held = Lease(*place, holder="nodetide-other", duration_seconds=60, renewed_at=now)
    world.cluster.leases[place] = held
    world.aws.ec2.interrupt(leaving)
    world.deliver()

    assert [call.at for call in world.faults.written("evict")] == [now]
    assert world.cluster.leases[place] == held


def test_a_long_grace_period_is_cut_to_the_two_minutes(world):
    _, leaving = busy_spot_group(world, terminationGracePeriodSeconds=600)
    world.aws.ec2.interrupt(leaving)
    world.deliver()

    (call,) = world.faults.written("evict")
    assert 60 <= call.params["eviction"].grace_seconds <= 120


def test_a_budget_holds_even_against_a_spot_notice_and_is_tried_again(world):
    group, leaving = busy_spot_group(world)
    allow = forbid_evictions(world, "busy")
    guarded = world.running("busy")
    world.aws.ec2.interrupt(leaving)
    world.run(1)
    assert world.running("busy") == guarded
    assert launches(world) == {"spot": 3}

    allow()
    world.run(6, every=20)
    assert_replaced_once(world, group)


def test_a_notice_that_proves_false_leaves_no_instance_behind(world):
    group, leaving = busy_spot_group(world)
    world.aws.ec2.interrupt(leaving, reclaim=False)
    world.run(25, every=30)

    assert not leaving.powered
    assert_replaced_once(world, group)


@pytest.mark.parametrize("seed", range(2))
def test_events_that_come_again_late_and_in_any_order_change_nothing(world, seed):
    group, leaving = busy_spot_group(world)
    world.hears_events = False
    world.aws.ec2.interrupt(leaving)
    random, heard = Random(seed), []
    for _ in range(14):
        heard += world.take_events()
        for event in random.sample(heard, len(heard)):
            world.deliver([event])
        world.run(0.5, every=30)

    assert_replaced_once(world, group)
    assert len(evictions(world)) == 1


def test_a_notice_that_is_lost_costs_the_pod_a_restart_and_adds_no_node_twice(world):
    group, leaving = busy_spot_group(world)
    world.hears_events = False
    world.aws.ec2.interrupt(leaving)
    world.run(8, every=20)

    assert world.kubelets.lost.pop().node == leaving.node_name
    assert_replaced_once(world, group)


def test_a_notice_for_a_node_outside_the_managed_groups_is_ignored(world):
    busy_spot_group(world)
    (foreign,) = world.aws.add_group("foreign", (1, 1, 1), discoverable=False).instances
    world.aws.ec2.interrupt(foreign, reclaim=False)
    world.run(1)

    assert is_untouched(world, foreign.node_name)
    assert resizes(world) == []


def test_scheduled_maintenance_gets_a_replacement_first_and_then_drains(world):
    group, leaving = busy_spot_group(world)
    world.aws.ec2.schedule_maintenance(leaving, after=86_400)
    world.run(10, until=lambda: evictions(world))
    assert sum(node.ready for node in world.nodes()) == 3

    world.run(5, every=20)
    assert [each.cause for each in world.aws.terminations] == ["requested"]
    assert_replaced_once(world, group)


def test_maintenance_that_is_near_does_not_wait_for_capacity_that_cannot_come(world):
    group, leaving = busy_spot_group(world, (0, 2, 2))
    world.aws.ec2.schedule_maintenance(leaving, after=600)
    world.run(6, every=20)

    assert_replaced_once(world, group)


def test_a_stopping_instance_is_drained_at_once(world):
    group, leaving = busy_spot_group(world)
    world.aws.ec2.stop(leaving)
    world.deliver()
    assert len(evictions(world)) == 1

    world.run(6, every=20)
    assert_replaced_once(world, group)


def test_a_rebalance_recommendation_leaves_the_node_in_service_by_default(world):
    """https://github.com/aws/aws-node-termination-handler/issues/458"""
    _, at_risk = busy_spot_group(world, (2, 2, 6))
    world.aws.ec2.recommend_rebalance(at_risk)
    world.run(120, every=300)

    assert is_untouched(world, at_risk.node_name)
    assert world.faults.written("change_node") == resizes(world) == []


def test_when_asked_to_it_replaces_the_node_first_and_then_terminates_it(world):
    world.configure("--drain-on-rebalance")
    group, at_risk = busy_spot_group(world, (2, 2, 6))
    world.aws.ec2.recommend_rebalance(at_risk)
    world.run(10, until=lambda: evictions(world))
    assert sum(node.ready for node in world.nodes()) == 3

    world.run(5, every=20)
    world.run(115, every=300)
    assert terminated_ids(world) == [at_risk.id]
    assert_replaced_once(world, group)


def test_replacements_that_are_each_warned_on_joining_soon_stop(world):
    """https://github.com/aws/karpenter-provider-aws/issues/2813"""
    world.configure("--drain-on-rebalance")
    group, at_risk = busy_spot_group(world, (2, 2, 6))
    world.aws.ec2.recommend_rebalance(at_risk)
    for _ in range(120):
        world.run(1, every=60)
        for instance in group.launched[2:]:
            if not instance.at_risk and instance.node_name in world.node_names():
                world.aws.ec2.recommend_rebalance(instance)

    assert 3 <= launches(world)["spot"] <= 5
    assert len(world.running("busy")) == group.desired == 2
    assert all(is_untouched(world, name) for name in world.node_names())


def test_a_warned_node_that_gets_no_replacement_is_not_left_cordoned(world):
    world.configure("--drain-on-rebalance")
    _, at_risk = busy_spot_group(world, (2, 2, 2))
    world.aws.groups["spot"].launch_error = ""
    world.aws.ec2.recommend_rebalance(at_risk)
    world.run(45, every=120)

    assert is_untouched(world, at_risk.node_name)
    assert evictions(world) == []


def test_capacity_rebalancing_is_left_to_replace_an_interrupted_instance(world):
    group, leaving = busy_spot_group(world)
    group.capacity_rebalance = True
    world.aws.ec2.interrupt(leaving)
    world.deliver()

    assert forced_drains(world) == [leaving.node_name]
    assert world.faults.calls["autoscaling", "DetachInstances"] == 0


def test_an_instance_that_its_group_began_to_terminate_meanwhile_is_no_failed_action(world):
    group, leaving = busy_spot_group(world)
    world.faults.before("DetachInstances", lambda _: group.terminate(leaving, decrement=False))
    world.aws.ec2.interrupt(leaving)
    notices = [notice for event in world.take_events() for notice in world.notices_in(event)]

    summary = world.new_autoscaler(world.settings).handle(notices)

    assert world.faults.calls["autoscaling", "DetachInstances"] == 1
    assert summary.failed_actions == 0

from itertools import pairwise

import pytest
from botocore.exceptions import ReadTimeoutError

from nodetide.cluster.protocol import Endpoint
from nodetide.model import keys
from nodetide.sandbox.aws.scaling_group import Delays
from nodetide.sandbox.instances import NodeProfile
from tests.support.eks import describe_as
from tests.support.embedded import BIG, all_warnings, launches, occupy, resizes, terminated_ids

FORCE = "--force-delete-unregistered-nodes"
TERMINATE = "TerminateInstanceInAutoScalingGroup"
NEVER_JOINS = NodeProfile(joins=False)


def busy_group_with_an_unregistered_instance(world, minimum, busy, maximum):
    group = world.aws.add_group("g", (minimum - 1 if minimum else 0, busy, maximum))
    occupy(world, world.node_names())
    group.next_nodes = [NEVER_JOINS]
    group.resize(minimum, busy + 1, maximum)
    world.clock.sleep(60)
    return group, group.instances[-1]


def test_an_instance_that_never_joined_is_replaced_at_the_minimum_when_forced(world):
    """https://github.com/kubernetes/autoscaler/issues/803"""
    world.configure(FORCE)
    group, unregistered = busy_group_with_an_unregistered_instance(world, 3, 2, 6)
    world.run(19, every=30)

    assert terminated_ids(world) == [unregistered.id]
    assert group.desired == len(world.nodes()) == 3
    assert world.faults.calls["autoscaling", TERMINATE] == 1


def test_without_the_flag_it_stays_at_the_minimum_and_the_flag_is_named(world):
    _, unregistered = busy_group_with_an_unregistered_instance(world, 3, 2, 6)
    world.run(19, every=60)

    assert world.faults.calls["autoscaling", TERMINATE] == 0
    assert any(FORCE in warning for warning in world.plan.warnings)
    assert unregistered.counts


def test_replacements_that_never_join_either_are_forced_out_ever_more_slowly(world):
    world.configure(FORCE, "--max-node-provision-time=2m")
    group, _ = busy_group_with_an_unregistered_instance(world, 3, 2, 6)
    group.node = NEVER_JOINS
    world.run(60, every=60)

    gaps = [after.at - before.at for before, after in pairwise(world.aws.terminations)]
    assert len(gaps) >= 2
    assert all(shorter < longer for shorter, longer in pairwise(gaps))
    assert group.desired == 3


def test_nothing_is_deleted_when_no_instance_matches_any_node(world):
    """https://github.com/kubernetes/autoscaler/issues/16"""
    world.configure(FORCE, "--force-delete-failed-nodes")
    world.cluster.endpoint = Endpoint("https://a1b2.gr7.us-east-1.eks.amazonaws.com")
    describe_as(world.aws, "sandbox", world.cluster.endpoint.server, "no certificate")
    world.aws.add_group("g", (0, 3, 6), node=NEVER_JOINS)
    world.aws.add_group("another-clusters", (1, 1, 1), discoverable=False)
    world.run(40, every=120)

    assert terminated_ids(world) == []
    assert world.sizes()["g"] == 3
    assert any("no instance matches any Node" in each for each in world.plan.warnings)


def test_a_broken_launch_template_costs_only_the_instances_that_it_broke(world):
    """https://github.com/kubernetes/autoscaler/issues/6795"""
    world.configure("--max-node-provision-time=5m")
    group = world.aws.add_group("g", (0, 3, 10))
    group.delays = Delays(terminating=180)
    healthy = list(group.instances)
    occupy(world, world.node_names())
    group.node = NEVER_JOINS
    world.deploy("app", 2, cpu=BIG)
    sizes = set()
    for _ in range(60):
        world.run(0.5, every=30)
        sizes.add(group.desired)

    broken = [each.id for each in group.launched if each not in healthy and not each.counts]
    assert len(broken) >= 2
    assert sorted(terminated_ids(world)) == broken
    calls = [call.params for call in world.faults.written(TERMINATE)]
    assert len(calls) == world.faults.calls["autoscaling", TERMINATE]
    named = [name for each in calls for name in each.get("InstanceIds") or [each["InstanceId"]]]
    assert sorted(named) == sorted(broken)
    assert (min(sizes), max(sizes)) == (3, 5)
    assert "backed off" in all_warnings(world)
    assert "did not join" in all_warnings(world)


@pytest.mark.parametrize("reply", ["arrives", "is lost"])
def test_an_instance_that_lingers_after_its_termination_lowers_the_size_once(world, reply):
    """https://github.com/kubernetes/autoscaler/issues/4095"""
    group, unregistered = busy_group_with_an_unregistered_instance(world, 0, 9, 20)
    world.aws.add_hook(group, "someone-elses", heartbeat=300)
    if reply == "is lost":
        world.faults.after(TERMINATE, ReadTimeoutError(endpoint_url="autoscaling"))
    world.run(17, every=60, until=lambda: terminated_ids(world))
    world.run(20 / 6)
    assert unregistered.state == "Terminating:Wait"
    assert group.desired == 9

    world.deploy("app", cpu=BIG)
    world.run(2)
    assert resizes(world) == [("g", 10)]
    assert world.faults.calls["autoscaling", TERMINATE] == 1
    assert world.running("app")


def test_a_node_that_stays_unready_is_removed(world):
    world.configure("--scale-down-unready-time=5m")
    group = world.aws.add_group("g", (0, 2, 5))
    busy, hung = group.instances
    occupy(world, [busy.node_name])
    hung.hung = True
    world.run(4, every=30)
    assert terminated_ids(world) == []

    world.run(18, every=30)
    assert terminated_ids(world) == [hung.id]


@pytest.mark.parametrize("obstacle", [None, "no flag", "scale-down-disabled", "it recovers"])
def test_an_unready_node_at_the_minimum_is_replaced_only_when_forced(world, obstacle):
    world.configure("--scale-down-unready-time=5m", *[FORCE] * (obstacle != "no flag"))
    group = world.aws.add_group("g", (2, 2, 5))
    world.clock.sleep(60)
    hung = group.instances[0]
    hung.hung = True
    if obstacle == "scale-down-disabled":
        kept = {"annotations": {keys.SCALE_DOWN_DISABLED: "true"}}
        world.api.patch("nodes", hung.node_name, {"metadata": kept})
    world.run(4, every=60)
    assert terminated_ids(world) == []

    hung.hung = obstacle != "it recovers"
    world.run(4, every=60)
    assert terminated_ids(world) == ([] if obstacle else [hung.id])
    assert group.desired == len(group.members) == 2


def test_no_node_is_added_or_removed_while_most_of_the_cluster_is_unready(world):
    world.configure("--scale-down-unready-time=1m", "--scale-down-unneeded-time=1m")
    group = world.aws.add_group("g", (0, 6, 10))
    world.settle()
    for instance in group.instances[:5]:
        instance.hung = True
    world.deploy("app", 3, cpu=BIG)
    world.run(10, every=60)

    assert launches(world) == world.sizes() == {"g": 6}
    assert "5 of 6 nodes are not ready" in all_warnings(world)


def test_a_group_of_unready_nodes_is_skipped_in_a_healthy_cluster(world):
    world.aws.add_group("sound", (6, 6, 10))
    occupy(world, world.node_names())
    ailing = world.aws.add_group("ailing", (4, 4, 10), spot=True)
    world.settle()
    for instance in ailing.instances:
        instance.hung = True
    world.deploy("app", cpu=BIG)
    world.run(2)

    assert resizes(world) == [("sound", 7)]

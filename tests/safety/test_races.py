"""Faults that take a rare coincidence, each brought about on purpose."""

import math

import pytest

from nodetide.model import keys
from nodetide.model.errors import TryLater
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.faults import Crash
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import delete_config_map


@pytest.fixture
def world():
    with EmbeddedWorld() as world:
        yield world


def group_that_cannot_grow(world):
    group = world.aws.add_group("g", (0, 3, 9))
    group.launch_error = NO_CAPACITY
    world.deploy("app", 4, cpu="3")
    return group


def record_holders(world):
    return [node.name for node in world.nodes() if keys.OWNED in node.annotations]


def test_our_protection_is_lifted_though_the_state_is_lost_as_soon_as_it_is_set(world):
    group = group_that_cannot_grow(world)
    group.instances[0].protected = True
    world.faults.after("SetInstanceProtection", Crash())
    world.run(5, until=lambda: group.instances[1].protected)

    delete_config_map(world, "nodetide-state")
    world.scale("app", 3)
    world.run(20)

    assert [each.protected for each in group.instances] == [True, False, False]
    assert (group.desired, record_holders(world)) == (3, [])


def test_the_record_of_our_protection_moves_off_a_node_that_is_to_end(world):
    group = group_that_cannot_grow(world)
    world.run(5, until=lambda: group.instances[0].protected)
    assert record_holders(world) == [group.instances[0].node_name]
    successor = group.instances[1].node_name

    world.aws.ec2.interrupt(group.instances[0])
    world.deliver()
    world.run(0.5)

    assert successor in record_holders(world)


def test_nothing_is_protected_until_that_is_recorded_on_a_node(world):
    group = group_that_cannot_grow(world)
    world.faults.before("change_node", TryLater("no answer"), times=math.inf)
    world.run(2)
    assert world.faults.written("SetInstanceProtection") == []

    world.faults.clear()
    world.run(1, until=lambda: group.desired == 3)


def test_a_discarded_instance_that_joins_while_anothers_hook_holds_it_is_drained(world):
    world.configure("--max-node-provision-time=2m")
    group = world.aws.add_group("g", (0, 1, 2))
    world.aws.add_hook(group, "someone-elses", heartbeat=400)
    group.next_nodes = [NodeProfile(join_seconds=300)]
    world.deploy("app", 2, cpu="3")
    world.run(5, until=lambda: world.aws.terminations)
    group.launch_error, late = NO_CAPACITY, group.instances[1].node_name

    world.run(5, until=lambda: late in world.node_names())
    world.run(8)

    assert late not in world.node_names()
    assert world.kubelets.lost == []


def test_a_read_from_before_a_termination_does_not_inflate_the_next_scale_up(world):
    world.configure("--scale-down-unneeded-time=0s")
    group = world.aws.add_group("g", (0, 1, 9))
    world.faults.before("TerminateInstanceInAutoScalingGroup", lambda _: group.freeze_reads(25))
    world.run(5, until=lambda: group.desired == 0)

    world.deploy("app", 2, cpu="3")
    world.run(3, until=lambda: len(world.running("app")) == 2)

    resizes = world.faults.written("SetDesiredCapacity")
    assert {call.params["DesiredCapacity"] for call in resizes} == {2}


def test_a_group_with_no_node_left_is_still_known_for_ours_when_the_state_is_lost(world):
    world.configure("--scale-down-unneeded-time=0s", "--max-node-provision-time=2m")
    world.aws.add_group("fixed", (1, 1, 1))
    group = world.aws.add_group("g", (0, 1, 9))
    world.run(5, until=lambda: not group.instances)
    group.node = NodeProfile(joins=False)
    world.deploy("app", 2, cpu="3")
    world.run(15, until=lambda: group.instances)

    delete_config_map(world, "nodetide-state")
    world.scale("app", 0)
    world.run(5)

    assert group.instances == []


def test_our_hook_lets_go_of_a_dead_instance_whose_pods_a_budget_holds(world):
    world.configure("--terminate-hook")
    group = world.aws.add_group("g", (1, 1, 2))
    dead = group.instances[0]
    world.deploy("app", 3)
    world.apply(manifests.budget("app", maxUnavailable=1))
    world.run(1)

    world.aws.ec2.stop(dead)
    world.run(4)
    assert dead.state == "Terminating:Wait"
    world.run(5)

    assert [each.ended_by for each in group.hooks.ended] == ["completed"]
    assert len(world.running("app")) == 3

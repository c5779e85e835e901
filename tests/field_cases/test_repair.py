import json
import math

import pytest

from nodetide.model import keys
from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox import manifests
from tests.support.conditions import hang, marks_out_of_service, set_condition
from tests.support.embedded import BIG, annotate, launches, local_volume, occupy, terminated_ids

READS = ("DescribeInstances", "GetInstance", "get_instance")


def repaired_group(cloud, size):
    group = cloud.add_group("g", size)
    cloud.configure("--repair-nodes")
    cloud.world.settle()
    return cloud.world, group


@pytest.mark.parametrize("size", [(2, 2, 2), (0, 2, 5)])
def test_a_dead_nodes_stateful_set_comes_back_only_once_the_instance_is_terminated(cloud, size):
    world, group = repaired_group(cloud, size)
    dead, other = group.members
    occupy(world, [other.node_name])
    world.deploy("db", kind="StatefulSet", cpu=BIG, annotations={keys.SAFE_TO_EVICT: "false"})
    world.apply(manifests.budget("db", minAvailable=1))
    world.kubelets.deletes_nodes, was_there = False, []

    def note(_):
        was_there.append(dead in world.account.instances())

    world.faults.before("change_node", note, when=marks_out_of_service, times=math.inf)
    hang(world, dead, minutes=28)
    world.run(1.5, every=30)
    assert terminated_ids(world) == []

    world.run(10, every=30, until=lambda: world.running("db"))
    assert (terminated_ids(world), was_there) == ([dead.id], [False])
    assert (world.sizes(), launches(world)) == ({"g": 2}, {"g": 3})
    assert world.faults.written("evict") == []


def test_a_failed_read_confirms_nothing(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    world.deploy("db", kind="StatefulSet")
    world.kubelets.deletes_nodes = False
    hang(world, dead := group.members[0])

    def refuse(call):
        raise cloud.throttling(call)

    def confirms(call):
        return call.operation in READS and dead.id in str(call.params) and terminated_ids(world)

    world.faults.before("*", refuse, when=confirms, times=math.inf)
    world.run(6, every=60)
    assert terminated_ids(world) == [dead.id]
    assert not world.running("db")
    assert any("not released yet" in each for each in world.plan.warnings)

    world.faults.clear()
    world.run(3, every=30, until=lambda: world.running("db"))


@pytest.mark.parametrize("size", [(0, 1, 5), (1, 1, 5)])
def test_a_ready_node_with_a_fatal_condition_is_drained_after_its_replacement_is_ready(cloud, size):
    world, group = repaired_group(cloud, size)
    (ill,) = group.members
    world.deploy("web", 3)
    world.apply(manifests.budget("web", maxUnavailable=1))
    ready_nodes = []
    world.faults.before(
        "evict", lambda _: ready_nodes.append(sum(n.ready for n in world.nodes("g"))), times=1
    )
    set_condition(world, ill.node_name, "KernelReady", "False", minutes=31)
    world.invoke()
    stored = json.loads(world.nodes("g")[0].annotations[keys.FORCED_DRAIN])
    assert (stored["cause"], stored["fault"]) == ("rebalance", "KernelReady=False")

    world.run(10, every=20, until=lambda: terminated_ids(world))
    assert (ready_nodes, world.kubelets.lost, len(world.running("web"))) == ([2], [], 3)
    assert (world.sizes(), launches(world)) == ({"g": 1}, {"g": 2})


def test_in_a_full_group_it_is_removed_before_its_replacement(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    (ill,) = group.members
    world.deploy("web")
    set_condition(world, ill.node_name, "ReadonlyFilesystem", "True", minutes=31)
    world.run(10, every=20, until=lambda: terminated_ids(world) and world.running("web"))

    assert (terminated_ids(world), world.sizes(), world.kubelets.lost) == ([ill.id], {"g": 1}, [])


def test_in_a_full_group_a_drain_that_could_not_finish_evicts_nothing(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    (ill,) = group.members
    world.deploy("web", 2)
    world.deploy("solo")
    set_condition(world, ill.node_name, "KernelReady", "False", minutes=31)
    world.run(3, every=30)

    assert (world.faults.written("evict"), len(world.running())) == ([], 3)
    assert "raise its group's maximum" in world.plan.nodes[0].reasons[0].message


def test_a_replacement_that_is_unhealthy_in_turn_stays_and_raises_the_alarm(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    hang(world, first := group.members[0])
    world.run(5, every=60)
    assert not METRICS["RepairsStopped"].read(world.results[-1])
    hang(world, group.members[0])
    world.run(17, every=240)

    assert terminated_ids(world) == [first.id]
    assert METRICS["RepairsStopped"].read(world.results[-1]) == 1


def test_an_opt_out_that_comes_at_the_last_moment_keeps_a_dead_node(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    hang(world, dead := group.members[0])
    world.invoke()
    assert world.nodes("g")[0].cordoned
    annotate(world, dead.node_name, {keys.SCALE_DOWN_DISABLED: "true"})
    world.run(2, every=60)

    assert (terminated_ids(world), world.nodes("g")[0].cordoned) == ([], False)


def test_a_bound_local_volume_keeps_a_dead_node(cloud):
    world, group = repaired_group(cloud, (1, 1, 1))
    (dead,) = group.members
    world.apply(*local_volume("data", dead.node_name))
    hang(world, dead)
    world.run(1, every=30)

    assert terminated_ids(world) == []
    assert "is not repaired: it holds the local volume" in str(world.plan.nodes)


def test_the_pods_of_a_dead_node_that_scale_down_takes_first_are_freed_too(cloud):
    world, group = repaired_group(cloud, (0, 2, 5))
    cloud.configure("--repair-nodes", "--scale-down-unready-time=1m")
    dead, other = group.members
    occupy(world, [other.node_name])
    world.deploy("db", kind="StatefulSet")
    world.kubelets.deletes_nodes = False
    hang(world, dead, minutes=0)
    world.run(15, every=60, until=lambda: world.running("db"))

    assert terminated_ids(world) == [dead.id]


def test_a_dead_node_that_comes_back_while_our_hook_holds_it_is_drained(world):
    (dead,) = world.aws.add_group("g", (1, 1, 1)).instances
    world.configure("--repair-nodes", "--terminate-hook")
    world.deploy("web")
    hang(world, dead)
    world.run(1, until=lambda: dead.state == "Terminating:Wait")
    dead.hung = False
    world.kubelets.lost.clear()
    world.run(10, every=20, until=lambda: dead.state == "Terminated")

    assert len(world.faults.written("evict")) == 1

import math

import pytest

from nodetide.model.selectors import NO_SCHEDULE, Taint
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import merged
from tests.support.embedded import (
    BIG,
    TEMPLATE,
    all_warnings,
    launches,
    occupy,
    resizes,
    terminated_ids,
    why_pending,
)

GPU = {"nvidia.com/gpu": "1"}


def gpu_groups(world, gpu_seconds):
    for name in "ab":
        node = NodeProfile(gpu_seconds=gpu_seconds)
        world.aws.add_group(name, (0, 0, 3), instance_type="g4dn.xlarge", node=node)


def test_no_second_gpu_node_is_added_while_the_first_loads_its_plugin(world):
    """https://github.com/kubernetes/autoscaler/issues/1949"""
    gpu_groups(world, gpu_seconds=120)
    world.deploy("trainer", limits=GPU)
    world.run(5)

    assert sum(launches(world).values()) == 1
    assert world.running("trainer")


def test_a_node_without_its_gpus_yet_is_not_taken_for_the_groups_node_template(world):
    node = NodeProfile(gpu_seconds=300)
    world.aws.add_group("g", (0, 0, 3), instance_type="g4dn.xlarge", node=node)
    world.deploy("first", limits=GPU)
    world.run(4, every=20)
    assert world.nodes()[0].ready
    assert not world.running()

    world.deploy("second", limits=GPU)
    world.invoke()
    assert world.sizes() == {"g": 2}


def test_a_node_whose_gpus_never_come_is_a_failed_launch_after_fifteen_minutes(world):
    gpu_groups(world, gpu_seconds=math.inf)
    world.deploy("trainer", limits=GPU)
    world.run(14, every=60)
    ((first, _),) = resizes(world)
    (other,) = set("ab") - {first}
    world.aws.groups[other].node = NodeProfile()
    world.run(6, every=30)

    assert resizes(world) == [(first, 1), (other, 1)]
    assert world.running("trainer")
    assert "backed off" in all_warnings(world)


@pytest.mark.parametrize(
    ("key", "seconds", "flags"),
    [
        ("node.cilium.io/agent-not-ready", 60, ()),
        ("node.cilium.io/agent-not-ready", 60, ("--startup-taint=node.cilium.io/agent-not-ready",)),
        ("ebs.csi.aws.com/agent-not-ready", 240, ()),
        ("example.com/warming-up", 240, ("--startup-taint=example.com/warming-up",)),
    ],
)
def test_a_start_up_taint_does_not_double_the_scale_up(world, key, seconds, flags):
    """https://github.com/kubernetes/autoscaler/issues/7268"""
    world.configure(*flags)
    node = NodeProfile(startup_taints=[Taint(key, effect=NO_SCHEDULE)], startup_seconds=seconds)
    world.aws.add_group("g", (0, 0, 5), node=node)
    world.deploy("app", cpu=BIG)
    world.run(6, every=20, until=lambda: world.running("app"))

    assert launches(world) == {"g": 1}


def test_a_pod_that_fits_the_tag_but_never_the_real_node_gets_one_launch_in_twelve_hours(world):
    """https://github.com/aws/karpenter-provider-aws/issues/1905"""
    world.aws.add_group(
        "g",
        (0, 0, 50),
        root_volume_gib=100,
        tags={f"{TEMPLATE}resources/ephemeral-storage": "100Gi"},
        node=NodeProfile(allocatable={"ephemeral-storage": "103282620244"}),
    )
    world.deploy("app", limits={"ephemeral-storage": "100Gi"})
    world.run(30, every=60)
    assert world.sizes() == {"g": 0}
    world.run(11.5 * 60, every=600)

    assert launches(world) == {"g": 1}
    assert "ephemeral-storage" in why_pending(world)


def test_a_node_that_is_too_small_and_slow_to_start_is_not_added_again_meanwhile(world):
    node = NodeProfile(allocatable={"cpu": "2"}, not_ready_seconds=120)
    world.aws.add_group("g", node=node)
    world.deploy("app", cpu=BIG)
    world.run(4, every=20)

    assert launches(world) == {"g": 1}


def test_a_running_instance_of_a_warm_pool_is_neither_removed_nor_taken_for_a_member(world):
    world.configure("--max-node-provision-time=2m", "--scale-down-unneeded-time=1m")
    group = world.aws.add_group("g", (0, 1, 3))
    occupy(world, world.node_names())
    world.aws.call("autoscaling", "PutWarmPool", AutoScalingGroupName="g", PoolState="Running")
    world.run(8, every=30)

    assert len(group.warm) == 2
    assert [call for call in world.faults.writes if call.service != "kubernetes"] == []
    assert not any(node.cordoned or node.shape.taints for node in world.nodes())


def test_a_group_whose_launches_are_suspended_is_skipped_and_named(world):
    world.aws.add_group("cheap", suspended=["Launch"])
    world.aws.add_group("expensive", instance_type="m5.2xlarge")
    world.deploy("app", cpu=BIG)
    world.run(2)

    assert resizes(world) == [("expensive", 1)]
    assert "Launch" in all_warnings(world)


def test_a_managed_group_keeps_its_empty_node_until_its_update_is_over(world):
    world.configure("--scale-down-unneeded-time=1m")
    group = world.aws.add_node_group("web", (0, 1, 3))
    group.node_group_status = "UPDATING"
    world.run(5, every=30)
    assert terminated_ids(world) == []

    group.node_group_status = "ACTIVE"
    world.run(5, every=30)
    assert world.sizes() == {"web": 0}


@pytest.mark.parametrize("is_forced_off", [False, True])
def test_a_young_node_that_has_run_work_and_falls_silent_is_not_upcoming(
    empty_world, is_forced_off
):
    """https://github.com/kubernetes-retired/contrib/issues/2229"""
    with empty_world as world:
        group = world.aws.add_group("g")
        world.deploy("app", cpu=BIG)
        world.run(3, every=30, until=lambda: world.running("app"))
        group.instances[0].hung = True
        if is_forced_off:
            world.run(1, every=60)
            world.api.remove("pods", *world.api.list("pods"))

        world.run(8, every=60)

        assert (launches(world), len(world.running("app"))) == ({"g": 2}, 1)


def test_gpu_slices_that_come_after_the_whole_gpus_add_no_second_node(world):
    """https://github.com/NVIDIA/gpu-operator/issues/2670"""
    slices = "nvidia.com/mig-1g.5gb"
    tags = {f"{TEMPLATE}resources/{slices}": "56", f"{TEMPLATE}resources/nvidia.com/gpu": "0"}
    for name in "ab":
        world.aws.add_group(name, instance_type="p4d.24xlarge", tags=tags)
    world.deploy("app", limits={slices: "1"})
    world.run(3, until=lambda: any(node.ready for node in world.nodes()))
    world.run(0.5)

    (node,) = world.nodes()
    assert node.shape.allocatable["nvidia.com/gpu"] == 8
    sliced = {slices: "56", "nvidia.com/gpu": "0"}
    stored = world.api.get("nodes", node.name)
    world.api.update_status(
        "nodes", merged(stored, {"status": {"capacity": sliced, "allocatable": sliced}})
    )
    world.run(0.5)

    assert (sum(launches(world).values()), len(world.running("app"))) == (1, 1)

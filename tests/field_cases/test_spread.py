from dataclasses import replace

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from tests.support.embedded import launches, occupy, resizes, why_pending


def add_small_group(world, maximum):
    """A t3.medium takes 17 pods, of which 4 are DaemonSet pods."""
    for number in range(4):
        everywhere = [{"operator": "Exists"}]
        world.deploy(f"agent{number}", kind="DaemonSet", cpu="10m", tolerations=everywhere)
    return world.aws.add_group("g", (0, 0, maximum), instance_type="t3.medium")


def deploy_spread(world, replicas):
    constraints = [manifests.spread("app", keys.HOSTNAME)]
    world.deploy("app", replicas, cpu="10m", topologySpreadConstraints=constraints)


def test_booting_nodes_do_not_set_off_a_second_scale_up_for_hostname_spread(world):
    """https://github.com/kubernetes/autoscaler/issues/5019"""
    group = add_small_group(world, 200)
    deploy_spread(world, 200)
    world.run(1, until=lambda: group.launched)
    for number, instance in enumerate(group.launched):
        instance.node = replace(instance.node, join_seconds=8 * number, not_ready_seconds=35)
    world.run(6)

    assert resizes(world) == [("g", 16)]
    assert len(world.running("app")) == 200


@pytest.mark.parametrize(("replicas", "maximum"), [(20, 200), (200, 30)])
def test_a_full_node_that_holds_the_spread_minimum_at_zero_is_obeyed_and_named(
    world, replicas, maximum
):
    add_small_group(world, maximum)
    world.aws.add_group("other", (1, 1, 1), instance_type="t3.medium")
    (full,) = world.node_names()
    occupy(world, [full] * 13, cpu="10m")
    deploy_spread(world, replicas)

    world.invoke()
    reasons = [action.reason for action in world.plan.actions]
    assert full in "\n".join([why_pending(world), *reasons, *world.plan.warnings])

    world.run(4)
    assert launches(world)["g"] == len(world.running("app")) == min(replicas, maximum)


def test_a_zone_spread_beside_other_pods_gets_one_scale_up_that_counts_each_pod_once(world):
    world.configure("--watch-seconds=0")
    world.aws.add_group("g", (0, 0, 60), zones="abc")
    world.deploy("batch", 18, cpu="2500m")
    spread = [manifests.spread("web", keys.ZONE)]
    world.deploy("web", 18, cpu="1500m", topologySpreadConstraints=spread)
    world.invoke()
    (grow,) = world.plan.actions
    world.run(2, every=10, until=lambda: not world.pending())

    # The scheduler may give each pod its own node, as it takes the emptiest.
    assert grow.reason == "36 m5.xlarge nodes for 36 pending pods"
    assert (resizes(world), world.pending()) == ([("g", 36)], [])

"""Auto Scaling returns a node to its warm pool, where new instances have the same states."""

import pytest

from nodetide.model import keys
from nodetide.model.plan import MarkNode
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.moto_account import AwsError
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.support.embedded import BIG, forced_drains, scale_in

REUSE = {"MinSize": 0, "InstanceReusePolicy": {"ReuseOnScaleIn": True}}


@pytest.fixture
def world():
    with EmbeddedWorld("--terminate-hook", "--launch-hook", fresh=True) as world:
        yield world


def scale_in_under_a_budget(world, pool_state):
    group = world.aws.add_group("g", (0, 2, 2))
    group.warm_pool = {**REUSE, "PoolState": pool_state}
    returning = group.instances[0]
    world.deploy("app", 2, on=[returning.node_name] * 2, cpu="1")
    world.apply(manifests.budget("app", maxUnavailable=0))
    world.run(1, every=30)
    group.set_desired(1)
    return group, returning


@pytest.mark.parametrize(("pool_state", "hears_events"), [("Stopped", True), ("Running", False)])
def test_it_is_drained_within_its_budget_and_wakes_without_our_taints_and_annotations(
    world, pool_state, hears_events
):
    world.hears_events = hears_events
    group, returning = scale_in_under_a_budget(world, pool_state)

    world.run(10, every=30)
    assert returning.state == "Warmed:Pending:Wait"
    assert [pod.node_name for pod in world.running("app")] == [returning.node_name] * 2
    assert world.plan.warnings == ()

    world.api.patch(
        "poddisruptionbudgets", "app-budget", {"spec": {"maxUnavailable": 1}}, namespace="default"
    )
    world.run(5, every=30)
    assert returning.state == f"Warmed:{pool_state}"
    assert [each.ended_by for each in group.hooks.ended] == ["completed"]
    assert (len(world.running("app")), world.kubelets.lost) == (2, [])

    world.deploy("big", cpu=BIG)
    world.run(5, every=30)
    (node,) = [each for each in world.nodes() if each.name == returning.node_name]
    assert [pod.node_name for pod in world.running("big")] == [node.name]
    assert (node.cordoned, node.shape.taints, keys.FORCED_DRAIN in node.annotations) == (
        False,
        (),
        False,
    )
    assert group.terminations == []


def test_it_is_drained_although_the_activities_cannot_be_read(world):
    world.faults.before("DescribeScalingActivities", AwsError("AccessDenied", "no"), times=1000)
    _, returning = scale_in_under_a_budget(world, "Stopped")

    world.run(10, every=30)

    assert returning.state == "Warmed:Pending:Wait"


def test_a_new_instance_on_its_way_into_the_pool_is_not_taken_for_one(world):
    group = world.aws.add_group("g", (1, 1, 2))
    world.invoke()
    group.warm_pool = {**REUSE, "PoolState": "Stopped"}

    world.run(2, every=30)
    (new,) = group.warm
    assert new.state == "Warmed:Pending:Wait"
    assert not any(node.cordoned for node in world.nodes())

    world.deliver()
    assert [(each.name, each.ended_by) for each in group.hooks.ended] == [
        ("nodetide-launch", "completed")
    ]


def test_a_node_that_wakes_with_an_old_drain_annotation_keeps_the_new_one_of_the_same_pass(world):
    group = world.aws.add_group("g", (0, 2, 2))
    group.warm_pool = {**REUSE, "PoolState": "Running"}
    returning = group.instances[0]
    world.deploy("app", 2, on=world.node_names(), cpu=BIG)
    world.aws.ec2.schedule_maintenance(returning, 4200)
    world.deliver()
    scale_in(world, returning)
    world.remove("app")
    world.run(5, every=30, until=lambda: returning.state == "Warmed:Running")
    world.invoke()
    world.clock.sleep(3300)
    group.set_desired(2)
    world.clock.sleep(60)
    earlier = len(world.results)

    world.invoke()

    marks = [each for each in world.results[earlier].plan.actions if isinstance(each, MarkNode)]
    assert [each.purpose for each in marks if each.node == returning.node_name][:2] == [
        "undoom",
        "doom",
    ]
    assert forced_drains(world) == [returning.node_name]

import pytest

from nodetide.sandbox import manifests
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import launches, occupy, why_pending

CLAIMS = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def deploy_with_volume_in_zone_b(world):
    world.apply(*manifests.bound_volume("data", "us-east-1b"))
    world.deploy("db", volumes=CLAIMS)


@pytest.fixture
def three_zone_group(world):
    """With a busy node in each zone but b."""
    group = world.aws.add_group(
        "g", (0, 2, 50), zones="abc", first_zones="ac", suspended=["AZRebalance"]
    )
    occupy(world, world.node_names())
    return group


def test_only_the_group_in_a_bound_volumes_zone_grows(world):
    """https://github.com/kubernetes/autoscaler/issues/3845"""
    world.aws.add_group("a", (0, 0, 3), zones="a")
    world.aws.add_group("b", (0, 0, 3), zones="b")
    deploy_with_volume_in_zone_b(world)
    world.run(3)

    assert launches(world) == {"a": 0, "b": 1}
    assert world.running("db")


@pytest.mark.parametrize("strays", ["", "a"], ids=["at once", "after a stray"])
def test_a_group_over_several_zones_keeps_the_node_that_lands_by_the_volume(
    world, three_zone_group, strays
):
    """https://github.com/kubernetes/autoscaler/issues/1431"""
    three_zone_group.next_zones = [f"us-east-1{letter}" for letter in strays]
    deploy_with_volume_in_zone_b(world)
    world.run(30, every=20)

    assert world.running("db")
    assert launches(world) == {"g": 3 + len(strays)}
    assert list(three_zone_group.zone_counts().values()) == [1, 1, 1]


def test_launches_that_keep_missing_the_volumes_zone_stop_and_are_explained(
    world, three_zone_group
):
    three_zone_group.next_zones = ["us-east-1a", "us-east-1c"] * 50
    deploy_with_volume_in_zone_b(world)
    world.run(60, every=30)

    assert 1 <= launches(world)["g"] - 2 <= 5
    assert world.sizes() == {"g": 2}
    assert world.pending("db")
    assert "zone" in why_pending(world) or "us-east-1" in why_pending(world)


def test_old_and_csi_volumes_share_an_attach_limit_that_planned_nodes_inherit(world):
    """https://github.com/kubernetes/autoscaler/issues/4517"""
    node = NodeProfile(allocatable={"pods": "110"}, volume_limit=25)
    world.aws.add_group("g", (1, 1, 10), instance_type="m5.large", node=node)
    for number in range(80):
        claim = f"data-db-{number}"
        world.apply(*manifests.bound_volume(claim, "us-east-1a", in_tree=number % 3 == 0))
    database = manifests.workload("db", 80, kind="StatefulSet", cpu="10m")
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    world.apply(database)
    assert len(world.running()) == 25

    world.invoke()
    assert world.sizes() == {"g": 4}

    world.run(3)
    assert world.sizes() == {"g": 4}
    assert len(world.running()) == 80

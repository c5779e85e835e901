from nodetide.model import keys
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import BIG, occupy, why_staying

PINNED = {keys.SAFE_TO_EVICT: "false"}


def test_empty_groups_take_part_in_balancing(world):
    """https://github.com/kubernetes/autoscaler/issues/2503"""
    world.configure("--balance-similar-node-groups", "--expander=least-waste")
    for zone, desired in {"a": 1, "b": 0, "c": 0}.items():
        world.aws.add_group(zone, (0, desired, 10), zones=zone)
    occupy(world, world.node_names())
    world.deploy("app", 5, cpu=BIG)

    world.invoke()
    assert world.sizes() == {"a": 2, "b": 2, "c": 2}

    world.run(3)
    assert world.sizes() == {"a": 2, "b": 2, "c": 2}
    assert len(world.running("app")) == 5


def test_a_real_node_with_other_memory_than_the_estimate_is_still_similar(world):
    """https://github.com/kubernetes/autoscaler/issues/5381"""
    world.configure("--balance-similar-node-groups", "--expander=least-waste")
    node = NodeProfile(allocatable={"memory": "13Gi"})
    for zone, desired in {"a": 1, "b": 0, "c": 0}.items():
        world.aws.add_group(zone, (0, desired, 10), zones=zone, node=node)
    occupy(world, world.node_names())
    world.deploy("app", 5, cpu=BIG)
    world.run(3)

    assert world.sizes() == {"a": 2, "b": 2, "c": 2}


def test_a_group_over_two_zones_shrinks_evenly_so_that_aws_never_rebalances(world):
    """https://github.com/kubernetes/autoscaler/issues/3693"""
    group = world.aws.add_group("g", (4, 6, 10), zones="ab", first_zones="aaabbb")
    occupy(world, world.node_names(), cpu="1200m")
    world.run(30)

    assert group.zone_counts() == {"us-east-1a": 2, "us-east-1b": 2}
    assert len(group.launched) == 6
    assert len(world.running()) == 6


def test_a_removal_that_would_set_off_rebalancing_is_held_back_and_explained(world):
    group = world.aws.add_group("g", (4, 6, 10), zones="ab", first_zones="aaabbb")
    nodes = world.node_names()
    occupy(world, nodes[:3], cpu="1200m")
    occupy(world, nodes[3:], cpu="1200m", name="pinned", annotations=PINNED)
    world.run(30)

    assert group.zone_counts() == {"us-east-1a": 2, "us-east-1b": 3}
    reasons = [why_staying(world, name) for name in world.node_names()[:2]]
    assert "rebalanc" in "\n".join([*reasons, *world.plan.warnings]).lower()


def test_zones_may_grow_uneven_where_rebalancing_is_suspended(world):
    group = world.aws.add_group(
        "g", (4, 6, 10), zones="ab", first_zones="aaabbb", suspended=["AZRebalance"]
    )
    nodes = world.node_names()
    occupy(world, nodes[:3], cpu="1200m")
    occupy(world, nodes[3:], cpu="1200m", name="pinned", annotations=PINNED)
    world.run(30)

    assert group.zone_counts() == {"us-east-1a": 1, "us-east-1b": 3}

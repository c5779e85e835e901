import math

from nodetide.sandbox.aws.moto_account import AwsError
from tests.support.embedded import BIG, launches, occupy, resizes


def test_instance_weights_are_not_mistaken_for_upcoming_nodes(world):
    """https://github.com/kubernetes/autoscaler/issues/4851"""
    world.aws.add_group(
        "g",
        (2, 4, 10),
        mixed={"c5.2xlarge": 1, "c5.4xlarge": 2},
        first_types=["c5.2xlarge", "c5.2xlarge", "c5.4xlarge"],
    )
    *small, large = world.node_names()
    occupy(world, [*small, large, large], cpu="7")
    world.deploy("app", cpu="4")
    world.run(20, every=20)

    assert resizes(world) == [("g", 5)]
    assert world.sizes() == {"g": 5}
    assert world.running("app")


def test_one_unreadable_group_is_reported_and_stops_no_other(world):
    world.aws.add_node_group("broken", (0, 1, 5))
    world.aws.add_group("sound", (0, 0, 5))
    denied = AwsError("AccessDeniedException", "not authorized to describe it", 403)
    world.faults.before("DescribeNodegroup", denied, times=math.inf)
    world.deploy("app", 3, cpu=BIG)
    world.run(3)

    assert world.sizes() == {"broken": 1, "sound": 2}
    assert len(world.running("app")) == 3
    assert any("broken" in warning for warning in world.plan.warnings)


def test_a_pod_nominated_to_a_node_that_has_vanished_still_gets_one(world):
    world.aws.add_group("g")
    world.deploy("app", cpu=BIG)
    (pod,) = world.pending()
    world.api.patch("pods", pod.name, {"status": {"nominatedNodeName": "long-gone"}})
    world.run(3)

    assert launches(world) == {"g": 1}
    assert world.running("app")

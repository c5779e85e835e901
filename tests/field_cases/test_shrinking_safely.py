"""The `world` fixture also holds each scenario to losing no pod, and to AWS picking no node."""

import pytest

from nodetide.model import keys
from nodetide.sandbox.aws.moto_account import throttling
from tests.support.embedded import BIG, launches, occupy
from tests.support.workloads import bind_a_job_pod

PINNED = {keys.SAFE_TO_EVICT: "false"}
WEIGHTS = {"m5.xlarge": 1, "m5.4xlarge": 4}


@pytest.mark.parametrize(("mishap", "left"), [("throttled", 0), ("conflict", 0), ("late pod", 1)])
def test_a_termination_that_needs_another_to_go_first_waits_for_it(world, mishap, left):
    group = world.aws.add_group("g", (0, 3, 9), zones="ab", first_zones="aab")
    busy, first, _ = world.node_names()
    occupy(world, [busy], annotations=PINNED)
    if mishap == "throttled":
        world.faults.before("TerminateInstanceInAutoScalingGroup", throttling())
    elif mishap == "conflict":
        change = {"metadata": {"annotations": {"touched": "yes"}}}
        world.faults.before("pods_on", lambda _: world.api.patch("nodes", first, change, ""))
    else:
        world.faults.before("pods_on", lambda _: bind_a_job_pod(world, first, PINNED))
    world.run(25, every=60)

    assert group.zone_counts() == {"us-east-1a": 1 + left, "us-east-1b": left}
    assert launches(world) == {"g": 3}


def test_zones_are_kept_even_in_units_of_weight(world):
    types = ["m5.4xlarge", "m5.xlarge"] * 2
    world.aws.add_group(
        "g", (0, 10, 20), zones="ab", first_zones="aabb", mixed=WEIGHTS, first_types=types
    )
    occupy(world, world.node_names()[1::2], annotations=PINNED)
    world.run(25, every=60)

    assert launches(world) == {"g": 4}
    assert {each.reasons[0].code for each in world.plan.nodes} == {"in-use", "zone-balance"}


def test_a_node_heavier_than_the_scale_up_is_removed_once_it_is_empty(world):
    group = world.aws.add_group("g", (0, 0, 40), mixed=WEIGHTS)
    group.next_types = ["m5.4xlarge"]
    world.deploy("app", 1, cpu=BIG)
    world.run(5, every=60)
    assert (group.desired, group.delivered) == (1, 4)

    world.remove("app")
    world.run(20, every=60)
    assert (group.desired, group.delivered, len(group.launched)) == (0, 0, 1)


def test_an_overshoot_costs_no_busy_node_then_or_at_the_next_removal(world):
    group = world.aws.add_group("g", (0, 2, 40), mixed=WEIGHTS, first_types=["m5.xlarge"] * 2)
    kept, freed = world.node_names()
    occupy(world, [kept], name="kept", annotations=PINNED)
    occupy(world, [freed], name="passing")
    group.next_types = ["m5.4xlarge"]
    world.deploy("app", 1, cpu=BIG, annotations=PINNED)
    world.run(5, every=60)
    assert (group.desired, group.delivered) == (3, 6)

    world.remove("passing")
    world.run(20, every=60)
    assert (group.desired, group.delivered, len(group.launched)) == (5, 5, 3)

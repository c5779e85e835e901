"""What people and clouds do while one pod is failing on a bad image."""

import math

import pytest

from tests.support.conditions import set_condition
from tests.support.embedded import evictions, launches, tainted_nodes, terminated_ids


@pytest.fixture
def old(cloud):
    """The one old instance, with three lone replicas. A fourth has been moved, and is not Ready."""
    world, group = cloud.world, cloud.add_group("g", (1, 1, 5))
    for name, cpu in zip("abcd", ("2200m", "200m", "200m", "200m"), strict=True):
        world.deploy(name, cpu=cpu)
    world.clock.sleep(1200)
    world.account.new_image(group, fault="workloads-unready")
    cloud.configure("--replace-drifted", "--repair-nodes")
    instance = group.members[0]
    world.run(15, every=20, until=lambda: evictions(world))
    world.run(1, every=30)
    assert len(world.running()) == 3
    return group, instance


def fewest_ready(world, minutes, every=20):
    ready = []
    for _ in range(minutes * 60 // every):
        world.run(every / 60, every=every)
        ready.append(len(world.running()))
    return min(ready)


def hide_drift(cloud):
    operation = "DescribeInstanceRefreshes" if cloud.name == "aws" else "GetInstance"

    def throttle(call):
        raise cloud.throttling(call)

    cloud.world.faults.before(operation, throttle, times=math.inf)


def pass_without_drift(cloud):
    hide_drift(cloud)
    cloud.world.invoke()
    cloud.world.faults.clear()
    assert any("may have drifted nodes" in each for each in cloud.world.plan.warnings)


def test_a_good_image_is_tried_afresh_and_no_pod_is_moved_to_the_bad_one(cloud, old):
    world, (group, instance) = cloud.world, old
    world.account.new_image(group)

    assert fewest_ready(world, 1) == 3
    assert instance.id not in terminated_ids(world)
    world.run(
        30, every=30, until=lambda: instance.id in terminated_ids(world) and not world.pending()
    )
    world.run(10, every=30, until=lambda: len(world.running()) == 4)
    assert (instance.id in terminated_ids(world), len(world.running())) == (True, 4)


def test_a_second_bad_image_takes_down_no_second_workload(cloud, old):
    cloud.world.account.new_image(old[0], fault="workloads-unready")

    assert fewest_ready(cloud.world, 12, every=60) == 3


def test_dropping_the_flag_undoes_the_drain_and_scale_down_spares_the_good_node(cloud, old):
    cloud.configure()

    assert fewest_ready(cloud.world, 26, every=120) == 3
    assert old[1].id not in terminated_ids(cloud.world)


@pytest.mark.parametrize("minutes", [0, 30])
def test_repair_moves_no_serving_pod_to_an_image_that_is_failing(cloud, old, minutes):
    cloud.world.run(minutes, every=120)
    set_condition(cloud.world, old[1].node_name, "KernelReady", "False", minutes=31)

    assert fewest_ready(cloud.world, 6, every=60) >= 3
    assert old[1].id not in terminated_ids(cloud.world)


def test_a_drain_is_undone_if_drift_stays_unreadable(cloud, old):
    hide_drift(cloud)

    assert fewest_ready(cloud.world, 20, every=120) == 3
    assert old[1].node_name not in tainted_nodes(cloud.world)


def test_a_pass_that_cannot_read_drift_evicts_nothing(cloud, old):
    pass_without_drift(cloud)

    assert fewest_ready(cloud.world, 1) == 3
    assert len(evictions(cloud.world)) == 1


def test_a_pass_that_cannot_read_drift_does_not_resume_a_stopped_roll_out(cloud, old):
    world = cloud.world
    world.run(30, every=120)
    pass_without_drift(cloud)
    world.run(20, every=120)

    assert launches(world) == {"g": 2}

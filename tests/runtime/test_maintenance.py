"""Scheduled maintenance adds no capacity before it must, and follows the cloud's latest notice."""

import pytest

from nodetide.model import keys
from nodetide.model.notices import Notice
from nodetide.sandbox.aws.disruptions import RETIREMENT
from tests.support.embedded import (
    evictions,
    forced_drains,
    is_untouched,
    occupy,
    resizes,
    terminated_ids,
)

HOUR, DAY = 3600, 86_400
PINNED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def busy_group(world, size, **pod):
    group = world.aws.add_group("busy", size)
    world.aws.groups["g"].maximum = 0
    occupy(world, world.node_names(), **pod)
    return group


def scheduled(world, instance, after, event="e"):
    now = world.clock.now()
    return Notice(
        "maintenance", now, instance.id, deadline=now + after, detail=RETIREMENT, event=event
    )


def called_off(world, instance, event="e"):
    return Notice("maintenance-off", world.clock.now(), instance.id, event=event)


def tell(world, *notices):
    world.new_autoscaler(world.settings).handle(notices)
    world.settle()


@pytest.mark.parametrize(
    ("maximum", "flags", "pod"),
    [(2, (), {}), (9, ("--max-nodes-total=2",), {}), (9, (), {"annotations": PINNED})],
)
def test_a_node_that_cannot_be_replaced_yet_stays_in_service(world, maximum, flags, pod):
    world.configure(*flags)
    group = busy_group(world, (2, 2, maximum), **pod)
    tell(world, *(scheduled(world, each, 14 * DAY) for each in group.instances))
    world.deploy("small", cpu="100m")
    world.run(2, every=60)

    assert (len(world.running("small")), forced_drains(world), resizes(world)) == (1, [], [])
    assert all(keys.MAINTENANCE in node.annotations for node in world.nodes())


@pytest.mark.parametrize("minimum", [0, 2])
def test_a_full_group_is_renewed_one_node_at_a_time_before_the_date(world, minimum):
    group = busy_group(world, (minimum, 2, 2))
    old = [each.id for each in group.instances]
    tell(world, *(scheduled(world, each, 55 * 60) for each in group.instances))
    for _ in range(16):
        world.run(0.5, every=30)
        assert len(forced_drains(world)) <= 1
        assert world.running("busy")

    assert (sorted(terminated_ids(world)), len(world.running("busy"))) == (sorted(old), 2)
    assert (len(group.launched), resizes(world)) == (4, [])


def test_a_pinned_pod_gets_capacity_in_the_last_hour_and_is_evicted_at_the_last_moment(world):
    group = busy_group(world, (0, 1, 3), annotations=PINNED)
    tell(world, scheduled(world, group.instances[0], HOUR + 60))
    assert resizes(world) == []

    world.run(40, every=300)
    assert (resizes(world), evictions(world)) == ([("busy", 2)], [])
    world.run(15, every=300)
    assert len(evictions(world)) == 1


@pytest.mark.parametrize("update", ["called off", "moved"])
def test_the_latest_notice_spares_a_pinned_pod_even_if_the_first_comes_again(world, update):
    (instance,) = busy_group(world, (0, 1, 3), annotations=PINNED).instances
    tell(world, first := scheduled(world, instance, 20 * 60))
    assert forced_drains(world) == [instance.node_name]

    world.clock.sleep(60)
    moved = scheduled(world, instance, 7 * DAY)
    tell(world, moved if update == "moved" else called_off(world, instance))
    tell(world, first)
    world.run(20, every=300)

    assert evictions(world) == []
    assert is_untouched(world, instance.node_name)


def test_calling_one_maintenance_off_leaves_another_standing(world):
    (instance,) = busy_group(world, (0, 1, 3), annotations=PINNED).instances
    tell(world, scheduled(world, instance, 1800), scheduled(world, instance, 2400, "other"))
    tell(world, called_off(world, instance))
    assert forced_drains(world) == [instance.node_name]

    tell(world, called_off(world, instance, event=""))
    assert forced_drains(world) == []


def test_a_node_whose_replacement_does_not_come_returns_to_service(world):
    world.configure("--max-node-provision-time=1m")
    group = busy_group(world, (1, 1, 3))
    group.launch_error = "no capacity"
    tell(world, scheduled(world, group.instances[0], DAY))
    assert len(forced_drains(world)) == 1

    world.run(12, every=90)
    assert (forced_drains(world), evictions(world)) == ([], [])

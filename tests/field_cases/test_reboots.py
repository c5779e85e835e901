"""An instance that would come back from a reboot or a stop is not terminated for it."""

import pytest

from nodetide.model import keys
from tests.support.embedded import (
    BIG,
    EMPTY_DIR,
    HOST_PATH,
    QUICK,
    annotate,
    codes,
    evictions,
    forced_drains,
    is_untouched,
    local_volume,
    mounting,
    occupy,
    terminated_ids,
    why_staying,
)

HOUR = 3600
BLOCKERS = {
    "opt-out": lambda world, node: annotate(world, node, {keys.SCALE_DOWN_DISABLED: "true"}),
    "hostPath": lambda world, node: world.deploy("db", on=[node], kind="StatefulSet", **HOST_PATH),
    "emptyDir": lambda world, node: world.deploy("db", on=[node], **EMPTY_DIR),
    "local volume": lambda world, node: world.apply(*local_volume("data-db-0", node)),
}


@pytest.fixture
def instance(cloud):
    """The one instance of a group that may grow, with a pod that could run on another."""
    (instance,) = cloud.add_group("g", (0, 1, 3)).members
    cloud.configure()
    occupy(cloud.world, [instance.node_name])
    cloud.world.hears_events = True
    return instance


@pytest.mark.parametrize("blocker", BLOCKERS)
def test_a_node_that_holds_something_is_drained_just_before_its_reboot_and_kept(
    cloud, instance, blocker
):
    world, node = cloud.world, instance.node_name
    BLOCKERS[blocker](world, node)
    data = {pod.uid for pod in world.running("db") if pod.node_name == node}
    cloud.schedule_reboot(instance, 3 * HOUR)

    world.run(115, every=900)
    assert is_untouched(world, node)

    world.run(55, every=300)
    assert forced_drains(world) == [node]
    assert [pod.node_name == node for pod in world.running("busy")] == [False]

    world.run(20, every=60)
    assert is_untouched(world, node)
    assert terminated_ids(world) == []
    assert {pod.uid for pod in world.running("db")} >= data


def test_a_rebooted_node_is_uncordoned_even_if_the_clouds_event_is_lost(cloud, instance):
    world = cloud.world
    BLOCKERS["hostPath"](world, instance.node_name)
    cloud.schedule_reboot(instance, 600)
    world.deliver()
    world.hears_events = False

    world.run(20, every=60)

    assert is_untouched(world, instance.node_name)
    assert terminated_ids(world) == []


def test_a_node_that_holds_nothing_is_replaced_ahead_of_its_reboot(cloud, instance):
    cloud.schedule_reboot(instance, 14 * 24 * HOUR)

    cloud.world.run(10, until=lambda: terminated_ids(cloud.world))

    assert cloud.world.kubelets.lost == []


@pytest.mark.parametrize("blocker", BLOCKERS)
def test_a_node_that_holds_something_stays_until_the_last_hour_before_its_retirement(
    cloud, instance, blocker
):
    world = cloud.world
    BLOCKERS[blocker](world, instance.node_name)
    cloud.schedule_retirement(instance, 3 * HOUR)

    world.run(115, every=900)
    assert is_untouched(world, instance.node_name)

    world.run(55, every=120, until=lambda: terminated_ids(world))
    assert world.kubelets.lost == []


@pytest.mark.parametrize("blocker", ["hostPath", "local volume"])
def test_a_recommendation_takes_no_local_data(world, blocker):
    (instance,) = world.aws.add_group("g", (0, 1, 3), spot=True).instances
    BLOCKERS[blocker](world, instance.node_name)
    world.configure("--drain-on-rebalance")
    world.aws.ec2.recommend_rebalance(instance)

    world.deliver()

    assert is_untouched(world, instance.node_name)


def test_a_stopped_instance_that_its_group_keeps_is_drained_and_later_uncordoned(world):
    suspended = ["HealthCheck", "ReplaceUnhealthy"]
    (instance,) = world.aws.add_group("g", (0, 1, 3), suspended=suspended).instances
    occupy(world, [instance.node_name], terminationGracePeriodSeconds=5)
    world.hears_events = True
    world.aws.ec2.stop(instance)

    world.run(45, every=60)
    assert (len(evictions(world)), len(world.running("busy")), terminated_ids(world)) == (1, 1, [])
    assert "its group keeps it" in why_staying(world, instance.node_name)
    assert world.plan.waits.drain == 0

    world.aws.ec2.start(instance)
    world.run(3, every=60)
    assert is_untouched(world, instance.node_name)
    world.deploy("more", cpu=BIG)
    assert [pod.node_name for pod in world.running("more")] == [instance.node_name]


@pytest.mark.parametrize("has_node", [True, False])
def test_a_stopped_instance_is_kept_though_its_event_was_missed(cloud, has_node):
    world, group = cloud.world, cloud.add_group("g", (0, 2, 3))
    cloud.keep_stopped(group)
    cloud.configure(*QUICK)
    stopped, busy = group.members
    occupy(world, [busy.node_name])
    world.invoke()
    cloud.stop(stopped)
    world.clock.sleep(120)
    if not has_node:
        world.api.remove("nodes", world.api.get("nodes", stopped.node_name))

    world.run(45, every=120)

    assert (terminated_ids(world), world.sizes()) == ([], {"g": 2})


def test_a_stopped_instance_that_its_group_would_replace_is_terminated(world):
    (instance,) = world.aws.add_group("g", (0, 1, 3)).instances
    world.aws.ec2.stop(instance, after=60)

    world.deliver()
    world.run(1)

    assert [(each.instance_id, each.cause) for each in world.aws.terminations] == [
        (instance.id, "requested")
    ]


def test_a_node_drained_for_a_reboot_keeps_its_host_path_data_once_the_pod_is_gone(cloud, instance):
    world = cloud.world
    BLOCKERS["hostPath"](world, instance.node_name)
    cloud.schedule_reboot(instance, 3000)
    world.run(3, every=60)
    assert forced_drains(world) == [instance.node_name]

    world.remove("db")
    world.run(10, every=120)

    assert (world.pods("db"), terminated_ids(world)) == ([], [])


def test_a_pod_on_a_local_volume_stays_on_a_node_that_survives_its_reboot(cloud, instance):
    world = cloud.world
    world.apply(*local_volume("data", instance.node_name))
    world.deploy("db", on=[instance.node_name], **mounting("data"))
    (before,) = world.running("db")
    cloud.schedule_reboot(instance, 600)

    world.run(16, every=120)

    assert [pod.uid for pod in world.running("db")] == [before.uid]
    assert (len(evictions(world)), terminated_ids(world)) == (1, [])


def test_the_host_path_data_of_deleted_pods_keeps_a_node_that_is_not_ready(cloud, instance):
    world = cloud.world
    world.remove("busy")
    BLOCKERS["hostPath"](world, instance.node_name)
    cloud.configure("--scale-down-unready-time=1m", *QUICK)
    world.invoke()
    instance.hung = True

    world.run(14, every=120)

    assert all(pod.deleted_at for pod in world.pods() if pod.node_name == instance.node_name)
    assert (codes(world, instance.node_name), terminated_ids(world)) == (
        ["not-ready", "local-storage"],
        [],
    )


def test_stopped_instances_close_no_health_gate(cloud):
    world, group = cloud.world, cloud.add_group("g", (0, 6, 20))
    cloud.keep_stopped(group)
    cloud.configure()
    world.invoke()
    for instance in list(group.members)[:5]:
        cloud.stop(instance)
    world.run(4, every=120)

    world.deploy("app", 3, cpu=BIG)
    world.invoke()

    assert world.sizes() == {"g": 8}


def test_an_instance_that_holds_a_local_volume_is_kept_though_its_node_is_deleted(cloud):
    world = cloud.world
    holder, busy = cloud.add_group("g", (0, 2, 3)).members
    cloud.configure()
    occupy(world, [busy.node_name])
    world.apply(*local_volume("data", holder.node_name))
    world.invoke()
    world.api.remove("nodes", world.api.get("nodes", holder.node_name))

    world.run(25, every=240)

    assert terminated_ids(world) == []

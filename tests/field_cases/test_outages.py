"""No one failing dependency stops a scale-up, or a forced drain, that can go on without it."""

from contextlib import suppress
from math import inf

import pytest

from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.moto_account import throttling
from nodetide.sandbox.instances import NodeProfile
from tests.runtime.records import invoke, state
from tests.support.embedded import (
    BIG,
    QUICK,
    codes,
    evictions,
    forced_drains,
    is_untouched,
    launches,
    put_config_map,
    start_a_drain,
    terminated_ids,
    why_pending,
)

WEBHOOK = TryLater('failed calling webhook "guard.example.com"')


def fail(operation, error=WEBHOOK):
    return lambda cloud: cloud.world.faults.before(operation, error, times=inf)


def fail_list(kind):
    return lambda cloud: setattr(cloud.world.cluster, "unreadable", {kind})


def throttle(cloud):
    def refuse(call):
        raise cloud.throttling(call)

    cloud.world.faults.before(
        "*", refuse, times=inf, when=lambda call: call.service != "kubernetes"
    )


OUTAGES = {
    "a webhook on ConfigMaps": fail("write_config_map"),
    "an immutable state": fail("write_config_map", Refused("field is immutable")),
    "reads of ConfigMaps": fail("read_config_map"),
    "storage capacities": fail_list("csistoragecapacities"),
    "budgets": fail_list("poddisruptionbudgets"),
    "volumes": fail_list("persistentvolumes"),
}
WORSE = {
    "a throttled cloud": throttle,
    "the list of pods": fail("observe"),
    "a webhook on Leases": fail("write_lease"),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_scale_up_goes_on_once_and_nothing_is_removed_by_choice(cloud, outage):
    world = cloud.world
    cloud.add_group("g", (0, 0, 9))
    (idle,) = cloud.add_group("other", (0, 1, 1), zone=2).members
    cloud.configure(*QUICK)
    OUTAGES[outage](cloud)
    world.deploy("app", 2, cpu=BIG, nodeSelector=cloud.in_zone(1))

    world.run(10, every=30)

    assert (len(world.running("app")), launches(world)) == (2, {"g": 2, "other": 1})
    assert is_untouched(world, idle.node_name)
    assert invoke(world).degraded

    world.faults.clear()
    world.cluster.unreadable = set()
    world.run(5, every=30, until=lambda: terminated_ids(world) == [idle.id])
    assert invoke(world).degraded is None


def test_without_a_record_nodes_that_are_of_no_use_are_not_added_for_ever(world):
    mixed = {"m5.xlarge": None, "m5.4xlarge": None}
    world.aws.add_group("g", (0, 0, 30), mixed=mixed, first_types=["m5.xlarge"] * 30)
    world.faults.before("write_config_map", WEBHOOK, times=inf)
    world.deploy("large", cpu="10")

    for replicas in range(30):
        world.run(1, every=60)
        world.deploy(f"small-{replicas}", cpu="10m")

    assert launches(world) == {"g": 3}


def test_what_could_not_be_recorded_is_stored_once_it_can_be(world):
    world.aws.add_group("g")
    world.deploy("app", cpu=BIG)
    world.faults.before("write_config_map", WEBHOOK)
    world.invoke()
    ordered_at = world.plan.at

    world.run(0.3)

    assert state(world).groups["g"].grew_at == ordered_at


def test_a_drain_in_progress_needs_no_record(world):
    spare = start_a_drain(world)
    world.faults.before("write_config_map", WEBHOOK, times=inf)

    world.run(3, until=lambda: terminated_ids(world) == [spare.id])


def test_a_drain_waits_while_the_budgets_cannot_be_read(world):
    spare = start_a_drain(world)
    world.cluster.unreadable = {"poddisruptionbudgets"}

    world.run(3)

    assert (evictions(world), codes(world, spare.node_name)) == ([], ["degraded"])


def test_no_node_is_added_for_a_pod_whose_volume_cannot_be_read(world):
    world.aws.add_group("g")
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    world.deploy("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    world.cluster.unreadable = {"persistentvolumes"}

    world.invoke()

    assert world.sizes() == {"g": 0}
    assert "its volumes cannot be simulated" in why_pending(world)


@pytest.mark.parametrize("outage", [*OUTAGES, *WORSE])
def test_a_spot_notice_is_drained_and_scheduled_invocations_carry_the_drain_on(cloud, outage):
    world = cloud.world
    warned, _ = cloud.add_group("g", (0, 2, 3), cheap=True).members
    cloud.configure()
    world.deploy("app", 2, on=[warned.node_name] * 2, terminationGracePeriodSeconds=5)
    world.apply(manifests.budget("app", maxUnavailable=1))
    world.invoke()
    (OUTAGES | WORSE)[outage](cloud)
    cloud.interrupt(warned)

    world.deliver()
    assert forced_drains(world) == [warned.node_name]
    for _ in range(4):
        world.clock.sleep(15)
        with suppress(*([TryLater] if outage in WORSE else [])):
            world.invoke()

    world.clock.sleep(120)
    assert (world.kubelets.lost, len(world.running("app"))) == ([], 2)


def test_while_the_cloud_is_throttled_a_notice_for_anothers_node_comes_again(cloud):
    world = cloud.world
    cloud.add_group("g", (1, 1, 3))
    (foreign,) = cloud.add_group("foreign", (0, 1, 3), cheap=True, managed=False).members
    cloud.configure()
    world.invoke()
    throttle(cloud)
    cloud.interrupt(foreign)

    with pytest.raises(TryLater):
        world.deliver()

    assert is_untouched(world, foreign.node_name)


@pytest.mark.parametrize("error", [WEBHOOK, Refused("forbidden")])
def test_one_failing_eviction_stops_no_other(cloud, error):
    world = cloud.world
    (warned,) = cloud.add_group("g", (0, 1, 3), cheap=True).members
    cloud.configure()
    world.deploy("app", 5, on=[warned.node_name] * 5)
    first = min(pod.name for pod in world.pods("app"))
    world.faults.before(
        "evict", error, times=inf, when=lambda c: c.params["eviction"].name == first
    )
    cloud.interrupt(warned)
    notices = [notice for event in world.take_events() for notice in world.notices_in(event)]

    summary = world.new_autoscaler(world.settings).handle(notices)

    assert len(set(evictions(world))) == 4
    assert summary.failed_actions


def test_a_forced_drain_goes_on_though_its_progress_cannot_be_noted(world):
    warned, _ = world.aws.add_group("g", (0, 2, 3), spot=True).instances
    world.deploy("app", on=[warned.node_name])
    world.aws.ec2.interrupt(warned)

    def is_marked(call):
        return keys.FORCED_DRAIN in call.params["node"].annotations

    world.faults.before("change_node", WEBHOOK, times=inf, when=is_marked)

    world.deliver()

    assert len(evictions(world)) == 1


def test_without_the_state_a_launch_that_stalls_still_times_out(cloud):
    world, stalling = cloud.world, cloud.add_group("a", (0, 0, 3), cheap=True)
    cloud.add_group("b", (0, 0, 3))
    cloud.configure()
    cloud.fail_launches(stalling, silently=True)
    fail("write_config_map")(cloud)
    world.deploy("app", cpu=BIG)

    world.run(25, every=60, until=lambda: world.running("app"))


def test_a_pause_holds_while_its_config_map_cannot_be_read(cloud):
    world = cloud.world
    cloud.add_group("g", (0, 0, 3))
    cloud.configure()
    put_config_map(world, keys.PAUSE_CONFIG_MAP)
    world.invoke()
    fail("read_config_map")(cloud)
    world.deploy("app", cpu=BIG)

    world.run(2, every=60)

    assert launches(world) == {"g": 0}


def test_a_throttled_cloud_does_not_make_anothers_autoscaler_count(world):
    (warned,) = world.aws.add_group("g", (0, 1, 3), spot=True).instances
    flag = "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/other"
    container = {"name": "ca", "image": "cluster-autoscaler:v1", "args": [flag]}
    world.deploy("tenant", containers=[container])
    world.invoke()
    world.faults.before("DescribeAutoScalingGroups", throttling(), times=inf)
    world.aws.ec2.interrupt(warned, reclaim=False)

    world.deliver()

    assert forced_drains(world) == [warned.node_name]


def test_a_starting_node_that_is_too_small_is_not_added_again_without_the_state(world):
    node = NodeProfile(allocatable={"cpu": "2"}, not_ready_seconds=60)
    world.aws.add_group("small", node=node)
    world.deploy("app", cpu=BIG)
    world.invoke()
    world.faults.before("read_config_map", WEBHOOK, times=inf)
    world.run(3, every=20)

    assert launches(world) == {"small": 1}

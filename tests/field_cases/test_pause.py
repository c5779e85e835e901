"""A pause and standby stop what nodetide chooses to do, but not its forced drains."""

import pytest

from nodetide.model import keys
from tests.runtime.records import OTHER_HOLDER, invoke, keep_holding, start_cluster_autoscaler
from tests.support.embedded import (
    QUICK,
    codes,
    evictions,
    forbid_evictions,
    forced_drains,
    is_untouched,
    occupy,
    put_config_map,
    scale_in,
    set_paused,
    start_a_drain,
    tainted_nodes,
    terminated_ids,
)

HOUR, DAY = 3600, 86_400


STOPS = {
    "config map": lambda world: set_paused(world, "config map", True),
    "tag": lambda world: set_paused(world, "tag", True),
    "Cluster Autoscaler": lambda world: start_cluster_autoscaler(world, on=world.node_names()[-1:]),
    "another holder's Lease": lambda world: keep_holding(world, OTHER_HOLDER),
}


def has_a_date(world, instance):
    (node,) = (each for each in world.nodes() if each.name == instance.node_name)
    return keys.MAINTENANCE in node.annotations


@pytest.mark.parametrize("way", ["config map", "tag"])
def test_a_pause_adds_and_removes_nothing_by_choice(world, way):
    at_risk, _ = world.aws.add_group("g", (0, 2, 9), spot=True).instances
    world.aws.add_group("below", (0, 0, 9), instance_type="m5.2xlarge")
    window = "--schedule=start=0_0_1_1_*,end=59_23_31_12_*,zone=UTC,min=below:2"
    world.configure(*QUICK, "--drain-on-rebalance", "--terminate-hook", window)
    set_paused(world, way, True)
    world.deploy("app", cpu="6")
    world.aws.ec2.recommend_rebalance(at_risk)
    world.hears_events = True

    world.run(5, every=30)

    assert {call.operation for call in world.faults.writes} == {"write_lease"}
    assert [each.reason.code for each in world.plan.pods] == ["paused"]
    assert codes(world, at_risk.node_name) == ["paused"]
    summary = invoke(world)
    assert summary.paused
    assert summary.standby.startswith("paused")

    set_paused(world, way, False)
    world.run(5, until=lambda: world.sizes() == {"g": 0, "below": 2})


def test_a_drain_in_progress_stays_as_it_is_during_a_pause(world):
    spare = start_a_drain(world)

    set_paused(world, "config map", True)
    world.run(5)

    assert (tainted_nodes(world), evictions(world)) == ([spare.node_name], [])


@pytest.mark.parametrize("stop", STOPS)
def test_our_hook_holds_an_instance_until_its_budget_lets_its_pods_go(world, stop):
    group = world.aws.add_group("g", (0, 2, 9))
    leaving = group.instances[0]
    world.configure("--terminate-hook")
    world.deploy("app", on=[leaving.node_name])
    allow = forbid_evictions(world, "app")
    world.invoke()
    STOPS[stop](world)
    world.hears_events = True
    scale_in(world, leaving)

    world.run(12, every=60)
    assert (group.hooks.ended, forced_drains(world)) == ([], [leaving.node_name])

    allow()
    world.run(4, every=60)
    assert [each.ended_by for each in group.hooks.ended] == ["completed"]
    assert len(world.running("app")) == 1


@pytest.mark.parametrize("hears_events", [True, False])
def test_a_pause_scales_up_for_displaced_pods_and_for_no_others(world, hears_events):
    (leaving,) = world.aws.add_group("g", (0, 1, 9)).instances
    world.configure("--terminate-hook")
    occupy(world, [leaving.node_name], terminationGracePeriodSeconds=0)
    world.invoke()
    set_paused(world, "config map", True)
    world.deploy("other", 2, cpu="3500m", priority=-1)
    world.hears_events = hears_events
    scale_in(world, leaving)

    world.run(1)
    world.scale("busy", 4)
    world.run(10)

    assert (len(world.running("busy")), world.sizes()) == (1, {"g": 1})


def test_a_pause_scales_up_again_for_displaced_pods_after_their_node_is_gone(world):
    first = world.aws.add_group("g", (0, 1, 9))
    world.aws.add_group("expensive", instance_type="m5.2xlarge")
    world.configure("--terminate-hook")
    occupy(world, world.node_names())
    world.invoke()
    set_paused(world, "config map", True)
    first.launch_error = ""
    scale_in(world, first.instances[0])

    world.run(25, every=60, until=lambda: world.sizes()["expensive"] and world.running("busy"))


def test_a_pause_drains_for_a_spot_notice(cloud):
    world = cloud.world
    (instance,) = cloud.add_group("g", (0, 1, 3), cheap=True).members
    cloud.configure()
    occupy(world, [instance.node_name])
    put_config_map(world, "nodetide-pause")
    world.hears_events = True

    cloud.interrupt(instance)
    world.run(8)

    assert (world.kubelets.lost, len(world.running("busy"))) == ([], 1)


def test_a_pause_notes_a_date_and_replaces_the_node_only_when_that_is_near(cloud):
    world = cloud.world
    (instance,) = cloud.add_group("g", (0, 1, 3)).members
    cloud.configure()
    occupy(world, [instance.node_name])
    put_config_map(world, "nodetide-pause")
    world.hears_events = True
    cloud.schedule_retirement(instance, 3 * HOUR)

    world.run(115, every=900)
    assert has_a_date(world, instance)
    assert is_untouched(world, instance.node_name)

    world.run(30, every=60, until=lambda: terminated_ids(world))
    assert (world.kubelets.lost, len(world.running("busy"))) == ([], 1)


def test_standby_notes_a_date_and_leaves_notices_to_the_other_autoscaler(cloud):
    world = cloud.world
    dated, warned, _ = cloud.add_group("g", (0, 3, 3), cheap=True).members
    cloud.configure()
    keep_holding(world, OTHER_HOLDER)
    cloud.schedule_retirement(dated, DAY)
    cloud.interrupt(warned)

    world.deliver()

    assert has_a_date(world, dated)
    assert [call.operation for call in world.faults.writes] == ["change_node"]

from itertools import pairwise
from math import inf

import pytest

from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import (
    BIG,
    evictions,
    forbid_evictions,
    forced_drains,
    is_untouched,
    launches,
    occupy,
    scale_in,
)

OURS = "nodetide-terminate"


@pytest.fixture
def group(world):
    world.configure("--terminate-hook")
    group = world.aws.add_group("g", (0, 2, 5))
    world.invoke()
    return group


def hook_results(group):
    return [(wait.name, wait.ended_by) for wait in group.hooks.ended]


def test_hooks_are_put_on_self_managed_groups_only_and_go_with_their_flags(world):
    own, managed = world.aws.add_group("own"), world.aws.add_node_group("managed")
    world.aws.add_hook(own, "someone-elses")
    world.configure("--terminate-hook", "--launch-hook")
    world.run(1, every=30)
    assert set(own.hooks.defined) == {"someone-elses", OURS, "nodetide-launch"}
    assert {hook["DefaultResult"] for hook in own.hooks.defined.values()} == {"CONTINUE"}
    assert managed.hooks.defined == {}

    world.configure()
    world.run(1, every=30)
    assert set(own.hooks.defined) == {"someone-elses"}


def test_the_hook_of_an_instance_with_no_node_is_completed_at_once(world, group):
    """https://github.com/aws/aws-node-termination-handler/issues/575"""
    foreign = world.aws.add_group("another-clusters", (0, 1, 5), discoverable=False)
    world.aws.add_hook(foreign, OURS)
    world.aws.add_hook(group, OURS, heartbeat=3600)
    group.node = NodeProfile(joins=False)
    group.set_desired(3)
    world.clock.sleep(60)
    world.take_events()
    scale_in(world, group.instances[-1])
    scale_in(world, foreign.instances[0])
    ours, theirs = world.take_events()
    for event in (ours, ours, theirs):
        world.deliver([event])
        assert hook_results(group) == [(OURS, "completed")]

    assert (hook_results(foreign), len(foreign.hooks.waiting)) == ([], 1)
    assert forced_drains(world) == []


def test_a_failed_look_at_the_nodes_is_not_taken_for_having_none(world, group):
    leaving = group.instances[0]
    occupy(world, [leaving.node_name])
    scale_in(world, leaving)
    events = world.take_events()
    for read in ("observe", "current_nodes"):
        world.faults.before(read, TryLater("the API server is away"), times=100)
    with pytest.raises(TryLater):
        world.deliver(events)
    assert hook_results(group) == []

    world.faults.clear()
    world.deliver(events)
    assert (forced_drains(world), hook_results(group)) == ([leaving.node_name], [])


@pytest.mark.parametrize("events", ["delivered", "lost"])
def test_a_drain_that_a_budget_holds_up_is_kept_alive_until_its_pods_are_gone(world, group, events):
    """https://github.com/aws/aws-node-termination-handler/issues/535"""
    world.hears_events = events == "delivered"
    leaving, staying = group.instances
    world.deploy("agent", kind="DaemonSet")
    world.api.patch("nodes", staying.node_name, {"spec": {"unschedulable": True}})
    world.deploy("db", kind="StatefulSet")
    world.deploy("guarded")
    world.api.patch("nodes", staying.node_name, {"spec": {"unschedulable": None}})
    world.deploy("busy", on=[staying.node_name], cpu=BIG)
    allow = forbid_evictions(world, "guarded")
    (first_db,), (guarded,) = world.pods("db"), world.pods("guarded")
    scale_in(world, leaving)
    world.run(20, every=60)

    (db,) = world.running("db")
    assert (db.name, db.node_name) == (first_db.name, staying.node_name)
    assert world.running("guarded") == [guarded]
    assert hook_results(group) == []

    allow()
    world.run(4, every=60)
    assert hook_results(group) == [(OURS, "completed")]
    assert evictions(world).count("db-0") == 1
    assert world.running("db") == [db]
    assert world.running("guarded")
    assert launches(world) == {"g": 2}


def test_the_pods_of_a_node_under_a_hook_get_a_new_one(world, group):
    occupy(world, world.node_names())
    scale_in(world, group.instances[0])
    world.hears_events = True
    world.run(3)

    assert hook_results(group) == [(OURS, "completed")]
    assert len(world.running("busy")) == group.desired == 2
    assert launches(world) == {"g": 3}


def test_another_hook_is_neither_completed_nor_kept_alive(world, group):
    world.aws.add_hook(group, "someone-elses", heartbeat=600)
    managed = world.aws.add_node_group("managed", (0, 1, 5))
    world.aws.add_hook(managed, "Terminate-LC-Hook", heartbeat=600)
    scale_in(world, group.instances[0])
    scale_in(world, managed.instances[0])
    world.hears_events = True
    world.run(11, every=60)

    assert hook_results(group) == [(OURS, "completed"), ("someone-elses", "timeout")]
    assert hook_results(managed) == [("Terminate-LC-Hook", "timeout")]
    assert [group.hooks.ended[-1].heartbeats, managed.hooks.ended[-1].heartbeats] == [0, 0]


def test_an_instance_refresh_waits_for_each_new_node_and_drains_each_old_one(world):
    world.configure("--terminate-hook", "--launch-hook")
    group = world.aws.add_group("g", (3, 3, 3))
    old = list(group.instances)
    occupy(world, world.node_names())
    world.invoke()
    group.node = NodeProfile(not_ready_seconds=100)
    group.refresh()
    world.hears_events = True
    world.run(12, every=20)

    assert [each.counts for each in old] == [False] * 3
    assert {wait.ended_by for wait in group.hooks.ended} == {"completed"}
    starts = [wait for wait in group.hooks.ended if wait.name == "nodetide-launch"]
    assert [120 <= wait.ended_at - wait.since <= 150 for wait in starts] == [True] * 3
    assert all(b.at - a.at >= 120 for a, b in pairwise(world.aws.terminations))
    assert len(world.running("busy")) == 3
    assert launches(world) == {"g": 6}


def test_a_launch_hook_is_kept_alive_for_a_node_that_is_slow_to_start(world):
    world.configure("--launch-hook")
    group = world.aws.add_group("g", node=NodeProfile(join_seconds=480))
    world.deploy("app", cpu=BIG)
    world.run(10, every=60)

    (wait,) = group.hooks.ended
    assert wait.ended_by == "completed"
    assert wait.ended_at - wait.since >= 490
    assert launches(world) == {"g": 1}


@pytest.mark.parametrize("error", [TryLater, Refused])
def test_a_hook_is_completed_within_minutes_though_no_node_can_be_patched(world, group, error):
    world.faults.before("change_node", error("denied by a webhook"), times=inf)
    scale_in(world, group.instances[0])
    with pytest.raises(TryLater):
        world.deliver()

    world.run(5, every=60, until=lambda: hook_results(group))

    assert hook_results(group) == [(OURS, "completed")]


@pytest.mark.parametrize("held_minutes", [0, 7])
def test_a_node_is_drained_for_a_new_root_volume_and_then_serves_again(world, group, held_minutes):
    world.configure("--terminate-hook", "--launch-hook")
    world.invoke()
    instance = group.instances[0]
    world.deploy("app", on=[instance.node_name], annotations={keys.SAFE_TO_EVICT: "false"})
    allow = forbid_evictions(world, "app")
    group.replace_root_volume(instance)
    world.run(held_minutes + 0.1, every=30)
    assert forced_drains(world) == [instance.node_name]
    assert "replacing its root volume" in str(world.plan.nodes)

    allow()
    world.run(5, until=lambda: instance.state == "InService")

    assert hook_results(group) == [(OURS, "completed"), ("nodetide-launch", "completed")]
    assert group.hooks.ended[-1].ended_at >= instance.restarting_until
    assert len(set(evictions(world))) == len(world.running("app")) == 1
    assert is_untouched(world, instance.node_name)
    assert world.aws.terminations == []

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import NEVER_READY
from tests.support.embedded import (
    BIG,
    evictions,
    is_untouched,
    launches,
    occupy,
    starts_a_drain,
    tainted_nodes,
    why_staying,
)
from tests.support.workloads import bind_a_job_pod


def busy_and_spare(world, minimum=0):
    """Two nodes: the first is 60% full, and what a test puts on the second fits on it."""
    world.aws.add_group("g", (minimum, 2, 5))
    busy, spare = world.node_names()
    occupy(world, [busy], cpu="2350m")
    return busy, spare


def crashing_pod_under_a_budget(world, node, **policy):
    world.deploy("crashing", on=[node], annotations={NEVER_READY: ""})
    world.apply(manifests.budget("crashing", minAvailable=1, **policy))
    (pod,) = world.pods("crashing")
    return pod.name


def land_around_the_taint(world, moment, land):
    if moment == "just before":
        world.faults.before("change_node", lambda _: land(), when=starts_a_drain)
    else:
        world.faults.after("change_node", lambda _: world.clock.after(2, land), when=starts_a_drain)


def test_a_crashing_pod_is_evicted_when_its_budget_always_allows_that(world):
    """https://github.com/kubernetes-sigs/karpenter/issues/454"""
    busy, spare = busy_and_spare(world, minimum=1)
    pod = crashing_pod_under_a_budget(world, spare, unhealthyPodEvictionPolicy="AlwaysAllow")
    world.run(15)

    assert evictions(world) == [pod]
    assert world.node_names() == [busy]


def test_a_crashing_pod_blocks_removal_under_the_default_policy_and_the_budget_is_named(world):
    _, spare = busy_and_spare(world, minimum=1)
    crashing_pod_under_a_budget(world, spare)
    world.run(15)

    assert evictions(world) == []
    assert is_untouched(world, spare)
    assert "crashing-budget" in why_staying(world, spare)


@pytest.mark.parametrize("moment", ["just before", "two seconds after"])
def test_a_pod_that_must_not_move_and_lands_around_the_taint_blocks_removal(world, moment):
    """https://github.com/kubernetes/autoscaler/issues/3886"""
    _, empty = busy_and_spare(world)
    pinned = {keys.SAFE_TO_EVICT: "false"}
    land_around_the_taint(world, moment, lambda: bind_a_job_pod(world, empty, pinned))
    world.run(13)

    assert [pod.node_name for pod in world.running("job")] == [empty]
    assert evictions(world) == []
    assert is_untouched(world, empty)


@pytest.mark.parametrize("moment", ["just before", "two seconds after"])
def test_an_ordinary_pod_that_lands_around_the_taint_is_evicted_and_not_lost(world, moment):
    busy, empty = busy_and_spare(world)
    land_around_the_taint(world, moment, lambda: bind_a_job_pod(world, empty, {}))
    world.run(30, every=20)

    assert evictions(world) == ["job-1"]
    assert world.node_names() == [busy]


def test_a_pod_that_lands_after_the_last_look_at_the_whole_cluster_is_still_seen(world):
    _, empty = busy_and_spare(world)
    pinned = {keys.SAFE_TO_EVICT: "false"}
    world.faults.before("pods_on", lambda _: bind_a_job_pod(world, empty, pinned))
    world.run(13)

    assert [pod.node_name for pod in world.running("job")] == [empty]
    assert is_untouched(world, empty)


def test_a_minimum_raised_during_a_drain_stops_that_removal(world):
    _, spare = busy_and_spare(world)
    world.deploy("slow", on=[spare], terminationGracePeriodSeconds=120)
    world.run(12, until=lambda: evictions(world))
    world.aws.call("autoscaling", "UpdateAutoScalingGroup", AutoScalingGroupName="g", MinSize=2)
    world.run(5)

    assert world.faults.calls["autoscaling", "TerminateInstanceInAutoScalingGroup"] == 0
    assert is_untouched(world, spare)


def test_a_utilization_threshold_of_zero_still_removes_empty_nodes(world):
    world.configure("--scale-down-utilization-threshold=0")
    world.aws.add_group("g", (0, 3, 5))
    *used, _ = world.node_names()
    occupy(world, used, cpu="100m")
    world.run(15)

    assert world.node_names() == used


def test_a_drain_is_cancelled_before_another_node_is_added(world):
    world.configure("--node-delete-delay-after-taint=1m")
    _, spare = busy_and_spare(world)
    world.deploy("small", on=[spare])
    world.run(12, until=lambda: tainted_nodes(world))
    world.deploy("app", cpu=BIG)
    assert world.pending("app")
    world.run(3)

    assert [pod.node_name for pod in world.running("app")] == [spare]
    assert launches(world) == {"g": 2}
    assert evictions(world) == []
    assert is_untouched(world, spare)

"""https://github.com/kubernetes/autoscaler/issues/5048"""

from types import SimpleNamespace

import pytest

from nodetide.sandbox.faults import Crash
from tests.support.embedded import (
    BIG,
    evictions,
    is_untouched,
    occupy,
    starts_a_drain,
    tainted_nodes,
)

TERMINATE = "TerminateInstanceInAutoScalingGroup"
GRACE_SECONDS = 300

# The taint and the cordon are one write, so nothing can come between them.
KILLS = {
    "after the taint and cordon": ("after", "change_node", starts_a_drain),
    "before the first eviction": ("before", "evict", None),
    "after the first eviction": ("after", "evict", None),
    "before the termination": ("before", TERMINATE, None),
    "after the termination": ("after", TERMINATE, None),
}


@pytest.fixture
def nodes(world):
    world.configure("--cordon-node-before-terminating")
    world.aws.add_group("g", (1, 3, 5))
    underused, cordoned, spare = world.node_names()
    world.deploy("slow", 2, on=[underused] * 2, terminationGracePeriodSeconds=GRACE_SECONDS)
    occupy(world, [cordoned, spare], cpu="2500m")
    world.api.patch("nodes", cordoned, {"spec": {"unschedulable": True}})
    return SimpleNamespace(underused=underused, cordoned=cordoned, spare=spare)


def run_until_killed(world, kill):
    side, operation, when = KILLS[kill]
    killed = []

    def die(call):
        killed.append(call)
        raise Crash

    getattr(world.faults, side)(operation, die, when=when)
    world.run(20, until=lambda: killed)


@pytest.mark.parametrize("kill", KILLS)
def test_the_next_process_finishes_the_removal_and_leaves_the_operators_cordon(world, nodes, kill):
    run_until_killed(world, kill)
    world.run(8)

    assert world.node_names() == [nodes.cordoned, nodes.spare]
    assert [node.cordoned for node in world.nodes()] == [True, False]
    assert world.sizes() == {"g": 2}
    assert len(world.running("slow")) == len(evictions(world)) == 2
    (termination,) = world.aws.terminations
    assert termination.at >= world.faults.written("evict")[-1].at + GRACE_SECONDS


@pytest.mark.parametrize("kill", KILLS)
def test_the_tainted_node_never_counts_as_free_capacity(world, nodes, kill):
    run_until_killed(world, kill)
    world.deploy("app", cpu=BIG)
    assert world.pending("app")

    world.run(2, until=lambda: world.running("app"))


def test_a_process_that_may_not_scale_down_undoes_both_taint_and_cordon(world, nodes):
    run_until_killed(world, "after the taint and cordon")
    assert tainted_nodes(world) == [nodes.underused]
    assert [node.cordoned for node in world.nodes()] == [True, True, False]

    world.configure("--scale-down-enabled=false")
    world.run(2)

    assert is_untouched(world, nodes.underused)
    assert [node.cordoned for node in world.nodes()] == [False, True, False]
    assert evictions(world) == []


def test_an_operators_cordon_outlives_a_cancelled_drain_of_the_same_node(world, nodes):
    world.api.patch("nodes", nodes.underused, {"spec": {"unschedulable": True}})
    run_until_killed(world, "after the taint and cordon")
    assert tainted_nodes(world) == [nodes.underused]

    world.configure("--scale-down-enabled=false")
    world.run(1, every=30)

    assert tainted_nodes(world) == []
    assert [node.cordoned for node in world.nodes()] == [True, True, False]

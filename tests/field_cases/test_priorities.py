"""Priorities work as in the scheduler."""

import pytest

from nodetide.model import keys
from nodetide.sandbox.kubelets import STOP_AFTER
from tests.support.embedded import BIG, QUICK, occupy, resizes, terminated_ids

pytestmark = pytest.mark.parametrize("fresh", [True])


@pytest.mark.parametrize(("policy", "size"), [("Never", 2), ("PreemptLowerPriority", 1)])
def test_an_expendable_pods_capacity_is_free_only_to_a_pod_that_may_preempt(world, policy, size):
    """https://github.com/kubernetes/autoscaler/issues/6227"""
    world.aws.add_group("g", (0, 1, 5))
    occupy(world, world.node_names(), priority=-100)
    world.deploy("app", cpu=BIG, priority=100, preemptionPolicy=policy)

    world.run(3, every=30, until=lambda: world.running("app"))

    assert world.sizes() == {"g": size}


def test_affinity_sees_an_expendable_daemon_set_pod(world):
    """https://github.com/gardener/autoscaler/issues/371"""
    world.aws.add_group("g", (1, 2, 2))
    world.deploy("agent", kind="DaemonSet", priority=-1000)
    term = {"topologyKey": keys.HOSTNAME, "labelSelector": {"matchLabels": {"app": "agent"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    occupy(world, world.node_names(), "200m", "app", affinity=affinity)
    world.configure(*QUICK)

    world.run(5, every=30, until=lambda: terminated_ids(world))

    assert len(world.running("app")) == 2


def test_a_nominated_pod_gets_a_node_once_its_victim_is_overdue_and_no_sooner(world):
    world.aws.add_group("g", (0, 1, 5))
    stuck = {"annotations": {STOP_AFTER: "never"}, "terminationGracePeriodSeconds": 120}
    occupy(world, world.node_names(), priority=-100, **stuck)
    world.deploy("app", cpu=BIG, priority=100)

    world.run(2, every=30)
    (verdict,) = (each for each in world.plan.pods if "/app-" in each.pod)
    assert (verdict.reason.code, resizes(world)) == ("nominated", [])

    world.run(5, every=30, until=lambda: world.running("app"))
    assert resizes(world) == [("g", 2)]

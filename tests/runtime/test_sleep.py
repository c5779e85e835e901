import pytest

from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld

SLEEPY = "--sleep-after=2m"


@pytest.fixture
def world():
    with EmbeddedWorld(SLEEPY) as world:
        yield world


def test_nodes_in_three_zones_sleep_without_rebalancing_and_then_raise_no_alarm(world):
    world.aws.add_group("workers", (0, 4, 9), zones="abc")
    world.deploy("dns", 4, namespace="kube-system", cpu="3")
    world.apply(manifests.budget("dns", "kube-system", maxUnavailable=0))

    world.run(10, every=30, until=lambda: not world.nodes())
    world.faults.writes.clear()
    world.clock.sleep(3600)
    summary = world.new_autoscaler(world.settings).invoke()

    assert {each.cause for each in world.aws.terminations} == {"requested"}
    assert (world.kubelets.lost, len(world.pending())) == ([], 4)
    assert (summary.waiting_pods, summary.longest_pod_wait) == (0, 0)
    assert {call.service for call in world.faults.writes} == {"kubernetes"}


def test_a_pod_that_no_taint_keeps_away_does_not_keep_the_cluster_awake(world):
    world.aws.add_group("workers", (0, 1, 9))
    world.deploy("operator", namespace="kube-system", tolerations=[{"operator": "Exists"}])

    world.run(10, every=30, until=lambda: not world.nodes())

    assert world.faults.written("evict") == []


def test_a_rollback_wakes_the_cluster_and_is_then_stood_by_for(world):
    world.aws.add_group("workers")
    world.deploy("cluster-autoscaler", namespace="kube-system", image="cluster-autoscaler:v1.34.0")

    world.run(10, every=30, until=lambda: world.results[-1].standby)

    assert (world.sizes(), len(world.running())) == ({"workers": 1}, 1)

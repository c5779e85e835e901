"""How pods start, stop, are preempted and hold volumes in the embedded world."""

import math

import pytest

from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import READY_AFTER, STOP_AFTER
from tests.support.embedded import BIG


@pytest.fixture
def instance(world):
    return world.aws.add_group("g", (1, 1, 1)).instances[0]


def seconds_until(world, done):
    start = world.clock.now()
    while not done():
        if world.clock.now() > start + 600:
            return math.inf
        world.clock.sleep(5)
    return world.clock.now() - start


@pytest.mark.parametrize(("value", "seconds"), [("0", 0), ("45", 45), ("never", math.inf)])
def test_a_pod_starts_and_stops_as_slowly_as_it_says(world, instance, value, seconds):
    world.deploy("app", annotations={READY_AFTER: value, STOP_AFTER: value})
    assert [pod.phase for pod in world.pods()] == ["Running"]
    assert seconds_until(world, world.running) == seconds

    world.remove("app")
    assert seconds_until(world, lambda: not world.pods()) == seconds


@pytest.mark.parametrize("seconds", [0, 20, math.inf])
def test_a_volume_is_detached_some_time_after_its_pod_has_gone(world, instance, seconds):
    world.attachments.detach_seconds = seconds
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    world.deploy("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    (attachment,) = world.api.store.view().storage.attachments
    assert (attachment.node_name, attachment.volume_name) == (instance.node_name, "pv-data")

    world.remove("db")
    assert seconds_until(world, lambda: not world.api.list("volumeattachments")) == 30 + seconds


def test_a_pod_preempts_no_more_than_it_must_and_is_nominated_meanwhile(world, instance):
    world.deploy("small")
    world.deploy("low", cpu=BIG)
    world.deploy("high", cpu=BIG, priority=10)
    assert [pod.nominated_node for pod in world.pending("high")] == [instance.node_name]

    assert seconds_until(world, lambda: world.running("high")) == 30
    assert (len(world.pods("small")), len(world.pending("low"))) == (1, 1)


def test_a_pod_that_may_not_preempt_waits_and_is_told_why(world, instance):
    world.deploy("low", cpu=BIG)
    world.deploy("high", cpu=BIG, priority=10, preemptionPolicy="Never")

    (pod,) = world.pending("high")
    (condition,) = world.api.get("pods", pod.name)["status"]["conditions"]
    assert (pod.nominated_node, len(world.running("low"))) == (None, 1)
    assert condition["message"].startswith("0/1 nodes are available: 1 ")
    assert "cpu" in condition["message"].lower()


def test_an_unready_nodes_pods_are_deleted_when_their_toleration_ends(world, instance):
    world.deploy("agent", kind="DaemonSet")
    world.deploy("app")
    brief = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
    world.deploy("hasty", tolerations=[brief])
    world.aws.ec2.reboot(instance, lasts=3600)
    world.settle()

    assert seconds_until(world, lambda: world.pods("hasty")[0].deleted_at) == 60
    assert seconds_until(world, lambda: world.pending("app")) == 240
    assert seconds_until(world, lambda: world.pods("agent")[0].deleted_at) == math.inf

import pytest

from nodetide.model.errors import Conflict
from nodetide.model.nodes import NodeChange
from nodetide.model.selectors import Taint
from nodetide.sandbox.faults import Crash
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import BIG


def test_a_node_registers_unready_then_sheds_its_taints_then_shows_its_gpu(world):
    profile = NodeProfile(startup_taints=[Taint("cni")], startup_seconds=30, gpu_seconds=60)
    world.aws.add_group("g", instance_type="g4dn.xlarge", node=profile).set_desired(1)
    world.clock.sleep(39)
    assert world.nodes() == []

    seen = []
    for seconds in (1, 10, 30, 30):
        world.clock.sleep(seconds)
        (node,) = world.nodes()
        taints = {taint.key for taint in node.shape.taints}
        seen.append((node.ready, taints, node.shape.allocatable.get("nvidia.com/gpu")))

    assert seen == [
        (False, {"cni", "node.kubernetes.io/not-ready"}, None),
        (True, {"cni"}, None),
        (True, set(), None),
        (True, set(), 1),
    ]


def test_an_unreadable_kind_is_named_and_empty_until_it_is_readable_again(world):
    world.deploy("agent", kind="DaemonSet")
    world.cluster.unreadable = {"daemonsets"}
    seen = world.cluster.observe()
    assert (list(seen.unread), seen.daemon_sets) == (["daemonsets"], ())

    world.cluster.unreadable = set()
    seen = world.cluster.observe()
    assert (seen.unread, len(seen.daemon_sets)) == ({}, 1)


def test_pods_are_pending_until_they_fit_and_every_node_gets_its_daemon(world):
    group = world.aws.add_group("g", (0, 1, 2))
    world.deploy("agent", kind="DaemonSet")
    world.deploy("app", 2, cpu=BIG)
    assert (len(world.running("app")), len(world.pending("app"))) == (1, 1)

    group.set_desired(2)
    world.clock.sleep(60)

    for app in ("agent", "app"):
        assert sorted(pod.node_name for pod in world.running(app)) == world.node_names()


def test_a_deleted_pod_keeps_its_requests_for_its_grace_period(world):
    world.aws.add_group("g", (1, 1, 1))
    world.deploy("old", cpu=BIG, terminationGracePeriodSeconds=100)
    world.deploy("new", cpu=BIG)
    world.remove("old")

    world.clock.sleep(99)
    assert world.pending("new")
    world.clock.sleep(1)
    assert world.running("new")


def test_a_change_to_a_node_that_has_changed_since_is_a_conflict(world):
    world.aws.add_group("g", (1, 1, 1))
    (node,) = world.nodes()
    world.cluster.change_node(node, NodeChange(cordoned=True))

    with pytest.raises(Conflict):
        world.cluster.change_node(node, NodeChange(cordoned=False))
    assert world.nodes()[0].taint("node.kubernetes.io/unschedulable")


def test_a_crashed_process_cannot_clean_up_after_itself(world):
    world.aws.add_group("g")
    world.deploy("app")
    world.faults.before("SetDesiredCapacity", Crash())
    world.invoke()

    assert world.sizes() == {"g": 0}
    assert world.cluster.leases["kube-system", "cluster-autoscaler"].holder


@pytest.mark.parametrize("fresh", [False, True])
def test_only_a_fresh_world_makes_a_new_autoscaler_for_each_invocation(world, monkeypatch, fresh):
    made, make = [], world.new_autoscaler
    monkeypatch.setattr(world, "new_autoscaler", lambda given: made.append(given) or make(given))
    world.fresh = fresh
    world.run(0.5)

    assert (len(world.results), len(made)) == (3, 3 if fresh else 1)


def test_waiting_in_vain_is_an_error(world):
    with pytest.raises(TimeoutError, match="after 1 minutes"):
        world.run(1, until=world.nodes)

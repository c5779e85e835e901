"""A bad image costs one node and no pod, on either cloud."""

import pytest

from nodetide.runtime.reporting.metrics.metric_table import METRICS
from nodetide.sandbox import manifests
from tests.safety.invariants import InvariantChecker
from tests.support.clouds import CLOUDS
from tests.support.surges import released, surging

FLAGS = ("--max-node-provision-time=3m", "--max-node-startup-time=3m")
FAULTS = {
    "never-joins": "did not join",
    "never-ready": "did not start",
    "daemons-unready": "default/agent",
    "workloads-unready": "default/web",
}
CASES = [(cloud, "--replace-drifted", fault) for cloud in CLOUDS for fault in FAULTS]


@pytest.mark.parametrize(
    ("name", "flag", "fault"), [*CASES, ("aws", "--max-node-age=20h", "workloads-unready")]
)
def test_a_bad_image_stops_the_roll_out_until_the_group_is_changed(name, flag, fault):
    cloud = CLOUDS[name]()
    with cloud.world as world:
        group = cloud.add_group("g", (2, 2, 6))
        world.deploy("agent", kind="DaemonSet")
        world.deploy("web", 4, cpu="1200m")
        world.deploy("lone", cpu="500m")
        world.apply(manifests.budget("web", maxUnavailable=1))
        old, before = world.node_names("g"), {pod.uid for pod in world.pods()}
        world.clock.skip_to(world.clock.now() + 86_400)
        world.account.new_image(group, fault)
        cloud.configure(*FLAGS, flag, "--max-drain-parallelism=3")
        checker = InvariantChecker(cloud)
        checker.watch()

        world.run(15, every=30)
        world.clock.skip_to(world.clock.now() + 5 * 3600)  # Past every back-off.
        world.run(2, every=30)
        assert FAULTS[fault] in world.plan.groups[0].rollout.stopped
        assert METRICS["StoppedRollouts"].read(world.results[-1]) == 1
        assert (len(group.launched), world.node_names("g"), group.desired) == (3, old, 2)
        assert [taint for node in world.nodes("g") for taint in node.shape.taints] == []
        assert len(world.running()) == len(before)
        moved = before - {pod.uid for pod in world.running()}
        assert len(moved) == (fault == "workloads-unready")

        world.account.new_image(group)
        world.run(30, every=30, until=lambda: set(old).isdisjoint(world.node_names()))
        world.run(1, every=30)
        assert (len(group.launched), len(world.running())) == (5, len(before))
        assert world.plan.groups[0].rollout is None
        checker.check()


def test_a_lone_replica_that_gets_a_successor_first_serves_throughout():
    cloud = CLOUDS["aws"]()
    with cloud.world as world:
        group = cloud.add_group("g", (1, 1, 3))
        world.deploy("web", **surging())
        (first,) = world.running()
        cloud.configure(*FLAGS, "--replace-drifted", "--patch-pods")

        def is_served_and(done):
            assert world.running()
            return done

        world.account.new_image(group, "workloads-unready")
        world.run(12, every=20, until=lambda: is_served_and(len(group.terminations) == 1))
        world.run(2, every=20)
        assert world.plan.groups[0].rollout.stopped
        assert ([pod.uid for pod in world.pods()], released(world)) == ([first.uid], [])

        world.account.new_image(group)
        world.run(12, every=20, until=lambda: is_served_and(len(group.terminations) == 2))
        assert len(group.launched) == 3

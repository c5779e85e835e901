"""Interrupts each job at every write that a clean run of it makes. New processes must finish it.

For each write, the Lease's included, the job runs three more times: killed before the write, killed
after it, and with the reply lost. It must then reach the clean run's sizes with the same number of
launches, every pod running, and no taint, hook, protection or instance left over.
"""

import itertools
from contextlib import suppress
from dataclasses import replace

import pytest

from nodetide.model.errors import NodetideError
from nodetide.sandbox import manifests
from nodetide.sandbox.faults import Crash
from nodetide.sandbox.instances import NodeProfile
from tests.safety.invariants import InvariantChecker
from tests.safety.trials.sleep import named_by_id
from tests.support.clouds import CLOUDS, HEALTHY
from tests.support.conditions import hang, marks_out_of_service
from tests.support.embedded import BIG, launches, occupy, scale_in
from tests.support.surges import surging

FLAGS = (
    "--scale-down-unneeded-time=0s",
    "--scale-down-delay-after-add=1h",
    "--max-node-provision-time=2m",
)
PASS_SECONDS = 45
MOST_PASSES = 30
REPORTS = ("write_status", "write_report", "create_event")

# A job sets up its cluster, and returns each group's final size and its count of launches.


def scale_up(cloud):
    """The cheap group is too small, so two are resized."""
    cloud.add_group("cheap", (0, 0, 1), cheap=True)
    cloud.add_group("g", (0, 0, 5))
    cloud.world.deploy("app", 3, cpu=BIG)
    return {"cheap": (1, 1), "g": (2, 2)}


def drain(cloud):
    """Its budget lets one pod go at a time."""
    world = cloud.world
    cloud.add_group("g", (0, 2, 5))
    busy, spare = world.node_names("g")
    occupy(world, [busy])
    world.deploy("web", 2, on=[spare] * 2)
    world.apply(manifests.budget("web", maxUnavailable=1))
    return {"g": (1, 2)}


def hooks(cloud):
    """A terminate hook holds a busy node, and a launch hook its replacement."""
    world = cloud.world
    group = cloud.add_group("g", (0, 1, 5))
    occupy(world, world.node_names("g"))
    world.aws.add_hook(group, "nodetide-terminate", heartbeat=300)
    scale_in(world, group.instances[0])
    return {"g": (1, 2)}


def interruption(cloud):
    group = cloud.add_group("g", (0, 1, 5), cheap=True)
    occupy(cloud.world, cloud.world.node_names("g"))
    cloud.interrupt(group.instances[0])
    cloud.taken.clear()  # There is time enough to lose no pod.
    return {"g": (1, 2)}


def failed_launch(cloud):
    """The failed scale-up is cancelled beside a busy node."""
    world = cloud.world
    cloud.fail_launches(cloud.add_group("cheap", (0, 1, 5), cheap=True))
    cloud.add_group("g", (0, 0, 5))
    occupy(world, world.node_names("cheap"))
    world.deploy("app", cpu=BIG)
    return {"cheap": (1, 1), "g": (1, 1)}


def stray_instance(cloud):
    """It never joins."""
    group = cloud.add_group("g", (0, 1, 5))
    occupy(cloud.world, cloud.world.node_names("g"))
    cloud.set_nodes(group, NodeProfile(joins=False))
    group.desired += 1
    group.fill(age=600)
    cloud.set_nodes(group, HEALTHY)
    return {"g": (1, 2)}


def sleep(cloud):
    """One pod is evicted, and the other deleted past the budget."""
    cloud.add_group("g", (0, 1, 5))
    cloud.world.deploy("dns", 2, namespace="kube-system", terminationGracePeriodSeconds=0)
    cloud.world.apply(manifests.budget("dns", "kube-system", minAvailable=1))
    return {"g": (0, 1)}


def wake(cloud):
    """A window opens for one group, and a pod wakes the passive one in another."""
    cloud.add_group("early", (0, 0, 5), zone=2)
    cloud.add_group("g", (0, 0, 5))
    for name, namespace in (("dns", "kube-system"), ("app", "default")):
        cloud.world.deploy(name, namespace=namespace, cpu=BIG, nodeSelector=cloud.in_zone(1))
    return {"early": (1, 1), "g": (2, 2)}


def consolidation(cloud):
    """A busy node makes way for a spot one, under a budget that it alone uses up."""
    cloud.add_group("cheap", (0, 0, 5), cheap=True)
    cloud.add_group("g", (0, 1, 5))
    cloud.world.deploy("app", cpu=BIG, terminationGracePeriodSeconds=0)
    return {"cheap": (1, 1), "g": (0, 1)}


def surge(cloud):
    """A lone replica moves under a budget that allows no disruption."""
    world = cloud.world
    cloud.add_group("g", (0, 2, 5))
    busy, spare = world.node_names("g")
    occupy(world, [busy])
    world.deploy("web", on=[spare], **surging(terminationGracePeriodSeconds=0))
    world.apply(manifests.budget("web", maxUnavailable=0))
    return {"g": (1, 2)}


def steering(cloud):
    """Both nodes are held. One is then cordoned for the DaemonSet, as a pod waits for the other."""
    quick = NodeProfile(join_seconds=0, not_ready_seconds=1)
    group = cloud.add_group("g", (0, 0, 5), node=quick)
    group.delays = replace(group.delays, reaction=0, pending=1)

    def slow_down_the_other(_):
        group.instances[0].node = replace(quick, not_ready_seconds=3)

    cloud.world.faults.before("change_node", slow_down_the_other)
    cloud.world.deploy("logs", kind="DaemonSet")
    cloud.world.deploy("large", 2, cpu=BIG)
    cloud.world.deploy("small")
    return {"g": (2, 2)}


def rollout(cloud):
    """The group is at its minimum."""
    group = cloud.add_group("g", (1, 1, 2))
    cloud.world.account.new_image(group)
    return {"g": (1, 2)}


def repair(cloud):
    """The dead Node lingers, so the StatefulSet comes back only once its pod is freed."""
    (dead,) = cloud.add_group("g", (1, 1, 1)).members
    cloud.world.deploy("db", kind="StatefulSet")
    cloud.world.kubelets.deletes_nodes = False
    cloud.taken.add(dead.node_name)
    hang(cloud.world, dead)

    def delete_node(_):
        cloud.world.clock.after(5, lambda: setattr(cloud.world.kubelets, "deletes_nodes", True))

    cloud.world.faults.after("change_node", delete_node, when=marks_out_of_service)
    return {"g": (1, 2)}


SLEEP_FLAGS = (
    "--sleep-after=30s",
    "--schedule=start=0_10_*_*_*,end=0_12_*_*_*,zone=UTC,min=early:1",
)
JOBS = {
    "aws": [
        scale_up,
        drain,
        hooks,
        interruption,
        failed_launch,
        stray_instance,
        sleep,
        wake,
        consolidation,
        surge,
        steering,
        rollout,
        repair,
    ],
    "oci": [
        scale_up,
        drain,
        interruption,
        failed_launch,
        stray_instance,
        sleep,
        wake,
        consolidation,
        surge,
        rollout,
        repair,
    ],
}


def carry_out(cloud_name, job, fault=None, at_write=None):
    """Returns the writes that took effect."""
    cloud = CLOUDS[cloud_name](fresh=True)
    with cloud.world as world:
        expected = job(cloud)
        own_hooks = ("--terminate-hook", "--launch-hook") if job is hooks else ()
        sleep_flags = named_by_id(SLEEP_FLAGS, cloud) if job in (sleep, wake) else ()
        consolidation_flags = (
            ("--replace-with-cheaper", "--disruption-budget=nodes=1")
            if job is consolidation
            else ()
        )
        drift = ("--replace-drifted",) if job is rollout else ()
        patches = ("--patch-pods",) if job is surge else ()
        patches += ("--steer-placement", "--watch-seconds=1") if job is steering else ()
        repairs = ("--repair-nodes",) if job is repair else ()
        world.configure(
            *FLAGS,
            *cloud.flags,
            *drift,
            *patches,
            *repairs,
            *sleep_flags,
            *consolidation_flags,
            *own_hooks,
        )
        checker = InvariantChecker(cloud)
        checker.watch()
        injected = inject(cloud, fault, at_write) if fault else []

        def unfinished():
            sizes = {name: size for name, (size, _) in expected.items()}
            left = [] if world.sizes() == sizes else [f"the sizes are {world.sizes()}"]
            if job is rollout and len(cloud.managed["g"].launched) < 2:
                left.append("its replacement is not launched")
            pods = () if job is sleep else world.pods()
            left += [f"{pod.key} is not running" for pod in pods if not pod.ready]
            return left + checker.leftovers()

        events = []
        for _ in range(MOST_PASSES):
            events = invoke_both_functions(world, events, injected)
            checker.check()
            if not events and not unfinished():
                break
            world.clock.sleep(PASS_SECONDS)
        assert unfinished() == []
        assert launches(world) == {name: count for name, (_, count) in expected.items()}
        assert injected or not fault
        return world.faults.writes


def invoke_both_functions(world, undelivered, injected):
    """Returns the events that must come again, as their function did not end well."""
    events, earlier = [*undelivered, *world.take_events()], len(injected)
    with suppress(NodetideError):
        world.deliver(events)
    undelivered = events if len(injected) > earlier else []
    with suppress(NodetideError):
        world.invoke()
    return undelivered


def inject(cloud, fault, at_write):
    faults, injected = cloud.world.faults, []

    def fail(call):
        injected.append(call)
        raise cloud.lost_reply(call) if fault == "reply lost" else Crash

    if fault == "killed before":
        faults.before("*", fail, when=lambda call: call.writes and len(faults.writes) == at_write)
    else:
        faults.after("*", fail, when=lambda call: len(faults.writes) == at_write + 1)
    return injected


def worth_interrupting(writes):
    """Every one, but only the first of each kind of report, as nodetide never acts on a report."""
    operations = [call.operation for call in writes]
    for number, call in enumerate(writes):
        if call.operation not in REPORTS or operations.index(call.operation) == number:
            yield number, call


@pytest.mark.parametrize(
    ("cloud", "job"), [(cloud, job) for cloud, jobs in JOBS.items() for job in jobs]
)
def test_a_job_cut_short_at_any_write_ends_as_a_clean_one_does(cloud, job):
    writes = carry_out(cloud, job)
    assert any(call.service != "kubernetes" for call in writes)
    assert job is not steering or any(
        "cordoned=True" in str(c.params.get("change")) for c in writes
    )

    faults = ("killed before", "killed after", "reply lost")
    for (number, call), fault in itertools.product(worth_interrupting(writes), faults):
        try:
            carry_out(cloud, job, fault, number)
        except AssertionError as error:
            error.add_note(f"{fault}: write {number} of {len(writes)}, {call.operation}")
            raise

import pytest
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.errors import Conflict, NodetideError, Refused
from nodetide.model.nodes import NodeChange
from nodetide.model.selectors import Taint
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.scaling_group import NO_CAPACITY
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG
from nodetide.sandbox.embedded import EmbeddedWorld
from tests.cli.uninstalling import uninstall
from tests.support.embedded import delete_config_map, occupy, tainted_nodes

HOOKS = ("--terminate-hook", "--launch-hook")
DELETED = [("kube-system", f"nodetide-{name}") for name in ("state", "history", "status")]


@pytest.fixture
def world():
    with EmbeddedWorld(*HOOKS) as world:
        yield world


def marks(world):
    return {
        node.name: found
        for node in world.nodes()
        if (
            found := {*(taint.key for taint in node.shape.taints), *["cordon"][: node.cordoned]}
            - {keys.CORDON_TAINT}
            | {key for key in node.annotations if key.startswith(keys.OWN_PREFIX)}
        )
    }


def change(world, name, **fields):
    (node,) = (each for each in world.nodes() if each.name == name)
    world.cluster.change_node(node, NodeChange(**fields))


def test_it_removes_what_steering_added_and_leaves_anyone_elses_cordon(world):
    world.aws.add_group("g", (0, 3, 9))
    tainted, cordoned, theirs = world.node_names()
    hold = (Taint(keys.HOLD_TAINT, "1"),)
    change(world, tainted, add_taints=hold)
    change(world, cordoned, annotations={keys.HOLD_CORDON: "2"}, cordoned=True)
    change(world, theirs, add_taints=hold, cordoned=True)

    uninstall(world)

    assert marks(world) == {theirs: {"cordon"}}


def start_a_drain(world):
    group = world.aws.add_group("workers", (0, 3, 3))
    occupy(world, world.node_names(), cpu="1")
    world.run(15, every=60, until=lambda: tainted_nodes(world))
    return group


def test_in_the_middle_of_a_drain_it_removes_ours_and_leaves_anyone_elses(world):
    group = start_a_drain(world)
    world.aws.add_hook(group, "theirs")
    (draining,) = tainted_nodes(world)
    other = next(name for name in world.node_names() if name != draining)
    change(world, draining, add_taints=(Taint("team"),))
    change(world, other, add_taints=(Taint(keys.DELETION_TAINT, "1"),), cordoned=True)
    assert any(keys.CANDIDATE_TAINT in each for each in marks(world).values())
    assert len(group.hooks.defined) == 3
    deleted = []

    uninstall(world, deleted=deleted)

    assert marks(world) == {draining: {"team"}, other: {keys.DELETION_TAINT, "cordon"}}
    assert list(group.hooks.defined) == ["theirs"]
    assert deleted == [("kube-system", "cluster-autoscaler-status"), *DELETED]
    assert (len(world.running()), world.sizes()) == (3, {"workers": 3})
    assert world.cluster.read_lease("kube-system", "cluster-autoscaler").holder == ""


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(world):
    start_a_drain(world)
    writes, deleted = len(world.faults.writes), []

    said = uninstall(world, DISCOVERY_FLAG, "--dry-run", deleted=deleted, paused=False)

    node = tainted_nodes(world)[0]
    assert f"would remove nodetide's taints, cordon and annotations from {node}" in said
    assert (len(world.faults.writes), deleted) == (writes, [])


def test_a_forced_drain_is_undone_with_the_drain_that_it_took_over(world):
    group = start_a_drain(world)
    (node,) = (each for each in world.nodes() if each.taint(keys.DELETION_TAINT))
    world.aws.ec2.schedule_maintenance(
        next(each for each in group.instances if each.id == node.instance_id), 600
    )
    world.deliver()
    assert keys.FORCED_DRAIN in marks(world)[node.name]

    said = uninstall(world)

    assert marks(world) == {}
    assert f"{node.name} was to be replaced, for maintenance" in said


def test_a_reclaimed_node_keeps_its_taints_until_the_notice_proves_false(world):
    group = world.aws.add_group("workers", (0, 1, 3))
    (name,), (instance,) = world.node_names(), group.instances
    occupy(world, [name])
    world.aws.ec2.interrupt(instance, reclaim=False)
    world.deliver()

    assert f"leave {name} as it is" in uninstall(world)
    assert keys.FORCED_DRAIN in marks(world)[name]
    world.clock.sleep(600)
    assert f"{instance.id} is detached from workers" in uninstall(world)
    assert name not in marks(world)


def hold_a_busy_node(world):
    group = world.aws.add_group("workers", (0, 2, 3))
    world.invoke()
    occupy(world, world.node_names()[:1], cpu="1")
    ending = {"InstanceId": group.instances[0].id, "ShouldDecrementDesiredCapacity": True}
    world.aws.call("autoscaling", "TerminateInstanceInAutoScalingGroup", **ending)
    world.settle()
    return group


def test_a_node_that_our_hook_holds_is_drained_before_the_hook_is_removed(world):
    group = hold_a_busy_node(world)

    uninstall(world)
    world.clock.sleep(180)

    assert (group.hooks.defined, len(world.nodes())) == ({}, 1)
    assert (len(world.running()), world.kubelets.lost) == (1, [])


def test_that_drain_follows_the_drain_priority_config(world):
    hold_a_busy_node(world)
    occupy(world, world.node_names()[:1], cpu="1", name="agent", priority=1000)

    uninstall(world, DISCOVERY_FLAG, "--drain-priority-config=1000:20,0:5")

    sent = [call.params["eviction"] for call in world.faults.written("evict")]
    assert [(each.name.partition("-")[0], each.grace_seconds) for each in sent] == [
        ("busy", 5),
        ("agent", 20),
    ]


def test_a_budget_that_holds_that_drain_keeps_the_hook_and_the_state(world):
    group, deleted = hold_a_busy_node(world), []
    world.apply(manifests.budget("busy", minAvailable=1))

    with pytest.raises(NodetideError, match=r"run it again: .* still runs default/busy"):
        uninstall(world, deleted=deleted)

    assert ("nodetide-terminate" in group.hooks.defined, deleted) == (True, [])


def test_only_our_scale_in_protection_is_lifted_and_only_with_flags_that_find_the_group(world):
    group = world.aws.add_group("workers", (0, 2, 5))
    theirs, ours = group.instances
    protection = {"InstanceIds": [theirs.id], "ProtectedFromScaleIn": True}
    world.aws.call(
        "autoscaling", "SetInstanceProtection", AutoScalingGroupName="workers", **protection
    )
    group.launch_error = NO_CAPACITY
    world.deploy("web", 3, cpu="3")
    world.run(5, until=lambda: ours.protected)

    with pytest.raises(NodetideError, match="workers has nodetide's hooks or protection"):
        uninstall(world, "--nodes=0:1:another")
    uninstall(world)

    assert (theirs.protected, ours.protected) == (True, False)


def test_a_node_that_changes_meanwhile_is_read_again(world):
    start_a_drain(world)
    world.faults.before("change_node", Conflict("changed"), times=2)

    uninstall(world)

    assert marks(world) == {}


def test_it_refuses_while_nodetide_keeps_the_lease(world):
    start_a_drain(world)
    before = marks(world)

    def renew():
        lease = world.cluster.read_lease("kube-system", "cluster-autoscaler")
        world.cluster.write_lease(replace(lease, holder="nodetide-1", renewed_at=world.clock.now()))
        world.clock.after(5, renew)

    renew()
    with pytest.raises(Refused, match="pause it first"):
        uninstall(world)
    assert marks(world) == before


def test_unpaused_it_refuses_until_nodetide_has_missed_two_invocations(world):
    start_a_drain(world)
    world.clock.sleep(30)

    with pytest.raises(Refused, match="pause it first"):
        uninstall(world, paused=False)
    assert marks(world)
    world.clock.sleep(100)
    uninstall(world, paused=False)
    assert marks(world) == {}


def test_after_a_rollback_the_lease_and_the_soft_taints_are_cluster_autoscalers(world):
    group = start_a_drain(world)
    world.deploy("ca", image="cluster-autoscaler:v1.36.0", namespace="kube-system")
    lease = world.cluster.read_lease("kube-system", "cluster-autoscaler")
    lease = world.cluster.write_lease(replace(lease, holder="ca", renewed_at=world.clock.now()))

    uninstall(world)

    assert set().union(*marks(world).values()) == {keys.CANDIDATE_TAINT}
    assert world.cluster.read_lease("kube-system", "cluster-autoscaler") == lease
    assert group.hooks.defined == {}


def test_our_protection_is_lifted_though_the_state_is_lost(world):
    group = world.aws.add_group("workers", (0, 1, 5))
    group.launch_error = NO_CAPACITY
    world.deploy("web", 2, cpu="3")
    world.run(5, until=lambda: group.instances[0].protected)
    delete_config_map(world, "nodetide-state")

    uninstall(world)

    assert not group.instances[0].protected
    assert keys.OWNED not in world.nodes()[0].annotations


def test_it_lifts_only_our_own_exclusion_from_load_balancers(world):
    suspended = ["HealthCheck", "ReplaceUnhealthy"]
    ours, theirs = world.aws.add_group("workers", (0, 2, 2), suspended=suspended).instances
    change(world, theirs.node_name, labels={keys.EXCLUDE_FROM_LOAD_BALANCERS: "true"})
    for instance in (ours, theirs):
        world.aws.ec2.stop(instance)
    world.deliver()

    def excluded():
        return {n.name for n in world.nodes() if keys.EXCLUDE_FROM_LOAD_BALANCERS in n.shape.labels}

    assert excluded() == {ours.node_name, theirs.node_name}
    world.clock.sleep(180)
    uninstall(world)
    assert excluded() == {theirs.node_name}

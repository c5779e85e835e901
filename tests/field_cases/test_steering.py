"""--steer-placement. Nodes register 20 s after their launch, and are NotReady for 10 s."""

import math
from collections import Counter
from dataclasses import replace

import pytest

from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.model.plan import Grow
from nodetide.model.selectors import Taint
from nodetide.planning.provisioning.steering import reservations
from nodetide.sandbox import manifests
from nodetide.sandbox.embedded import EmbeddedWorld
from nodetide.sandbox.instances import NodeProfile
from tests.support.embedded import (
    all_warnings,
    evictions,
    launches,
    put_config_map,
    resizes,
    why_pending,
)
from tests.support.steering import FLAGS, deploy_burst, held, longest_hold


@pytest.fixture
def empty_world():
    return EmbeddedWorld(*FLAGS, fresh=True)


def scale_up_for_burst(world, group, ready_after=(10, 12, 14, 16), **profile):
    """Its four nodes will each be NotReady for so many seconds."""
    deploy_burst(world)
    invoke(world, 1)
    for instance, seconds in zip(launched(world, group), ready_after, strict=True):
        node = NodeProfile(not_ready_seconds=seconds, **profile)
        if hasattr(instance, "blueprint"):
            instance.blueprint = replace(instance.blueprint, node=node)
        else:
            instance.node = node


def launched(world, group):
    while len(group.launched) < group.desired:
        world.clock.sleep(1)
    return group.launched


def invoke(world, seconds):
    """An invocation that has only so long for passes."""
    process = world.new_autoscaler(world.settings)
    process.invoke(world.clock.now() + 20 + seconds, on_pass=world.results.append)


def until_held(world):
    world.clock.sleep(1)
    while len(world.nodes()) < 4:
        world.clock.sleep(1)
    invoke(world, 1)
    assert len(held(world)) == 4


def finish(world, minutes=3):
    """Returns the longest that a hold was seen to last past Ready."""
    seen = [0]
    world.faults.before("change_node", lambda _: seen.append(longest_hold(world)), times=math.inf)
    world.run(minutes, every=60, until=lambda: not (world.pending() or held(world)))
    return max(seen)


def was_held(world):
    results = (each for result in world.results for each in result.results)
    return {each.action.node for each in results if getattr(each.action, "purpose", "") == "hold"}


def scale_ups(world):
    return [a for each in world.results for a in each.plan.actions if isinstance(a, Grow)]


def apps_by_node(world):
    apps = {node: [] for node in world.node_names("g")}
    for pod in world.running():
        apps[pod.node_name].append(pod.shape.labels["app"])
    return Counter(" ".join(sorted(each)) for each in apps.values())


def test_each_pod_lands_as_planned_and_a_daemon_set_keeps_its_capacity(cloud):
    world = cloud.world
    world.configure(*FLAGS, *cloud.flags)
    group = cloud.add_group("g", (0, 0, 9))
    world.deploy("logs", kind="DaemonSet", cpu="400m")
    scale_up_for_burst(world, group, ready_after=(10, 40, 70, 100))

    assert finish(world, minutes=5) <= 5
    assert apps_by_node(world) == {"large logs small": 4}
    assert (launches(world), evictions(world), all_warnings(world).strip()) == ({"g": 4}, [], "")
    assert len(world.faults.written("add_toleration")) == 8
    assert len({pod.shape for pod in world.pods("small")}) == 1
    assert not any(node.cordoned or node.shape.taints for node in world.nodes("g"))
    world.invoke()
    (state,) = world.plan.state.groups.values()
    assert (state.order, state.misses, world.plan.state.unscheduled) == (None, {}, {})
    assert [each.shape.taints for each in state.shapes.values()] == [()]


def test_the_plan_says_what_it_saved_and_where_each_pod_goes(world):
    world.aws.add_group("g", (0, 0, 20))
    for app, cpu in (("a", "1900m"), ("b", "1200m"), ("c", "800m")):
        world.deploy(app, 6, cpu=cpu)
    invoke(world, 3)

    grow = world.results[0].plan.actions[0]
    assert grow.target == 6 and "pods (steered: in all, $0.19 an hour less" in grow.reason
    assert "it is steered to a new node of g" in why_pending(world)


def test_a_daemon_set_that_the_node_needs_gets_its_pod_before_ready(world):
    group = world.aws.add_group("g", (0, 0, 9))
    scale_up_for_burst(world, group, ready_after=[40] * 4)
    until_held(world)

    tolerations = [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]
    world.deploy("cni", kind="DaemonSet", tolerations=tolerations)
    invoke(world, 4)

    assert len(world.running("cni")) == 4
    assert all(n.taint(keys.HOLD_TAINT) and not (n.ready or n.cordoned) for n in world.nodes())


def test_pods_with_a_spread_or_a_host_port_are_planned_by_the_scheduler_s_rules(world):
    for zone in "ab":
        world.aws.add_group(zone, (0, 0, 9), zones=zone)
    world.deploy("web", 4, cpu="1", topologySpreadConstraints=[manifests.spread("web", keys.ZONE)])
    for app in ("one", "other"):
        proxy = manifests.workload(app, 2, cpu="2500m" if app == "one" else "100m")
        proxy["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
        world.apply(proxy)
    invoke(world, 1)
    first = world.sizes()

    finish(world)
    assert launches(world) == first and len(world.faults.written("add_toleration")) == 8


@pytest.mark.parametrize("seconds", [7, 55])
def test_a_hold_ends_in_time_though_its_pods_cannot_come_and_passes_are_rare(world, seconds):
    world.configure(*FLAGS, "--scan-interval=5m", f"--watch-seconds={seconds}")
    starting = Taint("node.cilium.io/agent-not-ready")
    group = world.aws.add_group("g", (0, 0, 9))
    scale_up_for_burst(
        world, group, (10, 25, 37, 50), startup_taints=[starting], startup_seconds=45
    )

    assert 20 <= finish(world, minutes=9) <= 30


def test_nodes_that_were_ready_before_any_pass_saw_them_are_left_to_the_scheduler(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    world.clock.sleep(90)

    finish(world)
    assert not was_held(world)


def test_the_pods_that_missed_nodes_strand_get_one_more_scale_up_and_it_has_slack(world):
    group = world.aws.add_group("g", (0, 0, 30))
    for app, count, cpu in (("a", 8, "700m"), ("b", 3, "1900m"), ("c", 8, "3100m")):
        world.deploy(app, count, cpu=cpu)
    world.deploy("d", 3, cpu="2")
    invoke(world, 1)
    for number, instance in enumerate(launched(world, group)):
        instance.node = NodeProfile(join_seconds=20 + 3 * number, not_ready_seconds=0)

    finish(world, minutes=5)
    assert ["(steered" in each.reason for each in scale_ups(world)] == [True, False]
    assert not world.pending()


def test_the_nodes_that_a_failed_scale_up_did_deliver_keep_their_pods(world):
    spot = world.aws.add_group("spot", (0, 0, 9), spot=True)
    world.aws.add_group("on-demand", (0, 0, 9), node=NodeProfile(not_ready_seconds=30))
    spot.node = NodeProfile(not_ready_seconds=10)
    spot.launch_error, spot.launches_left = "InsufficientInstanceCapacity", 2
    world.deploy("logs", kind="DaemonSet", cpu="400m")
    deploy_burst(world)

    finish(world, minutes=5)
    assert launches(world) == {"spot": 2, "on-demand": 2}
    assert was_held(world) == set(world.node_names())


def test_launches_that_keep_failing_do_not_pile_up_tolerations(world):
    brief = (f"--{each}-node-group-backoff-duration=30s" for each in ("initial", "max"))
    world.configure(*FLAGS, *brief)
    world.aws.add_group("g", (0, 0, 9)).launch_error = "InsufficientInstanceCapacity"
    deploy_burst(world)
    world.run(5, every=60)

    assert len([size for _, size in resizes(world) if size]) > 3
    assert {len(pod.steered_to) for pod in world.pods()} == {3}
    assert scale_ups(world)[-1].reason.endswith("has been steered 3 times)")


def test_a_pod_that_has_gone_keeps_no_hold_and_a_later_one_takes_its_place(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    until_held(world)
    world.scale("large", 2)
    world.deploy("late", 1, cpu="3")

    assert finish(world) <= 2
    assert launches(world) == {"g": 4} and world.pods("late")[0].steered_to


def test_an_urgent_pod_gets_one_of_the_first_nodes(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    until_held(world)
    first = world.node_names()
    world.deploy("urgent", cpu="3", priority=1000, preemptionPolicy="Never")

    finish(world)
    assert world.running("urgent")[0].node_name in first and launches(world) == {"g": 5}


@pytest.mark.parametrize("cause", ["--watch-seconds=0", "not allowed to patch pods"])
def test_where_steering_cannot_work_the_scale_up_is_the_usual_one(world, cause):
    with EmbeddedWorld() as usual:
        usual.aws.add_group("g", (0, 0, 9))
        deploy_burst(usual)
        usual.invoke()
    if cause.startswith("--"):
        world.configure(*FLAGS, cause)
    world.faults.before("add_toleration", Refused(cause), times=math.inf)
    world.aws.add_group("g", (0, 0, 9))
    deploy_burst(world)

    finish(world)
    assert world.results[0].plan.actions == usual.plan.actions
    assert cause in all_warnings(world) and not was_held(world)
    assert world.faults.calls["kubernetes", "add_toleration"] <= 1


def test_a_temporary_error_on_the_first_patch_costs_only_that_scale_up_its_steering(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 20)), ready_after=[90] * 4)
    until_held(world)
    world.faults.before("add_toleration", TryLater("throttled"))
    world.deploy("late", 2, cpu="3")
    invoke(world, 0.1)

    assert "(not steered: a pod could not be patched just now: thr" in scale_ups(world)[-1].reason
    assert len(held(world)) == 4 and world.plan.state.steering_refused is None
    world.deploy("later", 2, cpu="3")
    invoke(world, 0.1)
    assert scale_ups(world)[-1].reason.endswith("(steered)")


@pytest.mark.parametrize("cause", ["over 8 pods are pending", "tolerates every taint"])
def test_the_scale_up_says_why_a_burst_is_not_steered(world, monkeypatch, cause):
    if cause.startswith("over"):
        monkeypatch.setattr(reservations, "_MOST_PODS", 8)
    world.aws.add_group("g", (0, 0, 9))
    deploy_burst(world)
    world.deploy("agent", cpu="100m", tolerations=[{"operator": "Exists"}])
    invoke(world, 0.1)

    (grow,) = world.plan.actions
    assert "(not steered: " in grow.reason and grow.reason.endswith(f"{cause})")


def test_a_patch_that_is_refused_later_ends_the_steering(world):
    def is_large(call):
        return call.params["toleration"].name.startswith("large")

    world.faults.before("add_toleration", Refused("denied"), when=is_large, times=math.inf)
    world.aws.add_group("g", (0, 0, 9))
    deploy_burst(world)

    finish(world)
    assert resizes(world)[0] == ("g", 4) and not was_held(world)
    assert "a pod could not be patched: denied" in all_warnings(world)


@pytest.mark.parametrize("fault", [TryLater, Refused, RuntimeError])
def test_an_invocation_that_fails_leaves_no_hold_for_the_next_invocation(world, fault):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)), ready_after=(5, 5, 5, 600))
    until_held(world)
    world.clock.sleep(10)
    world.faults.before("DescribeAutoScalingGroups", fault("no"), times=math.inf)

    with pytest.raises(fault):
        invoke(world, 1)
    assert not held(world)


def test_a_pass_that_is_tried_again_lifts_only_the_holds_of_ready_nodes(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)), ready_after=(5, 5, 5, 600))
    until_held(world)
    world.clock.sleep(10)
    world.faults.before("DescribeAutoScalingGroups", TryLater("throttled"))

    invoke(world, 15)
    assert [node.ready for node in held(world)] == [False]


def test_the_reason_for_a_lift_names_the_pause_of_a_group(world):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    until_held(world)
    put_config_map(world, keys.PAUSE_CONFIG_MAP, group="g")
    invoke(world, 0.5)

    assert not held(world)
    assert all(each.reason.startswith("its group is paused") for each in world.plan.actions)


LATER = {
    "no flag": lambda world: world.configure(),
    "lost state": lambda world: world.cluster.config_maps.clear(),
    "paused": lambda world: put_config_map(world, keys.PAUSE_CONFIG_MAP),
    "standby": lambda world: world.apply(
        {
            "kind": "Pod",
            "metadata": {"name": "ca", "namespace": "kube-system"},
            "spec": {
                "nodeName": "elsewhere",
                "containers": [{"name": "ca", "image": "example/cluster-autoscaler:v1.34.0"}],
            },
        }
    ),
    "dry run": lambda world: world.configure(*FLAGS, "--dry-run", "--watch-seconds=0"),
}


@pytest.mark.parametrize("later", LATER)
def test_any_later_pass_but_a_dry_run_lifts_a_hold_that_was_left_behind(world, later):
    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    until_held(world)
    ours, theirs = world.node_names()[:2]
    cordon = {"spec": {"unschedulable": True}}
    world.api.patch("nodes", ours, cordon | {"metadata": {"annotations": {keys.HOLD_CORDON: "1"}}})
    world.api.patch("nodes", theirs, cordon)
    LATER[later](world)
    world.clock.sleep(600)
    invoke(world, 0.5)

    cordoned = [node.name for node in world.nodes() if node.cordoned]
    left = (4, [ours, theirs]) if later == "dry run" else (0, [theirs])
    assert (len(held(world)), cordoned) == left
    assert world.results[-1].health.longest_hold > 500
    assert (world.results[-1].mode.kind == "standby") == (later == "standby")


@pytest.mark.parametrize(
    ("edit", "holds"),
    [({"metadata": {"labels": {"new": "1"}}}, 4), ({"spec": {"unschedulable": True}}, 0)],
)
def test_a_node_that_is_edited_during_the_pass_is_held_unless_that_is_a_cordon(world, edit, holds):
    def edit_all(_):
        for name in world.node_names():
            world.api.patch("nodes", name, edit)

    scale_up_for_burst(world, world.aws.add_group("g", (0, 0, 9)))
    while len(world.nodes()) < 4:
        world.clock.sleep(1)
    world.faults.before("change_node", edit_all)
    invoke(world, 0.1)

    assert len(held(world)) == holds


def test_prepaid_instances_are_still_used_first(world):
    prices = "instance_type,usd_per_hour,prepaid\nm5.xlarge,0.2,0\nm5a.xlarge,0.9,2\n"
    put_config_map(world, "nodetide-prices", prices=prices)
    world.configure(*FLAGS, "--prices=configmap:nodetide-prices")
    world.aws.add_group("cheap", (0, 0, 40))
    world.aws.add_group("prepaid", (0, 0, 20), instance_type="m5a.xlarge")
    for app, cpu in (("a", "1900m"), ("b", "1200m"), ("c", "800m")):
        world.deploy(app, 30, cpu=cpu)
    invoke(world, 0.1)

    assert (
        world.sizes()["prepaid"] == 2
        and "less than a simple packing" in world.plan.actions[0].reason
    )

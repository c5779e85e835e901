"""Whatever the reason for a drain, workloads stay available and shut down in order."""

from collections import Counter
from math import inf

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import READY_AFTER, STOP_AFTER
from tests.support.embedded import (
    QUICK,
    annotate,
    codes,
    evictions,
    forced_drains,
    is_untouched,
    launches,
    mounting,
    occupy,
    scale_in,
    tainted_nodes,
    terminated_ids,
)

pytestmark = pytest.mark.parametrize("fresh", [True])

WEEK = 7 * 86_400
AT_ONCE = ("--scale-down-unneeded-time=1s", "--scale-down-delay-after-add=0s")


def retire(world, *instances, after=WEEK):
    for instance in instances:
        world.aws.ec2.schedule_maintenance(instance, after)
    world.deliver()


def each_second(world, measure):
    """A list that gains a measurement every second from now on."""
    seen = []

    def look():
        seen.append(measure())
        world.clock.after(1, look)

    look()
    return seen


def evicted_at(world, app):
    calls = world.faults.written("evict")
    return [call.at for call in calls if call.params["eviction"].name.startswith(f"{app}-")]


def spread_over(world, key, nodes, cpu="500m"):
    constraints = [manifests.spread("web", key)]
    occupy(world, nodes, cpu, "web", topologySpreadConstraints=constraints)


def spare_node(world):
    """The name of an empty node, beside a busy one on which small pods fit."""
    spare, busy = world.aws.add_group("g", (0, 2, 2)).instances
    occupy(world, [busy.node_name])
    world.configure(*AT_ONCE)
    return spare.node_name


@pytest.mark.parametrize(("per_zone", "has_budget"), [(2, True), (1, True), (1, False)])
def test_a_zone_spread_gets_a_node_in_the_retiring_nodes_zone_first(world, per_zone, has_budget):
    groups = [world.aws.add_group(zone, (0, 1, 3), zones=zone) for zone in "abc"]
    spread_over(world, keys.ZONE, world.node_names() * per_zone)
    if has_budget:
        world.apply(manifests.budget("web", maxUnavailable=1))
    waiting = each_second(world, lambda: len(world.pending()))

    retire(world, groups[0].instances[0])
    world.run(10, every=20, until=lambda: terminated_ids(world))

    assert launches(world) == {"a": 2, "b": 1, "c": 1}
    zones = {node.name: node.shape.labels[keys.ZONE] for node in world.nodes()}
    replicas = Counter(zones[pod.node_name] for pod in world.running("web"))
    assert (list(replicas.values()), max(waiting)) == ([per_zone] * 3, 0)


def test_a_hostname_spread_without_a_budget_adds_no_node_for_a_retiring_node(world):
    group = world.aws.add_group("g", (0, 3, 6))
    spread_over(world, keys.HOSTNAME, world.node_names() * 2)

    retire(world, group.instances[0])
    world.run(10, every=20, until=lambda: terminated_ids(world))
    world.run(2, every=60)

    assert (len(world.running("web")), launches(world), world.sizes()) == (6, {"g": 3}, {"g": 2})


@pytest.mark.parametrize("places", [(0, 1), (0, 0)], ids=["apart", "together"])
def test_scale_down_leaves_one_of_two_replicas_ready_without_a_budget(world, places):
    world.aws.add_group("g", (0, 3, 3))
    *spare, busy = world.node_names()
    occupy(world, [busy])
    occupy(world, [spare[each] for each in places], "100m", "web", annotations={READY_AFTER: "20"})
    world.kubelets.pod_stop_seconds = 1
    world.clock.sleep(20)
    world.configure(*AT_ONCE)
    ready = each_second(world, lambda: len(world.running("web")))

    world.run(5, every=5, until=lambda: world.node_names() == [busy])

    assert min(ready) == 1


def test_a_replacement_that_is_never_ready_holds_only_its_own_workloads_nodes(world):
    world.aws.add_group("g", (0, 4, 4))
    first, second, unrelated, busy = world.node_names()
    occupy(world, [busy])
    occupy(world, [first, second], "100m", "web")
    occupy(world, [unrelated], "100m", "other")
    annotate(world, unrelated, {keys.SCALE_DOWN_DISABLED: "true"})
    broken = {"template": {"metadata": {"annotations": {READY_AFTER: "never"}}}}
    world.api.patch("replicasets", "web", {"spec": broken})
    world.configure(*AT_ONCE)
    world.run(3, every=20, until=lambda: terminated_ids(world))
    (survivor,) = world.running("web")

    annotate(world, unrelated, {keys.SCALE_DOWN_DISABLED: None})
    world.run(4, every=20, until=lambda: unrelated not in world.node_names())
    world.run(15, every=120)

    assert [pod.uid for pod in world.running("web")] == [survivor.uid]
    assert "last-ready-replica" in codes(world, survivor.node_name)


@pytest.mark.parametrize(("detach", "latest"), [(10, 40), (inf, 150)])
def test_an_instance_outlives_the_detach_of_its_volume_within_a_bound(world, detach, latest):
    """https://github.com/aws/aws-node-termination-handler/issues/651"""
    spare = spare_node(world)
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    world.deploy("db", on=[spare], **mounting("data"))
    world.attachments.detach_seconds = detach

    world.run(5, until=lambda: terminated_ids(world))

    stopped_at = evicted_at(world, "db")[0] + 30
    assert min(detach, 120) <= world.aws.terminations[0].at - stopped_at <= latest


@pytest.mark.parametrize("cause", ["hook", "root volume", "interruption"])
def test_a_forced_drain_leaves_load_balancers_and_waits_for_its_volume_too(world, cause):
    world.configure("--terminate-hook")
    add = world.aws.add_node_group if cause == "interruption" else world.aws.add_group
    group = add("g", (0, 2, 2))
    instance = group.instances[0]
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    world.deploy("db", on=[instance.node_name], **mounting("data"))
    world.attachments.detach_seconds = 45
    world.invoke()
    begin = {"root volume": group.replace_root_volume, "interruption": world.aws.ec2.interrupt}
    begin.get(cause, lambda each: scale_in(world, each))(instance)
    world.deliver()
    assert is_excluded(world, instance)

    def let_go():
        ends = "CompleteLifecycleAction", "TerminateInstanceInAutoScalingGroup"
        return [call.at for call in world.faults.writes if call.operation in ends]

    world.run(2, until=let_go)

    assert 45 <= let_go()[0] - (evicted_at(world, "db")[0] + 30) <= 60


def test_the_volume_of_a_pod_that_stays_on_the_node_is_not_waited_for(world):
    spare = spare_node(world)
    world.apply(*manifests.bound_volume("logs", "us-east-1a"))
    here = {"nodeSelector": {keys.HOSTNAME: spare}}
    world.deploy("agent", kind="DaemonSet", **here, **mounting("logs"))
    assert world.api.list("volumeattachments")

    world.run(1.5, until=lambda: terminated_ids(world))

    assert evictions(world) == []


@pytest.mark.parametrize(("needs", "gets"), [("15", 15), ("never", 60)])
def test_an_instance_outlives_an_evicted_daemon_set_pod_up_to_its_grace(world, needs, gets):
    """https://github.com/kubernetes/autoscaler/issues/6580"""
    spare_node(world)
    annotations = {keys.EVICT_DAEMON: "true", STOP_AFTER: needs}
    world.deploy(
        "shipper", kind="DaemonSet", annotations=annotations, terminationGracePeriodSeconds=60
    )

    world.run(5, until=lambda: terminated_ids(world))

    assert gets <= world.aws.terminations[0].at - evicted_at(world, "shipper")[0] <= gets + 40


@pytest.mark.parametrize(("stop", "detach"), [("90", 20), ("never", inf)])
def test_sleep_stops_applications_then_detaches_then_stops_system_pods(world, stop, detach):
    world.aws.add_group("g", (0, 3, 3))
    first, *others = world.node_names()
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    slow = {"annotations": {keys.PASSIVE: "true", STOP_AFTER: stop}}
    world.deploy(
        "db",
        kind="StatefulSet",
        terminationGracePeriodSeconds=120,
        **slow,
        nodeSelector={keys.HOSTNAME: first},
        **mounting("data"),
    )
    for app in ("dns", "csi"):
        occupy(
            world, [first, others[0]] if app == "dns" else others, "1", app, namespace="kube-system"
        )
    world.attachments.detach_seconds = detach
    world.configure("--sleep-after=1m")

    world.run(15, every=20, until=lambda: len(terminated_ids(world)) == 3)

    system = min(evicted_at(world, "dns") + evicted_at(world, "csi"))
    assert system - evicted_at(world, "db")[0] >= (110 if stop == "90" else 120)


def test_sleep_and_scale_down_share_one_limit_on_removals(world):
    world.aws.add_group("sleeps", (0, 2, 2))
    world.aws.add_group("shrinks", (1, 3, 3))
    world.configure(*QUICK, "--sleep-after=1m", "--max-scale-down-parallelism=2")
    world.invoke()
    world.clock.sleep(150)

    world.invoke()

    assert len(tainted_nodes(world)) == 2


def test_distant_maintenance_takes_no_more_nodes_at_once_than_the_limit(world):
    group = world.aws.add_group("g", (0, 5, 10))
    occupy(world, world.node_names(), terminationGracePeriodSeconds=5)
    world.configure("--max-scale-down-parallelism=2")
    old = {each.id for each in group.instances}
    counts = []

    def are_replaced():
        counts.append(len(forced_drains(world)))
        return set(terminated_ids(world)) == old

    retire(world, *group.instances, after=2 * WEEK)
    world.run(20, every=20, until=are_replaced)

    assert (max(counts), len(world.running("busy"))) == (2, 5)


def is_excluded(world, instance):
    labels = world.api.get("nodes", instance.node_name)["metadata"]["labels"]
    return keys.EXCLUDE_FROM_LOAD_BALANCERS in labels


def test_a_node_under_an_urgent_forced_drain_leaves_load_balancers_at_once_and_they_get_time(world):
    (instance,) = world.aws.add_group("g", (0, 1, 3)).instances
    world.aws.ec2.stop(instance, after=90)
    noticed_at = world.clock.now()

    world.deliver()
    assert is_excluded(world, instance)

    world.run(1, until=lambda: terminated_ids(world))
    assert world.aws.terminations[0].at - noticed_at >= 30


def test_a_retiring_node_leaves_load_balancers_only_when_its_evictions_begin(world):
    (instance,) = world.aws.add_group("g", (0, 1, 3)).instances
    occupy(world, [instance.node_name], terminationGracePeriodSeconds=1)
    retire(world, instance)
    assert (forced_drains(world), is_excluded(world, instance)) == ([instance.node_name], False)

    world.run(5, until=lambda: is_excluded(world, instance))
    assert evictions(world)

    world.run(2, until=lambda: terminated_ids(world))
    assert world.aws.terminations[0].at - evicted_at(world, "busy")[0] >= 30


@pytest.mark.parametrize("was_excluded", [False, True])
def test_a_node_whose_drain_is_cancelled_loses_the_exclusion_only_if_it_was_ours(
    world, was_excluded
):
    suspended = ["HealthCheck", "ReplaceUnhealthy"]
    (instance,) = world.aws.add_group("g", (0, 1, 3), suspended=suspended).instances
    world.settle()
    if was_excluded:
        labels = {keys.EXCLUDE_FROM_LOAD_BALANCERS: ""}
        world.api.patch("nodes", instance.node_name, {"metadata": {"labels": labels}})
    world.hears_events = True
    world.aws.ec2.stop(instance)
    world.run(2, every=60)
    assert is_excluded(world, instance)

    world.aws.ec2.start(instance)
    world.run(10, every=60, until=lambda: is_untouched(world, instance.node_name))

    assert is_excluded(world, instance) == was_excluded


@pytest.mark.parametrize("per_node", [1, 2, 3])
def test_a_forced_drain_of_a_hostname_spread_with_a_tight_budget_finishes(world, per_node):
    group = world.aws.add_group("g", (0, 3, 9))
    spread_over(world, keys.HOSTNAME, world.node_names() * per_node)
    world.apply(manifests.budget("web", maxUnavailable=1))
    ready = each_second(world, lambda: len(world.running("web")))

    retire(world, group.instances[0])
    world.run(10, every=20, until=lambda: terminated_ids(world))
    world.run(2, every=60)

    assert (min(ready) >= ready[0] - 1, ready[-1]) == (True, 3 * per_node)
    assert launches(world)["g"] <= 2 + per_node


def test_the_pods_of_a_hostname_spread_leave_a_retiring_node_last(world):
    retiring = world.aws.add_group("g", (0, 3, 9)).instances[0]
    spread_over(world, keys.HOSTNAME, world.node_names())
    slow = {"annotations": {STOP_AFTER: "200"}, "terminationGracePeriodSeconds": 300}
    world.deploy("slow", on=[retiring.node_name], **slow)

    retire(world, retiring)
    world.run(6, every=20, until=lambda: terminated_ids(world))

    assert evicted_at(world, "web")[0] >= evicted_at(world, "slow")[0] + 200
    assert terminated_ids(world) == [retiring.id]


def test_an_application_that_takes_minutes_to_stop_does_not_cancel_sleep(world):
    world.aws.add_group("g", (0, 1, 9))
    world.configure("--sleep-after=1m")
    annotations = {keys.PASSIVE: "true", STOP_AFTER: "200"}
    world.deploy(
        "db", kind="StatefulSet", annotations=annotations, terminationGracePeriodSeconds=300
    )
    world.deploy("dns", namespace="kube-system")

    world.run(8, every=20)

    assert (world.sizes(), evictions(world).count("db-0")) == ({"g": 0}, 1)


def test_a_pod_that_may_not_preempt_is_not_moved_to_the_place_of_an_expendable_one(world):
    world.aws.add_group("g", (0, 2, 9))
    world.configure(*AT_ONCE)
    full, light = world.node_names()
    world.deploy("big", on=[full], cpu="2100m")
    world.deploy("filler", on=[full], cpu="1500m", priority=-100)
    world.deploy("polite", on=[light], cpu="1", preemptionPolicy="Never")

    world.run(1, every=20)

    assert evictions(world) == []


def test_expendable_replicas_need_no_ready_sibling(world):
    world.aws.add_group("g", (0, 2, 9))
    world.configure(*AT_ONCE)
    full, light = world.node_names()
    world.deploy("big", on=[full], cpu="3500m")
    world.deploy("filler", 2, on=[light] * 2, cpu="700m", priority=-100)

    world.run(2, every=20)

    assert world.sizes() == {"g": 1}

"""A pod with nodetide/surge serves until its successor does."""

import math

import pytest

from nodetide.model import keys
from nodetide.model.errors import Refused
from nodetide.runtime.reporting.history import decode_history
from nodetide.sandbox import manifests
from nodetide.sandbox.kubelets import READY_AFTER
from tests.cli.uninstalling import uninstall
from tests.runtime.records import start_cluster_autoscaler
from tests.support.conditions import set_condition
from tests.support.embedded import (
    QUICK,
    codes,
    evictions,
    is_untouched,
    mounting,
    occupy,
    put_config_map,
    tainted_nodes,
    terminated_ids,
    why_staying,
)
from tests.support.surges import released, service, surging

FLAGS = (*QUICK, "--patch-pods")


@pytest.fixture
def fresh():
    return True


def set_scenario(world, replicas=1, ready_after=40, **pod):
    """Returns the unneeded instance that runs all of web, under a budget that allows nothing."""
    spare, busy = world.aws.add_group("g", (0, 2, 9)).instances
    occupy(world, [busy.node_name])
    world.deploy("web", replicas, on=[spare.node_name] * replicas, **surging(ready_after, **pod))
    world.apply(service("web"), manifests.budget("web", maxUnavailable=0))
    world.clock.sleep(ready_after + 10)
    world.configure(*FLAGS)
    return spare


def surge_in_progress(world, **scenario):
    spare = set_scenario(world, **scenario)
    world.run(3, until=lambda: released(world))
    return spare, released(world)[0]


def watch(world, app="web"):
    """Returns how many pods are Ready, and how many exist, after each write."""
    counts = []

    def count(_):
        world.settle()
        live = [pod for pod in world.pods(app) if pod.deleted_at is None]
        counts.append((len(world.running(app)), len(live)))

    for operation in ("evict", "change_pod"):
        world.faults.after(operation, count, times=math.inf)
    return counts


def edit(world, spec):
    world.api.patch("deployments", "web", {"spec": spec})
    world.settle()


def is_back(world, old):
    pods = [pod for pod in world.pods("web") if pod.deleted_at is None]
    is_whole = all(keys.TEMPLATE_HASH in pod.shape.labels and pod.ready for pod in pods)
    return [pod.uid for pod in pods] == [old.uid] and is_whole and not released(world)


def successors_never_get_ready(world):
    (owner,) = (each for each in world.api.list("replicasets") if "web" in each["metadata"]["name"])
    template = {"metadata": {"annotations": {READY_AFTER: "never"}}}
    world.api.patch("replicasets", owner["metadata"]["name"], {"spec": {"template": template}})


def refuse_patches(world):
    def refuse(_):
        raise Refused("not allowed to patch pods (403)")

    world.faults.before("change_pod", refuse, times=math.inf)


@pytest.mark.parametrize("replicas", [1, 3])
def test_no_replica_is_ever_missing_and_only_one_is_extra(world, replicas):
    set_scenario(world, replicas)
    counts = watch(world)
    world.run(8, until=lambda: world.sizes() == {"g": 1})

    assert counts == [(replicas, replicas + 1), (replicas, replicas)] * replicas
    history = decode_history(world.cluster.config_maps["kube-system", keys.HISTORY_CONFIG_MAP])
    assert [each.event for each in history].count("pod-released") == replicas


@pytest.mark.parametrize("reason", ["cheaper", "drift", "age"])
def test_it_serves_the_drains_that_add_a_node_first(cloud, reason):
    world, flag = (
        cloud.world,
        {
            "cheaper": ("--replace-with-cheaper", "--replace-min-node-age=0s"),
            "drift": ("--replace-drifted",),
            "age": ("--max-node-age=2h",),
        }[reason],
    )
    group = cloud.add_group("g", (0, 1, 5))
    cloud.add_group("cheap", (0, 0, 5), cheap=True)
    world.deploy("web", **surging(30, cpu="3"))
    world.apply(manifests.budget("web", minAvailable=1))
    world.clock.sleep(60)
    (old,), counts = world.node_names("g"), watch(world)
    if reason == "drift":
        world.account.new_image(group)
    elif reason == "age":
        world.clock.skip_to(world.clock.now() + 7200)
    world.configure(*FLAGS, *cloud.flags, *flag)
    world.run(30, every=20, until=lambda: old not in world.node_names())

    assert counts == [(1, 2), (1, 1)]


def test_the_old_pod_stays_for_min_ready_seconds(world):
    set_scenario(world)
    edit(world, {"minReadySeconds": 200})
    world.run(10, until=lambda: evictions(world))

    assert 200 <= world.clock.now() - world.running("web")[0].ready_since <= 210


def test_a_successor_that_a_service_does_not_select_is_none(world):
    set_scenario(world)
    (old,) = world.pods("web")
    world.api.patch("pods", old.name, {"metadata": {"labels": {"role": "leader"}}})
    world.apply(service("web", role="leader") | {"metadata": {"name": "leader"}})
    world.run(3, until=lambda: released(world))
    world.run(12, every=30, until=lambda: not released(world))

    assert is_back(world, old) and not evictions(world)


def test_it_times_out_and_backs_off_when_the_successor_never_gets_ready(world):
    spare = set_scenario(world)
    world.deploy("other", on=[spare.node_name])
    (old,) = world.pods("web")
    successors_never_get_ready(world)
    world.run(3, until=lambda: released(world))
    assert "serves until its replacement is available" in why_staying(world, spare.node_name)
    world.run(11, every=30, until=lambda: not released(world))

    assert "did not become available in time" in why_staying(world, spare.node_name)
    assert is_back(world, old) and is_untouched(world, spare.node_name)
    world.run(4, every=30)
    assert codes(world, spare.node_name) == ["drain-failed"]
    assert (len(world.faults.written("change_pod")), evictions(world)) == (2, [])


def by_hash(world):
    return {keys.TEMPLATE_HASH: world.pods("web")[0].template_hash}


DECLINED = {
    "--patch-pods": lambda world: world.configure(*QUICK),
    "Recreate": lambda world: edit(world, {"strategy": {"type": "Recreate"}}),
    "maxSurge": lambda world: edit(world, {"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}),
    "Service default/web selects": lambda world: world.api.patch(
        "services", "web", {"spec": {"selector": by_hash(world)}}
    ),
    "web-budget selects": lambda world: world.api.patch(
        "poddisruptionbudgets",
        "web-budget",
        {"spec": {"selector": {"matchLabels": by_hash(world)}}},
    ),
    "allows no disruption": lambda world: world.api.patch(
        "poddisruptionbudgets", "web-budget", {"spec": {"maxUnavailable": None, "minAvailable": 2}}
    ),
}
APART = {"topologyKey": keys.ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}
UNSUITED = {
    "no Deployment": {"kind": "StatefulSet"},
    "cannot share its claim data": mounting("data"),
    "while it still runs": {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
    },
}


@pytest.mark.parametrize("why", [*DECLINED, *UNSUITED])
def test_it_declines_with_the_reason_and_the_node_stays(world, why):
    world.apply(*manifests.bound_volume("data", "us-east-1a"))
    if why == "no Deployment":
        spare = set_scenario(world, replicas=0)
        world.deploy("db", **surging(**UNSUITED[why]), nodeName=spare.node_name)
    else:
        spare = set_scenario(world, **UNSUITED.get(why, {}))
    DECLINED.get(why, bool)(world)
    world.run(3, every=30)

    assert why in why_staying(world, spare.node_name)
    assert not (tainted_nodes(world) or evictions(world) or world.faults.written("change_pod"))


def test_a_refused_patch_ends_the_drain_with_no_eviction(world):
    spare = set_scenario(world)
    refuse_patches(world)
    world.run(3, until=lambda: tainted_nodes(world))
    world.run(4, until=lambda: not tainted_nodes(world))

    assert "was not released within 2m" in why_staying(world, spare.node_name)
    assert not evictions(world)


STOPS = {
    "pause": lambda world: put_config_map(world, keys.PAUSE_CONFIG_MAP),
    "paused group": lambda world: put_config_map(world, keys.PAUSE_CONFIG_MAP, group="g"),
    "standby": start_cluster_autoscaler,
    "no flag": lambda world: world.configure(*QUICK),
    "degraded": lambda world: world.cluster.unreadable.add("deployments"),
}


@pytest.mark.parametrize("stop", STOPS)
def test_whatever_stops_the_drain_gives_the_pod_back(world, stop):
    _, old = surge_in_progress(world)
    STOPS[stop](world)
    world.invoke()

    assert is_back(world, old)


def test_uninstall_gives_the_pod_back(world):
    _, old = surge_in_progress(world)

    assert f"give {old.key} back to its ReplicaSet" in uninstall(world)
    world.settle()
    assert is_back(world, old)


def test_without_the_flag_and_the_right_the_pod_is_evicted_once_it_has_a_successor(world):
    _, old = surge_in_progress(world)
    world.configure(*QUICK)
    refuse_patches(world)
    counts = watch(world)
    world.run(2)

    assert (counts, evictions(world), released(world)) == ([(1, 1)], [old.name], [])


@pytest.mark.parametrize("replicas", [0, 3, None])
def test_the_deployment_is_scaled_or_deleted_meanwhile(world, replicas):
    _, old = surge_in_progress(world)
    world.remove("web") if replicas is None else world.scale("web", replicas)
    world.run(5, until=lambda: world.sizes() == {"g": 1})

    assert len(world.running("web")) == len(world.pods("web")) == (replicas or 0)
    assert old.uid not in {pod.uid for pod in world.pods()}


def test_a_roll_out_gets_the_pod_back_and_replaces_it_itself(world):
    spare, _ = surge_in_progress(world)
    counts = watch(world)
    edit(world, {"template": {"metadata": {"labels": {"version": "2"}}}})
    world.invoke()
    assert "is rolling out" in why_staying(world, spare.node_name)
    world.run(2)

    assert [ready for ready, _ in counts] == [1] and not evictions(world)
    assert [pod.shape.labels.get("version") for pod in world.pods("web")] == ["2"]


@pytest.mark.parametrize(("ready_after", "fewest"), [(40, 1), (400, 0)])
def test_after_a_spot_notice_it_serves_for_as_long_as_it_can(world, ready_after, fewest):
    spare, old = surge_in_progress(world, ready_after=ready_after)
    without_budget(world)
    counts, noticed_at, world.hears_events = watch(world), world.clock.now(), True
    world.aws.ec2.interrupt(spare)
    world.run(2, until=lambda: evictions(world))

    assert (counts, evictions(world)) == ([(fewest, 1)], [old.name])
    assert 40 <= world.clock.now() - noticed_at < 90


def test_when_its_node_dies_the_successor_is_kept(world):
    spare, old = surge_in_progress(world, ready_after=100)
    (successor,) = (pod for pod in world.pods("web") if pod.uid != old.uid)
    world.aws.ec2.stop(spare)
    put_config_map(world, keys.PAUSE_CONFIG_MAP)
    world.clock.sleep(60)
    world.run(3)

    assert [pod.uid for pod in world.pods("web") if pod.deleted_at is None] == [successor.uid]
    world.kubelets.lost.clear()


def without_budget(world):
    world.api.remove("poddisruptionbudgets", world.api.get("poddisruptionbudgets", "web-budget"))


def test_a_released_pod_that_is_not_ready_is_held_and_then_restored(world):
    set_scenario(world)
    without_budget(world)
    successors_never_get_ready(world)
    world.run(3, until=lambda: released(world))
    (old,) = released(world)
    world.kubelets._report(world.api.get("pods", old.name), ready=False, now=world.clock.now())
    world.kubelets._ready_at[old.uid] = world.clock.now() + 90
    world.run(12, every=60, until=lambda: not released(world))

    assert is_back(world, old) and not evictions(world)


def under_repair(world, replicas=1):
    ill = set_scenario(world, replicas)
    world.configure("--repair-nodes", "--patch-pods")
    set_condition(world, ill.node_name, "KernelReady", "False", minutes=31)
    return ill


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_repair_starts_successors_first(world, replicas):
    under_repair(world, replicas)
    counts = watch(world)
    world.run(10, every=30, until=lambda: terminated_ids(world))

    assert counts == [(replicas, replicas + 1), (replicas, replicas)] * replicas


@pytest.mark.parametrize("fault", [successors_never_get_ready, refuse_patches])
def test_a_repair_goes_on_without_a_successor_that_does_not_come(world, fault):
    ill = under_repair(world)
    without_budget(world)
    fault(world)
    world.run(8, every=120)
    assert not evictions(world)

    world.run(10, every=60, until=lambda: terminated_ids(world))
    assert terminated_ids(world) == [ill.id]


def test_a_successor_that_times_out_on_a_new_node_stops_the_roll_out(world):
    group = world.aws.add_group("g", (1, 1, 5))
    world.deploy("web", **surging(30, cpu="3"))
    edit(world, {"progressDeadlineSeconds": 120})
    world.clock.sleep(60)
    (old,) = world.pods("web")
    world.account.new_image(group, fault="workloads-unready")
    world.configure("--replace-drifted", "--patch-pods")
    world.run(6, every=30, until=lambda: released(world))
    world.run(4, every=30, until=lambda: not released(world))
    world.run(1)

    assert "progress deadline" in world.plan.groups[0].rollout.stopped
    assert is_back(world, old)

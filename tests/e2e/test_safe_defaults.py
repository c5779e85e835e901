"""Losses and stops that turn on what Kubernetes itself does."""

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.aws.disruptions import REBOOT
from nodetide.sandbox.objects import is_deleting, name_of
from tests.support.embedded import HOST_PATH, local_volume, scale_in
from tests.support.live import FAST_SCALE_DOWN, Driver, deployment
from tools.admin import ApiError

WATCHING = (*FAST_SCALE_DOWN, "--scan-interval=1s", "--watch-seconds=600")
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
def broken(empty_world, tmp_path):
    """As `live`, for tests in which errors are to be logged."""
    with empty_world as world:
        yield Driver(world, tmp_path / "nodetide.log")


def add_group(live, size, **options):
    with live.world.aws.lock:
        group = live.world.aws.add_group("g", size, **options)
    live.wait_for(lambda: len(live.nodes()) == size[1])
    return group


def deliver_events(live, *flags):
    with live.world.aws.lock:
        batch = live.world.aws.events.sqs_batch(live.world.aws.events.take())
    assert live.lifecycle(batch, *flags, "--watch-seconds=0") == {"batchItemFailures": []}


def break_webhook(live, resources, operations, probe, **fields):
    """It fails closed, and its Service does not exist."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": operations}
    webhook = {
        "name": "guard.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [rule | {"resources": resources}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **fields,
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    live.admin.apply([kind | {"metadata": {"name": "guard"}, "webhooks": [webhook]}])

    def is_in_force():
        try:
            live.admin.create(*probe, dryRun="All")
        except ApiError as error:
            return error.status == 500
        return False

    live.wait_for(is_in_force)


def node_of(live, instance):
    return next(each for each in live.nodes() if name_of(each) == instance.node_name)


def test_scale_down_spares_a_local_volume_and_a_job_without_retries(live):
    disk, batch, _ = add_group(live, (0, 3, 3)).instances
    volume, claim = local_volume("data-db-0", disk.node_name)
    claims = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]}
    database = manifests.workload("db", 0, kind="StatefulSet", **claims)
    prefers = {"key": keys.HOSTNAME, "operator": "In", "values": [batch.node_name, disk.node_name]}
    only = {"nodeSelectorTerms": [{"matchExpressions": [prefers]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only}}
    job = manifests.job("batch", spec={"backoffLimit": 0}, affinity=affinity)
    live.admin.patch(f"/api/v1/nodes/{disk.node_name}", {"spec": {"unschedulable": True}})
    live.admin.apply([volume, claim, database, job])
    live.wait_for(lambda: live.running("batch"))
    live.admin.patch(f"/api/v1/nodes/{disk.node_name}", {"spec": {"unschedulable": False}})

    with live.nodetide(*WATCHING):
        live.wait_for(lambda: len(live.nodes()) == 2)
        live.wait_for(
            lambda: (
                "an eviction would fail Job batch"
                in live.output_of("explain", f"node/{batch.node_name}")
            )
        )
        live.admin.patch(live.admin.path_of(database), {"spec": {"replicas": 1}})
        live.wait_for(lambda: live.running("db"))

    assert "PersistentVolumeClaim default/data-db-0" in live.log
    assert [pod["spec"]["nodeName"] for pod in live.running("batch")] == [batch.node_name]
    assert not live.admin.get(live.admin.path_of(job))["status"].get("failed")


def test_a_pause_holds_a_hooked_instance_for_as_long_as_a_real_budget_does(live):
    group = add_group(live, (0, 1, 5))
    live.admin.apply([deployment("web", 1)])
    live.wait_for(lambda: live.running("web"))
    live.set_budget("web", unavailable=0)
    live.one_pass("--terminate-hook")
    pause = {"metadata": {"name": keys.PAUSE_CONFIG_MAP}}
    live.admin.create("/api/v1/namespaces/kube-system/configmaps", pause)
    with live.world.aws.lock:
        scale_in(live.world, group.instances[0])

    deliver_events(live, "--terminate-hook")
    (wait,) = group.hooks.waiting
    assert "a PodDisruptionBudget blocks 1 pod" in live.log

    live.set_budget("web", unavailable=1)
    live.passes_until(
        lambda: wait.ended_by and live.running("web"), "--terminate-hook", *FAST_SCALE_DOWN
    )
    assert (wait.ended_by, group.desired) == ("completed", 1)


def test_a_node_with_local_data_comes_back_from_its_reboot_with_its_pod(live):
    (instance,) = add_group(live, (0, 1, 1)).instances
    live.admin.apply([manifests.workload("db", kind="StatefulSet", **HOST_PATH)])
    live.wait_for(lambda: live.running("db"))
    (before,) = live.running("db")
    with live.world.aws.lock:
        live.world.aws.ec2.schedule_maintenance(instance, 8, REBOOT, lasts=3)

    deliver_events(live, *FAST_SCALE_DOWN)
    assert node_of(live, instance)["spec"]["unschedulable"]
    with live.nodetide(*WATCHING):
        live.wait_for(lambda: not node_of(live, instance)["spec"].get("unschedulable"))

    assert live.world.aws.terminations == []
    assert [pod["metadata"]["uid"] for pod in live.pods("db")] == [before["metadata"]["uid"]]


def test_a_webhook_that_refuses_the_state_gets_a_node_for_its_own_pod(broken):
    add_group(broken, (0, 0, 5))
    probe = CONFIG_MAPS, {"metadata": {"name": "probe"}}
    break_webhook(broken, ["configmaps"], ["CREATE", "UPDATE"], probe)
    broken.admin.apply([deployment("guard", 1)])
    broken.wait_for(lambda: broken.pending("guard"))

    broken.passes_until(lambda: broken.running("guard"))

    assert broken.sizes() == {"g": 1}
    assert "only scale-ups and forced drains continue" in broken.log


def test_a_webhook_that_fails_one_eviction_stops_no_other(broken):
    (instance,) = add_group(broken, (0, 1, 1), spot=True).instances
    broken.admin.apply([deployment("web", 5)])
    broken.wait_for(lambda: len(broken.running("web")) == 5)
    first = min(map(name_of, broken.pods("web")))
    probe = f"/api/v1/namespaces/default/pods/{first}/eviction", {"metadata": {"name": first}}
    only_first = [{"name": "first", "expression": f"request.name == '{first}'"}]
    break_webhook(broken, ["pods/eviction"], ["CREATE"], probe, matchConditions=only_first)
    with broken.world.aws.lock:
        broken.world.aws.ec2.interrupt(instance)

    deliver_events(broken)

    staying = [pod for pod in broken.pods("web") if not is_deleting(pod)]
    assert [name_of(p) for p in staying if p["spec"].get("nodeName") == instance.node_name] == [
        first
    ]
    assert "guard.example.com" in broken.log


def test_doctor_finds_a_limit_that_matches_no_group(live):
    add_group(live, (0, 0, 1))

    found = live.output_of("doctor", "--gpu-total=A10:0:2")

    assert "--gpu-total for A10 matches no group" in found

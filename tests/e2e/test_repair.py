"""With Kubernetes' own taint eviction, pod garbage collector and attach/detach controller."""

import time

import pytest

from nodetide.model import keys
from nodetide.sandbox import manifests
from nodetide.sandbox.nodes import EBS_DRIVER
from nodetide.sandbox.objects import is_deleting, is_ready, name_of
from tests.support.conditions import with_condition
from tests.support.embedded import mounting
from tests.support.live import Driver, deployment
from tools.sandbox.live import LiveWorld

CONTROLLERS = ("taint-eviction-controller", "podgc", "attachdetach")
FLAGS = (
    "--repair-nodes",
    "--watch-seconds=600",
    "--scan-interval=1s",
    "--node-delete-delay-after-taint=1s",
)
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
REPLICAS = 3


@pytest.fixture
def live(start_control_plane, tmp_path):
    with (
        start_control_plane(taints_new_nodes=True, more_controllers=CONTROLLERS) as plane,
        LiveWorld(plane) as world,
    ):
        # Or the Node's deletion would free its pods.
        world.kubelets.deletes_nodes = False
        yield Driver(world, tmp_path / "nodetide.log")


def fall_ill(live, name, kind, status):
    path = f"/api/v1/nodes/{name}"
    node = with_condition(live.admin.get(path), kind, status, time.time() - 3600)
    live.admin.patch(f"{path}/status", {"status": {"conditions": node["status"]["conditions"]}})


def attach_volume(live, name):
    """As the kubelet and the CSI attacher would."""
    live.wait_for(lambda: live.admin.list(ATTACHMENTS))
    (attachment,) = live.admin.list(ATTACHMENTS)
    live.admin.patch(f"{ATTACHMENTS}/{name_of(attachment)}/status", {"status": {"attached": True}})
    in_use = {"volumesInUse": [f"kubernetes.io/csi/{EBS_DRIVER}^vol-data"]}
    live.admin.patch(f"/api/v1/nodes/{name}/status", {"status": in_use})
    live.wait_for(lambda: live.admin.get(f"/api/v1/nodes/{name}")["status"].get("volumesAttached"))


def test_a_dead_node_and_an_unhealthy_one_are_repaired_and_the_stateful_set_comes_back(live):
    aws, admin = live.world.aws, live.admin
    (dead,) = aws.add_group("db", (1, 1, 1), zones="a").instances
    (ill,) = aws.add_group("web", (1, 1, 2), zones="b").instances
    aws.add_group("others", (8, 8, 8), zones="c")
    live.wait_for(lambda: len(live.nodes()) == 10)
    managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    admin.patch(f"/api/v1/nodes/{dead.node_name}", {"metadata": {"annotations": managed}})
    volume, claim = manifests.bound_volume("data", dead.zone)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    admin.apply([volume, claim])
    stored = admin.get(admin.path_of(claim))["metadata"]
    admin.patch(admin.path_of(volume), {"spec": {"claimRef": {"uid": stored["uid"]}}})
    admin.patch(f"{admin.path_of(claim)}/status", {"status": {"phase": "Bound"}})
    db = manifests.workload("db", kind="StatefulSet", **mounting("data"))
    admin.apply([db, deployment("web", REPLICAS, nodeSelector={keys.ZONE: ill.zone})])
    live.wait_for(lambda: len(live.running()) == REPLICAS + 1)
    live.set_budget("web", unavailable=1)
    attach_volume(live, dead.node_name)
    since = admin.get("/api/v1/pods")["metadata"]["resourceVersion"]
    serving = {name_of(pod) for pod in live.running("web")}

    dead.hung = True
    live.wait_for(lambda: not live.running("db"))
    fall_ill(live, dead.node_name, "Ready", "Unknown")
    fall_ill(live, ill.node_name, "KernelDeadlock", "True")
    with live.nodetide(*FLAGS):
        live.wait_for(lambda: any(map(is_deleting, live.pods("db"))) or live.running("db"))
        assert dead not in aws.instances()
        live.wait_for(lambda: live.running("db") and not ill.counts)
    live.wait_for(
        lambda: all(a["spec"]["nodeName"] != dead.node_name for a in admin.list(ATTACHMENTS))
    )

    assert dead.node_name in map(name_of, live.nodes())
    assert live.sizes() == {"db": 1, "web": 1, "others": 8}
    assert [lost.pod for lost in live.world.kubelets.lost] == ["default/db-0"]
    assert "ERROR" not in live.log
    fewest = REPLICAS
    for pod in live.changes_since("/api/v1/pods", since):
        if pod["metadata"]["labels"]["app"] == "web":
            is_serving = is_ready(pod) and not is_deleting(pod)
            (serving.add if is_serving else serving.discard)(name_of(pod))
            fewest = min(fewest, len(serving))
    assert (fewest, len(serving)) == (REPLICAS - 1, REPLICAS)

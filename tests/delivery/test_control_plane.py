import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodetide.cluster.client.connection import from_kubeconfig
from tests.delivery.waiting import eventually
from tools import binaries
from tools.admin import ApiError
from tools.sandbox.control_plane import free_ports
from tools.sandbox.processes import ProcessDied, ProcessGroup


def test_a_deployments_pods_are_created_and_scheduled(module_control_plane):
    admin = module_control_plane.admin
    room = {"cpu": "4", "memory": "8Gi", "pods": "10"}
    node = {"metadata": {"name": "only"}, "status": {"capacity": room, "allocatable": room}}
    pod = {
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "web"}]},
    }
    deployment = {
        "metadata": {"name": "web"},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pod},
    }

    admin.apply(
        [
            {"apiVersion": "v1", "kind": "Node", **node},
            {"apiVersion": "apps/v1", "kind": "Deployment", **deployment},
        ]
    )

    eventually(lambda: len(admin.list("/api/v1/pods", fieldSelector="spec.nodeName=only")) == 2)


def test_the_admin_client_changes_and_deletes_objects(module_control_plane):
    admin = module_control_plane.admin
    maps = "/api/v1/namespaces/default/configmaps"
    admin.create(maps, {"metadata": {"name": "notes"}, "data": {"a": "1"}})

    assert admin.patch(f"{maps}/notes", {"data": {"b": "2"}})["data"] == {"a": "1", "b": "2"}
    admin.delete(f"{maps}/notes")
    with pytest.raises(ApiError) as refusal:
        admin.get(f"{maps}/notes")
    assert refusal.value.status == 404


@pytest.mark.parametrize(
    ("action", "answer"),
    [
        ("watch pods --all-namespaces", "yes"),
        ("patch nodes", "yes"),
        ("create pods --subresource=eviction -n shop", "yes"),
        ("update leases/cluster-autoscaler -n kube-system", "yes"),
        ("update configmaps/nodetide-state -n kube-system", "yes"),
        ("get configmaps/nodetide-prices -n kube-system", "yes"),
        ("delete pods -n shop", "no"),
        ("delete nodes", "no"),
        ("list secrets -n kube-system", "no"),
        ("update leases/kube-scheduler -n kube-system", "no"),
        ("update configmaps/aws-auth -n kube-system", "no"),
        ("create configmaps -n shop", "no"),
    ],
)
def test_the_shipped_role_allows_the_job_and_no_more(module_control_plane, action, answer):
    plane = module_control_plane
    kubectl = [plane.kubectl, "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.directory]

    asked = subprocess.run(
        [*kubectl, "auth", "can-i", *action.split()], capture_output=True, text=True
    )

    assert asked.stdout.strip() == answer


@pytest.mark.parametrize(
    ("path", "level"),
    [
        (
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler",
            "leader-election",
        ),
        ("/api/v1/nodes", "workload-high"),
        ("/api/v1/namespaces/kube-system/configmaps/nodetide-state", "workload-high"),
    ],
)
def test_the_api_server_queues_nodetide_with_its_own_controllers(module_control_plane, path, level):
    plane = module_control_plane
    connection = from_kubeconfig(str(plane.kubeconfig), None)
    headers = {"Authorization": connection.authorization(10)}

    def matched():
        reply = connection.pool.request("GET", plane.url + path, headers=headers)
        schemas = plane.admin.list("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas")
        return [
            (each["metadata"]["name"].split("-")[0], each["spec"]["priorityLevelConfiguration"])
            for each in schemas
            if each["metadata"]["uid"] == reply.headers["X-Kubernetes-PF-FlowSchema-UID"]
        ]

    eventually(lambda: matched() == [("nodetide", {"name": level})])


PARENT = """
import pathlib, sys, time
from tools.sandbox.processes import ProcessGroup
server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", sys.argv[2]]
with ProcessGroup(pathlib.Path(sys.argv[1])) as group:
    group.start("server", server)
    time.sleep(120)
"""


def test_children_do_not_outlive_a_killed_parent(tmp_path):
    (port,) = free_ports(1)

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path, str(port)]) as parent:
        try:
            eventually(listening)
        finally:
            parent.kill()

    eventually(lambda: not listening(), seconds=10)


def test_a_child_that_dies_is_reported_with_its_log(tmp_path):
    with ProcessGroup(tmp_path) as group:
        group.start("broken", ["sh", "-c", "echo bad flag; exit 3"], env=os.environ)
        with pytest.raises(ProcessDied, match="broken exited with status 3:\nbad flag"):
            eventually(group.check, seconds=10)


def test_concurrent_installs_download_once_and_replace_a_half_finished_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    leftover = tmp_path / "nodetide" / "tool" / "bin" / "truncated"
    leftover.parent.mkdir(parents=True)
    leftover.touch()
    downloads = []

    async def download(specs, prefix):
        downloads.append(specs)
        time.sleep(0.2)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "tool").touch()

    monkeypatch.setattr(binaries, "_download", download)
    with ThreadPoolExecutor() as pool:
        folders = set(pool.map(lambda _: binaries.install("tool", ["tool"]), range(4)))

    assert downloads == [["tool"]]
    assert [each.name for folder in folders for each in folder.iterdir()] == ["tool"]

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually
from tools import binaries
from tools.admin import ApiError
from tools.sandbox.control_plane import free_ports
from tools.sandbox.processes import ProcessDied, ProcessGroup


def test_a_deployments_pods_are_created_and_scheduled(module_control_plane):
    admin = module_control_plane.admin
    capacity = {"cpu": "4", "memory": "8Gi", "pods": "10"}
    node = {"metadata": {"name": "only"}, "status": {"capacity": capacity, "allocatable": capacity}}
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

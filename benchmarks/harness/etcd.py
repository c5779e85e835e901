"""Puts a large cluster on a real control plane in seconds."""

import time
from collections.abc import Iterable
from itertools import islice

import msgspec
import urllib3

from benchmarks.harness.measuring import Failed
from benchmarks.inputs import objects
from nodetide.cluster.kinds import KINDS
from tools.sandbox.control_plane import ControlPlane

_MOST_OPERATIONS = 128


def restore(plane: ControlPlane, items: Iterable[objects.Item]) -> None:
    """Straight into etcd, as from a backup. Through the API it would take minutes."""
    rest, revision = iter(items), 0
    with urllib3.PoolManager(timeout=60) as pool:
        while batch := list(islice(rest, _MOST_OPERATIONS)):
            puts = [{"requestPut": {"key": _key(each), "value": each.data}} for each in batch]
            body = msgspec.json.encode({"success": puts})
            reply = pool.request("POST", f"{plane.etcd_url}/v3/kv/txn", body=body)
            if reply.status != 200:
                raise Failed(f"etcd refused the cluster: {reply.data.decode()}")
            revision = int(reply.json()["header"]["revision"])
    while _cached_version(plane) < revision:
        plane.check()
        time.sleep(0.2)


def _cached_version(plane: ControlPlane) -> int:
    none = plane.admin.get(KINDS["pods"].path, resourceVersion=0, fieldSelector="metadata.name=-")
    return int(none["metadata"]["resourceVersion"])


def _key(item: objects.Item) -> bytes:
    return f"/registry/{'minions' if item.kind == 'nodes' else item.kind}/{item.key}".encode()

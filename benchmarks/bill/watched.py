"""Follows a real cluster's pods and nodes by watches, and notes when each thing happened."""

import threading
import time
from collections.abc import Sequence

from benchmarks.harness.measuring import Failed
from nodetide.cluster.kinds import KINDS
from nodetide.model.selectors import NO_SCHEDULE
from nodetide.sandbox.objects import Json, is_ready, name_of, owner_of
from tools.admin import AdminClient
from tools.sandbox.live import RealApi


class Watched(RealApi):
    """Also answers the stand-in kubelets' lists. The watches end with the API server."""

    def __init__(self, admin: AdminClient) -> None:
        super().__init__(admin)
        self.bound_at: dict[str, float] = {}
        """By the uid of a Deployment's pod, on the monotonic clock."""
        self.evicted: set[str] = set()
        """The uids of Deployments' pods that were evicted or preempted."""
        self.holds: dict[str, float] = {}
        """By node, the seconds from its turning Ready until no taint kept pods off it."""
        self._ready_at: dict[str, float] = {}
        self._items: dict[str, dict[str, Json]] = {"pods": {}, "nodes": {}}
        self._error: Exception | None = None
        for kind in self._items:
            threading.Thread(target=self._follow, args=[kind], daemon=True).start()

    def list(self, kind: str) -> Sequence[Json]:
        if self._error:
            raise Failed(f"the benchmark's watch broke off: {self._error}")
        return tuple(self._items[kind].values())

    def _follow(self, kind: str) -> None:
        items, version = self._items[kind], "0"
        note = self._note_pod if kind == "pods" else self._note_node
        try:
            while True:
                for event in self._admin.watch(KINDS[kind].path, version):
                    item = event["object"]
                    uid, version = item["metadata"]["uid"], item["metadata"]["resourceVersion"]
                    note(uid, item, time.monotonic())
                    items[uid] = item
                    if event["type"] == "DELETED":
                        del items[uid]
        except Exception as error:
            self._error = error

    def _note_pod(self, uid: str, pod: Json, now: float) -> None:
        if not is_daemon(pod):
            if is_bound(pod):
                self.bound_at.setdefault(uid, now)
            if has_condition(pod, "DisruptionTarget"):
                self.evicted.add(uid)

    def _note_node(self, uid: str, node: Json, now: float) -> None:
        if is_ready(node):
            ready_at = self._ready_at.setdefault(uid, now)
            if takes_pods(node):
                self.holds.setdefault(name_of(node), now - ready_at)


def is_daemon(pod: Json) -> bool:
    return owner_of(pod).get("kind") == "DaemonSet"


def is_bound(pod: Json) -> bool:
    return "nodeName" in pod["spec"]


def has_condition(pod: Json, kind: str) -> bool:
    return any(each["type"] == kind for each in pod["status"].get("conditions", ()))


def takes_pods(node: Json) -> bool:
    taints = node["spec"].get("taints", ())
    return is_ready(node) and all(each["effect"] != NO_SCHEDULE for each in taints)

"""Stand-ins for the kubelets, and for the controllers that look after Nodes, in either world."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Protocol

from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict
from nodetide.model.selectors import Taint
from nodetide.sandbox import gpu_driver, nodes
from nodetide.sandbox.objects import (
    Json,
    is_deleting,
    is_finished,
    is_ready,
    merged,
    name_of,
    owner_of,
    seconds_of,
    timestamp,
)

NEVER_READY = "sandbox/never-ready"
"""A pod with this annotation runs, and fails its readiness probe."""
READY_AFTER = "sandbox.nodetide/ready-after"
"""On a pod: the seconds from Running to Ready, or "never"."""
STOP_AFTER = "sandbox.nodetide/stop-after"
"""On a pod: the seconds from its deletion to its end, whatever its grace period, or "never"."""

_POD_NETWORK = IPv4Address("100.64.0.0")


class Api(Protocol):
    """Kinds are plural resource names. A write to a stale or vanished object raises Conflict."""

    def list(self, kind: str) -> Sequence[Json]: ...

    def create(self, kind: str, item: Json) -> Json: ...

    def update(self, kind: str, item: Json) -> Json: ...

    def update_status(self, kind: str, item: Json) -> Json: ...

    def remove(self, kind: str, item: Json) -> None: ...


@dataclass(frozen=True)
class LostPod:
    """A pod whose instance was switched off before the pod had been evicted or deleted."""

    at: float
    pod: str
    node: str


class Kubelets:
    """A stopping pod takes its whole grace period, or `pod_stop_seconds` if that is less."""

    def __init__(
        self,
        api: Api,
        instances: Callable[[], Sequence[nodes.Instance]],
        clock: Clock,
        *,
        pod_start_seconds: float = 0,
        pod_stop_seconds: float = math.inf,
    ) -> None:
        self.pod_start_seconds = pod_start_seconds
        self.pod_stop_seconds = pod_stop_seconds
        self.lost: list[LostPod] = []
        self.deletes_nodes = True
        """Whether the cloud's controller deletes the Node of an instance that is gone."""
        self._api = api
        self._instances = instances
        self._clock = clock
        self._phases: dict[str, nodes.BootPhase] = {}
        self._starting_since: dict[str, float] = {}
        self._ready_at: dict[str, float] = {}
        self._addresses = (str(_POD_NETWORK + number) for number in itertools.count(1))
        self._lost_uids: set[str] = set()
        self._switched_off: set[str] = set()
        self._retired: set[str] = set()
        self._with_slices: set[str] = set()

    def step(self) -> None:
        """A write that loses a race is simply made again at the next step."""
        now = self._clock.now()
        instances = {each.node_name: each for each in self._instances()}
        registered = {name_of(node): node for node in self._api.list("nodes")}
        for name, instance in instances.items():
            with suppress(Conflict):
                self._sync_node(instance, registered.get(name), now)
        for name in sorted(self._phases.keys() - instances.keys()) if self.deletes_nodes else ():
            self._retire(name, registered.get(name))
        for pod in self._api.list("pods"):
            if pod["spec"].get("nodeName"):
                with suppress(Conflict):
                    self._sync_pod(pod, now)

    def _sync_node(self, instance: nodes.Instance, node: Json | None, now: float) -> None:
        name, phase = instance.node_name, nodes.boot_phase(instance, now)
        if phase is None:
            return
        if name not in self._phases:
            if phase.powered:
                node = self._api.create("nodes", nodes.new_node(instance, phase, now))
                self._api.create("csinodes", nodes.csi_node(instance))
                # TaintNodesByCondition taints even a ready node. The next step lifts that.
                tainted = nodes.NOT_READY in (t["key"] for t in node["spec"].get("taints", ()))
                self._phases[name] = phase._replace(ready=phase.ready and not tainted)
        elif node is not None and phase != self._phases[name]:
            taints = nodes.taints_at(instance, phase, node["spec"].get("taints", []), now)
            node = self._api.update("nodes", merged(node, {"spec": {"taints": taints}}))
            status = nodes.status_at(instance, phase, now)
            self._api.update_status("nodes", {**node, "status": status})
            self._phases[name] = phase
        elif node is not None:
            self._mirror_cordon(node)
        if phase.has_slices and name in self._phases and name not in self._with_slices:
            self._api.create("resourceslices", nodes.resource_slice(instance))
            self._with_slices.add(name)

    def _mirror_cordon(self, node: Json) -> None:
        taints = node["spec"].get("taints", [])
        others = [taint for taint in taints if taint["key"] != keys.CORDON_TAINT]
        cordoned = bool(node["spec"].get("unschedulable"))
        if cordoned != (len(others) < len(taints)):
            cordon = [nodes.taint_json(Taint(keys.CORDON_TAINT))] if cordoned else []
            self._api.update("nodes", merged(node, {"spec": {"taints": others + cordon}}))

    def _retire(self, name: str, node: Json | None) -> None:
        if node is not None:
            self._api.remove("nodes", node)
        self._api.remove("csinodes", {"metadata": {"name": name}})
        if name in self._with_slices:
            self._api.remove("resourceslices", {"metadata": {"name": gpu_driver.slice_name(name)}})
            self._with_slices.remove(name)
        self._retired.add(name)
        del self._phases[name]

    def _sync_pod(self, pod: Json, now: float) -> None:
        node_name, uid = pod["spec"]["nodeName"], pod["metadata"]["uid"]
        phase = self._phases.get(node_name)
        if node_name in self._retired:
            self._note_loss(pod, now)
            self._api.remove("pods", pod)
        elif phase is not None and not phase.powered:
            self._note_loss(pod, now)
            if is_ready(pod):
                self._report(pod, ready=False, now=now)
                self._switched_off.add(uid)
        elif is_deleting(pod):
            self._stop(pod, now)
        elif phase is not None and phase.ready and uid in self._switched_off:
            self._start(pod, now)
            self._switched_off.remove(uid)
        elif pod["status"]["phase"] == "Pending":
            if now >= self._starting_since.setdefault(uid, now) + self.pod_start_seconds:
                self._start(pod, now)
                del self._starting_since[uid]
        elif now >= self._ready_at.get(uid, math.inf) and not is_finished(pod):
            self._report(pod, ready=True, now=now)
            del self._ready_at[uid]

    def _start(self, pod: Json, now: float) -> None:
        never = NEVER_READY in pod["metadata"].get("annotations", {})
        delay = _seconds(pod, READY_AFTER, math.inf if never else 0)
        kind = "daemons" if owner_of(pod).get("kind") == "DaemonSet" else "workloads"
        if (
            phase := self._phases.get(pod["spec"]["nodeName"])
        ) and phase.fault == f"{kind}-unready":
            delay = math.inf
        self._report(pod, ready=not delay, now=now)
        if delay:
            self._ready_at[pod["metadata"]["uid"]] = now + delay

    def _stop(self, pod: Json, now: float) -> None:
        grace = pod["metadata"]["deletionGracePeriodSeconds"]
        asked_at = seconds_of(pod["metadata"]["deletionTimestamp"]) - grace
        takes = _seconds(pod, STOP_AFTER, min(grace, self.pod_stop_seconds))
        if pod["status"]["phase"] != "Running" or now >= asked_at + takes:
            self._api.remove("pods", pod)

    def _report(self, pod: Json, *, ready: bool, now: float) -> None:
        conditions = [
            {"type": kind, "status": str(holds), "lastTransitionTime": timestamp(now)}
            for kind, holds in (("PodScheduled", True), ("Ready", ready))
        ]
        # The EndpointSlice controller passes over a pod that has no address.
        address = pod["status"].get("podIP") or next(self._addresses)
        # kubectl's READY column counts these.
        containers = [
            {"name": each["name"], "ready": ready, "state": {"running": {}}}
            for each in pod["spec"]["containers"]
        ]
        status = {
            "phase": "Running",
            "conditions": conditions,
            "podIP": address,
            "containerStatuses": containers,
        }
        self._api.update_status("pods", merged(pod, {"status": status}))

    def _note_loss(self, pod: Json, now: float) -> None:
        metadata = pod["metadata"]
        goes_with_node = owner_of(pod).get("kind") in ("DaemonSet", "Node")
        if not (
            goes_with_node
            or is_deleting(pod)
            or is_finished(pod)
            or metadata["uid"] in self._lost_uids
        ):
            self._lost_uids.add(metadata["uid"])
            key = f"{metadata['namespace']}/{metadata['name']}"
            self.lost.append(LostPod(now, key, pod["spec"]["nodeName"]))


def _seconds(pod: Json, annotation: str, default: float) -> float:
    value = pod["metadata"].get("annotations", {}).get(annotation, default)
    return math.inf if value == "never" else float(value)

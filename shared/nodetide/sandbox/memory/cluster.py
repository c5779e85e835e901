"""The Cluster protocol over the in-memory API, with faults injected into every call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from nodetide.cluster.kinds import BUFFERS, ESSENTIAL_KINDS, REQUESTS
from nodetide.cluster.operations.patches import node_patch, pod_patch, toleration_patch
from nodetide.cluster.operations.statuses import buffer_patch, request_patch
from nodetide.cluster.protocol import (
    ANY_VERSION,
    ConfigMap,
    Endpoint,
    Event,
    EvictionResult,
    Lease,
    StatusMap,
)
from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict, TryLater
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod, PodChange, PodToleration
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.world import ClusterView
from nodetide.sandbox.faults import Call, Faults
from nodetide.sandbox.memory import disruption
from nodetide.sandbox.memory.api import MemoryApi

Result = TypeVar("Result")
Record = TypeVar("Record", ConfigMap, Lease)

_POLL_SECONDS = 1.0


class MemoryCluster:
    """A fault's `params` are the method's arguments, by name."""

    def __init__(self, api: MemoryApi, clock: Clock, faults: Faults) -> None:
        self.endpoint = Endpoint("https://embedded.invalid")
        self.config_maps: dict[tuple[str, str], ConfigMap] = {}
        self.leases: dict[tuple[str, str], Lease] = {}
        self.statuses: dict[tuple[str, str], StatusMap] = {}
        self.events: dict[str, Event] = {}
        self.unreadable: set[str] = set()
        """Kinds whose lists fail. `observe` shows none of their objects, as after a cold start."""
        self._api = api
        self._clock = clock
        self._faults = faults
        self._reported: set[str] = set()

    def begin(self, deadline: float) -> None:
        """Calls take no time here, so no deadline can cut one short."""

    def end(self) -> None:
        """Nothing runs in the background."""

    def observe(self) -> ClusterView:
        self._reported = self._unschedulable()
        return self._read("observe", self._view)

    def close_watches(self) -> bool:
        return False

    def wait_for_pods(self, seconds: float) -> bool:
        end = self._clock.now() + seconds
        while not (new := self._unschedulable() - self._reported) and self._clock.now() < end:
            self._clock.sleep(min(_POLL_SECONDS, end - self._clock.now()))
        self._reported |= new
        return bool(new)

    def cordoned_nodes(self) -> Sequence[Node]:
        return self._read(
            "cordoned_nodes",
            lambda: [node for node in self._listed("nodes").nodes if node.cordoned],
        )

    def watched_nodes(self) -> Sequence[Node]:
        return self._api.store.view().nodes

    def current_nodes(self) -> Sequence[Node]:
        return self._read("current_nodes", lambda: self._listed("nodes").nodes)

    def pods_on(self, node_name: str) -> Sequence[Pod]:
        return self._read(
            "pods_on",
            lambda: [pod for pod in self._listed("pods").pods if pod.node_name == node_name],
            node_name=node_name,
        )

    def change_node(self, node: Node, change: NodeChange) -> Node:
        def patch() -> Node:
            present = self._api.get("nodes", node.name)
            if present is None or present["metadata"]["resourceVersion"] != node.resource_version:
                raise Conflict(f"node {node.name} has changed or is gone")
            self._api.patch("nodes", node.name, node_patch(present, change))
            changed: Node = self._api.store.get("nodes", None, node.name)
            return changed

        return self._write("change_node", patch, node=node, change=change)

    def change_pod(self, change: PodChange) -> None:
        def patch() -> None:
            present = self._api.get("pods", change.name, change.namespace)
            self._api.patch("pods", change.name, pod_patch(present, change), change.namespace)

        self._write("change_pod", patch, change=change)

    def add_tolerations(self, wanted: Sequence[PodToleration]) -> int:
        def patch(each: PodToleration) -> None:
            present = self._api.get("pods", each.name, each.namespace)
            self._api.patch("pods", each.name, toleration_patch(present, each), each.namespace)

        added = 0
        for each in wanted:
            with suppress(Conflict):
                self._write("add_toleration", partial(patch, each), toleration=each)
                added += 1
        return added

    def evict(self, eviction: Eviction) -> EvictionResult:
        return self._write(
            "evict", lambda: disruption.evict(self._api, eviction), eviction=eviction
        )

    def write_request_conditions(self, request: ProvisioningRequest) -> None:
        def patch() -> None:
            self._api.patch(REQUESTS.name, request.name, request_patch(request), request.namespace)

        self._write("write_request_conditions", patch, request=request)

    def delete_request(self, request: ProvisioningRequest) -> None:
        def delete() -> None:
            if present := self._api.get(REQUESTS.name, request.name, request.namespace):
                if present["metadata"]["resourceVersion"] != request.resource_version:
                    raise Conflict(f"request {request.key} has changed")
                self._api.remove(REQUESTS.name, present)

        self._write("delete_request", delete, request=request)

    def write_buffer_status(self, buffer: Buffer, status: BufferStatus) -> None:
        def patch() -> None:
            change = buffer_patch(buffer, status)
            self._api.patch(BUFFERS.name, buffer.name, change, buffer.namespace)

        self._write("write_buffer_status", patch, buffer=buffer, status=status)

    def read_config_map(self, namespace: str, name: str) -> ConfigMap | None:
        return self._read(
            "read_config_map",
            lambda: self.config_maps.get((namespace, name)),
            namespace=namespace,
            name=name,
        )

    def write_config_map(self, config_map: ConfigMap) -> ConfigMap:
        return self._write(
            "write_config_map", lambda: _put(self.config_maps, config_map), config_map=config_map
        )

    def delete_config_map(self, config_map: ConfigMap) -> None:
        def delete() -> None:
            if (key := (config_map.namespace, config_map.name)) in self.config_maps:
                _put(self.config_maps, config_map)
                del self.config_maps[key]

        self._write("delete_config_map", delete, config_map=config_map)

    def namespaces_with(self, config_map: str) -> Sequence[str]:
        found = [namespace for namespace, name in self.config_maps if name == config_map]
        return self._read("namespaces_with", lambda: found, name=config_map)

    def read_report(self, namespace: str, name: str) -> ConfigMap | None:
        return self._read("read_report", lambda: self.config_maps.get((namespace, name)), name=name)

    def write_report(self, report: ConfigMap) -> None:
        def patch() -> None:
            wanted = report
            if stored := self.config_maps.get((report.namespace, report.name)):
                wanted = replace(report, data=stored.data | report.data)
                if report.resource_version == ANY_VERSION:
                    wanted = replace(wanted, resource_version=stored.resource_version)
            _put(self.config_maps, wanted)

        self._write("write_report", patch, report=report)

    def read_status(self, namespace: str, name: str) -> StatusMap | None:
        return self._read("read_status", lambda: self.statuses.get((namespace, name)), name=name)

    def write_status(self, status: StatusMap) -> StatusMap:
        def put() -> StatusMap:
            stored = replace(status, uid=status.uid or f"status-{self._clock.now():.0f}")
            self.statuses[status.namespace, status.name] = stored
            return stored

        return self._write("write_status", put, status=status)

    def create_event(self, event: Event) -> None:
        self._write("create_event", lambda: self.events.setdefault(event.name, event), event=event)

    def read_lease(self, namespace: str, name: str) -> Lease | None:
        return self._read(
            "read_lease", lambda: self.leases.get((namespace, name)), namespace=namespace, name=name
        )

    def write_lease(self, lease: Lease) -> Lease:
        return self._write("write_lease", lambda: _put(self.leases, lease), lease=lease)

    def _view(self) -> ClusterView:
        whole = self._listed(*ESSENTIAL_KINDS)
        if not self.unreadable:
            return whole
        unread = {kind: _cannot_list(kind) for kind in sorted(self.unreadable)}
        return replace(self._api.store.without(self.unreadable).view(), unread=unread)

    def _listed(self, *kinds: str) -> ClusterView:
        if failing := self.unreadable.intersection(kinds):
            raise TryLater(_cannot_list(min(failing)))
        return self._api.store.view()

    def _unschedulable(self) -> set[str]:
        return {pod.uid for pod in self._api.store.view().pods if pod.unschedulable}

    def _read(self, operation: str, perform: Callable[[], Result], **params: object) -> Result:
        call = Call(self._clock.now(), "kubernetes", operation, params, writes=False)
        return self._faults.guard(call, perform)

    def _write(self, operation: str, perform: Callable[[], Result], **params: object) -> Result:
        call = Call(self._clock.now(), "kubernetes", operation, params, writes=True)
        return self._faults.guard(call, perform)


def _cannot_list(kind: str) -> str:
    return f"cannot list {kind}: the API server answered 500"


def _put(records: dict[tuple[str, str], Record], record: Record) -> Record:
    key = record.namespace, record.name
    version = records[key].resource_version if key in records else None
    if record.resource_version != version:
        raise Conflict(f"{record.namespace}/{record.name} has changed")
    records[key] = replace(record, resource_version=str(int(version or 0) + 1))
    return records[key]

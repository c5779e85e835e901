"""The Cluster protocol on a real API server. protocol.py says what each method promises."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from nodetide.cluster.cache.cluster_cache import ClusterCache
from nodetide.cluster.cache.lists import CheckMemory, list_all, list_cached, skip_memory_check
from nodetide.cluster.cache.malformed import Reader
from nodetide.cluster.cache.optional_kinds import READ_SECONDS
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import Dump, ObjectStore
from nodetide.cluster.client.api import Api, translating
from nodetide.cluster.client.connection import Connection
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import KINDS, NO_FEATURES, Features
from nodetide.cluster.operations import config_maps, events, evictions, objects
from nodetide.cluster.operations.leases import Leases
from nodetide.cluster.operations.patches import node_patch, pod_patch, toleration_patch
from nodetide.cluster.operations.statuses import buffer_patch, request_patch
from nodetide.cluster.protocol import (
    ADMISSION_SECONDS,
    REPORT_SECONDS,
    ConfigMap,
    Event,
    EvictionResult,
    Lease,
    StatusMap,
)
from nodetide.cluster.wire.common import Json
from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.parallel import parallel_map
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod, PodChange, PodToleration
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.world import ClusterView

_PATCHING_SECONDS = 1.5
"""No further pod is patched after this, since a new Node may be waiting for the next pass."""
_PATCHES_AT_ONCE = 8


class LiveCluster:
    """Reads through the cache, and tells the cache of each write, so that it waits to see it.

    One thread may use the Lease while another uses the rest.
    """

    def __init__(
        self,
        connection: Connection,
        clock: Clock,
        features: Features = NO_FEATURES,
        check_memory: CheckMemory = skip_memory_check,
    ) -> None:
        self.endpoint = connection.endpoint
        self._api = Api(connection, clock)
        self._store = ObjectStore(check_memory)
        self._cache = ClusterCache(self._api, self._store, features)
        self._nodes, self._pods = self._cache.reflectors["nodes"], self._cache.reflectors["pods"]
        self._leases = Leases(self._api)

    def begin(self, deadline: float) -> None:
        # The last invocation may not have reached `end`, and its sockets may have died unnoticed.
        self.end()
        self._cache.devices.begin()
        self._api.deadline.at = deadline

    def end(self) -> None:
        self._cache.close_watches()
        self._api.close_sockets()

    @translating()
    def observe(self) -> ClusterView:
        return self._cache.observe()

    def close_watches(self) -> bool:
        return self._cache.close_watches()

    @translating()
    def wait_for_pods(self, seconds: float) -> bool:
        return self._cache.wait_for_pods(seconds)

    @translating()
    def dump(self) -> Dump:
        """Lists every object that a pass reads, for a snapshot. `view_of` takes the result."""
        return self._cache.dump()

    # Nodes

    @translating()
    def cordoned_nodes(self) -> Sequence[Node]:
        self._nodes.apply_arrived()
        if self._nodes.is_watching:
            return [node for node in self._store.all("nodes") if node.cordoned]
        translate = partial(self._store.entry, "nodes")
        listing = list_cached(self._api, KINDS["nodes"], translate, "spec.unschedulable=true")
        return [node for _, node in listing.items]

    @translating()
    def watched_nodes(self) -> Sequence[Node]:
        self._nodes.apply_arrived()
        return self._store.all("nodes")

    @translating()
    def current_nodes(self) -> Sequence[Node]:
        self._nodes.catch_up()
        return self._store.view().nodes

    @translating()
    def change_node(self, node: Node, change: NodeChange) -> Node:
        get = Call("get", KINDS["nodes"].api, "nodes", name=node.name)
        patch = node_patch(objects.read_unchanged(self._api, get, node.resource_version), change)
        return self._api.write(get._replace(verb="patch"), patch, self._decode_patched_node)

    def _decode_patched_node(self, data: bytearray) -> Node:
        translate = partial(self._store.entry, "nodes")
        source, _ = Reader(KINDS["nodes"])(msgspec.Raw(data), translate)
        self._nodes.expect_version(int(source.metadata.resource_version))
        return self._store.completed(translate(source)[1])

    # Pods

    @translating()
    def pods_on(self, node_name: str) -> Sequence[Pod]:
        translate = partial(self._store.entry, "pods")
        listing = list_all(self._api, KINDS["pods"], translate, f"spec.nodeName={node_name}")
        return [pod for _, pod in listing.items]

    @translating()
    def change_pod(self, change: PodChange) -> None:
        api = self._api.with_timeout(ADMISSION_SECONDS)
        self._pods.expect_version(_patch_pod(api, change, lambda pod: pod_patch(pod, change)))

    def add_tolerations(self, wanted: Sequence[PodToleration]) -> int:
        api, until = self._api.with_timeout(ADMISSION_SECONDS), self._api.within(_PATCHING_SECONDS)
        versions = []

        def add(each: PodToleration) -> None:
            with suppress(Conflict), translating():
                if api.clock.now() < until:
                    versions.append(_patch_pod(api, each, lambda pod: toleration_patch(pod, each)))

        parallel_map(add, wanted, _PATCHES_AT_ONCE)
        self._pods.expect_version(max(versions, default=0))
        return len(versions)

    @translating()
    def evict(self, eviction: Eviction) -> EvictionResult:
        result = evictions.evict(self._api.with_timeout(ADMISSION_SECONDS), eviction)
        if result != "blocked":
            self._pods.expect(partial(self._shows_as_evicted, eviction))
        if result == "evicted" and self._has_budgets(eviction.namespace):
            # The server has also updated a budget, and does not say which or to what version.
            self._cache.reflectors["poddisruptionbudgets"].start_over()
        return result

    def _shows_as_evicted(self, eviction: Eviction) -> bool:
        pod: Pod | None = self._store.get("pods", eviction.namespace, eviction.name)
        return pod is None or pod.uid != eviction.uid or pod.deleted_at is not None

    def _has_budgets(self, namespace: str) -> bool:
        return any(budget.namespace == namespace for budget in self._store.view().budgets)

    # ProvisioningRequests and CapacityBuffers

    @translating()
    def write_request_conditions(self, request: ProvisioningRequest) -> None:
        reflector = self._cache.requests.reflector
        self._patch_status(reflector, request.namespace, request.name, request_patch(request))

    @translating()
    def delete_request(self, request: ProvisioningRequest) -> None:
        kind = self._cache.requests.reflector.kind
        call = Call("delete", kind.api, kind.name, request.namespace, request.name)
        unchanged = {"uid": request.uid, "resourceVersion": request.resource_version}
        try:
            objects.delete(self._api, call, unchanged)
        except Rejected as rejected:
            if rejected.status.code != 404:  # A 404 here means that the CRD has been deleted.
                raise

    @translating()
    def write_buffer_status(self, buffer: Buffer, status: BufferStatus) -> None:
        namespace = buffer.namespace if buffer.is_namespaced else ""
        reflector = self._cache.buffers.reflector
        self._patch_status(reflector, namespace, buffer.name, buffer_patch(buffer, status))

    def _patch_status(self, reflector: Reflector, namespace: str, name: str, patch: Json) -> None:
        call = Call("patch", reflector.kind.api, f"{reflector.kind.name}/status", namespace, name)
        reflector.expect_version(objects.patch(self._api, call, patch))

    # ConfigMaps, Events and the Lease, which are not cached

    @translating()
    def read_config_map(self, namespace: str, name: str) -> ConfigMap | None:
        return config_maps.read(self._api.with_timeout(READ_SECONDS), namespace, name)

    @translating()
    def write_config_map(self, config_map: ConfigMap) -> ConfigMap:
        return config_maps.write(self._api.with_timeout(ADMISSION_SECONDS), config_map)

    @translating()
    def delete_config_map(self, config_map: ConfigMap) -> None:
        config_maps.delete(self._api, config_map)

    @translating()
    def namespaces_with(self, config_map: str) -> Sequence[str]:
        return config_maps.namespaces_with(self._api, config_map)

    @translating()
    def read_report(self, namespace: str, name: str) -> ConfigMap | None:
        return config_maps.read(self._api.with_timeout(REPORT_SECONDS), namespace, name)

    @translating()
    def write_report(self, report: ConfigMap) -> None:
        config_maps.merge(self._api.with_timeout(REPORT_SECONDS), report)

    @translating()
    def read_status(self, namespace: str, name: str) -> StatusMap | None:
        return config_maps.read_status(self._api.with_timeout(REPORT_SECONDS), namespace, name)

    @translating()
    def write_status(self, status: StatusMap) -> StatusMap:
        return config_maps.write_status(self._api.with_timeout(REPORT_SECONDS), status)

    @translating()
    def create_event(self, event: Event) -> None:
        events.create_event(self._api.with_timeout(REPORT_SECONDS), event)

    @translating()
    def read_lease(self, namespace: str, name: str) -> Lease | None:
        return self._leases.read(namespace, name)

    @translating()
    def write_lease(self, lease: Lease) -> Lease:
        return self._leases.write(lease)


def _patch_pod(
    api: Api, target: PodChange | PodToleration, patch_for: Callable[[Json | None], Json]
) -> int:
    """Reads the pod, patches it, and returns its new resourceVersion."""
    get = Call("get", KINDS["pods"].api, "pods", target.namespace, target.name)
    return objects.patch(api, get, patch_for(objects.read_json(api, get)))

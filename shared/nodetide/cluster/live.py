"""The Cluster protocol on a real API server.

Watches stay open from the first wait to the end of the invocation, since every call is a line in
the cluster's audit log. All that outlasts it is the picture and each kind's version, so a frozen
process loses nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import msgspec

from nodetide.cluster.cache.custom_resources import CustomResource
from nodetide.cluster.cache.devices import LiveDevices, why_refused
from nodetide.cluster.cache.lists import list_all, list_cached
from nodetide.cluster.cache.malformed import Reader
from nodetide.cluster.cache.optional_kinds import PATIENCE_SECONDS, Outages
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api, translating
from nodetide.cluster.client.connection import Connection
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import (
    ADMISSION_KINDS,
    BUFFER_VERSIONS,
    BUFFERS,
    DEVICE_CLASSES,
    DEVICE_KINDS,
    ESSENTIAL_KINDS,
    KINDS,
    KINDS_FOR_BUFFERS,
    POD_TEMPLATES,
    REQUESTS,
    SURGE_KINDS,
    Kind,
)
from nodetide.cluster.operations import events, evictions, objects
from nodetide.cluster.operations.buffers import buffer_patch
from nodetide.cluster.operations.patches import node_patch, pod_patch, toleration_patch
from nodetide.cluster.operations.provisioning_requests import LiveRequests
from nodetide.cluster.protocol import (
    ADMISSION_SECONDS,
    REPORT_SECONDS,
    ConfigMap,
    Event,
    EvictionResult,
    Lease,
    StatusMap,
)
from nodetide.cluster.redaction import redacted
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.clock import Clock
from nodetide.model.devices import TURNED_OFF
from nodetide.model.errors import Conflict, TryLater
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.parallel import parallel_map
from nodetide.model.plan import Eviction
from nodetide.model.pods import Owner, Pod, PodChange, PodToleration
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.world import ClusterView

_REWATCH_SECONDS = 0.5
_PATCHING_SECONDS = 1.5
"""No further pod is patched after this, since a new Node may be waiting for the next pass."""
_PATCHES_AT_ONCE = 8


def _patch_pod(
    api: Api, of: PodChange | PodToleration, patch: Callable[[Json | None], Json]
) -> int:
    """Returns the pod's new version."""
    get = Call("get", KINDS["pods"].api, "pods", of.namespace, of.name)
    body, decode = patch(objects.read_whole(api, get)), partial(msgspec.json.decode, type=Object)
    return int(api.write(get._replace(verb="patch"), body, decode).metadata.resource_version)


class LiveCluster:
    """One thread may use the Lease while another uses the rest."""

    def __init__(
        self,
        connection: Connection,
        clock: Clock,
        *,
        with_requests: bool = False,
        with_webhooks: bool = False,
        with_surges: bool = False,
        with_devices: bool = False,
        with_buffers: bool = False,
    ) -> None:
        self.endpoint = connection.endpoint
        self._clock = clock
        self._api = Api(connection, clock)
        self._outages = Outages()
        self._store = ObjectStore()
        self._leases = objects.Leases(self._api)
        self._kinds = KINDS | {kind.name: kind for kind in ADMISSION_KINDS if with_webhooks}
        self._kinds |= {kind.name: kind for kind in SURGE_KINDS if with_surges}
        self._kinds |= {kind.name: kind for kind in KINDS_FOR_BUFFERS if with_buffers}
        self._followers = {
            name: Reflector(self._api, kind, self._store) for name, kind in self._kinds.items()
        }
        self._followers["pods"].on_put = self._notice
        self._requests = LiveRequests(self._api, self._store, with_templates=not with_buffers)
        self._buffers = CustomResource(self._api, self._store, BUFFER_VERSIONS)
        self._with_requests, self._with_buffers = with_requests, with_buffers
        self._devices = LiveDevices(self._api, self._store, enabled=with_devices)
        self._reported: set[str] = set()
        self._unreported: set[str] = set()
        self._refused_owners: set[Owner] = set()
        """The controllers of the pods that have turned unschedulable since the last pass."""
        self._unjudged: dict[str, Owner] = {}
        """By uid, the controllers of the new pods that the scheduler has yet to judge."""
        self._relied_on_watches = False

    def begin(self, deadline: float) -> None:
        # The last invocation may not have reached `end`, and its sockets have died unnoticed.
        self.end()
        self._devices.begin()
        self._api.deadline = deadline

    def end(self) -> None:
        self.distrust_watches()
        self._api.close_sockets()

    @translating()
    def observe(self) -> ClusterView:
        self._outages.start_pass()
        if self._with_requests:
            with self._outages.noting(self._requests.api, REQUESTS.name, POD_TEMPLATES.name):
                self._requests.find_version()
        if self._with_buffers:
            with self._outages.noting(self._buffers.api, BUFFERS.name):
                self._buffers.find_version()
        unread = self._outages.causes
        followers = [each for each in self._all_followers() if each.kind.name not in unread]
        for follower in (each for each in followers if each.is_following):
            follower.follow()  # Watches that have ended are opened side by side.
        behind = [each for each in followers if not each.has_kept_up()]
        self._relied_on_watches = len(behind) < len(followers)
        parallel_map(self._catch_up, behind, len(behind))
        if needed := self._devices.newly_needed():
            parallel_map(self._catch_up, needed, len(needed))
        unread = dict(sorted(unread.items()))
        self._devices.settle(unread)
        self._reported, self._unreported = self._unschedulable(), set()
        self._refused_owners, self._unjudged = set(), {}
        return msgspec.structs.replace(self._store.view(), unread=unread)

    def distrust_watches(self) -> bool:
        for follower in self._all_followers():
            follower.close()
        return self._relied_on_watches

    @translating()
    def wait_for_pods(self, seconds: float) -> bool:
        until = self._api.within(seconds)
        while not self._unreported and self._clock.now() < until:
            try:
                self._watch_pods(until)
            except TryLater:
                if self._api.has_time_left():
                    raise
        news, self._unreported = self._unreported, set()
        self._reported |= news
        # A busy scheduler can fall silent in the middle of a burst.
        return bool(news) or not self._refused_owners.isdisjoint(self._unjudged.values())

    @translating()
    def cordoned_nodes(self) -> Sequence[Node]:
        follower = self._followers["nodes"]
        follower.apply_arrived()
        if follower.is_following:
            return [node for node in self._store.all("nodes") if node.cordoned]
        translate = partial(self._store.entry, "nodes")
        listing = list_cached(self._api, KINDS["nodes"], translate, "spec.unschedulable=true")
        return [node for _, node in listing.items]

    @translating()
    def watched_nodes(self) -> Sequence[Node]:
        self._followers["nodes"].apply_arrived()
        return self._store.all("nodes")

    @translating()
    def current_nodes(self) -> Sequence[Node]:
        self._followers["nodes"].catch_up()
        return self._store.view().nodes

    @translating()
    def pods_on(self, node_name: str) -> Sequence[Pod]:
        translate = partial(self._store.entry, "pods")
        listing = list_all(self._api, KINDS["pods"], translate, f"spec.nodeName={node_name}")
        return [pod for _, pod in listing.items]

    @translating()
    def change_node(self, node: Node, change: NodeChange) -> Node:
        get = Call("get", KINDS["nodes"].api, "nodes", name=node.name)
        patch = node_patch(objects.read_unchanged(self._api, get, node.resource_version), change)
        return self._api.write(get._replace(verb="patch"), patch, self._changed_node)

    @translating()
    def change_pod(self, change: PodChange) -> None:
        api = self._api.hurried(ADMISSION_SECONDS)
        version = _patch_pod(api, change, lambda pod: pod_patch(pod, change))
        self._followers["pods"].expect_version(version)

    def add_tolerations(self, wanted: Sequence[PodToleration]) -> int:
        api, until = self._api.hurried(ADMISSION_SECONDS), self._api.within(_PATCHING_SECONDS)
        versions = []

        def add(each: PodToleration) -> None:
            with suppress(Conflict), translating():
                if self._clock.now() < until:
                    versions.append(_patch_pod(api, each, lambda pod: toleration_patch(pod, each)))

        parallel_map(add, wanted, _PATCHES_AT_ONCE)
        self._followers["pods"].expect_version(max(versions, default=0))
        return len(versions)

    @translating()
    def evict(self, eviction: Eviction) -> EvictionResult:
        result = evictions.evict(self._api.hurried(ADMISSION_SECONDS), eviction)
        if result != "blocked":
            self._followers["pods"].expect(partial(self._is_leaving, eviction))
        if result == "evicted" and self._has_budgets(eviction.namespace):
            # The server has also drawn on a budget, and does not say which or at what version.
            self._followers["poddisruptionbudgets"].start_over()
        return result

    @translating()
    def write_request_conditions(self, request: ProvisioningRequest) -> None:
        self._requests.write_conditions(request)

    @translating()
    def delete_request(self, request: ProvisioningRequest) -> None:
        self._requests.delete(request)

    @translating()
    def write_buffer_status(self, buffer: Buffer, status: BufferStatus) -> None:
        namespace = buffer.namespace if buffer.is_namespaced else ""
        self._buffers.patch_status(namespace, buffer.name, buffer_patch(buffer, status))

    @translating()
    def read_config_map(self, namespace: str, name: str) -> ConfigMap | None:
        return objects.read_config_map(self._api.hurried(PATIENCE_SECONDS), namespace, name)

    @translating()
    def write_config_map(self, config_map: ConfigMap) -> ConfigMap:
        return objects.write_config_map(self._api.hurried(ADMISSION_SECONDS), config_map)

    @translating()
    def delete_config_map(self, config_map: ConfigMap) -> None:
        objects.delete_config_map(self._api, config_map)

    @translating()
    def namespaces_with(self, config_map: str) -> Sequence[str]:
        return events.namespaces_with(self._api, config_map)

    @translating()
    def read_report(self, namespace: str, name: str) -> ConfigMap | None:
        return objects.read_config_map(self._api.hurried(REPORT_SECONDS), namespace, name)

    @translating()
    def write_report(self, report: ConfigMap) -> None:
        events.write_report(self._api.hurried(REPORT_SECONDS), report)

    @translating()
    def read_status(self, namespace: str, name: str) -> StatusMap | None:
        return events.read_status(self._api.hurried(REPORT_SECONDS), namespace, name)

    @translating()
    def write_status(self, status: StatusMap) -> StatusMap:
        return events.write_status(self._api.hurried(REPORT_SECONDS), status)

    @translating()
    def create_event(self, event: Event) -> None:
        events.create_event(self._api.hurried(REPORT_SECONDS), event)

    @translating()
    def read_lease(self, namespace: str, name: str) -> Lease | None:
        return self._leases.read(namespace, name)

    @translating()
    def write_lease(self, lease: Lease) -> Lease:
        return self._leases.write(lease)

    @translating()
    def dump(self) -> dict[str, list[Json] | str | None]:
        """Every object that a pass reads, listed anew, as `store.picture_of` takes them."""
        kinds: dict[str, Kind | None] = {**self._kinds}
        if self._with_requests:
            kinds[REQUESTS.name] = self._requests.served_kind()
            kinds[POD_TEMPLATES.name] = POD_TEMPLATES
        if self._with_buffers:
            kinds[BUFFERS.name] = self._buffers.served_kind()
        dumped = {name: self._dumped(kind) if kind else None for name, kind in kinds.items()}
        return {**dumped, **self._dumped_devices()}

    def _all_followers(self) -> list[Reflector]:
        custom = (*self._requests.followers(), *self._buffers.followers())
        return [*self._followers.values(), *custom, *self._devices.followers()]

    def _catch_up(self, follower: Reflector) -> None:
        kind = follower.kind.name
        with nullcontext() if kind in ESSENTIAL_KINDS else self._outages.noting(follower.api, kind):
            if follower.kind in DEVICE_KINDS:
                self._devices.catch_up(follower)
            else:
                follower.catch_up()

    def _dumped_devices(self) -> Mapping[str, list[Json] | str]:
        """The classes give way to the reason, if they cannot be had."""
        if not self._devices.enabled:
            return {DEVICE_CLASSES.name: TURNED_OFF}
        try:
            dumped = {DEVICE_CLASSES.name: self._dumped(DEVICE_CLASSES)}
            others = DEVICE_KINDS[1:] if dumped[DEVICE_CLASSES.name] else ()
            return dumped | {kind.name: self._dumped(kind) for kind in others}
        except Rejected as rejected:
            return {DEVICE_CLASSES.name: why_refused(rejected)}

    def _dumped(self, kind: Kind) -> list[Json]:
        return list_all(self._api, kind, partial(self._checked_and_trimmed, kind.name)).items

    def _checked_and_trimmed(self, kind: str, source: Object) -> Json:
        self._store.entry(kind, source)
        return redacted(source)

    def _watch_pods(self, until: float) -> None:
        """Returns at `until`, at an unreported pod, or when the watch of pods ends."""
        pods, started = self._followers["pods"], self._clock.now()
        if pods.version is None:
            pods.relist()
            self._unreported = self._unschedulable() - self._reported
        for follower in self._all_followers():
            follower.follow()
        while not self._unreported and pods.advance(until) and self._clock.now() < until:
            pass
        pods.apply_arrived()
        if not (self._unreported or pods.is_following):
            # A server that ends every watch at once must not be asked in a tight loop.
            self._clock.sleep(max(0.0, min(until, started + _REWATCH_SECONDS) - self._clock.now()))

    def _notice(self, pod: Pod) -> None:
        self._unjudged.pop(pod.uid, None)
        if not pod.unschedulable:
            self._reported.discard(pod.uid)
            self._unreported.discard(pod.uid)
            if pod.owner and not (pod.node_name or pod.scheduling or pod.deleted_at):
                self._unjudged[pod.uid] = pod.owner
        elif pod.uid not in self._reported:
            self._unreported.add(pod.uid)
            self._refused_owners.update(filter(None, [pod.owner]))

    def _unschedulable(self) -> set[str]:
        return {pod.uid for pod in self._store.view().pods if pod.unschedulable}

    def _changed_node(self, data: bytearray) -> Node:
        translate = partial(self._store.entry, "nodes")
        source, _ = Reader(KINDS["nodes"])(msgspec.Raw(data), translate)
        self._followers["nodes"].expect_version(int(source.metadata.resource_version))
        return self._store.completed(translate(source)[1])

    def _is_leaving(self, eviction: Eviction) -> bool:
        pod: Pod | None = self._store.get("pods", eviction.namespace, eviction.name)
        return pod is None or pod.uid != eviction.uid or pod.deleted_at is not None

    def _has_budgets(self, namespace: str) -> bool:
        return any(budget.namespace == namespace for budget in self._store.view().budgets)

"""The picture's cache: objects go in one by one, and only what they touch is put together anew."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from nodetide.cluster.decode import (
    admission,
    buffers,
    daemons,
    devices,
    jobs,
    objects,
    provisioning,
    storage,
    surges,
)
from nodetide.cluster.decode.pods import PodDecoder
from nodetide.cluster.kinds import (
    ALL_KINDS,
    BUFFERS,
    DEVICE_CLASSES,
    DEVICE_KINDS,
    KINDS,
    REQUESTS,
    WEBHOOK_KINDS,
)
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.admission import Webhook
from nodetide.model.buffers import POD_TEMPLATE, SCALABLES, Reference, Source
from nodetide.model.devices import Devices
from nodetide.model.errors import BadInput
from nodetide.model.nodes import Node
from nodetide.model.nulls import without_nulls
from nodetide.model.pods import DaemonSet, Deployment, Job, Pod
from nodetide.model.storage import Storage
from nodetide.model.world import ClusterView

Entry = tuple[str, Any]
Entries = dict[str, Any]
"""One kind's decoded objects, by namespace/name, or by name where it has no namespaces."""

_CONTROLLERS = ("replicasets", "replicationcontrollers", "statefulsets")
_WEBHOOKS = tuple(kind.name for kind in WEBHOOK_KINDS)
_DEVICES = tuple(kind.name for kind in DEVICE_KINDS)
_SERVED = {REQUESTS.name: "serves_requests", BUFFERS.name: "serves_buffers"}
"""Each custom resource's field in the picture."""
_SOURCES = SCALABLES | {POD_TEMPLATE: "podtemplates"}
_TOO_OLD = "the snapshot is from a release that did not read them"
_STORAGE = (
    "persistentvolumeclaims",
    "persistentvolumes",
    "storageclasses",
    "csidrivers",
    "csistoragecapacities",
    "volumeattachments",
)


class ObjectStore:
    """Threads may write different kinds at once. A picture that it has handed out never changes."""

    def __init__(self) -> None:
        self._decoders: dict[str, Callable[[Any], object]] = {
            "pods": PodDecoder(),
            "nodes": objects.node,
            "namespaces": objects.namespace_labels,
            "persistentvolumes": storage.volume,
            "persistentvolumeclaims": storage.claim,
            "limitranges": daemons.default_requests,
            "daemonsets": daemons.checked_daemon_set,
            "poddisruptionbudgets": objects.budget,
            "storageclasses": storage.storage_class,
            "csinodes": storage.volume_limits,
            "csidrivers": storage.tracks_capacity,
            "csistoragecapacities": storage.capacity,
            "volumeattachments": storage.attachment,
            "runtimeclasses": daemons.checked_runtime_class,
            "podtemplates": provisioning.checked_template,
            "provisioningrequests": provisioning.request,
            "services": admission.service,
            "capacitybuffers": buffers.buffer,
            "resourcequotas": buffers.quota,
            "deviceclasses": devices.device_class,
            "resourceslices": devices.resource_slice,
            "resourceclaims": devices.claim,
            "resourceclaimtemplates": devices.template,
            **dict.fromkeys(SCALABLES.values(), lambda workload: workload),
            **dict.fromkeys(_WEBHOOKS, admission.webhooks),
        }
        self._entries: dict[str, Entries] = {kind: {} for kind in ALL_KINDS}
        self._changed = set(ALL_KINDS)
        self._view = ClusterView()
        self._devices_unread = ""
        self._pools = devices.pools(())

    def put(self, kind: str, obj: Json) -> None:
        """Adds or replaces an object given as Kubernetes JSON. Raises BadInput."""
        self.put_entry(kind, self.entry(kind, _to_wire(kind, obj)))

    def put_entry(self, kind: str, entry: Entry) -> None:
        key, value = entry
        self._entries[kind][key] = value
        self._changed.add(kind)

    def delete(self, kind: str, namespace: str | None, name: str) -> None:
        self._entries[kind].pop(_key(kind, namespace, name), None)
        self._changed.add(kind)

    def entry(self, kind: str, source: Object) -> Entry:
        """Translates an object without storing it. Raises BadInput."""
        key = _key(kind, source.metadata.namespace, source.metadata.name)
        try:
            return key, self._decoders[kind](source)
        except (ValueError, msgspec.ValidationError) as error:
            raise BadInput(f"{kind} {key!r}: {error}") from None

    def replace_all(self, kind: str, entries: Entries) -> None:
        self._entries[kind] = entries
        self._changed.add(kind)

    def set_served(self, kind: str, served: bool) -> None:
        self._view = replace(self._view, **{_SERVED[kind]: served})
        if not served:
            self.replace_all(kind, {})

    def _empty_view(self) -> ClusterView:
        return ClusterView(**{name: getattr(self._view, name) for name in _SERVED.values()})

    def set_devices_unread(self, why: str) -> None:
        """While there is a reason, the picture has no part of resource.k8s.io."""
        if why != self._devices_unread:
            self._devices_unread = why
            self._changed.update(_DEVICES)

    def forget(self, kind: str) -> None:
        """Frees the memory, which the last picture would otherwise hold on to."""
        self.replace_all(kind, {})
        self._view = self._empty_view()
        self._changed.update(ALL_KINDS)

    def without(self, kinds: Collection[str]) -> "ObjectStore":
        """A copy that lacks the objects of these kinds."""
        copy = ObjectStore()
        copy._view = self._empty_view()
        copy.set_devices_unread(self._devices_unread)
        for kind in self._entries.keys() - kinds:
            copy.replace_all(kind, self._entries[kind].copy())
        return copy

    def get(self, kind: str, namespace: str | None, name: str) -> Any:
        """One object as decoded, or None. A Node comes with its volume limits and devices."""
        entry = self._entries[kind].get(_key(kind, namespace, name))
        return self.completed(entry) if entry and kind == "nodes" else entry

    def completed(self, node: Node) -> Node:
        """With what other kinds say of it. Its devices are as of the last picture."""
        limits, pools = (
            self._entries["csinodes"].get(node.name),
            self._pools.by_node.get(node.name, ()),
        )
        if not (limits or pools):
            return node
        shape = replace(node.shape, volume_limits=limits or {}, device_pools=pools)
        return replace(node, shape=shape)

    def view(self) -> ClusterView:
        if "resourceslices" in self._changed:
            slices = {} if self._devices_unread else self._entries["resourceslices"]
            self._pools = devices.pools(slices[name] for name in sorted(slices))
        sections: dict[str, tuple[tuple[str, ...], Callable[[], object]]] = {
            "nodes": (("nodes", "csinodes", "resourceslices"), self._nodes),
            "pods": (("pods",), lambda: self.all("pods")),
            "daemon_sets": (("daemonsets", "limitranges", "runtimeclasses"), self._daemon_sets),
            "budgets": (("poddisruptionbudgets",), lambda: self.all("poddisruptionbudgets")),
            "namespaces": (("namespaces",), self._entries["namespaces"].copy),
            "storage": (_STORAGE, self._storage),
            "controllers": ((*_CONTROLLERS, "jobs"), self._controllers),
            "revisions": (_CONTROLLERS, self._revisions),
            "jobs": (("jobs", "pods"), self._jobs),
            "requests": ((REQUESTS.name,), lambda: self.all(REQUESTS.name)),
            "pod_templates": (("podtemplates", "limitranges", "runtimeclasses"), self._templates),
            "webhooks": (_WEBHOOKS, self._webhooks),
            "services": (("services",), self._entries["services"].copy),
            "deployments": (("deployments",), self._deployments),
            "devices": (_DEVICES, self._devices),
            "buffers": ((BUFFERS.name,), lambda: self.all(BUFFERS.name)),
            "buffer_sources": (
                (BUFFERS.name, *_SOURCES.values(), "limitranges", "runtimeclasses"),
                self._buffer_sources,
            ),
            "quotas": (("resourcequotas",), lambda: self.all("resourcequotas")),
        }
        for name, (kinds, build) in sections.items():
            if not self._changed.isdisjoint(kinds):
                self._view = replace(self._view, **{name: build()})
        self._changed.clear()
        return self._view

    def all(self, kind: str) -> tuple[Any, ...]:
        return tuple(self._entries[kind].values())

    def _nodes(self) -> tuple[Node, ...]:
        return tuple(map(self.completed, self.all("nodes")))

    def _daemon_sets(self) -> tuple[DaemonSet, ...]:
        limit_ranges, runtime_classes = self.all("limitranges"), self._entries["runtimeclasses"]
        return tuple(
            daemons.daemon_set(each, limit_ranges, runtime_classes)
            for each in self.all("daemonsets")
        )

    def _templates(self) -> dict[str, Pod]:
        limit_ranges, runtime_classes = self.all("limitranges"), self._entries["runtimeclasses"]
        return {
            key: provisioning.template_pod(each, limit_ranges, runtime_classes)
            for key, each in self._entries["podtemplates"].items()
        }

    def _deployments(self) -> dict[str, Deployment]:
        return {key: surges.deployment(each) for key, each in self._entries["deployments"].items()}

    def _buffer_sources(self) -> dict[Reference, Source]:
        limit_ranges, runtime_classes = self.all("limitranges"), self._entries["runtimeclasses"]
        sources = {}
        for buffer in self.all(BUFFERS.name):
            for named in (buffer.template, buffer.scalable, buffer.template_in_status):
                if named and named.kind in _SOURCES:
                    found = self.get(_SOURCES[named.kind], named.namespace, named.name)
                    with suppress(ValueError):  # The buffer's status then says so.
                        if source := buffers.buffer_source(found, limit_ranges, runtime_classes):
                            sources[named] = source
        return sources

    def _replicated(self) -> Iterator[tuple[str, int, str]]:
        return (objects.replicas(each) for kind in _CONTROLLERS for each in self.all(kind))

    def _webhooks(self) -> tuple[Webhook, ...]:
        return tuple(each for kind in _WEBHOOKS for some in self.all(kind) for each in some)

    def _controllers(self) -> dict[str, int]:
        parallelism = {job.metadata.uid: job.spec.parallelism for job in self.all("jobs")}
        return {uid: n for uid, n, _ in self._replicated()} | parallelism

    def _revisions(self) -> dict[str, str]:
        return {uid: revision for uid, _, revision in self._replicated()}

    def _jobs(self) -> dict[str, Job]:
        return jobs.jobs(self.all("jobs"), self._entries["pods"].values())

    def _devices(self) -> Devices:
        if self._devices_unread:
            return Devices(unread=self._devices_unread)
        return Devices(
            classes=self._entries["deviceclasses"].copy(),
            claims=self._entries["resourceclaims"].copy(),
            templates=self._entries["resourceclaimtemplates"].copy(),
            shared_pools=tuple(self._pools.shared),
        )

    def _storage(self) -> Storage:
        drivers = self._entries["csidrivers"]
        return Storage(
            claims=self._entries["persistentvolumeclaims"].copy(),
            volumes=self._entries["persistentvolumes"].copy(),
            classes=self._entries["storageclasses"].copy(),
            capacity_tracking_drivers=frozenset(name for name in drivers if drivers[name]),
            capacities=self.all("csistoragecapacities"),
            attachments=tuple(each for each in self.all("volumeattachments") if each.volume_name),
        )


def view_of(objects: Mapping[str, list[Json] | str | None]) -> ClusterView:
    """The picture in a dump. Kinds that only a later release knows are passed over."""
    store = ObjectStore()
    for kind in ALL_KINDS:
        if kind in KINDS and kind not in objects:
            raise BadInput(f"the {kind} are missing; a cluster without any has an empty list")
        items = objects.get(kind, [])
        if kind in _SERVED and items is None:
            store.set_served(kind, False)
            continue
        if kind == DEVICE_CLASSES.name and isinstance(why := objects.get(kind, _TOO_OLD), str):
            store.set_devices_unread(why)
            continue
        if not isinstance(items, list):
            raise BadInput(f"the {kind} must be a list of objects")
        sources = (_to_wire(kind, obj, at) for at, obj in enumerate(items, start=1))
        store.replace_all(kind, dict(store.entry(kind, source) for source in sources))
    return store.view()


def _key(kind: str, namespace: str | None, name: str) -> str:
    return f"{namespace or 'default'}/{name}" if ALL_KINDS[kind].namespaced else name


def _to_wire(kind: str, obj: object, position: int = 1) -> Object:
    form = ALL_KINDS[kind].form
    if isinstance(obj, msgspec.Raw):
        obj = msgspec.json.decode(obj)
    try:
        return msgspec.convert(obj, form)
    except msgspec.ValidationError:
        # Manifests often say null for a field left out. It is too slow to look for that first.
        obj = without_nulls(obj)
    try:
        return msgspec.convert(obj, form)
    except msgspec.ValidationError as error:
        raise BadInput(f"{kind} {_describe(kind, obj, position)}: {error}") from None


def _describe(kind: str, obj: object, position: int) -> str:
    try:
        metadata = msgspec.convert(obj, Object).metadata
    except msgspec.ValidationError:
        return f"item {position}"
    return repr(_key(kind, metadata.namespace, metadata.name))

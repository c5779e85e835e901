"""Builds the ClusterView from decoded objects, rebuilding only the fields whose kinds changed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nodetide.cluster.decode import (
    buffers,
    daemons,
    devices,
    jobs,
    objects,
    provisioning,
    surges,
)
from nodetide.cluster.kinds import (
    ALL_KINDS,
    BUFFERS,
    DEVICE_KINDS,
    REQUESTS,
    WEBHOOK_KINDS,
)
from nodetide.model.admission import Webhook
from nodetide.model.buffers import POD_TEMPLATE, SCALABLES, BufferSource, Reference
from nodetide.model.devices import Devices
from nodetide.model.nodes import Node
from nodetide.model.pods import DaemonSet, Deployment, Job, Pod
from nodetide.model.storage import Storage
from nodetide.model.world import ClusterView

Entries = dict[str, Any]
"""One kind's decoded objects, by namespace/name, or by name where it has no namespaces."""

SERVED_FIELDS = {REQUESTS.name: "serves_requests", BUFFERS.name: "serves_buffers"}
"""For each custom resource, the field of the view that says whether its CRD is installed."""

_CONTROLLERS = ("replicasets", "replicationcontrollers", "statefulsets")
_WEBHOOKS = tuple(kind.name for kind in WEBHOOK_KINDS)
_DEVICES = tuple(kind.name for kind in DEVICE_KINDS)
_SOURCES = SCALABLES | {POD_TEMPLATE: "podtemplates"}
_STORAGE = (
    "persistentvolumeclaims",
    "persistentvolumes",
    "storageclasses",
    "csidrivers",
    "csistoragecapacities",
    "volumeattachments",
)


class ViewBuilder:
    """Whoever changes `entries` adds the kind to `changed`. A view, once built, never changes."""

    def __init__(self, entries: Mapping[str, Entries]) -> None:
        self._entries = entries
        self.changed = set(ALL_KINDS)
        self._view = ClusterView()
        self._devices_unread = ""
        self._pools = devices.pools(())

    def set_served(self, kind: str, served: bool) -> None:
        self._view = replace(self._view, **{SERVED_FIELDS[kind]: served})

    def set_devices_unread(self, why: str) -> None:
        if why != self._devices_unread:
            self._devices_unread = why
            self.changed.update(_DEVICES)

    def drop_view(self) -> None:
        """Frees the last view. The next one is built whole."""
        self._view = self._empty_view()
        self.changed.update(ALL_KINDS)

    def for_entries(self, entries: Mapping[str, Entries]) -> "ViewBuilder":
        """Returns a builder for other objects, which keeps what the setters have set."""
        builder = ViewBuilder(entries)
        builder._view, builder._devices_unread = self._empty_view(), self._devices_unread
        return builder

    def completed(self, node: Node) -> Node:
        """Returns the Node with its volume limits, and its devices as of the last view."""
        limits = self._entries["csinodes"].get(node.name)
        pools = self._pools.by_node.get(node.name, ())
        if not (limits or pools):
            return node
        shape = replace(node.shape, volume_limits=limits or {}, device_pools=pools)
        return replace(node, shape=shape)

    def build(self) -> ClusterView:
        if "resourceslices" in self.changed:
            slices = {} if self._devices_unread else self._entries["resourceslices"]
            self._pools = devices.pools(slices[name] for name in sorted(slices))
        # For each field of the view: the kinds that it depends on, and how to build it.
        fields: dict[str, tuple[tuple[str, ...], Callable[[], object]]] = {
            "nodes": (("nodes", "csinodes", "resourceslices"), self._nodes),
            "pods": (("pods",), lambda: self._all("pods")),
            "daemon_sets": (("daemonsets", "limitranges", "runtimeclasses"), self._daemon_sets),
            "budgets": (("poddisruptionbudgets",), lambda: self._all("poddisruptionbudgets")),
            "namespaces": (("namespaces",), self._entries["namespaces"].copy),
            "storage": (_STORAGE, self._storage),
            "controllers": ((*_CONTROLLERS, "jobs"), self._controllers),
            "revisions": (_CONTROLLERS, self._revisions),
            "jobs": (("jobs", "pods"), self._jobs),
            "requests": ((REQUESTS.name,), lambda: self._all(REQUESTS.name)),
            "pod_templates": (("podtemplates", "limitranges", "runtimeclasses"), self._templates),
            "webhooks": (_WEBHOOKS, self._webhooks),
            "services": (("services",), self._entries["services"].copy),
            "deployments": (("deployments",), self._deployments),
            "devices": (_DEVICES, self._devices),
            "buffers": ((BUFFERS.name,), lambda: self._all(BUFFERS.name)),
            "buffer_sources": (
                (BUFFERS.name, *_SOURCES.values(), "limitranges", "runtimeclasses"),
                self._buffer_sources,
            ),
            "quotas": (("resourcequotas",), lambda: self._all("resourcequotas")),
        }
        for name, (kinds, build) in fields.items():
            if not self.changed.isdisjoint(kinds):
                self._view = replace(self._view, **{name: build()})
        self.changed.clear()
        return self._view

    def _empty_view(self) -> ClusterView:
        return ClusterView(**{name: getattr(self._view, name) for name in SERVED_FIELDS.values()})

    def _all(self, kind: str) -> tuple[Any, ...]:
        return tuple(self._entries[kind].values())

    def _nodes(self) -> tuple[Node, ...]:
        return tuple(map(self.completed, self._all("nodes")))

    def _daemon_sets(self) -> tuple[DaemonSet, ...]:
        limit_ranges, runtime_classes = self._all("limitranges"), self._entries["runtimeclasses"]
        return tuple(
            daemons.daemon_set(each, limit_ranges, runtime_classes)
            for each in self._all("daemonsets")
        )

    def _templates(self) -> dict[str, Pod]:
        limit_ranges, runtime_classes = self._all("limitranges"), self._entries["runtimeclasses"]
        return {
            key: provisioning.template_pod(each, limit_ranges, runtime_classes)
            for key, each in self._entries["podtemplates"].items()
        }

    def _deployments(self) -> dict[str, Deployment]:
        return {key: surges.deployment(each) for key, each in self._entries["deployments"].items()}

    def _buffer_sources(self) -> dict[Reference, BufferSource]:
        limit_ranges, runtime_classes = self._all("limitranges"), self._entries["runtimeclasses"]
        sources = {}
        for buffer in self._all(BUFFERS.name):
            for named in (buffer.template, buffer.scalable, buffer.template_in_status):
                if named and named.kind in _SOURCES:
                    key = key_of(_SOURCES[named.kind], named.namespace, named.name)
                    found = self._entries[_SOURCES[named.kind]].get(key)
                    with suppress(ValueError):  # The buffer's status then says so.
                        if source := buffers.buffer_source(found, limit_ranges, runtime_classes):
                            sources[named] = source
        return sources

    def _replicated(self) -> Iterator[tuple[str, int, str]]:
        return (objects.replicas(each) for kind in _CONTROLLERS for each in self._all(kind))

    def _webhooks(self) -> tuple[Webhook, ...]:
        return tuple(each for kind in _WEBHOOKS for some in self._all(kind) for each in some)

    def _controllers(self) -> dict[str, int]:
        parallelism = {job.metadata.uid: job.spec.parallelism for job in self._all("jobs")}
        return {uid: n for uid, n, _ in self._replicated()} | parallelism

    def _revisions(self) -> dict[str, str]:
        return {uid: revision for uid, _, revision in self._replicated()}

    def _jobs(self) -> dict[str, Job]:
        return jobs.jobs(self._all("jobs"), self._entries["pods"].values())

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
            capacities=self._all("csistoragecapacities"),
            attachments=tuple(each for each in self._all("volumeattachments") if each.volume_name),
        )


def key_of(kind: str, namespace: str | None, name: str) -> str:
    return f"{namespace or 'default'}/{name}" if ALL_KINDS[kind].namespaced else name

"""Holds the decoded objects of every kind, from a live cluster or from a snapshot."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from nodetide.cluster.cache.lists import CheckMemory, skip_memory_check
from nodetide.cluster.cache.view import SERVED_FIELDS, Entries, ViewBuilder, key_of
from nodetide.cluster.decode.table import decoders
from nodetide.cluster.kinds import (
    ALL_KINDS,
    DEVICE_CLASSES,
    KINDS,
)
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.errors import BadInput
from nodetide.model.nodes import Node
from nodetide.model.nulls import without_nulls
from nodetide.model.world import ClusterView

Entry = tuple[str, Any]
"""An object's key, and the decoded object."""
Dump = Mapping[str, list[Json] | str | None]
"""By kind: its objects, None if its CRD is not installed, or why the devices were not read."""

_TOO_OLD = "the snapshot is from a release that did not read them"


class ObjectStore:
    """Threads may write different kinds at once. Lists that fill it call `check_memory`."""

    def __init__(self, check_memory: CheckMemory = skip_memory_check) -> None:
        self.check_memory = check_memory
        self._decoders = decoders()
        self._entries: dict[str, Entries] = {kind: {} for kind in ALL_KINDS}
        self._builder = ViewBuilder(self._entries)

    def put(self, kind: str, obj: Json) -> None:
        """Adds or replaces an object given as Kubernetes JSON. Raises BadInput."""
        self.put_entry(kind, self.entry(kind, _to_wire(kind, obj)))

    def put_entry(self, kind: str, entry: Entry) -> None:
        key, value = entry
        self._entries[kind][key] = value
        self._builder.changed.add(kind)

    def delete(self, kind: str, namespace: str | None, name: str) -> None:
        self._entries[kind].pop(key_of(kind, namespace, name), None)
        self._builder.changed.add(kind)

    def entry(self, kind: str, source: Object) -> Entry:
        """Translates an object without storing it. Raises BadInput."""
        key = key_of(kind, source.metadata.namespace, source.metadata.name)
        try:
            return key, self._decoders[kind](source)
        except (ValueError, msgspec.ValidationError) as error:
            raise BadInput(f"{kind} {key!r}: {error}") from None

    def replace_all(self, kind: str, entries: Entries) -> None:
        self._entries[kind] = entries
        self._builder.changed.add(kind)

    def set_served(self, kind: str, served: bool) -> None:
        """Records whether a custom resource's CRD is installed."""
        self._builder.set_served(kind, served)
        if not served:
            self.replace_all(kind, {})

    def set_devices_unread(self, why: str) -> None:
        """Leaves all of resource.k8s.io out of the view, unless `why` is empty."""
        self._builder.set_devices_unread(why)

    def forget(self, kind: str) -> None:
        """Drops a kind's objects to free memory, and the last view, which refers to them."""
        self.replace_all(kind, {})
        self._builder.drop_view()

    def without(self, kinds: Collection[str]) -> "ObjectStore":
        """Returns a copy that lacks the objects of these kinds."""
        copy = ObjectStore()
        copy._builder = self._builder.for_entries(copy._entries)
        for kind in self._entries.keys() - kinds:
            copy.replace_all(kind, self._entries[kind].copy())
        return copy

    def get(self, kind: str, namespace: str | None, name: str) -> Any:
        """Returns one decoded object, or None. A Node comes with its volume limits and devices."""
        entry = self._entries[kind].get(key_of(kind, namespace, name))
        return self.completed(entry) if entry and kind == "nodes" else entry

    def all(self, kind: str) -> tuple[Any, ...]:
        return tuple(self._entries[kind].values())

    def completed(self, node: Node) -> Node:
        """Returns the Node with its volume limits and devices, which come from other kinds."""
        return self._builder.completed(node)

    def view(self) -> ClusterView:
        return self._builder.build()


def view_of(objects: Dump) -> ClusterView:
    """Returns the view of a dump. It skips the kinds that only a later release knows."""
    store = ObjectStore()
    for kind in ALL_KINDS:
        if kind in KINDS and kind not in objects:
            raise BadInput(f"the {kind} are missing; a cluster without any has an empty list")
        items = objects.get(kind, [])
        if kind in SERVED_FIELDS and items is None:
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
    return repr(key_of(kind, metadata.namespace, metadata.name))

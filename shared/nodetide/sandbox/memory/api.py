"""Objects with versions and conflicts, mirrored into the store behind the cluster view."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.kinds import ALL_KINDS
from nodetide.model.clock import Clock
from nodetide.model.errors import Conflict
from nodetide.sandbox.objects import Json, is_deleting, is_finished, merged, timestamp

DEFAULT_GRACE_SECONDS = 30


class MemoryApi:
    """Kinds are plural resource names. What it returns must not be edited in place."""

    def __init__(self, clock: Clock) -> None:
        self.store = ObjectStore()
        self.version = 0
        self._clock = clock
        self._objects: dict[str, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._uids = itertools.count(1)

    def list(self, kind: str) -> Sequence[Json]:
        return tuple(self._objects[kind].values())

    def get(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        return self._objects[kind].get((namespace if ALL_KINDS[kind].namespaced else "", name))

    def create(self, kind: str, item: Json) -> Json:
        serial, given = next(self._uids), item["metadata"]
        defaults = {
            "name": f"{given.get('generateName')}{serial:05d}",
            "creationTimestamp": timestamp(self._clock.now()),
            **({"namespace": "default"} if ALL_KINDS[kind].namespaced else {}),
        }
        metadata = {**defaults, **given, "uid": f"uid-{serial:08d}", "generation": 1}
        item = {**item, "metadata": metadata}
        if _key(item) in self._objects[kind]:
            raise Conflict(f"{kind} {metadata['name']} already exists")
        return self._store(kind, _admitted(item) if kind == "pods" else item)

    def update(self, kind: str, item: Json) -> Json:
        present = self._objects[kind].get(_key(item))
        version = item["metadata"]["resourceVersion"]
        if present is None or present["metadata"]["resourceVersion"] != version:
            raise Conflict(f"{kind} {item['metadata']['name']} has changed or is gone")
        return present if item == present else self._store(kind, item)

    def update_status(self, kind: str, item: Json) -> Json:
        return self.update(kind, item)

    def patch(self, kind: str, name: str, patch: Json, namespace: str = "default") -> Json:
        """A merge patch, which is conditional if it holds a resourceVersion."""
        present = self.get(kind, name, namespace)
        if present is None:
            raise Conflict(f"{kind} {name} is gone")
        return self.update(kind, merged(present, patch))

    def remove(self, kind: str, item: Json) -> None:
        """At once, with no grace."""
        if self._objects[kind].pop(_key(item), None) is not None:
            self.version += 1
            self.store.delete(kind, *_key(item))

    def delete_pod(self, pod: Json, grace_seconds: int | None = None) -> None:
        """Its kubelet finishes the job. A second deletion can only shorten the grace."""
        grace = pod["spec"]["terminationGracePeriodSeconds"]
        grace = grace if grace_seconds is None else grace_seconds
        if grace == 0 or is_finished(pod) or not pod["spec"].get("nodeName"):
            self.remove("pods", pod)
        elif not is_deleting(pod) or grace < pod["metadata"]["deletionGracePeriodSeconds"]:
            deadline = timestamp(self._clock.now() + grace)
            deadline = min(deadline, pod["metadata"].get("deletionTimestamp", deadline))
            marks = {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
            self.update("pods", merged(pod, {"metadata": marks}))

    def _store(self, kind: str, item: Json) -> Json:
        self.version += 1
        item = {**item, "metadata": {**item["metadata"], "resourceVersion": str(self.version)}}
        self.store.put(kind, item)
        self._objects[kind][_key(item)] = item
        return item


def _key(item: Json) -> tuple[str, str]:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _admitted(pod: Json) -> Json:
    spec = {"terminationGracePeriodSeconds": DEFAULT_GRACE_SECONDS, **pod["spec"]}
    for field in spec.keys() & {"containers", "initContainers"}:
        spec[field] = [_limits_as_requests(container) for container in spec[field]]
    return {"status": {"phase": "Pending"}, **pod, "spec": spec}


def _limits_as_requests(container: Json) -> Json:
    resources = container.get("resources", {})
    requests = {**resources.get("limits", {}), **resources.get("requests", {})}
    return {**container, "resources": {**resources, "requests": requests}}

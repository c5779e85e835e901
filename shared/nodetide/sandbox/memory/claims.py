"""Writes the allocations of bound pods' resource claims, and frees those of pods that are gone."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodetide.model.devices import DeviceId
from nodetide.model.pods import Pod
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.memory.scheduler import simulate
from nodetide.sandbox.objects import Json

_CLAIMS = "resourceclaims"


def sync_claims(api: MemoryApi) -> None:
    """Unlike Kubernetes, it makes the claim of a template only once the pod is bound."""
    if not (api.list("deviceclasses") and api.store.view().devices.classes):
        return
    _release(api)
    view = api.store.view()
    served = view.devices.extended_resources().keys()
    reserved = {uid for claim in view.devices.claims.values() for uid in claim.reserved_for}
    nodes = {node.name: (index, node) for index, node in enumerate(view.nodes)}
    due = {
        pod.uid: (pod, *nodes[pod.node_name])
        for pod in view.pods
        if pod.node_name in nodes and not pod.finished and pod.uid not in reserved
        if pod.shape.resource_claims or served & pod.shape.requests.keys()
    }
    if not due:
        return
    simulation, _ = simulate(replace(view, pods=[p for p in view.pods if p.uid not in due]))
    for pod, index, _ in due.values():
        for name, part in _parts(pod):
            before = simulation.taken_devices(index)
            simulation.bind(part, index)
            _reserve(api, pod, name, sorted(simulation.taken_devices(index) - before))


def _parts(pod: Pod) -> Iterator[tuple[str, Pod]]:
    """The name of each claim, and the pod as if it had no other."""
    for entry in pod.shape.resource_claims:
        shape = replace(pod.shape, requests={}, resource_claims=(entry,))
        yield entry.claim or f"{pod.name}-{entry.name}", replace(pod, shape=shape)
    yield f"{pod.name}-extended", replace(pod, shape=replace(pod.shape, resource_claims=()))


def _reserve(api: MemoryApi, pod: Pod, name: str, devices: list[DeviceId]) -> None:
    claim = api.get(_CLAIMS, name, pod.shape.namespace)
    status = claim.get("status", {}) if claim else {}
    if not (devices or status):
        return
    if claim is None:
        owner = {"kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {"name": name, "namespace": pod.shape.namespace, "ownerReferences": [owner]}
        claim = api.create(_CLAIMS, {"metadata": metadata, "spec": {"devices": {}}})
    here = {"key": "metadata.name", "operator": "In", "values": [pod.node_name]}
    results = [dict(zip(("driver", "pool", "device"), each, strict=True)) for each in devices]
    allocation = status.get("allocation") or {
        "devices": {"results": results},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
    }
    users = [*status.get("reservedFor", ()), {"resource": "pods", "name": pod.name, "uid": pod.uid}]
    api.update(_CLAIMS, {**claim, "status": {"allocation": allocation, "reservedFor": users}})


def _release(api: MemoryApi) -> None:
    live = {pod.uid for pod in api.store.view().pods if not pod.finished}
    for claim in api.list(_CLAIMS):
        status: Json = claim.get("status", {})
        users = status.get("reservedFor", [])
        left = [each for each in users if each["uid"] in live or each["resource"] != "pods"]
        if not left and claim["metadata"].get("ownerReferences"):
            api.remove(_CLAIMS, claim)
        elif left != users:
            api.update(_CLAIMS, {**claim, "status": status | {"reservedFor": left} if left else {}})

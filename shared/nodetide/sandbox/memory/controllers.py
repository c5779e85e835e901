"""The ReplicaSet, StatefulSet, DaemonSet and Job controllers and garbage collection, in brief."""

from collections import Counter, defaultdict

from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.memory.deployments import control_deployments
from nodetide.sandbox.objects import (
    Json,
    is_deleting,
    is_finished,
    is_ready,
    merged,
    name_of,
    owner_of,
    reference_to,
)
from nodetide.scheduling.filters.node_selection import suits

OWNER_KINDS = {
    "Deployment": "deployments",
    "ReplicaSet": "replicasets",
    "StatefulSet": "statefulsets",
    "DaemonSet": "daemonsets",
    "Job": "jobs",
}

_TRACKED = "sandbox/tracked-pods"
"""On a Job, the uids of the pods whose end is yet to be counted. It stands in for finalizers."""

_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{condition}", "operator": "Exists", "effect": effect}
    for condition, effect in (
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    )
]


def run_controllers(api: MemoryApi) -> None:
    control_deployments(api)
    sets = {each["metadata"]["uid"]: each for each in api.list("replicasets")}
    owned: dict[str, list[Json]] = defaultdict(list)
    for pod in [_claimed(api, each, sets) for each in api.list("pods")]:
        others = () if owner_of(pod) else pod["metadata"].get("ownerReferences", ())
        if others and all(o["kind"] == "ReplicaSet" and o["uid"] not in sets for o in others):
            _delete(api, pod)
        if owner_of(pod).get("kind") in OWNER_KINDS:
            owned[owner_of(pod)["uid"]].append(pod)
    for kind, control in (
        ("daemonsets", _control_daemon_set),
        ("statefulsets", _control_stateful_set),
        ("replicasets", _control_replica_set),
        ("jobs", _control_job),
    ):
        for owner in api.list(kind):
            control(api, owner, owned.pop(owner["metadata"]["uid"], []))
    for orphans in owned.values():
        for pod in orphans:
            _delete(api, pod)


def pod_of(owner: Json, patch: Json) -> Json:
    """The pod that a controller would create, with a merge patch applied."""
    metadata = owner["metadata"]
    identity = {
        "generateName": f"{metadata['name']}-",
        "namespace": metadata["namespace"],
        "ownerReferences": [reference_to(owner)],
    }
    pod: Json = merged(merged(owner["spec"]["template"], {"metadata": identity}), patch)
    return pod


def _claimed(api: MemoryApi, pod: Json, sets: dict[str, Json]) -> Json:
    """A ReplicaSet disowns a pod that it no longer selects, and adopts one without a controller."""
    metadata, owner = pod["metadata"], owner_of(pod)

    def selects(each: Json) -> bool:
        wanted = each["spec"]["selector"]["matchLabels"].items()
        is_near = each["metadata"]["namespace"] == metadata["namespace"]
        return bool(is_near and wanted <= metadata.get("labels", {}).items())

    if is_deleting(pod) or is_finished(pod):
        return pod
    if owner.get("uid") in sets and not selects(sets[owner["uid"]]):
        uid, added = owner["uid"], []
    elif not owner and (adopter := next(filter(selects, sets.values()), None)):
        uid, added = adopter["metadata"]["uid"], [reference_to(adopter)]
    else:
        return pod
    kept = [each for each in metadata.get("ownerReferences", ()) if each["uid"] != uid]
    return api.update("pods", merged(pod, {"metadata": {"ownerReferences": kept + added}}))


def _control_replica_set(api: MemoryApi, owner: Json, pods: list[Json]) -> None:
    active = [pod for pod in pods if not is_deleting(pod) and not is_finished(pod)]
    replicas = owner["spec"]["replicas"]
    for _ in range(replicas - len(active)):
        api.create("pods", pod_of(owner, {}))
    if len(active) > replicas:
        crowd = Counter(pod["spec"].get("nodeName") for pod in active)

        def worth(pod: Json) -> tuple[bool, bool, int]:
            node = pod["spec"].get("nodeName")
            return node is not None, is_ready(pod), -crowd[node]

        newest_first = active[::-1]
        for pod in sorted(newest_first, key=worth)[: len(active) - replicas]:
            api.delete_pod(pod)


def _control_stateful_set(api: MemoryApi, owner: Json, pods: list[Json]) -> None:
    """As with podManagementPolicy Parallel. A name is reused only once its last pod is gone."""
    present = {name_of(pod): pod for pod in pods}
    for ordinal in range(owner["spec"]["replicas"]):
        name = f"{name_of(owner)}-{ordinal}"
        if present.pop(name, None) is None:
            patch: Json = {"metadata": {"name": name}}
            if claims := [name_of(each) for each in owner["spec"].get("volumeClaimTemplates", ())]:
                volumes = [
                    {"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}}
                    for claim in claims
                ]
                patch["spec"] = {"volumes": volumes}
            api.create("pods", pod_of(owner, patch))
    for pod in present.values():
        _delete(api, pod)


def _control_job(api: MemoryApi, owner: Json, pods: list[Json]) -> None:
    """Without indexes or back-off delays. Every pod that is deleted counts as disrupted."""
    spec, status = owner["spec"], {"succeeded": 0, "failed": 0, **owner.get("status", {})}
    active = [pod for pod in pods if not is_deleting(pod) and not is_finished(pod)]
    if "conditions" not in status:
        phases = {pod["metadata"]["uid"]: pod["status"]["phase"] for pod in pods}
        tracked = owner["metadata"].get("annotations", {}).get(_TRACKED, "").split()
        for uid in set(tracked) - {pod["metadata"]["uid"] for pod in active}:
            if phases.get(uid) == "Succeeded":
                status["succeeded"] += 1
            elif phases.get(uid) == "Failed" or not _ignores_disruptions(spec):
                status["failed"] += 1
        wanted = spec.get("parallelism", 1)
        if "completions" in spec:
            wanted = min(wanted, spec["completions"] - status["succeeded"])
        elif status["succeeded"]:
            wanted = 0
        if status["failed"] > spec.get("backoffLimit", 6):
            status["conditions"] = [{"type": "Failed", "status": "True"}]
        elif status["succeeded"] and wanted <= 0 and not active:
            status["conditions"] = [{"type": "Complete", "status": "True"}]
        else:
            active += [api.create("pods", pod_of(owner, {})) for _ in range(wanted - len(active))]
    if "conditions" in status:
        while active:
            api.delete_pod(active.pop())
    annotations = {_TRACKED: " ".join(pod["metadata"]["uid"] for pod in active)}
    api.update("jobs", merged(owner, {"metadata": {"annotations": annotations}, "status": status}))


def _ignores_disruptions(spec: Json) -> bool:
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        if any(each["type"] == "DisruptionTarget" for each in rule.get("onPodConditions", ())):
            return bool(rule["action"] == "Ignore")
    return False


def _control_daemon_set(api: MemoryApi, owner: Json, pods: list[Json]) -> None:
    view = api.store.view()
    daemon = next(each for each in view.daemon_sets if each.uid == owner["metadata"]["uid"])
    served = {_pinned_to(pod): pod for pod in pods}
    tolerations = owner["spec"]["template"]["spec"].get("tolerations", []) + _DAEMON_TOLERATIONS
    for node in view.nodes:
        if served.pop(node.name, None) is None and suits(daemon.shape, node.shape, node.name):
            patch = {
                "metadata": {"labels": {"pod-template-generation": daemon.generation}},
                "spec": {"affinity": _pin(node.name), "tolerations": tolerations},
            }
            api.create("pods", pod_of(owner, patch))
    for pod in served.values():
        _delete(api, pod)


def _pin(node_name: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    required = {"nodeSelectorTerms": [term]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def _pinned_to(pod: Json) -> str:
    affinity = pod["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return str(term["matchFields"][0]["values"][0])


def _delete(api: MemoryApi, pod: Json) -> None:
    if not is_deleting(pod):
        api.delete_pod(pod)

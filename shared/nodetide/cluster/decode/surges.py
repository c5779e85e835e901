"""What only pods with nodetide/surge need: their annotations, and their Deployments."""

import msgspec
from msgspec.structs import replace

from nodetide.cluster.decode.common import seconds
from nodetide.cluster.wire import pods, workloads
from nodetide.model import keys
from nodetide.model.pods import Deployment, Owner, Pod, Released


def with_surge(pod: Pod, source: pods.Pod) -> Pod:
    ready = (each.last_transition_time for each in source.status.conditions if each.type == "Ready")
    pod = replace(
        pod,
        wants_surge=pod.annotations.get(keys.SURGE, "").strip().lower() == "true",
        ready_since=seconds(next(ready, None)) or 0.0,
    )
    sets = [each for each in source.metadata.owner_references if each.kind == "ReplicaSet"]
    if pod.owner or not sets or keys.RELEASED_HASH not in pod.annotations:
        return pod
    try:
        released = msgspec.json.decode(pod.annotations.get(keys.RELEASED, ""), type=Released)
    except msgspec.DecodeError:
        released = Released()  # It counts as expired, so the pod is restored.
    return replace(pod, released=released, owner=Owner("ReplicaSet", sets[0].name, sets[0].uid))


def deployment(source: workloads.Deployment) -> Deployment:
    spec, status = source.spec, source.status
    return Deployment(
        revision=source.metadata.annotations.revision,
        has_old_replicas=status.replicas > status.updated_replicas,
        recreates=spec.strategy.type == "Recreate",
        may_surge=bool(str(spec.strategy.rolling_update.max_surge).strip("0%")),
        min_ready_seconds=spec.min_ready_seconds,
        progress_deadline_seconds=spec.progress_deadline_seconds,
    )

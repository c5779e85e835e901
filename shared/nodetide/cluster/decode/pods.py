"""Decodes pods. Replicas share their decoded parts, which saves both time and memory."""

from sys import intern
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nodetide.cluster.decode.cluster_autoscaler import group_flags, runs_cluster_autoscaler
from nodetide.cluster.decode.common import kept_annotations, namespace_of, seconds
from nodetide.cluster.decode.disks import in_tree_disk
from nodetide.cluster.decode.requests import is_sidecar, pod_requests, resize_is_infeasible
from nodetide.cluster.decode.shapes import unlabelled_shape, with_labels
from nodetide.cluster.decode.surges import with_surge
from nodetide.cluster.decode.tolerations import DAEMON_TOLERATIONS, without_steering
from nodetide.cluster.wire import pods as wire
from nodetide.cluster.wire.common import Expression, NodeSelector, NodeSelectorTerm, Strings
from nodetide.model import keys
from nodetide.model.pods import InlineVolume, Owner, Pod, PodShape
from nodetide.model.resources import Resources

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_TABLE_LIMIT = 10_000
_MESSAGE_LIMIT = 1024

_content = msgspec.msgpack.Encoder().encode


class _Table(dict[_Key, _Value]):
    """A cache that empties itself when it is full."""

    def keep(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= _TABLE_LIMIT:
            self.clear()
        self[key] = value
        return value


class PodDecoder:
    def __init__(self) -> None:
        self._requests: _Table[bytes, Resources] = _Table()
        self._unlabelled: _Table[bytes, PodShape] = _Table()
        self._shapes: _Table[tuple[PodShape, bytes], PodShape] = _Table()
        self._owners: _Table[wire.OwnerReference, Owner] = _Table()
        self._annotations: _Table[bytes, Strings] = _Table()
        self._messages: _Table[str, str] = _Table()

    def __call__(self, pod: wire.Pod) -> Pod:
        metadata, status = pod.metadata, pod.status
        spec, steered_to = without_steering(pod.spec)
        owner = self._owner(metadata.owner_references)
        is_custom_daemon = owner is not None and _is_custom_daemon(owner, spec)
        if spec.node_name and owner is not None and (owner.kind == "DaemonSet" or is_custom_daemon):
            spec = _unpinned(spec)
        claims, local_volumes, disks = sort_volumes(metadata.name, spec)
        ready, scheduling, message = _conditions(spec, status)
        autoscalers = _cluster_autoscalers(spec)
        decoded = Pod(
            uid=metadata.uid or f"{namespace_of(metadata)}/{metadata.name}",
            name=metadata.name,
            shape=self._shape(metadata, spec, status, disks),
            created_at=seconds(metadata.creation_timestamp) or 0.0,
            node_name=intern(spec.node_name) or None,
            nominated_node=status.nominated_node_name or None,
            phase=intern(status.phase),
            ready=ready,
            scheduling=scheduling,
            scheduler_message=message and self._shared(message),
            deleted_at=seconds(metadata.deletion_timestamp),
            grace_seconds=spec.termination_grace_period_seconds,
            owner=owner,
            is_custom_daemon=is_custom_daemon,
            annotations=self._kept(metadata.annotations),
            claims=claims,
            local_volumes=local_volumes,
            host_paths=_host_paths(spec) if local_volumes else (),
            is_cluster_autoscaler=bool(autoscalers),
            autoscaler_flags=group_flags(autoscalers[0]) if len(autoscalers) == 1 else (),
            has_job_finalizer=_JOB_FINALIZER in metadata.finalizers,
            steered_to=steered_to,
            generated_claims=() if spec.node_name else _generated_claims(status),
        )
        surges = keys.SURGE in metadata.annotations or keys.RELEASED_HASH in metadata.annotations
        return with_surge(decoded, pod) if surges else decoded

    def _shape(
        self,
        metadata: wire.PodMeta,
        spec: wire.PodSpec,
        status: wire.PodStatus,
        disks: tuple[InlineVolume, ...],
    ) -> PodShape:
        namespace, requests = namespace_of(metadata), self._requests_of(spec, status)
        needs = _content(
            (
                namespace,
                requests,
                disks,
                spec.priority,
                spec.preemption_policy,
                spec.scheduler_name,
                spec.node_selector,
                spec.affinity,
                spec.tolerations,
                spec.topology_spread_constraints,
                spec.resource_claims,
                spec.host_network,
                [each.ports for each in spec.containers],
                [each.ports for each in spec.init_containers if is_sidecar(each)],
            )
        )
        unlabelled = self._unlabelled.get(needs) or self._unlabelled.keep(
            needs, unlabelled_shape(namespace, spec, requests, disks)
        )
        key = (unlabelled, _content(metadata.labels))
        return self._shapes.get(key) or self._shapes.keep(
            key, with_labels(unlabelled, spec, metadata.labels)
        )

    def _requests_of(self, spec: wire.PodSpec, status: wire.PodStatus) -> Resources:
        key = _content(
            (
                [(each.name, each.resources) for each in spec.containers],
                [(each.name, each.resources, each.restart_policy) for each in spec.init_containers],
                spec.resources,
                spec.overhead,
                status.container_statuses,
                status.init_container_statuses,
                status.resources,
                status.allocated_resources,
                resize_is_infeasible(status),
            )
        )
        requests = self._requests.get(key)
        if requests is None:
            requests = self._requests.keep(key, pod_requests(spec, status))
        return requests

    def _owner(self, references: tuple[wire.OwnerReference, ...]) -> Owner | None:
        for each in references:
            if each.controller:
                return self._owners.get(each) or self._owners.keep(each, _owner(each))
        return None

    def _shared(self, message: str) -> str:
        return self._messages.get(message) or self._messages.keep(message, message)

    def _kept(self, annotations: Strings) -> Strings:
        kept = kept_annotations(annotations)
        key = _content(kept)
        shared = self._annotations.get(key)
        return self._annotations.keep(key, kept) if shared is None else shared


def sort_volumes(
    pod_name: str, spec: wire.PodSpec
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[InlineVolume, ...]]:
    """Returns the names of a pod's claims and of its local volumes, and its inline disks."""
    claims, local, disks = [], [], []
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims.append(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral:
            claims.append(f"{pod_name}-{volume.name}")
        elif volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory"):
            local.append(intern(volume.name))
        elif disk := in_tree_disk(volume):
            disks.append(disk)
    return tuple(claims), tuple(local), tuple(disks)


def _generated_claims(status: wire.PodStatus) -> tuple[tuple[str, str], ...]:
    return tuple((each.name, each.resource_claim_name) for each in status.resource_claim_statuses)


def _host_paths(spec: wire.PodSpec) -> tuple[str, ...]:
    return tuple(intern(volume.name) for volume in spec.volumes if volume.host_path)


def _owner(reference: wire.OwnerReference) -> Owner:
    group = reference.api_version.rpartition("/")[0]
    kind = reference.kind if group in _BUILT_IN_GROUPS else f"{reference.kind}.{group}"
    return Owner(kind, reference.name, reference.uid)


def _is_custom_daemon(owner: Owner, spec: wire.PodSpec) -> bool:
    """Whether a custom controller runs this pod as the DaemonSet controller would.

    Virtual machines, databases and workflow steps are pinned to nodes too. So the controller must
    also call itself a DaemonSet, or add the tolerations that the DaemonSet controller adds.
    """
    kind, _, group = owner.kind.partition(".")
    if not group or not _is_pinned(spec):
        return False
    return "DaemonSet" in kind or set(spec.tolerations).issuperset(DAEMON_TOLERATIONS)


def _is_pinned(spec: wire.PodSpec) -> bool:
    """Whether every term of its required node affinity names the same one node."""
    required = spec.affinity.node_affinity.required
    if required is None:
        return False
    match list({term.match_fields for term in required.node_selector_terms or ()}):
        case [[Expression("metadata.name", "In", [name])]]:
            return spec.node_name in ("", name)
    return False


def scheduler_message(spec: wire.PodSpec, condition: wire.PodCondition) -> str:
    """Returns the start of the condition's message, if it says why the pod is not scheduled."""
    if spec.node_name or condition.type != "PodScheduled" or condition.status != "False":
        return ""
    message = condition.message
    return message if len(message) <= _MESSAGE_LIMIT else message[: _MESSAGE_LIMIT - 3] + "..."


def _conditions(spec: wire.PodSpec, status: wire.PodStatus) -> tuple[bool, str, str]:
    ready, scheduling, message = False, "", ""
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled" and condition.status == "False":
            scheduling = intern(condition.reason)
            message = scheduler_message(spec, condition)
    return ready, scheduling, message


def _cluster_autoscalers(spec: wire.PodSpec) -> list[wire.Container]:
    lasting = (*spec.containers, *filter(is_sidecar, spec.init_containers))
    return list(filter(runs_cluster_autoscaler, lasting))


def _unpinned(spec: wire.PodSpec) -> wire.PodSpec:
    """Removes the node affinity by which the DaemonSet controller pins a pod to its node."""
    required = spec.affinity.node_affinity.required
    if required is None:
        return spec
    expressions = [term.match_expressions for term in required.node_selector_terms or ()]
    terms = NodeSelector(tuple(map(NodeSelectorTerm, expressions))) if all(expressions) else None
    return replace(spec, affinity=replace(spec.affinity, node_affinity=wire.NodeAffinity(terms)))

"""Works out which pod each buffer keeps capacity for, and how many of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from nodetide.model.buffers import SCALABLES, Buffer, BufferSource, Reference, ResourceQuota
from nodetide.model.pods import Pod, PodShape, SeparationPreferences
from nodetide.model.resources import CPU, MEMORY, Resources
from nodetide.model.selectors import Selector
from nodetide.model.world import ClusterView
from nodetide.settings import Settings

MOST_PODS = 10_000
READY = "ReadyForProvisioning"


class BadBuffer(Exception):
    """A buffer that cannot be used. The message is written to its status."""


@dataclass(frozen=True)
class Size:
    """How many placeholders a buffer has."""

    pod: Pod
    """The placeholder pod, whose key is the buffer's."""
    count: int
    asked: int
    """The count before quotas and MOST_PODS."""
    source: BufferSource
    quotas: Sequence[str] = ()
    """The ResourceQuotas that lower the count."""


class Sizing:
    """Sizes buffers. Those that are sized earlier get what a ResourceQuota has left first."""

    def __init__(self, view: ClusterView, settings: Settings) -> None:
        self._view, self._admits = view, settings.capacity_buffer_pod_dry_run_enabled
        self._quotas = [replace(each, left=dict(each.left)) for each in view.quotas]

    def from_spec(self, buffer: Buffer) -> Size:
        if buffer.fault:
            raise BadBuffer(buffer.fault)
        named = buffer.template or buffer.scalable
        if named is None or (buffer.template and buffer.scalable):
            raise BadBuffer("it must have either a podTemplateRef or a scalableRef")
        if buffer.scalable and named.kind not in SCALABLES:
            known = ", ".join(SCALABLES)
            why = f"its scalableRef is of the kind {named.kind}, and none of {known}"
            raise BadBuffer(f"{why}: use a podTemplateRef")
        source, pod = self._resolve(named, buffer)
        asked, requests = _count(buffer, source, pod.shape.requests), pod.shape.requests
        allowed = min(asked, MOST_PODS)
        available = [
            (quota, _how_many(requests, quota.left)) for quota in self._quotas_of(pod, source)
        ]
        lower = {
            quota.name: most for quota, most in available if most is not None and most < allowed
        }
        count = min(lower.values(), default=allowed)
        for quota, _ in available:
            for name in quota.left.keys() & requests.keys():
                quota.left[name] -= count * requests[name]
        return Size(pod, count, asked, source, sorted(lower))

    def from_status(self, buffer: Buffer) -> Size:
        """Returns the size that another controller has written in the buffer's status."""
        ready, named = buffer.status.condition(READY), buffer.template_in_status
        if not (ready and ready.status == "True" and named):
            raise BadBuffer(
                "--capacity-buffer-controller-enabled is off, and no other controller has made it "
                f"{READY} with a PodTemplate"
            )
        source, pod = self._resolve(named, buffer)
        asked = max(buffer.status.replicas or 0, 0)
        return Size(pod, min(asked, MOST_PODS), asked, source)

    def _resolve(self, named: Reference, buffer: Buffer) -> tuple[BufferSource, Pod]:
        """Returns the referenced object and its pod.

        A workload's newest pod shows what webhooks add to its template.
        """
        if (source := self._view.buffer_sources.get(named)) is None:
            raise BadBuffer(f"{named} does not exist, or cannot be read")
        template = source.pod if self._admits else source.unadmitted
        newest = self._newest_pods.get(named) if named.kind in SCALABLES else None
        shape = replace((newest or template).shape, apart=SeparationPreferences())
        claims, existing = template.claims, self._view.storage.claims
        if named.kind == "StatefulSet.apps":  # Its volumeClaimTemplates may override the others.
            claims = tuple(each for each in claims if f"{named.namespace}/{each}" in existing)
        return source, Pod(f"buffer {buffer.key}", buffer.name, shape, claims=claims)

    @cached_property
    def _newest_pods(self) -> dict[Reference, Pod]:
        """Each workload's newest pod. Scheduled ones win, as a stuck roll-out's may fit no node."""
        kinds = {each.partition(".")[0]: each for each in SCALABLES}
        namespaces = {each.namespace for each in self._view.buffers}
        pods = (pod for pod in self._view.pods if pod.shape.namespace in namespaces)
        newest = {}
        for pod in sorted(pods, key=lambda pod: (bool(pod.node_name), pod.created_at, pod.name)):
            owner, namespace = pod.owner, pod.shape.namespace
            if owner and owner.kind in kinds and not (pod.finished or pod.deleted_at):
                newest[Reference(kinds[owner.kind], namespace, owner.name)] = pod
                if owner.kind == "ReplicaSet" and pod.template_hash:
                    name = owner.name.removesuffix(f"-{pod.template_hash}")
                    newest[Reference(kinds["Deployment"], namespace, name)] = pod
        return newest

    def _quotas_of(self, pod: Pod, source: BufferSource) -> Iterator[ResourceQuota]:
        scopes = _scopes(pod.shape, source.priority_class)
        for quota in self._quotas:
            if quota.namespace == pod.shape.namespace and Selector(quota.scopes).matches(scopes):
                yield quota


def _count(buffer: Buffer, source: BufferSource, requests: Resources) -> int:
    counts = [] if buffer.replicas is None else [buffer.replicas]
    if min(buffer.replicas or 0, buffer.percentage or 0) < 0:
        raise BadBuffer("its replicas and its percentage must not be negative")
    if buffer.percentage is not None and source.replicas is not None:
        counts.append(-(-buffer.percentage * source.replicas // 100))
    if buffer.limits is None:
        if not counts:
            raise BadBuffer("it must have replicas, limits, or a percentage of a scalableRef")
        return max(counts)
    if (most := _how_many(requests, buffer.limits)) is None:
        names = ", ".join(sorted(buffer.limits))
        raise BadBuffer(f"its pod requests none of the resources in its limits ({names})")
    return min(most, max(counts, default=most))


def _how_many(requests: Resources, available: Resources) -> int | None:
    """Returns how many such pods the amounts allow, or None if they limit none of the requests."""
    bounded = (name for name in requests.keys() & available.keys() if requests[name] > 0)
    return min((max(available[name], 0) // requests[name] for name in bounded), default=None)


def _scopes(shape: PodShape, priority_class: str) -> dict[str, str]:
    """Returns the quota scopes that the pod is in, as labels."""
    is_best_effort = not (CPU in shape.requests or MEMORY in shape.requests)
    scopes = {"NotTerminating": "", "BestEffort" if is_best_effort else "NotBestEffort": ""}
    if priority_class:
        scopes["PriorityClass"] = priority_class
    terms = (*shape.affinity, *shape.anti_affinity)
    if any(each.namespace_selector or each.namespaces != (shape.namespace,) for each in terms):
        scopes["CrossNamespacePodAffinity"] = ""
    return scopes

"""CapacityBuffers, the objects that they name, and ResourceQuotas."""

from collections.abc import Mapping, Sequence

from nodetide.cluster.decode.common import amounts, namespace_of, seconds
from nodetide.cluster.decode.daemons import DefaultRequests, admitted_shape
from nodetide.cluster.decode.provisioning import conditions, shared_claims, template_pod
from nodetide.cluster.wire import buffers as wire
from nodetide.cluster.wire.common import Object
from nodetide.cluster.wire.provisioning import PodTemplate
from nodetide.cluster.wire.workloads import RuntimeClass
from nodetide.model.buffers import (
    ACTIVE_CAPACITY,
    POD_TEMPLATE,
    Buffer,
    BufferSource,
    BufferStatus,
    Reference,
    ResourceQuota,
)
from nodetide.model.pods import Pod
from nodetide.model.resources import CPU, DISK, MEMORY, Resources
from nodetide.model.selectors import Requirement


def buffer(source: wire.Buffer) -> Buffer:
    metadata, spec, status = source.metadata, source.spec, source.status
    namespace, template, scalable = namespace_of(metadata), None, None
    if spec.pod_template_ref:
        template = Reference(POD_TEMPLATE, namespace, spec.pod_template_ref.name)
    if named := spec.scalable_ref:
        kind = named.kind if named.api_group in ("", "core") else f"{named.kind}.{named.api_group}"
        scalable = Reference(kind, namespace, named.name)
    try:
        limits, fault = amounts(spec.limits, "spec.limits") if spec.limits else None, ""
    except ValueError as error:
        limits, fault = None, str(error)
    return Buffer(
        namespace=namespace,
        name=metadata.name,
        template=template,
        scalable=scalable,
        replicas=spec.replicas,
        percentage=spec.percentage,
        limits=limits,
        strategy=spec.provisioning_strategy or ACTIVE_CAPACITY,
        fault=fault,
        status=BufferStatus(
            status.replicas,
            status.pod_template_ref.name if status.pod_template_ref else None,
            status.pod_template_generation,
            status.provisioning_strategy,
            conditions(status.conditions or (), metadata.creation_timestamp),
        ),
        created_at=seconds(metadata.creation_timestamp) or 0.0,
        deleted_at=seconds(metadata.deletion_timestamp),
        resource_version=metadata.resource_version,
        generation=metadata.generation,
        is_namespaced=bool(metadata.namespace),
    )


def buffer_source(
    named: Object | None,
    limit_ranges: Sequence[DefaultRequests],
    runtime_classes: Mapping[str, RuntimeClass],
) -> BufferSource | None:
    """Returns the pod that a buffer copies, without per-replica volumes. Raises ValueError."""
    if isinstance(named, PodTemplate):
        return BufferSource(
            template_pod(named, limit_ranges, runtime_classes),
            template_pod(named, (), {}),
            named.template.spec.priority_class_name,
            generation=named.metadata.generation,
        )
    if not isinstance(named, wire.Scalable) or (template := named.spec.template) is None:
        return None
    namespace, name = namespace_of(named.metadata), named.metadata.name
    shape = admitted_shape(namespace, template, limit_ranges, runtime_classes)
    claims = shared_claims(template)
    return BufferSource(
        Pod("", name, shape, claims=claims),
        Pod("", name, admitted_shape(namespace, template, (), {}), claims=claims),
        template.spec.priority_class_name,
        replicas=named.spec.parallelism if isinstance(named, wire.Job) else named.spec.replicas,
    )


def quota(source: wire.Quota) -> ResourceQuota:
    left: Resources = {}
    for key, hard in source.status.hard.items():
        name = key.removeprefix("requests.")
        if name != key or name in (CPU, MEMORY, DISK) or name.startswith("hugepages-"):
            used = amounts({name: source.status.used.get(key, 0)}, "status.used")[name]
            rest = amounts({name: hard}, "status.hard")[name] - used
            left[name] = min(rest, left.get(name, rest))
    scopes = [Requirement(each, "Exists", ()) for each in source.spec.scopes] + [
        Requirement(each.scope_name, each.operator, each.values)
        for each in source.spec.scope_selector.match_expressions
    ]
    return ResourceQuota(namespace_of(source.metadata), source.metadata.name, left, tuple(scopes))

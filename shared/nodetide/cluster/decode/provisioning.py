"""ProvisioningRequests, and the pod that a PodTemplate stands for."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from nodetide.cluster.decode.common import namespace_of, seconds
from nodetide.cluster.decode.daemons import DefaultRequests, admitted_shape
from nodetide.cluster.wire import provisioning as wire
from nodetide.cluster.wire.workloads import RuntimeClass, Template
from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.requests import Condition, PodSet, ProvisioningRequest


def request(source: wire.Request) -> ProvisioningRequest:
    metadata, spec = source.metadata, source.spec
    parameters, created_at = known_parameters(spec), metadata.creation_timestamp
    return ProvisioningRequest(
        namespace=namespace_of(metadata),
        name=metadata.name,
        uid=metadata.uid or f"{namespace_of(metadata)}/{metadata.name}",
        class_name=spec.provisioning_class_name,
        pod_sets=tuple(PodSet(each.pod_template_ref.name, each.count) for each in spec.pod_sets),
        created_at=seconds(created_at) or 0.0,
        deleted_at=seconds(metadata.deletion_timestamp),
        resource_version=metadata.resource_version,
        generation=metadata.generation,
        no_retry=parameters.pop("noRetry", "") == "true",
        processor_instance=parameters.pop("processorInstance", ""),
        parameters=parameters,
        details=source.status.provisioning_class_details or {},
        conditions={
            each.type: each for each in conditions(source.status.conditions or (), created_at)
        },
    )


def conditions(
    sources: Iterable[wire.RequestCondition], created_at: datetime | None
) -> tuple[Condition, ...]:
    return tuple(
        Condition(
            each.type,
            each.status,
            each.reason,
            each.message,
            seconds(each.last_transition_time or created_at) or 0.0,
            each.observed_generation,
        )
        for each in sources
    )


def known_parameters(spec: wire.RequestSpec) -> dict[str, str]:
    return {
        name: value
        for name, value in (spec.parameters or {}).items()
        if name in ("noRetry", "processorInstance") or name.startswith(keys.OWN_PREFIX)
    }


def checked_template(source: wire.PodTemplate) -> wire.PodTemplate:
    """Validates a PodTemplate. It is decoded later, with the LimitRanges and RuntimeClasses."""
    template_pod(source, (), {})
    return source


def template_pod(
    source: wire.PodTemplate,
    limit_ranges: Iterable[DefaultRequests],
    runtime_classes: Mapping[str, RuntimeClass],
) -> Pod:
    """Returns the template's pod, without ephemeral volumes, which only a real pod gets."""
    metadata, template = source.metadata, source.template
    # A Job's pods have both labels, but Kueue takes the older one off their template.
    if job := template.metadata.labels.get("batch.kubernetes.io/job-name"):
        labels = {"job-name": job} | template.metadata.labels
        template = replace(template, metadata=replace(template.metadata, labels=labels))
    shape = admitted_shape(namespace_of(metadata), template, limit_ranges, runtime_classes)
    return Pod(metadata.uid, metadata.name, shape, claims=shared_claims(template))


def shared_claims(template: Template) -> tuple[str, ...]:
    sources = (volume.persistent_volume_claim for volume in template.spec.volumes)
    return tuple(each.claim_name for each in sources if each)

"""The merge patches for the status of a ProvisioningRequest and of a CapacityBuffer.

A merge patch replaces the whole list of conditions, so each is conditional on the resourceVersion.
"""

from collections.abc import Iterable

from nodetide.cluster.wire.common import Json
from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.controls import format_time
from nodetide.model.requests import Condition, ProvisioningRequest


def request_patch(request: ProvisioningRequest) -> Json:
    conditions = _conditions(request.conditions.values())
    version = {"resourceVersion": request.resource_version}
    details = {"provisioningClassDetails": request.details} if request.details else {}
    return {"metadata": version, "status": {"conditions": conditions, **details}}


def buffer_patch(buffer: Buffer, status: BufferStatus) -> Json:
    """A None removes its field."""
    return {
        "metadata": {"resourceVersion": buffer.resource_version},
        "status": {
            "replicas": status.replicas,
            "podTemplateRef": {"name": status.template} if status.template else None,
            "podTemplateGeneration": status.template_generation,
            "provisioningStrategy": status.strategy,
            "conditions": _conditions(status.conditions),
        },
    }


def _conditions(conditions: Iterable[Condition]) -> list[Json]:
    return [
        {
            "type": each.type,
            "status": each.status,
            "reason": each.reason,
            "message": each.message,
            "lastTransitionTime": format_time(each.at),
            "observedGeneration": each.observed_generation,
        }
        for each in conditions
    ]

"""A CapacityBuffer's status, as it is written."""

from nodetide.cluster.cache.custom_resources import conditions_json
from nodetide.cluster.wire.common import Json
from nodetide.model.buffers import Buffer, BufferStatus


def buffer_patch(buffer: Buffer, status: BufferStatus) -> Json:
    """It holds only at the version that was read. A null removes its field."""
    return {
        "metadata": {"resourceVersion": buffer.resource_version},
        "status": {
            "replicas": status.replicas,
            "podTemplateRef": {"name": status.template} if status.template else None,
            "podTemplateGeneration": status.template_generation,
            "provisioningStrategy": status.strategy,
            "conditions": conditions_json(status.conditions),
        },
    }

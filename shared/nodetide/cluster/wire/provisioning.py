"""ProvisioningRequests, which are alike in v1 and v1beta1, and the PodTemplates that they name."""

from typing import Annotated

from msgspec import Meta

from nodetide.cluster.wire.common import Condition, Identity, Object, Time, Wire
from nodetide.cluster.wire.workloads import Template


class TemplateMeta(Identity, frozen=True):
    generation: int = 0


class PodTemplate(Object, frozen=True):
    metadata: TemplateMeta
    template: Template


class RequestMeta(Identity, frozen=True):
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


class Reference(Wire, frozen=True):
    name: str = ""


class PodSet(Wire, frozen=True):
    pod_template_ref: Reference
    count: Annotated[int, Meta(ge=1)]


class RequestSpec(Wire, frozen=True):
    provisioning_class_name: str
    pod_sets: Annotated[tuple[PodSet, ...], Meta(min_length=1)]
    parameters: dict[str, str] | None = None


class RequestCondition(Condition, frozen=True):
    message: str = ""
    last_transition_time: Time | None = None
    observed_generation: int = 0


class RequestStatus(Wire, frozen=True):
    conditions: tuple[RequestCondition, ...] | None = None
    provisioning_class_details: dict[str, str] | None = None


class Request(Object, frozen=True):
    metadata: RequestMeta
    spec: RequestSpec
    status: RequestStatus = RequestStatus()

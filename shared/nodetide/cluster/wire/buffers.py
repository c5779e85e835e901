"""CapacityBuffers, alike in v1beta1 and v1alpha1, with the workloads and quotas that size them."""

from msgspec import field

from nodetide.cluster.wire import workloads
from nodetide.cluster.wire.common import Object, Quantities, Wire
from nodetide.cluster.wire.provisioning import Reference, RequestCondition, RequestMeta


class ScalableReference(Reference, frozen=True):
    api_group: str = ""
    kind: str = ""


class BufferSpec(Wire, frozen=True):
    provisioning_strategy: str | None = None
    pod_template_ref: Reference | None = None
    scalable_ref: ScalableReference | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: Quantities | None = None


class BufferStatus(Wire, frozen=True):
    pod_template_ref: Reference | None = None
    replicas: int | None = None
    pod_template_generation: int | None = None
    provisioning_strategy: str | None = None
    conditions: tuple[RequestCondition, ...] | None = None


class Buffer(Object, frozen=True):
    metadata: RequestMeta
    spec: BufferSpec = BufferSpec()
    status: BufferStatus = BufferStatus()


class Scope(Wire, frozen=True):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Wire, frozen=True):
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Wire, frozen=True):
    hard: Quantities = field(default_factory=dict)
    used: Quantities = field(default_factory=dict)


class Quota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


# Workloads with their templates, which a cluster without buffers spends no time or memory on.


class ReplicatedSpec(workloads.ReplicatedSpec, frozen=True):
    template: workloads.Template | None = None


class Replicated(workloads.Replicated, frozen=True):
    spec: ReplicatedSpec = ReplicatedSpec()


class DeploymentSpec(workloads.DeploymentSpec, frozen=True):
    replicas: int = 1
    template: workloads.Template | None = None


class Deployment(workloads.Deployment, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


class JobSpec(workloads.JobSpec, frozen=True):
    template: workloads.Template | None = None


class Job(workloads.Job, frozen=True):
    spec: JobSpec = JobSpec()


Scalable = Replicated | Deployment | Job

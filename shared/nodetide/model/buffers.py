"""CapacityBuffers: spare capacity, kept for pods that do not exist yet."""

from msgspec import Struct, field

from nodetide.model.pods import Pod
from nodetide.model.requests import Condition
from nodetide.model.resources import Resources
from nodetide.model.selectors import Requirement

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
POD_TEMPLATE = "PodTemplate"
SCALABLES = {
    "Deployment.apps": "deployments",
    "ReplicaSet.apps": "replicasets",
    "StatefulSet.apps": "statefulsets",
    "Job.batch": "jobs",
    "ReplicationController": "replicationcontrollers",
}
"""The kinds that a scalableRef may name, with their plurals."""


class Reference(Struct, frozen=True):
    """Names the PodTemplate or the workload that a buffer is sized from."""

    kind: str
    """With its API group, unless that is the core one."""
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.partition('.')[0]} {self.namespace}/{self.name}"


class BufferSource(Struct, frozen=True):
    """The PodTemplate or the workload that a buffer names."""

    pod: Pod
    """As admitted: with LimitRange defaults, and its RuntimeClass's overhead and scheduling."""
    unadmitted: Pod
    priority_class: str = ""
    generation: int | None = None
    """A PodTemplate's generation."""
    replicas: int | None = None
    """A workload's desired replicas."""


class BufferStatus(Struct, frozen=True):
    replicas: int | None = None
    template: str | None = None
    template_generation: int | None = None
    strategy: str | None = None
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)


class Buffer(Struct, frozen=True):
    """A CapacityBuffer."""

    namespace: str
    name: str
    template: Reference | None = None
    scalable: Reference | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: Resources | None = None
    strategy: str = ACTIVE_CAPACITY
    fault: str = ""
    """Why its spec is invalid."""
    status: BufferStatus = BufferStatus()
    created_at: float = 0.0
    deleted_at: float | None = None
    resource_version: str = ""
    generation: int = 0
    is_namespaced: bool = True
    """False under Cluster Autoscaler 1.34's CRD, whose buffers name objects in `default`."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def template_in_status(self) -> Reference | None:
        name = self.status.template
        return Reference(POD_TEMPLATE, self.namespace, name) if name else None


class ResourceQuota(Struct, frozen=True):
    """What is left of a namespace's quota."""

    namespace: str
    name: str
    left: Resources = field(default_factory=dict)
    """What further pods may request."""
    scopes: tuple[Requirement, ...] = ()

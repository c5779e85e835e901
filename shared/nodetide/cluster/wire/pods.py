"""Pods. Environment variables have no field here, so they are never even decoded."""

from msgspec import field

from nodetide.cluster.wire.common import (
    Condition,
    FullMeta,
    LabelSelector,
    NodeSelector,
    Object,
    Quantities,
    Requirements,
    Strings,
    Time,
    Wire,
)
from nodetide.cluster.wire.storage import DiskSources

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Wire, frozen=True):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    resources: Requirements = Requirements()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[Wire, ...] = field(default=(), name=_PREFERRED)


class PodTerm(Wire, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedTerm(Wire, frozen=True):
    weight: int
    pod_affinity_term: PodTerm


class PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire, frozen=True):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimSource(Wire, frozen=True):
    claim_name: str


class EmptyDir(Wire, frozen=True):
    medium: str = ""


class Volume(DiskSources, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Wire | None = None
    host_path: Wire | None = None
    empty_dir: EmptyDir | None = None


class ResourceClaim(Wire, frozen=True):
    """An entry of the spec or of the status. Earlier snapshots have them empty."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: Quantities = field(default_factory=dict)
    node_name: str = ""
    node_selector: Strings = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[ResourceClaim, ...] = ()
    host_network: bool = False
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    runtime_class_name: str = ""
    scheduler_name: str = "default-scheduler"
    termination_grace_period_seconds: int = 30


class ContainerStatus(Wire, frozen=True):
    name: str
    resources: Requirements | None = None
    allocated_resources: Quantities = field(default_factory=dict)


class PodCondition(Condition, frozen=True):
    message: str = ""
    last_transition_time: Time | None = None


class PodStatus(Wire, frozen=True):
    phase: str = "Pending"
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Requirements | None = None
    allocated_resources: Quantities | None = None
    resource_claim_statuses: tuple[ResourceClaim, ...] = ()


class OwnerReference(Wire, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class PodMeta(FullMeta, frozen=True):
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Pod(Object, frozen=True):
    metadata: PodMeta
    spec: PodSpec
    status: PodStatus = PodStatus()

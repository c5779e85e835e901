"""Pods and their controllers. A pod is split into the spec that replicas share, and the rest."""

from msgspec import Struct, field

from nodetide.model import keys
from nodetide.model.devices import PodClaim
from nodetide.model.resources import Resources
from nodetide.model.selectors import Labels, NodeTerm, Selector, Toleration

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"


class PodTerm(Struct, frozen=True, cache_hash=True, gc=False):
    """An affinity or anti-affinity term.

    `namespaces` already holds the pod's own where the term names none and has no namespace
    selector. The API server has merged matchLabelKeys and mismatchLabelKeys into `selector`.
    """

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(Struct, frozen=True, cache_hash=True, gc=False):
    """A topology spread constraint, with matchLabelKeys merged into `selector`."""

    topology_key: str
    max_skew: int
    selector: Selector | None
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class SeparationPreferences(Struct, frozen=True, cache_hash=True, gc=False):
    """A pod's preferences to run apart from others. The scheduler only scores these."""

    anti_affinity: tuple[tuple[int, PodTerm], ...] = ()
    """The preferred anti-affinity terms, each with its weight."""
    spread: tuple[Spread, ...] = ()
    """The spread constraints with ScheduleAnyway."""
    has_other_preferences: bool = False
    """Preferred node or pod affinity, which may outweigh these."""

    @property
    def rules(self) -> tuple[PodTerm | Spread, ...]:
        return (*(term for _, term in self.anti_affinity), *self.spread)


class InlineVolume(Struct, frozen=True):
    """A disk written in the pod's spec, such as awsElasticBlockStore, not reached by a claim."""

    kind: str
    handle: str
    read_only: bool = False
    driver: str | None = None
    """The CSI driver whose attach limit it counts toward."""


class PodShape(Struct, frozen=True, eq=False, gc=False):
    """What the scheduler sees of a pod, but for its volume claims.

    Replicas share one object, which is compared and hashed by identity. Sharing only saves work:
    no result may depend on it.
    """

    namespace: str = "default"
    labels: Labels = field(default_factory=dict)
    requests: Resources = field(default_factory=dict)
    """The pod's effective total, without zeros and without its pod slot."""
    priority: int = 0
    scheduler_name: str = "default-scheduler"
    node_selector: Labels = field(default_factory=dict)
    node_terms: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    inline_volumes: tuple[InlineVolume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    apart: SeparationPreferences = SeparationPreferences()
    preempts: bool = True
    """False for preemptionPolicy: Never."""

    @property
    def has_resource_claims(self) -> bool:
        return bool(self.resource_claims)


class Owner(Struct, frozen=True, gc=False):
    """A pod's controller. `kind` is bare for built-in kinds, and `Kind.group` for any other."""

    kind: str
    name: str
    uid: str = ""


class Released(Struct, frozen=True, gc=False):
    """The annotation nodetide/released. It is stored, so only add optional fields."""

    until: float = 0.0
    """When the wait for the pod's successor times out."""
    replicas: int = 1
    """How many replicas were available, this one among them."""


class Pod(Struct, frozen=True, gc=False):
    uid: str
    name: str
    shape: PodShape
    created_at: float = 0.0
    node_name: str | None = None
    nominated_node: str | None = None
    phase: str = "Pending"
    ready: bool = False
    scheduling: str = ""
    """The reason of a false PodScheduled condition, such as Unschedulable or SchedulingGated."""
    scheduler_message: str = ""
    """That condition's message, cut to 1,024 characters. Empty once the pod is bound."""
    deleted_at: float | None = None
    grace_seconds: int = 30
    owner: Owner | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    claims: tuple[str, ...] = ()
    """Names of its PersistentVolumeClaims, those of generic ephemeral volumes included."""
    local_volumes: tuple[str, ...] = ()
    """Names of its hostPath and disk-backed emptyDir volumes."""
    host_paths: tuple[str, ...] = ()
    """Those of `local_volumes` that are hostPath volumes, whose data outlives the pod."""
    fails_its_job: bool = False
    """Set by the planner: its Job would not survive the eviction of its node's pods."""
    is_cluster_autoscaler: bool = False
    autoscaler_flags: tuple[tuple[str, str], ...] = ()
    """Those of Cluster Autoscaler's flags that choose its groups, in order. Empty if unknown."""
    has_job_finalizer: bool = False
    """The Job controller removes it once the Job's status accounts for the pod's end."""
    is_custom_daemon: bool = False
    """A custom controller runs it on its node as the DaemonSet controller would."""
    wants_surge: bool = False
    """It has nodetide/surge: "true"."""
    ready_since: float = 0.0
    """Known only if it `wants_surge`."""
    released: Released | None = None
    """nodetide has taken it out of its ReplicaSet, which `owner` still names."""
    steered_to: tuple[str, ...] = ()
    """The values of the tolerations that nodetide has added, which `shape` leaves out."""
    generated_claims: tuple[tuple[str, str], ...] = ()
    """Until it is bound: by entry of `resource_claims`, the claim made from its template."""

    @property
    def template_hash(self) -> str:
        if self.released:
            return self.annotations[keys.RELEASED_HASH]
        return self.shape.labels.get(keys.TEMPLATE_HASH, "")

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def unschedulable(self) -> bool:
        return self.node_name is None and self.scheduling == "Unschedulable"

    @property
    def is_mirror(self) -> bool:
        return keys.MIRROR in self.annotations

    @property
    def is_stateful(self) -> bool:
        """Whether it is a StatefulSet's, which replaces it only once it has stopped."""
        return self.owner is not None and self.owner.kind == "StatefulSet"

    @property
    def is_replaced(self) -> bool:
        """Whether its controller already replaces it, because it is released or terminating."""
        return bool(self.released) or (self.deleted_at is not None and not self.is_stateful)

    @property
    def is_daemon(self) -> bool:
        if self.is_custom_daemon or (self.owner is not None and self.owner.kind == "DaemonSet"):
            return True
        return self.annotations.get(keys.ACTS_AS_DAEMON) == "true"


class PodChange(Struct, frozen=True):
    """One patch of a pod. A value of None removes its key."""

    namespace: str
    name: str
    uid: str
    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    owner: str
    """The uid in one of its owner references."""
    is_controlled: bool
    """Whether that owner is to be its controller."""


class PodToleration(Struct, frozen=True):
    """Lets one pod onto the node whose --steer-placement taint has this value."""

    namespace: str
    name: str
    uid: str
    value: str


class Deployment(Struct, frozen=True):
    revision: str = ""
    has_old_replicas: bool = False
    recreates: bool = False
    may_surge: bool = True
    """False for maxSurge: 0."""
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 600


class DaemonSet(Struct, frozen=True):
    name: str
    uid: str
    generation: str
    """What its current pods carry in their pod-template-generation label."""
    shape: PodShape
    """Its pod as admitted: limits standing in for requests, LimitRange defaults, the RuntimeClass's
    overhead and scheduling, and the tolerations that the controller adds."""


class Job(Struct, frozen=True):
    """How many more of a Job's pods may fail before the Job, or one of its indexes, does."""

    retries: int | None = None
    """None if evictions do not count, or only toward `retries_per_index`."""
    retries_per_index: int | None = None
    runs_in_turns: bool = False
    """It has more completions than parallelism, so its pods cannot depend on running together."""

    def retries_for(self, pod: Pod) -> int | None:
        """How many of its pods the Job can lose to eviction, this one among them. None for any.

        It is 0 if this pod's index has no retry left. Other pods do not draw on that index.
        """
        if self.retries_per_index is not None:
            failures = pod.annotations.get(_INDEX_FAILURES, "0")
            if not failures.isdecimal() or float(failures) >= self.retries_per_index:
                return 0
        return self.retries


class PodDisruptionBudget(Struct, frozen=True):
    namespace: str
    name: str
    selector: Selector | None
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    always_evicts_unhealthy: bool = False
    is_current: bool = True
    """False until its status reflects its spec; the API server refuses evictions meanwhile."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

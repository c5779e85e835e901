"""The reasons that a plan gives for each pod, node, ProvisioningRequest and CapacityBuffer."""

from enum import Enum, StrEnum
from typing import Self

from msgspec import Struct


class Subject(Enum):
    """What a reason code describes. The values are headings in the manual."""

    POD = "Pending pods"
    OTHER_POD = "Other pods, in `explain`"
    NODE = "Nodes"
    REQUEST = "ProvisioningRequests and CapacityBuffers"
    SEVERAL = "Several kinds of object"


class ReasonCode(StrEnum):
    """The codes are public, so only add to them. `make docs` writes them into the manual."""

    subject: Subject
    meaning: str

    def __new__(cls, code: str, subject: Subject, meaning: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.subject, member.meaning = code, subject, meaning
        return member

    SCALE_UP = ("scale-up", Subject.POD, "This loop adds a node for it.")
    NODE_ON_ITS_WAY = (
        "node-on-its-way",
        Subject.POD,
        "It fits on a node that is starting or requested.",
    )
    NEXT_ROUND = (
        "next-round",
        Subject.POD,
        "If the new nodes cannot hold it, another wave of scale-up follows.",
    )
    TRIAL = ("trial", Subject.POD, "One trial node will show whether it fits.")
    FITS = ("fits", Subject.POD, "It fits on a ready node.")
    SCHEDULER_REFUSES = (
        "scheduler-refuses",
        Subject.POD,
        "It seems to fit, but the scheduler keeps refusing it.",
    )
    NOMINATED = (
        "nominated",
        Subject.POD,
        "The scheduler has nominated a node for it, usually by preemption.",
    )
    TOO_NEW = (
        "too-new",
        Subject.POD,
        "Its scale-up delay has not passed, or its Job is still creating its gang.",
    )
    CONSUMES_REQUEST = (
        "consumes-request",
        Subject.POD,
        "Its ProvisioningRequest is responsible for adding its node.",
    )
    PASSIVE = ("passive", Subject.POD, "Only passive pods are left, so no node is added.")
    CANNOT_GROW = (
        "cannot-grow",
        Subject.POD,
        "Every suitable group is at a limit, backed off or held, or no topology domain holds its "
        "gang.",
    )
    NO_GROUP_FITS = ("no-group-fits", Subject.POD, "No group's new node can run it.")
    EXPENDABLE = (
        "expendable",
        Subject.POD,
        "Its priority is below --expendable-pods-priority-cutoff.",
    )
    DAEMON_POD = ("daemon-pod", Subject.POD, "It belongs to one particular node.")
    OTHER_SCHEDULER = (
        "other-scheduler",
        Subject.POD,
        "Its scheduler is Fargate's, or is not in --allowed-scheduler-names.",
    )

    SCHEDULED = ("scheduled", Subject.OTHER_POD, "It has a node.")
    FINISHED = ("finished", Subject.OTHER_POD, "It has succeeded or failed.")
    GATED = ("gated", Subject.OTHER_POD, "It has scheduling gates.")
    NOT_REFUSED = ("not-refused", Subject.OTHER_POD, "No scheduler has marked it unschedulable.")

    UNMANAGED = ("unmanaged", Subject.NODE, "It is in no managed group.")
    STARTING = (
        "starting",
        Subject.NODE,
        "It is new and not yet ready, or is held for steered pods.",
    )
    NOT_READY = ("not-ready", Subject.NODE, "It is no longer starting, but is not ready for pods.")
    BOOKED = (
        "booked",
        Subject.NODE,
        "A ProvisioningRequest has booked its capacity, or the capacity that its pods would take.",
    )
    BUFFER = ("buffer", Subject.NODE, "A CapacityBuffer needs its capacity.")
    IN_USE = ("in-use", Subject.NODE, "Its utilization is over the threshold.")
    SCALE_DOWN_DISABLED = (
        "scale-down-disabled",
        Subject.NODE,
        "A flag, an annotation, a label or scale-in protection blocks its removal.",
    )
    SUSPENDED = (
        "suspended",
        Subject.NODE,
        "It is suspended, or its instance is stopped, on standby or getting a new root volume.",
    )
    ZONAL_SHIFT = (
        "zonal-shift",
        Subject.NODE,
        "A zonal shift has moved traffic away from its zone.",
    )
    GROUP_HELD = ("group-held", Subject.NODE, "Its group is unreadable, or must not shrink now.")
    GROUP_MINIMUM = ("group-minimum", Subject.NODE, "Its group would fall below its minimum.")
    CALENDAR = (
        "calendar",
        Subject.NODE,
        "A --schedule window raises its group's minimum, or forbids scale-down.",
    )
    CLUSTER_MINIMUM = (
        "cluster-minimum",
        Subject.NODE,
        "The cluster would fall below its minimum cores, memory or GPUs.",
    )
    ZONE_BALANCE = (
        "zone-balance",
        Subject.NODE,
        "The cloud would rebalance zones by terminating another node.",
    )
    NOT_SAFE_TO_EVICT = (
        "not-safe-to-evict",
        Subject.NODE,
        'A pod has `safe-to-evict: "false"`, or another protection.',
    )
    NO_CONTROLLER = (
        "no-controller",
        Subject.NODE,
        "A pod has no controller, or that controller is gone.",
    )
    CUSTOM_CONTROLLER = (
        "custom-controller",
        Subject.NODE,
        "A pod's controller is not a ReplicaSet, ReplicationController, StatefulSet or Job.",
    )
    TOO_FEW_REPLICAS = (
        "too-few-replicas",
        Subject.NODE,
        "A pod's controller is below --min-replica-count.",
    )
    SYSTEM_POD = (
        "system-pod",
        Subject.NODE,
        "A recent `kube-system` pod has no PodDisruptionBudget.",
    )
    LOCAL_STORAGE = (
        "local-storage",
        Subject.NODE,
        "It holds a local volume, a hostPath or an emptyDir on disk.",
    )
    WOULD_RETURN = (
        "would-return",
        Subject.NODE,
        "A pod tolerates the drain's taints, so its replacement would land here.",
    )
    BUDGET = ("budget", Subject.NODE, "A PodDisruptionBudget would refuse an eviction.")
    NO_SURGE = ("no-surge", Subject.NODE, "A pod asks for `nodetide/surge`, and cannot have it.")
    NO_PLACE = ("no-place", Subject.NODE, "A pod is not certain to fit on a remaining node.")
    OTHER_PLATFORM = (
        "other-platform",
        Subject.NODE,
        "A pod could move to another architecture or operating system.",
    )
    LAST_READY_REPLICA = (
        "last-ready-replica",
        Subject.NODE,
        "It has a workload's last ready replica, or another replica is still starting.",
    )
    UNNEEDED = ("unneeded", Subject.NODE, "It can be removed once its timer has run out.")
    IDLE = ("idle", Subject.NODE, "Only passive pods are left, and the sleep timer is running.")
    AWAKE = (
        "awake",
        Subject.NODE,
        "Something prevents sleep, such as a pod, a webhook or a window.",
    )
    COOL_DOWN = ("cool-down", Subject.NODE, "A scale-up, removal or failure was too recent.")
    WAITS_FOR_COMPLETION = (
        "waits-for-completion",
        Subject.NODE,
        "An `on-completion` pod, or a Job without retries, must finish first.",
    )
    QUEUED = ("queued", Subject.NODE, "Other removals come first.")
    DISRUPTION_BUDGET = (
        "disruption-budget",
        Subject.NODE,
        "A --disruption-budget allows no more removals now.",
    )
    TRADABLE = ("tradable", Subject.NODE, "It will be consolidated if the load stays steady.")
    TRADED = (
        "traded",
        Subject.NODE,
        "Its consolidation has begun, and its drain follows.",
    )
    NO_TRADE = ("no-trade", Subject.NODE, "Says why --replace-with-cheaper does not replace it.")
    DRIFTED = (
        "drifted",
        Subject.NODE,
        "It differs from what its group would launch, and is due for replacement.",
    )
    EXPIRED = ("expired", Subject.NODE, "It is past its maximum age.")
    REPLACEMENT = ("replacement", Subject.NODE, "It replaces a node that has not been removed yet.")
    REPAIR = (
        "repair",
        Subject.NODE,
        "It is unhealthy. The message says when it is repaired, or why not.",
    )
    REPAIR_STOPPED = (
        "repair-stopped",
        Subject.NODE,
        "Too many nodes are unhealthy for its repair, or it replaced a repaired node.",
    )
    DRAINING = ("draining", Subject.NODE, "It is being drained.")
    DRAIN_CANCELLED = ("drain-cancelled", Subject.NODE, "This loop cancels its drain.")
    DRAIN_FAILED = ("drain-failed", Subject.NODE, "It is backed off after a failed drain.")
    DOOMED = (
        "doomed",
        Subject.NODE,
        "It is under a forced drain, as for a spot interruption or maintenance.",
    )
    TERMINATING = (
        "terminating",
        Subject.NODE,
        "Its instance is terminating, or its Node is being deleted.",
    )

    PROVISIONED = (
        "provisioned",
        Subject.REQUEST,
        "The request is provisioned, or the buffer's capacity exists.",
    )
    PROVISIONING = ("provisioning", Subject.REQUEST, "It waits for its nodes.")
    NO_CAPACITY = (
        "no-capacity",
        Subject.REQUEST,
        "Some of its capacity is missing, and is not added now.",
    )
    NO_TEMPLATE = (
        "no-template",
        Subject.REQUEST,
        "One of the request's PodTemplates does not exist yet.",
    )
    BOOKING_ENDED = ("booking-ended", Subject.REQUEST, "The request's booking has expired.")
    FAILED = (
        "failed",
        Subject.REQUEST,
        "The request has failed for good, or the buffer's spec is faulty.",
    )
    OTHER_CLASS = ("other-class", Subject.REQUEST, "The request is for another controller.")
    INACTIVE = (
        "inactive",
        Subject.REQUEST,
        "The buffer is empty, disabled or another controller's, or the cluster is idle.",
    )

    PAUSED = ("paused", Subject.SEVERAL, "nodetide, or the group concerned, is paused.")
    DEGRADED = (
        "degraded",
        Subject.SEVERAL,
        "Something that the decision needs cannot be read or written.",
    )
    CLUSTER_UNHEALTHY = (
        "cluster-unhealthy",
        Subject.SEVERAL,
        "Too many nodes are unready, or none is ready and --scale-up-from-zero is off.",
    )
    RESOURCE_CLAIMS = (
        "resource-claims",
        Subject.SEVERAL,
        "A pod's resource claims are missing, cannot be simulated, or tie it to its node.",
    )
    DELETED = ("deleted", Subject.SEVERAL, "The pod or request is being deleted.")


class Reason(Struct, frozen=True):
    code: ReasonCode
    message: str

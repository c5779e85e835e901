"""Why a pod waits, a node stays or goes, or a request stands as it does."""

from enum import StrEnum

from msgspec import Struct


class ReasonCode(StrEnum):
    """The values are public, so only add to them. docs/decisions.md says what each means."""

    # Why a pod waits
    SCALE_UP = "scale-up"
    NODE_ON_ITS_WAY = "node-on-its-way"
    NEXT_ROUND = "next-round"
    TRIAL = "trial"
    FITS = "fits"
    NOMINATED = "nominated"
    TOO_NEW = "too-new"
    CONSUMES_REQUEST = "consumes-request"
    PASSIVE = "passive"
    CANNOT_GROW = "cannot-grow"
    NO_GROUP_FITS = "no-group-fits"
    EXPENDABLE = "expendable"
    DAEMON_POD = "daemon-pod"
    OTHER_SCHEDULER = "other-scheduler"
    RESOURCE_CLAIMS = "resource-claims"
    CLUSTER_UNHEALTHY = "cluster-unhealthy"
    SCHEDULER_REFUSES = "scheduler-refuses"
    PAUSED = "paused"
    DEGRADED = "degraded"

    # Why `explain` finds that a pod does not wait
    FINISHED = "finished"
    SCHEDULED = "scheduled"
    GATED = "gated"
    NOT_REFUSED = "not-refused"

    # Why a node stays or goes
    UNMANAGED = "unmanaged"
    STARTING = "starting"
    NOT_READY = "not-ready"
    BOOKED = "booked"
    BUFFER = "buffer"
    IN_USE = "in-use"
    SCALE_DOWN_DISABLED = "scale-down-disabled"
    SUSPENDED = "suspended"
    ZONAL_SHIFT = "zonal-shift"
    GROUP_HELD = "group-held"
    GROUP_MINIMUM = "group-minimum"
    CALENDAR = "calendar"
    CLUSTER_MINIMUM = "cluster-minimum"
    ZONE_BALANCE = "zone-balance"
    NOT_SAFE_TO_EVICT = "not-safe-to-evict"
    NO_CONTROLLER = "no-controller"
    CUSTOM_CONTROLLER = "custom-controller"
    TOO_FEW_REPLICAS = "too-few-replicas"
    SYSTEM_POD = "system-pod"
    LOCAL_STORAGE = "local-storage"
    WOULD_RETURN = "would-return"
    BUDGET = "budget"
    NO_SURGE = "no-surge"
    NO_PLACE = "no-place"
    OTHER_PLATFORM = "other-platform"
    LAST_READY_REPLICA = "last-ready-replica"
    UNNEEDED = "unneeded"
    IDLE = "idle"
    AWAKE = "awake"
    COOL_DOWN = "cool-down"
    WAITS_FOR_COMPLETION = "waits-for-completion"
    QUEUED = "queued"
    DISRUPTION_BUDGET = "disruption-budget"
    TRADABLE = "tradable"
    TRADED = "traded"
    DRIFTED = "drifted"
    EXPIRED = "expired"
    REPLACEMENT = "replacement"
    NO_TRADE = "no-trade"
    REPAIR = "repair"
    REPAIR_STOPPED = "repair-stopped"
    DRAINING = "draining"
    DRAIN_CANCELLED = "drain-cancelled"
    DRAIN_FAILED = "drain-failed"
    DOOMED = "doomed"
    TERMINATING = "terminating"

    # Where a ProvisioningRequest stands
    PROVISIONED = "provisioned"
    PROVISIONING = "provisioning"
    NO_CAPACITY = "no-capacity"
    NO_TEMPLATE = "no-template"
    BOOKING_ENDED = "booking-ended"
    FAILED = "failed"
    DELETED = "deleted"
    OTHER_CLASS = "other-class"

    # A CapacityBuffer has some of those, or this
    INACTIVE = "inactive"


class Reason(Struct, frozen=True):
    code: ReasonCode
    message: str

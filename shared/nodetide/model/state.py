"""What one reconcile loop stores for the next, in the ConfigMap nodetide-state.

A field's key in the JSON is its `name=`, or else its own name. Change no key, and add only optional
fields.
"""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model.device_sets import DeviceSet
from nodetide.model.groups import Price, Rate, Transition, Zone
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import Resources
from nodetide.model.selectors import Taint


class Deferral(Struct, frozen=True, omit_defaults=True):
    """A scale-up that leaves to a second wave the pods that the scheduler fails to pack."""

    at: float
    """When the scale-up was decided."""
    target: int
    """The group's target size with that scale-up."""
    oldest_pod: float
    """When the oldest of the pods that it is for was created."""
    newest_pod: float
    """When the newest of them was created."""
    pods: int
    """How many pods it is for."""
    steered: bool = False
    """It covers only the pods that have nodetide's toleration."""


class Reservation(Struct, frozen=True, omit_defaults=True):
    """A requested node, and the pending pods that --steer-placement assigns to it."""

    value: str
    """The value of the node's taint, and of the pods' tolerations."""
    zone: str
    """The zone that the node is expected in."""
    pods: tuple[int, ...]
    """The CRC-32 of each pod's uid."""
    node: str = ""
    """The node's name, once it has registered."""


class Order(Struct, frozen=True, omit_defaults=True):
    """A scale-up in progress: stored before the cloud is called, until the nodes are ready."""

    target: int
    """The size that the group is to have."""
    opened_at: float
    """When the target first rose."""
    placed_at: float
    """When the target last rose."""
    accepted: bool = False
    """The cloud has shown this target, so a lower one is someone's later decision."""
    bought_for: dict[str, int] = field(default_factory=dict)
    """How many pods the nodes are added for, by the digest of the pods' scheduling needs."""
    trial_for: tuple[str, ...] = ()
    """The digests in `bought_for` of the pods that were not sure to fit."""
    deferrals: tuple[Deferral, ...] = ()
    """The parts of this scale-up that may need a second wave."""
    resent_at: float | None = None
    """When the request was last sent to the cloud again."""


class Backoff(Struct, frozen=True):
    """A wait after a failure, before the same thing is tried again."""

    failed_at: float
    """When it last failed."""
    seconds: float
    """How long the wait is, from then."""
    cause: str
    """What failed, as text for people."""

    @property
    def until(self) -> float:
        return self.failed_at + self.seconds


class LearnedShape(Struct, frozen=True, omit_defaults=True):
    """A node template learned from real nodes, without what is particular to one of them."""

    shape: NodeShape
    """The labels, taints and resources."""
    static_pods: tuple[Resources, ...] = ()
    """The requests of each static pod on such a node."""
    taught_by: float = 0.0
    """When the newest node that it was learned from was created."""
    doubted: tuple[Taint, ...] = ()
    """Undeclared taints that only one node has had. Someone may have set them by hand."""
    unseen_since: float | None = None
    """Since when the group has had no ready node of that type."""
    storage: dict[str, int] = field(default_factory=dict)
    """By storage class, the largest volume that a CSI driver can make on the node's own disks."""
    devices: tuple[DeviceSet, ...] = ()
    """The devices in its ResourceSlices, which `shape` leaves out."""


class UpcomingNodes(Struct, frozen=True):
    """A group's upcoming nodes when it was last read, for use while it cannot be read."""

    node: LearnedShape
    """The template of the least that each of them will offer."""
    largest: Resources
    """The most capacity that one of them may have."""
    zones: tuple[tuple[Zone, int], ...]
    """Each zone, with how many of them are expected there."""
    since: float
    """When `zones` last changed."""


class UnsuitableScaleUps(Struct, frozen=True):
    """Scale-ups whose nodes could not run the pods that they were added for."""

    launches: int
    """How many of them count against the group's limit of attempts."""
    ordered_at: float
    """When the latest of them was requested."""
    wanted_at: float
    """Roughly when such a pod was last seen pending."""
    cause: str
    """Why the pods did not fit."""
    retry_at: float | None = None
    """When the group, having used up its attempts, gets one more."""
    retries: int = 0
    """How many such further attempts it has had. Each doubles the wait."""


class HeldInstance(Struct, frozen=True):
    """An instance that waits on nodetide's own lifecycle hook."""

    since: float
    """When it was first seen waiting."""
    answered_at: float
    """When the hook was last sent a heartbeat, or completed."""
    completed: bool
    """Whether that answer completed the hook."""


class InstalledHooks(Struct, frozen=True):
    """nodetide's own lifecycle hooks, stored before they are set so that they can be deleted."""

    transitions: tuple[Transition, ...]
    """Which hooks the group has."""
    due_at: float
    """When to set them again."""


class RolloutRecord(Struct, frozen=True, omit_defaults=True):
    """A rollout in progress: kept while a group has nodes that have drifted or are too old."""

    stamp: str
    """The group's `launch_stamp`. The record holds only while this stays the same."""
    configuration: str
    """The group's `configuration`, likewise."""
    since: float
    """Instances launched from this time on count as new nodes."""
    moved: tuple[str, ...] = ()
    """The last characters of the uids of the controllers whose Ready pods are being moved."""
    doubted_at: float | None = None
    """Since when such a pod, or a DaemonSet's, has not been Ready on any new node."""
    stopped: str | None = None
    """What failed on a new node, and so stopped the rollout."""
    failed_owner: str | None = None
    """The controller, written as in `moved`, if what failed was a pod."""
    began_at: int | None = None
    """When the replacements in progress began."""
    joining: tuple[str, ...] = ()
    """The last characters of the ids of the instances that had no Node at `began_at`.

    An instance that is launched later must not have drifted.
    """


class GroupState(Struct, frozen=True, omit_defaults=True):
    configuration: str = ""
    """The group's configuration that `shapes` and `misses` hold for."""
    configured_at: float = 0.0
    """When it was seen to change. Nothing is learned from older nodes."""
    shapes: dict[str, LearnedShape] = field(default_factory=dict)
    """The node templates learned from its nodes, by instance type."""
    misses: dict[str, UnsuitableScaleUps] = field(default_factory=dict)
    """Its scale-ups that did not help, by the digest of the pods' scheduling needs."""
    order: Order | None = None
    """Its scale-up in progress."""
    reservations: tuple[Reservation, ...] = ()
    """Its nodes that are reserved for certain pods. They outlast a scale-up that fails in part."""
    awaited: UpcomingNodes | None = None
    """Its upcoming nodes."""
    backoff: Backoff | None = None
    """Its back-off after a failed scale-up."""
    busy_at: float | None = None
    """When a scale-up was last withdrawn because the cloud was busy with the group."""
    short_since: float | None = None
    """Since when it has had fewer instances than its target."""
    unregistered_since: dict[str, float] = field(default_factory=dict)
    """By instance id, since when an instance has had no Node."""
    joined: bool = False
    """One of its instances has been seen with a Node, so the group is this cluster's."""
    ordered: tuple[str, ...] = ()
    """Until it has `joined`, the ids of the instances that nodetide's scale-ups launched."""
    unresponsive_since: dict[str, float] = field(default_factory=dict)
    """By node name, since when a node has been unready and needed a forced deletion."""
    repaired_at: float | None = None
    """When its latest series of repairs began."""
    grew_at: float | None = None
    """When it was last scaled up."""
    shrank_at: float | None = None
    """When it was last scaled down."""
    removal_failed_at: float | None = None
    """When the removal of one of its nodes last failed."""
    launches_fail: str | None = None
    """Why its missing instances are no longer expected to launch."""
    cancelled_at: float | None = None
    """When the cancellation of those launches was last planned."""
    protected: tuple[str, ...] = ()
    """The ids of the instances whose scale-in protection nodetide set, and must remove."""
    discarded_at: dict[str, float] = field(default_factory=dict)
    """By instance id, when the cloud was asked to terminate an instance without a Node."""
    woken_at: dict[str, float | None] = field(default_factory=dict)
    """By instance id, when an instance left the warm pool. None while it is there."""
    unstarted: tuple[str, ...] = ()
    """The nodes that have not been seen ready yet."""
    held: dict[str, HeldInstance] = field(default_factory=dict)
    """By instance id, the instances that wait on nodetide's lifecycle hooks."""
    hooked: InstalledHooks | None = None
    """The lifecycle hooks that nodetide has put on it."""
    instances: tuple[str, ...] = ()
    """The last characters of its instances' ids, to find its Nodes while it cannot be read."""
    local_claims: dict[str, str] = field(default_factory=dict)
    """By instance id, a claim whose volume is on its disks, as its Node may get deleted."""
    rollout: RolloutRecord | None = None
    """Its rollout in progress."""
    billed: tuple[tuple[Rate, int], ...] = ()
    """The price and number of its nodes when it was last read.

    It is kept only under --max-usd-per-hour, or with prepaid types.
    """


class DaemonSize(Struct, frozen=True):
    """The requests of a DaemonSet's real pods, where they differ from its template's."""

    generation: str
    """The DaemonSet's generation that this holds for."""
    requests: Resources
    """What each of its pods requests."""


class RequestOrder(Struct, frozen=True, omit_defaults=True):
    """The scale-up for a ProvisioningRequest, kept until its booking ends."""

    at: float
    """When it was requested."""
    pods: dict[str, dict[str, int]] = field(default_factory=dict)
    """How many pods nodes were added for, by group and by the digest of the pods' needs."""
    purchases: int = 0
    """How many scale-ups have been made for it."""
    consumed: bool = False
    """All of its pods have been scheduled, so no capacity is held for pods yet to be created."""


class IdlePeriod(Struct, frozen=True):
    """A period in which the cluster has only passive pods. --sleep-after is measured from it."""

    since: int
    """When it began."""
    checked_at: int
    """When a loop last confirmed it, to the minute."""


class Revisions(Struct, frozen=True, omit_defaults=True):
    """The revisions of the passive workloads, to notice when one of them rolls out."""

    known: tuple[str, ...] = ()
    """A digest of each controller and its revision."""
    changed_at: float = 0.0
    """When one of them last changed."""
    rolling_out: str | None = None
    """The workload that changed then, while passive pods have yet to be ready."""


class ReplacementRecord(Struct, frozen=True, omit_defaults=True):
    """A replacement in progress: nodes that are drained once their new nodes are ready."""

    nodes: tuple[str, ...]
    """The old nodes' names, in the order of their drains."""
    new_nodes: dict[str, int] = field(name="bought")
    """By group, how many new nodes take their place."""
    saving: float
    """What it saves, in dollars an hour."""
    step_at: float
    """When it was proposed, was scaled up for, or last had a drain in progress."""
    ordered_at: float | None = None
    """When the new nodes were requested. None while it is only proposed."""
    reason: str = "cheaper"
    """Why the nodes are replaced: a RemovalReason."""


class Replacements(Struct, frozen=True, omit_defaults=True):
    """The replacements in progress, for consolidation, drift or age, and their limits."""

    consolidation: ReplacementRecord | None = field(default=None, name="trade")
    """The first consolidation, which stands here so that earlier releases find it."""
    others: tuple[ReplacementRecord, ...] = ()
    """Every other replacement."""
    searched_at: float | None = None
    """When cheaper nodes were last searched for."""
    moved: tuple[tuple[float, int], ...] = ()
    """The start time of each of the last hour's drains, and its number of pods."""
    group_back_offs: dict[str, Backoff] = field(default_factory=dict, name="resting_groups")
    """By group, the back-off after a replacement by its nodes failed."""
    node_back_offs: dict[str, Backoff] = field(default_factory=dict, name="resting_nodes")
    """By node name, the back-off after a failure to replace that node."""

    @property
    def records(self) -> list[ReplacementRecord]:
        return [each for each in (self.consolidation, *self.others) if each]

    @property
    def ordered(self) -> list[ReplacementRecord]:
        return [each for each in self.records if each.ordered_at is not None]

    def with_records(self, records: Iterable[ReplacementRecord]) -> "Replacements":
        given = list(records)
        first = next((each for each in given if each.reason == "cheaper"), None)
        others = tuple(each for each in given if each is not first)
        return replace(self, consolidation=first, others=others)


class DisplacedPods(Struct, frozen=True):
    """The pods that were on a node when its forced drain began."""

    at: float
    """When the drain began."""
    pods: dict[str, int]
    """How many, by the uid of their controller."""


class LostNode(Struct, frozen=True, omit_defaults=True):
    """A node lost to the cloud or to repair. Nodes for its pods may exceed --max-usd-per-hour."""

    at: float
    """When it was lost."""
    pods: dict[str, int]
    """How many pods it had, by the uid of their controller."""
    served: dict[str, int] = field(default_factory=dict)
    """How many of those pods new nodes have been added for, likewise."""
    groups: tuple[str, ...] = ()
    """The groups of those new nodes."""
    served_at: float = 0.0
    """When they were last added."""


class RefusedPod(Struct, frozen=True, omit_defaults=True):
    """A pod that fits a ready node in the simulation, but that the scheduler refuses."""

    pod: str
    """Its uid. Empty once it is no longer pending."""
    since: float
    """When it was first seen so."""
    trial_at: float | None = None
    """When one node was last added for it all the same."""


class State(Struct, frozen=True, omit_defaults=True):
    groups: dict[str, GroupState] = field(default_factory=dict)
    """By group id."""
    unneeded_since: dict[str, int] = field(default_factory=dict)
    """By node name, since when a node has been unneeded."""
    timers_checked_at: float | None = None
    """When a loop last confirmed `unneeded_since`, to the minute."""
    lease_transitions: int = 0
    """The Lease's leaseTransitions when the timers were stored. Another holder raises it."""
    drain_failed_at: dict[str, float] = field(default_factory=dict)
    """By node name, when a node's drain last failed."""
    drain_failures: dict[str, int] = field(default_factory=dict)
    """How many drains of those nodes have failed in a row, where it is more than one."""
    daemon_sizes: dict[str, DaemonSize] = field(default_factory=dict)
    """The real requests of DaemonSets' pods, by the DaemonSet's uid."""
    prices: dict[str, Price] = field(default_factory=dict)
    """The prices that the cloud has given, by `Group.price_key`."""
    rebalanced_at: float | None = None
    """When the present series of replacements for rebalance recommendations began."""
    requests: dict[str, RequestOrder] = field(default_factory=dict)
    """The scale-ups for ProvisioningRequests, by the request's uid."""
    replacements: Replacements = field(default_factory=Replacements, name="trading")
    """The replacements in progress."""
    idle: IdlePeriod | None = None
    """The present period with only passive pods."""
    revisions: Revisions | None = None
    """The revisions of the passive workloads."""
    displaced: dict[str, DisplacedPods] = field(default_factory=dict)
    """By instance id. Kept only during a pause, while those pods' successors are pending."""
    lost: dict[str, LostNode] = field(default_factory=dict)
    """By the last characters of the instance's id. Kept only under --max-usd-per-hour."""
    unscheduled: dict[str, RefusedPod] = field(default_factory=dict)
    """By workload, a pod that the scheduler refuses though it seems to fit."""
    steering_refused: Backoff | None = None
    """The back-off after a patch for --steer-placement was refused."""

    def replacements_requested(self) -> set[str]:
        """The names of the nodes whose replacements have been requested, whatever the reason."""
        return {name for each in self.replacements.ordered for name in each.nodes}

"""What one pass leaves for the next. It is stored, so only add optional fields."""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model.device_sets import DeviceSet
from nodetide.model.groups import Price, Rate, Transition, Zone
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import Resources
from nodetide.model.selectors import Taint


class Deferral(Struct, frozen=True, omit_defaults=True):
    """A purchase that leaves the pods which the scheduler strands to a second round."""

    at: float
    target: int
    """The group's, with that purchase."""
    oldest_pod: float
    newest_pod: float
    """Its pods were created between these times."""
    pods: int
    steered: bool = False
    """It covers only the pods that have our toleration."""


class Reservation(Struct, frozen=True, omit_defaults=True):
    """An ordered node, and the waiting pods that are steered to it."""

    value: str
    """Of its taint, and of their tolerations."""
    zone: str
    pods: tuple[int, ...]
    """The CRC-32 of each one's uid."""
    node: str = ""
    """Its name, once it has registered."""


class Order(Struct, frozen=True, omit_defaults=True):
    """A group's growth, recorded before the cloud is asked and kept until the nodes are ready."""

    target: int
    opened_at: float
    placed_at: float
    """When the target last rose; `opened_at` is when it first did."""
    accepted: bool = False
    """The cloud has shown this target, so a lower one is someone's later decision."""
    bought_for: dict[str, int] = field(default_factory=dict)
    """How many pods it was bought for, by the digest of their needs."""
    trial_for: tuple[str, ...] = ()
    """Those of `bought_for` that were not sure to fit."""
    deferrals: tuple[Deferral, ...] = ()
    resent_at: float | None = None
    """When the cloud was last asked again."""


class Backoff(Struct, frozen=True):
    failed_at: float
    seconds: float
    cause: str

    @property
    def until(self) -> float:
        return self.failed_at + self.seconds


class LearnedShape(Struct, frozen=True, omit_defaults=True):
    """A real node of the group, without what is peculiar to that one node."""

    shape: NodeShape
    static_pods: tuple[Resources, ...] = ()
    taught_by: float = 0.0
    """When the newest node that it was learned from was created."""
    doubted: tuple[Taint, ...] = ()
    """Undeclared taints that only one node has shown. Someone may have set them by hand."""
    unseen_since: float | None = None
    """Since when the group has had no ready node of that type."""
    storage: dict[str, int] = field(default_factory=dict)
    """By storage class, the largest volume that a CSI driver can make on the node's own disks."""
    devices: tuple[DeviceSet, ...] = ()
    """Those of its ResourceSlices, which `shape` leaves out."""


class Awaited(Struct, frozen=True):
    """The nodes that were on their way when the group was last read."""

    node: LearnedShape
    largest: Resources
    """The most capacity that one of them may have."""
    zones: tuple[tuple[Zone, int], ...]
    since: float
    """When these last changed."""


class Miss(Struct, frozen=True):
    """Launches that arrived and could not run the pods that they were bought for."""

    launches: int
    ordered_at: float
    wanted_at: float
    """When such a pod was last seen waiting, roughly."""
    cause: str
    retry_at: float | None = None
    """When the group, having used up its tries, gets one more."""
    retries: int = 0


class Held(Struct, frozen=True):
    """An instance that our own hook holds."""

    since: float
    answered_at: float
    completed: bool


class Hooked(Struct, frozen=True):
    """Our own hooks, recorded before they are set so that they can be taken off again."""

    transitions: tuple[Transition, ...]
    due_at: float
    """When to set them again."""


class RolloutRecord(Struct, frozen=True, omit_defaults=True):
    """Kept while a group has nodes that have drifted or are too old."""

    stamp: str
    configuration: str
    """What the group launches. The rest holds only while these two stay the same."""
    since: float
    """Instances from this time on show what it launches."""
    moved: tuple[str, ...] = ()
    """The ends of the uids of controllers whose Ready pods are being moved."""
    doubted_at: float | None = None
    """Since when such a pod, or a DaemonSet's, has not been Ready on any new node."""
    stopped: str | None = None
    """What failed on a new node."""
    failed_owner: str | None = None
    """As in `moved`, if that was a pod."""
    began_at: int | None = None
    joining: tuple[str, ...] = ()
    """The ends of the ids of instances that had no Node then. Later ones must not be drifted."""


class GroupState(Struct, frozen=True, omit_defaults=True):
    configuration: str = ""
    """The configuration that `shapes` and `misses` hold for."""
    configured_at: float = 0.0
    """When it was seen to change. Older nodes teach nothing."""
    shapes: dict[str, LearnedShape] = field(default_factory=dict)
    """By instance type."""
    misses: dict[str, Miss] = field(default_factory=dict)
    """By digest of a pod's needs."""
    order: Order | None = None
    reservations: tuple[Reservation, ...] = ()
    """They outlast an order that fails in part."""
    awaited: Awaited | None = None
    backoff: Backoff | None = None
    busy_at: float | None = None
    """When an order was last withdrawn because other work held the group."""
    short_since: float | None = None
    """Since when the cloud has owed instances."""
    unregistered_since: dict[str, float] = field(default_factory=dict)
    """By id, instances that have no Node."""
    joined: bool = False
    """One of its instances has been seen with a Node, so the group is this cluster's."""
    ordered: tuple[str, ...] = ()
    """Until then, the instances that came of our own orders."""
    unresponsive_since: dict[str, float] = field(default_factory=dict)
    """By name, unready nodes that only a forced deletion can replace."""
    repaired_at: float | None = None
    """When its latest run of repairs began."""
    grew_at: float | None = None
    shrank_at: float | None = None
    removal_failed_at: float | None = None
    launches_fail: str | None = None
    """Why the instances that the cloud owes are no longer expected."""
    cancelled_at: float | None = None
    """When those were last to be cancelled."""
    protected: tuple[str, ...] = ()
    """Instances whose scale-in protection is ours to lift."""
    discarded_at: dict[str, float] = field(default_factory=dict)
    """By id, instances without a Node that the cloud has just been asked to end."""
    woken_at: dict[str, float | None] = field(default_factory=dict)
    """By id, when an instance left the warm pool. None while it is there."""
    unstarted: tuple[str, ...] = ()
    """Nodes that have not been seen ready yet."""
    held: dict[str, Held] = field(default_factory=dict)
    """By instance id."""
    hooked: Hooked | None = None
    instances: tuple[str, ...] = ()
    """The ends of its instances' ids, to know its Nodes by while the cloud cannot be read."""
    local_claims: dict[str, str] = field(default_factory=dict)
    """By instance id, a claim whose volume is on its disks. Its Node may get deleted."""
    rollout: RolloutRecord | None = None
    billed: tuple[tuple[Rate, int], ...] = ()
    """Its nodes when it was last read. Kept only under a limit on cost, or with prepaid types."""


class DaemonSize(Struct, frozen=True):
    """The requests of a DaemonSet's real pods, where they differ from its template's."""

    generation: str
    requests: Resources


class RequestOrder(Struct, frozen=True, omit_defaults=True):
    """The nodes that a ProvisioningRequest waits for, kept until its booking ends."""

    at: float
    pods: dict[str, dict[str, int]] = field(default_factory=dict)
    """How many pods they were bought for, by group and by the digest of their needs."""
    purchases: int = 0
    consumed: bool = False
    """All of its pods have been scheduled, so no more room is held for pods that do not exist."""


class Idle(Struct, frozen=True):
    """A spell with only passive pods."""

    since: int
    checked_at: int
    """The last pass that vouched for it, to the minute."""


class Revisions(Struct, frozen=True, omit_defaults=True):
    """Those of the passive workloads."""

    known: tuple[str, ...] = ()
    """A digest of each controller and its revision."""
    changed_at: float = 0.0
    rolling_out: str | None = None
    """The workload that changed then, while passive pods have yet to be ready."""


class ReplacementRecord(Struct, frozen=True, omit_defaults=True):
    """Nodes that are to be replaced by new ones."""

    nodes: tuple[str, ...]
    """In the order of their drains."""
    bought: dict[str, int]
    """By group, how many nodes take their place."""
    saving: float
    """Dollars an hour."""
    step_at: float
    """When it was proposed, was ordered, or last had a drain under way."""
    ordered_at: float | None = None
    reason: str = "cheaper"
    """A RemovalReason."""


class Replacements(Struct, frozen=True, omit_defaults=True):
    trade: ReplacementRecord | None = None
    """The first for cheaper nodes, where earlier releases look for it."""
    others: tuple[ReplacementRecord, ...] = ()
    searched_at: float | None = None
    moved: tuple[tuple[float, int], ...] = ()
    """The start of each of the last hour's drains, and its number of pods."""
    resting_groups: dict[str, Backoff] = field(default_factory=dict)
    resting_nodes: dict[str, Backoff] = field(default_factory=dict)

    @property
    def records(self) -> list[ReplacementRecord]:
        return [each for each in (self.trade, *self.others) if each]

    @property
    def ordered(self) -> list[ReplacementRecord]:
        return [each for each in self.records if each.ordered_at is not None]

    def with_records(self, records: Iterable[ReplacementRecord]) -> "Replacements":
        given = list(records)
        trade = next((each for each in given if each.reason == "cheaper"), None)
        return replace(self, trade=trade, others=tuple(each for each in given if each is not trade))


class Displaced(Struct, frozen=True):
    """The pods that were on a node when the cloud began to end it."""

    at: float
    pods: dict[str, int]
    """How many, by the uid of their controller."""


class LostNode(Struct, frozen=True, omit_defaults=True):
    """A node that the cloud ends or repair removes, whose pods may pass the limit on cost."""

    at: float
    pods: dict[str, int]
    """How many, by the uid of their controller."""
    served: dict[str, int] = field(default_factory=dict)
    """Those of them that have been given room on new nodes."""
    groups: tuple[str, ...] = ()
    """Of those nodes."""
    served_at: float = 0.0


class Unscheduled(Struct, frozen=True, omit_defaults=True):
    """A pod that fits a ready node by the simulation, and that the scheduler refuses."""

    pod: str
    """Its uid. Empty once it no longer waits."""
    since: float
    trial_at: float | None = None
    """When one node was bought for it all the same."""


class State(Struct, frozen=True, omit_defaults=True):
    groups: dict[str, GroupState] = field(default_factory=dict)
    unneeded_since: dict[str, int] = field(default_factory=dict)
    """By node name."""
    timers_checked_at: float | None = None
    """The last pass that vouched for `unneeded_since`, to the minute."""
    lease_transitions: int = 0
    """The Lease's count when the timers were stored. It rises when a stranger takes a turn."""
    drain_failed_at: dict[str, float] = field(default_factory=dict)
    """By node name."""
    drain_failures: dict[str, int] = field(default_factory=dict)
    """How many drains of those nodes have failed in a row, where it is more than one."""
    daemon_sizes: dict[str, DaemonSize] = field(default_factory=dict)
    """By the DaemonSet's uid."""
    prices: dict[str, Price] = field(default_factory=dict)
    """The cloud's quotes, by price key."""
    rebalanced_at: float | None = None
    """When the present run of replacements for rebalance recommendations began."""
    requests: dict[str, RequestOrder] = field(default_factory=dict)
    """By the request's uid."""
    trading: Replacements = field(default_factory=Replacements)
    idle: Idle | None = None
    revisions: Revisions | None = None
    displaced: dict[str, Displaced] = field(default_factory=dict)
    """By instance id. Kept only during a pause, while their replacements wait."""
    lost: dict[str, LostNode] = field(default_factory=dict)
    """By the end of the instance's id. Kept only under --max-usd-per-hour."""
    unscheduled: dict[str, Unscheduled] = field(default_factory=dict)
    """By workload."""
    steering_refused: Backoff | None = None

    def replacements_bought(self) -> set[str]:
        """The names of the nodes whose replacements are bought, whatever the reason."""
        return {name for each in self.trading.ordered for name in each.nodes}

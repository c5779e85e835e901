"""Node groups as any cloud describes them. Snapshots store these, so only add optional fields."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, field

from nodetide.model.errors import BadInput
from nodetide.model.nodes import NodeShape
from nodetide.model.scoring import DEFAULT_SCORING, Scoring
from nodetide.model.selectors import Labels

CapacityType = Literal["on-demand", "spot"]
Transition = Literal["launch", "terminate"]
PriceSource = Literal["file", "list", "spot-history", "estimate"]
ESTIMATED_SPOT_SHARE = 0.4
"""A spot price's usual share of the on-demand price, on AWS."""


class Price(Struct, frozen=True):
    usd_per_hour: float
    """For one instance."""
    source: PriceSource
    """Where it comes from: --prices, the cloud's list, its spot history, or a formula."""
    quoted_at: float = 0.0
    """When it was fetched."""


class Rate(Struct, frozen=True, order=True):
    """What one instance costs, unless it is prepaid."""

    key: str
    """Its type's key in the --prices list. Empty if it cannot be counted as prepaid."""
    usd_per_hour: float
    """Its price."""
    estimated: bool = False
    """Whether that price comes from a formula."""


class Machine(Struct, frozen=True):
    """An instance type that a group may launch, with the node that it would become."""

    instance_type: str
    """As the cloud names it. On OCI, a flexible shape's name ends with its size."""
    estimate: NodeShape
    """Its node template: the group's labels, taints and resources, but no zone or hostname."""
    estimated_usd_per_hour: float
    """A price from its size alone, for use until a real one is known."""
    weight: int = 1
    """Units of the group's size that one instance counts for."""
    margin: dict[str, int] = field(default_factory=dict)
    """By resource, how much more than the cautious estimate a real node might offer."""
    gpu_model: str = ""
    """Its GPUs' model as the cloud names it, such as A10G."""


class Zone(Struct, frozen=True):
    """An availability zone, or on OCI an availability domain."""

    name: str
    """As the label topology.kubernetes.io/zone has it."""
    labels: Labels
    """Every label that a node gets from being here."""


class Instance(Struct, frozen=True):
    """A member of a group."""

    id: str
    """The cloud's id, with which its Node's provider id ends."""
    zone: str
    """Its zone's name."""
    instance_type: str = ""
    """As in `Machine`. Empty if the cloud does not say."""
    weight: int = 1
    """Units of the group's size that it counts for."""
    state: Literal["pending", "running", "standby", "terminating"] = "running"
    """Only pending and running instances count toward the group's size."""
    outdated: bool = False
    """Launched from an earlier configuration, so its node says nothing about new ones."""
    held_at: Transition | None = None
    """A lifecycle hook, nodetide's or another's, is delaying this transition."""
    protected: bool = False
    """It has scale-in protection: the cloud will not pick it when the size is lowered."""
    failure: str | None = None
    """The cloud's reason, if it failed to start and never will."""
    stopped: bool = False
    """Stopping or stopped, and not terminated. Read only in a group that `keeps_stopped`."""
    replacing_root_volume: bool = False
    """The cloud is giving it a new root volume. It reboots, and stays in its group."""
    drift: str | None = None
    """How it is known to differ from what its group would launch. Read under --replace-drifted."""
    drift_unknown: str | None = None
    """Why its drift cannot be checked. Never set together with `drift`."""
    being_replaced: str | None = None
    """The cloud's reason, if it is already replacing this instance or about to."""

    @property
    def counts(self) -> bool:
        """Whether it counts toward its group's size."""
        return self.state in ("pending", "running")


class GroupOptions(Struct, frozen=True, omit_defaults=True):
    """A group's overrides, from its tags. Each is named for its flag, and None if not set."""

    scale_down_utilization_threshold: float | None = None
    scale_down_gpu_utilization_threshold: float | None = None
    scale_down_unneeded_time: float | None = None
    scale_down_unready_time: float | None = None
    max_node_provision_time: float | None = None
    max_node_startup_time: float | None = None
    ignore_daemonsets_utilization: bool | None = None
    max_node_age: float | None = None


class Size(Struct, frozen=True):
    """A group's bounds and members, in the units of its desired capacity."""

    minimum: int
    """The least size that it may be scaled to."""
    target: int
    """The size that the cloud has been asked for."""
    maximum: int
    """The greatest size that it may be scaled to."""
    instances: tuple[Instance, ...] = ()
    """Its members, sorted by id."""
    version: str = ""
    """A token for a conditional resize, where the cloud has one."""

    @property
    def delivered(self) -> int:
        """The size that its pending and running instances add up to."""
        return sum(instance.weight for instance in self.instances if instance.counts)

    @property
    def overage(self) -> int:
        """How far an instance's weight took it past the target, if the target can rise so far."""
        heaviest = max((each.weight for each in self.instances if each.counts), default=1)
        excess = self.delivered - self.target
        return max(0, min(excess, self.maximum - self.target)) if excess < heaviest else 0


class LaunchFailure(Struct, frozen=True):
    """A launch that gave no instance."""

    at: float | None
    """When it failed. None if the cloud gives no time, and lists it only while it lasts."""
    cause: str
    """The cloud's message."""
    by_zone: dict[str, float] = field(default_factory=dict)
    """When each zone last lacked capacity. Empty unless the cloud then tries the other zones."""


class Hook(Struct, frozen=True):
    """One of nodetide's own lifecycle hooks."""

    transition: Transition
    """What it delays."""
    heartbeat_seconds: int
    """How long it waits for a heartbeat before it continues."""


class Group(Struct, frozen=True):
    """A node group: an Auto Scaling group, an OKE node pool or an OCI instance pool."""

    id: str
    """The name that --nodes and the priority expander use."""
    size: Size
    """Its bounds and members."""
    zones: tuple[Zone, ...] = ()
    """Where it may launch."""
    machines: tuple[Machine, ...] = ()
    """The instance types that it may launch, the likeliest first."""
    capacity_type: CapacityType = "on-demand"
    """That of most of the instances that it would add."""
    mixes_markets: bool = False
    """Some of its instances may be of the other capacity type."""
    configuration: str = ""
    """A digest of all that affects its node templates, and of nothing else."""
    options: GroupOptions = GroupOptions()
    """The flags that its tags override."""
    rebalances_zones: bool = False
    """The cloud replaces instances of its choice when zone counts differ by more than one."""
    growth_hold: str | None = None
    """Why it must not be scaled up just now."""
    shrink_hold: str | None = None
    """Why it must not be scaled down just now."""
    problem: str | None = None
    """Why it could not be read in full. It is then not scaled, and may lack `machines`."""
    near_misses: dict[str, str] = field(default_factory=dict)
    """By label or resource name, a misspelt tag that was probably meant to declare it."""
    launch_failure: LaunchFailure | None = None
    """The latest one. Read only while it has fewer instances than its target."""
    hooks: tuple[Hook, ...] = ()
    """nodetide's lifecycle hooks on it. Read only while an instance waits on a hook."""
    takes_hooks: bool = False
    """nodetide may put lifecycle hooks on it."""
    can_protect: bool = False
    """Its size is lowered under scale-in protection. Without that, `Size.version` guards it."""
    can_release: bool = False
    """A running instance can be detached, so that the group launches its replacement early."""
    replaces_at_risk: bool = False
    """The cloud itself replaces an instance that has a rebalance recommendation."""
    ends_one_at_a_time: bool = False
    """It accepts no further termination until the last has finished."""
    warm_instances: tuple[str, ...] = ()
    """The ids of the instances in its warm pool. Their Nodes are not yet the group's."""
    keeps_stopped: bool = False
    """It does not replace a stopped instance, which can therefore be started again."""
    protects_new_instances: bool = False
    """Every instance starts with scale-in protection, which then says nothing about it."""
    tag_keys: tuple[str, ...] = ()
    """The keys of its tags, sorted. Empty if they are not known."""
    shifted_zones: tuple[str, ...] = ()
    """The zones that a zonal shift avoids. They are not in `zones`, if it has others."""
    display_name: str = ""
    """Its name for people where its id is not one, as on OCI. It need not be unique."""
    updating: str | None = None
    """Why no node may be replaced for drift or age: the cloud is updating the group, or may be."""
    repaired_by_cloud: bool = False
    """EKS's own node repair is turned on."""
    launch_stamp: str = ""
    """Changes with what it would launch, the image behind an alias included. Empty if unknown."""

    @property
    def title(self) -> str:
        return group_title(self.id, self.display_name)

    def list_key(self, instance_type: str) -> str:
        """The key of one of its instance types in the --prices list."""
        return f"{instance_type}/{self.capacity_type}"

    def price_key(self, machine: Machine) -> str:
        """The key of the cloud's price. Spot prices differ by zone, so it names the zones."""
        zones = [zone.name for zone in self.zones] if self.capacity_type == "spot" else []
        return "/".join([machine.instance_type, self.capacity_type, *zones])


class Fleet(Struct, frozen=True):
    """All the managed groups, as one read found them."""

    groups: tuple[Group, ...] = ()
    """Sorted by id."""
    warnings: tuple[str, ...] = ()
    """Faults that were found while reading, as text for people."""
    paused: str | None = None
    """The id of a group whose nodetide/paused tag pauses everything."""
    scoring: Scoring = DEFAULT_SCORING
    """The scoring strategy of the cluster's scheduler, where the cloud shows it."""

    @property
    def display_names(self) -> dict[str, str]:
        """By id, for every group."""
        return {group.id: group.display_name for group in self.groups}


def group_title(group_id: str, display_name: str) -> str:
    """How text for people names a group."""
    return f"{display_name} ({group_id})" if display_name else group_id


def groups_named(name: str, display_names: Mapping[str, str]) -> list[str]:
    """The id itself, or else the ids of all groups with this display name."""
    if name in display_names:
        return [name]
    return sorted(each for each, shown in display_names.items() if shown and shown == name)


def resolve_group(name: str, display_names: Mapping[str, str]) -> str:
    """The id of the one group with this id or display name. Raises BadInput."""
    ids = groups_named(name, display_names)
    if len(ids) > 1:
        raise BadInput(f"{name} is the name of {' and '.join(ids)}: give one of these ids")
    if not ids:
        raise BadInput(f"{name} is not a managed group")
    return ids[0]

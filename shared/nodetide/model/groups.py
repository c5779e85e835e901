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
"""Of the on-demand price, on AWS."""


class Price(Struct, frozen=True):
    usd_per_hour: float
    source: PriceSource
    quoted_at: float = 0.0


class Rate(Struct, frozen=True, order=True):
    """What one instance costs, unless it is prepaid."""

    key: str
    """Its type's in the price list. Empty if it cannot be counted as prepaid."""
    usd_per_hour: float
    estimated: bool = False


class Machine(Struct, frozen=True):
    """An instance type that a group may launch."""

    instance_type: str
    estimate: NodeShape
    """Its node, with the group's labels, taints and resource tags, but no zone or hostname."""
    estimated_usd_per_hour: float
    weight: int = 1
    """Units of the group's size that one instance counts for."""
    margin: dict[str, int] = field(default_factory=dict)
    """By resource, how much more than the cautious estimate a real node might offer."""
    gpu_model: str = ""
    """As the cloud names it, such as A10G."""


class Zone(Struct, frozen=True):
    name: str
    labels: Labels
    """Every label that a node gets from being here."""


class Instance(Struct, frozen=True):
    id: str
    zone: str
    instance_type: str = ""
    weight: int = 1
    state: Literal["pending", "running", "standby", "terminating"] = "running"
    """Only pending and running instances count toward the group's size."""
    outdated: bool = False
    """Launched from an earlier configuration, so its node says nothing about new ones."""
    held_at: Transition | None = None
    """A lifecycle hook, ours or another's, is holding up this transition."""
    protected: bool = False
    """The cloud will not pick it when the group's size is lowered."""
    failure: str | None = None
    """The cloud's word that it failed to start and never will."""
    stopped: bool = False
    """Stopping or stopped, and not terminated. Read only in a group that `keeps_stopped`."""
    replacing_root_volume: bool = False
    """The cloud is giving it a new root volume. It reboots, and stays in its group."""
    drift: str | None = None
    """How it surely differs from what its group would launch. Read under --replace-drifted."""
    drift_unknown: str | None = None
    """Why it cannot be told whether it has drifted. Never set beside `drift`."""
    being_replaced: str | None = None
    """The cloud's word that it is already replacing this instance, or about to."""

    @property
    def counts(self) -> bool:
        return self.state in ("pending", "running")


class GroupOptions(Struct, frozen=True, omit_defaults=True):
    """One group's overrides, each named as the setting that it replaces."""

    scale_down_utilization_threshold: float | None = None
    scale_down_gpu_utilization_threshold: float | None = None
    scale_down_unneeded_time: float | None = None
    scale_down_unready_time: float | None = None
    max_node_provision_time: float | None = None
    max_node_startup_time: float | None = None
    ignore_daemonsets_utilization: bool | None = None
    max_node_age: float | None = None


class Size(Struct, frozen=True):
    """A group's bounds and members, in its own units."""

    minimum: int
    target: int
    maximum: int
    instances: tuple[Instance, ...] = ()
    version: str = ""
    """For a conditional resize, where the cloud has one."""

    @property
    def delivered(self) -> int:
        return sum(instance.weight for instance in self.instances if instance.counts)

    @property
    def overage(self) -> int:
        """What a heavy instance brought beyond the target, as far as the target can rise to it."""
        heaviest = max((each.weight for each in self.instances if each.counts), default=1)
        excess = self.delivered - self.target
        return max(0, min(excess, self.maximum - self.target)) if excess < heaviest else 0


class LaunchFailure(Struct, frozen=True):
    """A launch that gave no instance."""

    at: float | None
    """None where the cloud gives no time, and lists the failure only while it stands."""
    cause: str
    by_zone: dict[str, float] = field(default_factory=dict)
    """When each zone last had no room. Empty unless the cloud goes on to try the other zones."""


class Hook(Struct, frozen=True):
    """One of our own lifecycle hooks."""

    transition: Transition
    heartbeat_seconds: int


class Group(Struct, frozen=True):
    id: str
    """The name that --nodes and the priority expander use."""
    size: Size
    zones: tuple[Zone, ...] = ()
    machines: tuple[Machine, ...] = ()
    capacity_type: CapacityType = "on-demand"
    mixes_markets: bool = False
    """Some of its instances may be of the other capacity type."""
    configuration: str = ""
    """A digest of everything that shapes new nodes, and of nothing else."""
    options: GroupOptions = GroupOptions()
    rebalances_zones: bool = False
    """The cloud replaces instances of its choice when zone counts differ by more than one."""
    growth_hold: str | None = None
    shrink_hold: str | None = None
    """Why the group must not grow, or shrink, just now."""
    problem: str | None = None
    """Why it could not be read whole. Such a group is left alone, and may lack machines."""
    near_misses: dict[str, str] = field(default_factory=dict)
    """Label or resource name to a tag that was probably meant to declare it."""
    launch_failure: LaunchFailure | None = None
    """The latest one. Read only while the cloud owes the group instances."""
    hooks: tuple[Hook, ...] = ()
    """Read only while an instance is held."""
    takes_hooks: bool = False
    can_protect: bool = False
    """Its size is lowered under scale-in protection. Without that, `Size.version` guards it."""
    can_release: bool = False
    replaces_at_risk: bool = False
    """The cloud launches a replacement itself when it recommends one."""
    ends_one_at_a_time: bool = False
    """It takes no further termination until the last has finished."""
    warm_instances: tuple[str, ...] = ()
    """Ids in its warm pool. Their Nodes, if any, are not yet the group's."""
    keeps_stopped: bool = False
    """It does not replace a stopped instance, which can therefore be started again."""
    protects_new_instances: bool = False
    """Every instance starts with scale-in protection, which then says nothing about it."""
    tag_keys: tuple[str, ...] = ()
    """The keys of its tags, sorted. Empty if they are not known."""
    shifted_zones: tuple[str, ...] = ()
    """Those that a zonal shift has moved away from. They are not in `zones`, if it has others."""
    display_name: str = ""
    """What people call it, where its id is no name, as on OCI. It need not be unique."""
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
        """In the user's price list."""
        return f"{instance_type}/{self.capacity_type}"

    def price_key(self, machine: Machine) -> str:
        """Spot prices differ by zone; a group over several is quoted their mean."""
        zones = [zone.name for zone in self.zones] if self.capacity_type == "spot" else []
        return "/".join([machine.instance_type, self.capacity_type, *zones])


class Fleet(Struct, frozen=True):
    groups: tuple[Group, ...] = ()
    """Sorted by id."""
    warnings: tuple[str, ...] = ()
    paused: str | None = None
    """Which group's nodetide/paused tag stops everything."""
    scoring: Scoring = DEFAULT_SCORING
    """That of the cluster's scheduler, where the cloud shows it."""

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

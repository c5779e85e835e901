"""A node group with its nodes, and the changes to its stored state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodetide.model.device_sets import pools_of
from nodetide.model.durations import format_duration
from nodetide.model.estimates import corrected
from nodetide.model.groups import Group, Instance, Size
from nodetide.model.nodes import NodeShape
from nodetide.model.state import Backoff, GroupState, Order
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.schedule import Scheduled
from nodetide.settings import Settings

STALE_READ_SECONDS = 30
"""How long a read of the cloud may still show the size from before a resize."""
REPAIR_RUN_SECONDS = 6 * 3600
"""A new node that fails this soon after its group's first repair is not repaired in turn."""
_MOST_DIGESTS = 200


@dataclass(eq=False)
class NodeGroup:
    """A managed group in one pass."""

    cloud: Group
    """As the cloud reports it."""
    settings: Settings
    """With the group's own overrides."""
    state: GroupState
    """Updated during the pass, and then stored."""
    now: float
    target: int
    """The size that the group has, or that has been requested for it."""
    scheduled: Scheduled
    pause: str | None = None
    """Says that this group alone is paused, and why."""
    sees_devices: bool = False
    """Whether ResourceSlices are read. If not, a node that shows no devices may have some."""
    nodes: list[NodeInfo] = field(default_factory=list)
    unregistered: list[Instance] = field(default_factory=list)
    just_terminated: int = 0
    """Capacity that nodetide has just terminated, and that the cloud's size may still include."""
    removed: list[Instance] = field(default_factory=list)
    """The instances that this pass terminates without a replacement."""
    resends_order: bool = True
    """False once the pods of an unconfirmed order are no longer pending."""
    doubts: dict[str, str] = field(default_factory=dict)
    """By digest of a pod's needs, why the starting nodes that were added for it cannot run it."""

    @property
    def id(self) -> str:
        return self.cloud.id

    @property
    def size(self) -> Size:
        return self.cloud.size

    @property
    def minimum(self) -> int:
        """The cloud's minimum size, or that of --schedule while it is higher."""
        return max(self.size.minimum, min(self.scheduled.minimum, self.size.maximum))

    @property
    def staying(self) -> int:
        """The capacity that the cloud has launched, less the instances that it will replace."""
        replaced = (node.instance for node in self.nodes if node.is_replaced_by_cloud)
        return self.size.delivered - sum(each.weight for each in replaced if each and each.counts)

    @property
    def has_unconfirmed_order(self) -> bool:
        order = self.state.order
        return bool(order and not order.accepted and self.target > self.size.target)

    @property
    def is_unsettled(self) -> bool:
        """Whether an order is unconfirmed, or so recent that a scale-in would race with it."""
        order = self.state.order
        return bool(
            order and (not order.accepted or self.now - order.placed_at < STALE_READ_SECONDS)
        )

    @property
    def longest_start(self) -> float:
        """The longest time from an order to a ready node."""
        return self.settings.max_node_provision_time + self.settings.max_node_startup_time

    @property
    def longest_replacement(self) -> float:
        """How long the replacement of one node may take."""
        return 2 * self.settings.max_node_provision_time

    def protection_of(self, instance: Instance) -> str | None:
        is_ours = instance.id in self.state.protected
        if instance.protected and not (is_ours or self.cloud.protects_new_instances):
            return f"{instance.id} is protected from scale-in; lift that to allow its removal"
        return None

    def expected_shape(self, instance_type: str) -> NodeShape:
        """Returns what a started node of that type should look like, by the stored state."""
        machines, shapes = self.cloud.machines, self.state.shapes
        if learned := shapes.get(instance_type):
            return self.as_observable(
                replace(learned.shape, device_pools=pools_of(learned.devices))
            )
        for machine in machines:
            if machine.instance_type == instance_type:
                return self.as_observable(corrected(machine, machines, shapes).estimate)
        return NodeShape()

    def as_observable(self, shape: NodeShape) -> NodeShape:
        """Returns the shape without its devices, if ResourceSlices cannot be read just now."""
        return shape if self.sees_devices else replace(shape, device_pools=())

    def why_not_joining(self, instance: Instance) -> str | None:
        """Says why an instance without a Node is no longer expected to get one."""
        if instance.failure:
            return f"instance {instance.id} failed to start: {instance.failure}"
        limit = self.settings.max_node_provision_time
        if self.now - self.state.unregistered_since.get(instance.id, self.now) > limit:
            return f"instance {instance.id} did not join the cluster in {format_duration(limit)}"
        return None

    def remember(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)

    def back_off(self, cause: str) -> None:
        self.state = backed_off(self.state, cause, self.settings, self.now)

    def note_repair(self, began_at: float) -> None:
        if began_at > (self.state.repaired_at or 0) + REPAIR_RUN_SECONDS:
            self.remember(repaired_at=began_at)

    def place_order(self, target: int, added_for: Mapping[str, int], trial_for: set[str]) -> None:
        """Records a scale-up to `target`, with the digests of the pods that it is for."""
        now = self.now
        before = self.state.order or Order(target, now, now)
        counts = dict(before.bought_for)
        for digest, count in added_for.items():
            counts[digest] = counts.pop(digest, 0) + count
        trials = tuple(sorted({*before.trial_for, *trial_for})[:_MOST_DIGESTS])
        kept = dict(list(counts.items())[-_MOST_DIGESTS:]) | {t: counts.get(t, 1) for t in trials}
        order = replace(
            before, target=target, placed_at=now, accepted=False, bought_for=kept, trial_for=trials
        )
        self.remember(order=order, short_since=self.state.short_since or now, grew_at=now)
        self.target = target


def backed_off(state: GroupState, cause: str, settings: Settings, now: float) -> GroupState:
    """Returns the state with a back-off, which doubles with each failure up to its limit."""
    before = state.backoff
    if before is None:
        seconds = settings.initial_node_group_backoff_duration
    elif now < before.until:
        seconds = before.seconds
    else:
        seconds = min(2 * before.seconds, settings.max_node_group_backoff_duration)
    return replace(state, backoff=Backoff(now, seconds, cause))


def id_end(instance_id: str) -> str:
    """Returns enough of an id to tell instances apart. Whole OCIDs would not fit in the state."""
    return instance_id[-12:]

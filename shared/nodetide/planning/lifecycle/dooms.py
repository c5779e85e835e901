"""The mark on a Node whose machine is to end. Any process can set it or carry it on."""

from typing import Literal, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.notices import effect_of
from nodetide.model.selectors import NO_SCHEDULE, Taint

Cause = Literal[
    "interruption", "stopping", "terminate-hook", "unresponsive", "maintenance", "rebalance"
]
CAUSES: tuple[Cause, ...] = get_args(Cause)
"""The most pressing first."""

LAST_HOUR = 3600
TAINT = Taint(keys.DOOMED_TAINT, "", NO_SCHEDULE)
WHY: dict[Cause, str] = {
    "interruption": "the cloud is reclaiming it",
    "stopping": "its instance is stopping",
    "terminate-hook": "its group is terminating it",
    "unresponsive": "it has long been unready, in a group at its minimum",
    "maintenance": "the cloud has scheduled maintenance on it",
    "rebalance": "the cloud recommends replacing it",
}


class ForcedRecord(Struct, frozen=True, omit_defaults=True):
    """The value of the doomed annotation. It is stored, so only add optional fields."""

    cause: Cause
    at: float
    """When the Node was first marked."""
    group: str
    instance: str
    deadline: float | None = None
    detail: str = ""
    cordoned: bool = False
    """The cordon is ours."""
    room_ordered: bool = False
    """A node was bought for its pods, so the cloud need not replace it too."""
    evicting_at: float | None = None
    released: bool = False
    """It may be out of its group, where only this mark remembers it."""
    terminating_at: float | None = None
    in_place: bool = False
    """Its group is full, so it may have to go before its replacement can come."""
    cloud_replaces: bool = False
    """The cloud launches the replacement, though nothing is urgent."""
    pods: dict[str, int] = field(default_factory=dict)
    """How many pods it had when it was marked, by the uid of their controller."""

    @property
    def is_urgent(self) -> bool:
        return self.cause not in ("maintenance", "rebalance")

    @property
    def is_replaced_by_cloud(self) -> bool:
        return (self.is_urgent or self.cloud_replaces) and not self.room_ordered

    def is_forced(self, now: float) -> bool:
        if self.cause == "maintenance":
            return self.deadline is not None and self.deadline - now <= LAST_HOUR
        return self.cause not in ("unresponsive", "rebalance")

    def change(self) -> NodeChange:
        """Takes over any voluntary drain, whose cancellation would lift the cordon."""
        return NodeChange(
            add_taints=(TAINT,),
            remove_taints=(keys.CANDIDATE_TAINT,),
            annotations={keys.DOOMED: msgspec.json.encode(self).decode(), keys.DRAIN: None},
            cordoned=True,
        )

    def withdrawal(self, node: Node) -> NodeChange:
        # A doom takes over a drain that is under way, with its taint, whose value is its time.
        taint = node.taint(keys.DELETION_TAINT)
        took_over = taint and taint.value.isdecimal() and float(taint.value) <= self.at
        return NodeChange(
            remove_taints=(TAINT.key, keys.DELETION_TAINT) if took_over else (TAINT.key,),
            annotations={keys.DOOMED: None},
            cordoned=False if self.cordoned else None,
        )

    def joined_by(self, news: "ForcedRecord") -> "ForcedRecord":
        """The more pressing cause and the earlier deadline stand, in whatever order they came."""
        worst = min(self, news, key=ForcedRecord._rank)
        deadlines = [each.deadline for each in (self, news) if each.deadline is not None]
        deadline = min(deadlines, default=None)
        return replace(self, cause=worst.cause, detail=worst.detail, deadline=deadline)

    def _rank(self) -> tuple[int, bool]:
        return CAUSES.index(self.cause), effect_of(self.cause, self.detail) != "terminate"


def forced_record_on(node: Node) -> ForcedRecord | None:
    """None also for a mark that is malformed, or that names another instance."""
    if keys.DOOMED not in node.annotations:
        return None
    try:
        doom = msgspec.json.decode(node.annotations[keys.DOOMED], type=ForcedRecord)
    except msgspec.DecodeError:
        return None
    return doom if doom.instance and doom.instance == node.instance_id else None

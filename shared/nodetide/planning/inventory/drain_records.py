"""The records of a drain's progress, kept in Node annotations so that any process can resume it.

The records are stored, so only add optional fields. A later release may write other steps and
causes, which are read as the most careful ones.
"""

from typing import ClassVar, Literal, Self, TypeVar, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.disruptions import RemovalReason
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.notices import effect_of
from nodetide.model.selectors import NO_SCHEDULE, Taint

Step = Literal["tainted", "evicting", "emptied", "terminating"]
Cause = Literal[
    "interruption",
    "stopping",
    "terminate-hook",
    "unresponsive",
    "maintenance",
    "rebalance",
    "repair",
]
CAUSES: dict[str, str] = {
    "interruption": "the cloud is reclaiming it",
    "stopping": "its instance is stopping",
    "terminate-hook": "its group is terminating it",
    "unresponsive": "it has been unready for a long time, in a group at its minimum",
    "maintenance": "the cloud has scheduled maintenance on it",
    "rebalance": "the cloud recommends replacing it",
    "repair": "it has a fatal condition",
}
"""The description of each cause, the most urgent first."""
_REPAIRS = ("repair", "unresponsive")
REMOVAL_REASONS = (*get_args(RemovalReason), *(each for each in CAUSES if each not in _REPAIRS))
"""Every `removal_reason` that a node's record may have."""
NEW_ROOT_VOLUME = "root-volume-reboot"
"""The detail of a terminate hook that holds an instance to replace its root volume."""
FORCED_TAINT = Taint(keys.FORCED_DRAIN_TAINT, "", NO_SCHEDULE)
UNAVOIDABLE_SECONDS = 3600
"""This close to its maintenance, a node is drained whatever would block that."""
EVICT_AT_ONCE_SECONDS = 900
"""This close to its maintenance, its pods are evicted without waiting for capacity."""
FALSE_ALARM_SECONDS = 300
"""A node that is still Ready this long after its deadline is not going to be reclaimed."""

T = TypeVar("T")


class DrainRecord(Struct, frozen=True, omit_defaults=True):
    """The annotation nodetide/drain: a voluntary drain, which can be cancelled."""

    taint: str
    """The deletion taint's value. Under any other value, the taint is not this drain's."""
    step: str
    step_at: float
    """When the step began, or last made progress."""
    cordoned: bool = False
    """Whether nodetide set the cordon, and so may remove it."""
    turn: int = 0
    """Its position among the drains that started in the same pass, as they were simulated."""
    was_empty: bool = False
    pods_left: int = 0
    pods_stopping: int = 0
    for_sleep: bool = False
    apps_stopped_at: float | None = None
    """In a drain for sleep, since when only system pods have been left."""
    daemons_evicted: bool = False
    why: str = ""
    """The reason for people to read, as of when the drain began."""
    reason: str = "unneeded"
    """A RemovalReason. Older records have only `for_sleep`."""
    in_place: bool = False
    """Its group keeps its size, and so launches a replacement once this one is terminated."""

    deadline: ClassVar[None] = None
    is_urgent: ClassVar[bool] = False

    @property
    def removal_reason(self) -> str:
        return "sleep" if self.for_sleep else self.reason

    @property
    def started_at(self) -> float:
        return float(self.taint) if self.taint.isdecimal() else self.step_at

    @property
    def excluded_at(self) -> float:
        """When load balancers dropped it, which they do on seeing the deletion taint."""
        return self.started_at

    def advanced(self, step: Step, node: Node, now: float) -> Self:
        return self if step == self.step != "terminating" else replace(self, step=step, step_at=now)

    def with_daemons_evicted(self, now: float) -> Self:
        return replace(self, daemons_evicted=True, step_at=now)

    def change(self) -> NodeChange:
        return NodeChange(annotations={keys.DRAIN: msgspec.json.encode(self).decode()})

    def start(self) -> NodeChange:
        return replace(
            self.change(),
            add_taints=(Taint(keys.DELETION_TAINT, self.taint, NO_SCHEDULE),),
            remove_taints=(keys.CANDIDATE_TAINT,),
            cordoned=self.cordoned or None,
        )

    def undo(self, node: Node) -> NodeChange:
        """Returns the change that cancels the drain. Others' taints and cordons stay."""
        taint = node.taint(keys.DELETION_TAINT)
        is_ours = taint is not None and taint.value == self.taint
        return NodeChange(
            remove_taints=(keys.DELETION_TAINT,) if is_ours else (),
            annotations={keys.DRAIN: None},
            cordoned=False if self.cordoned and (is_ours or taint is None) else None,
        )


class ForcedRecord(Struct, frozen=True, omit_defaults=True):
    """The annotation nodetide/doomed: a forced drain, as for an interruption or a repair."""

    cause: str
    at: float
    """When the forced drain was first recorded."""
    group: str
    instance: str
    deadline: float | None = None
    detail: str = ""
    cordoned: bool = False
    """Whether nodetide set the cordon."""
    replacement_ordered: bool = field(default=False, name="room_ordered")
    """A node was added for its pods, so the cloud need not replace it too."""
    evicting_at: float | None = None
    released: bool = False
    """The instance may be detached from its group, so that only this record remembers it."""
    terminating_at: float | None = None
    in_place: bool = False
    """Its group is at its maximum, so it may have to be removed before it is replaced."""
    cloud_replaces: bool = False
    """The cloud launches the replacement, though nothing is urgent."""
    pods: dict[str, int] = field(default_factory=dict)
    """How many pods it had when the drain began, by the uid of their controller."""
    kept: bool = False
    """Something blocked its removal when the drain began, which its pods may no longer show."""
    excluded_at: float | None = None
    """When it was excluded from load balancers."""
    labelled: bool = False
    """Whether nodetide set the label that excludes it."""
    emptied_at: float | None = None
    daemons_evicted: bool = False
    fault: str = ""
    """The condition for which --repair-nodes replaces it."""

    @property
    def why(self) -> str:
        if self.fault:
            return f"it is being repaired for {self.fault}"
        if self.detail == NEW_ROOT_VOLUME:
            return "its group is replacing its root volume"
        return CAUSES.get(self.cause, f"it must be replaced because of {self.cause}")

    @property
    def is_repair(self) -> bool:
        return self.cause in _REPAIRS

    @property
    def is_dead(self) -> bool:
        """Whether the node is unreachable. Its pods cannot stop, so none is evicted or awaited."""
        return self.cause == "unresponsive" and bool(self.fault)

    @property
    def removal_reason(self) -> str:
        return "repair" if self.is_repair else self.cause

    @property
    def is_urgent(self) -> bool:
        """Whether the cause calls for evicting its pods at once, without waiting for capacity."""
        return self.cause in ("interruption", "stopping", "terminate-hook", "unresponsive")

    @property
    def started_at(self) -> float:
        return self.at

    @property
    def step(self) -> Step:
        if self.terminating_at is not None:
            return "terminating"
        return "emptied" if self.emptied_at else "evicting" if self.evicting_at else "tainted"

    @property
    def step_at(self) -> float:
        return self.terminating_at or self.emptied_at or self.evicting_at or self.at

    def is_due_within(self, seconds: float, now: float) -> bool:
        return self.deadline is not None and self.deadline - now <= seconds

    def evicts_at_once(self, now: float) -> bool:
        """Whether its pods are evicted at once, because of the cause or a near deadline."""
        return self.is_urgent or self.is_due_within(EVICT_AT_ONCE_SECONDS, now)

    def is_unavoidable(self, now: float) -> bool:
        """Whether the cloud is about to stop or terminate the instance, whatever nodetide does."""
        by_cloud = self.is_urgent and self.cause != "unresponsive"
        return by_cloud or self.is_due_within(UNAVOIDABLE_SECONDS, now)

    def advanced(self, step: Step, node: Node, now: float) -> Self:
        """Returns the record at that step.

        The node is excluded from load balancers only now, as its pods may have had to serve until
        here.
        """
        record = self
        if record.excluded_at is None:
            is_ours = keys.EXCLUDE_FROM_LOAD_BALANCERS not in node.shape.labels
            record = replace(record, excluded_at=now, labelled=is_ours)
        if step == "evicting":
            return replace(record, evicting_at=record.evicting_at or now, emptied_at=None)
        if step == "emptied":
            return replace(record, emptied_at=record.emptied_at or now)
        return replace(record, terminating_at=now) if step == "terminating" else record

    def with_daemons_evicted(self, now: float) -> Self:
        return replace(self, daemons_evicted=True, emptied_at=now)

    def joined_by(self, update: Self) -> Self:
        """Merges in a later record, keeping the more urgent cause and the earlier deadline."""
        if self.cause == update.cause == "maintenance":
            return replace(self, deadline=update.deadline, detail=update.detail)
        worst = min(self, update, key=ForcedRecord._rank)
        deadlines = [each.deadline for each in (self, update) if each.deadline is not None]
        if update.cause == "stopping" and not (self.is_urgent or update.deadline):
            deadlines.append(update.at)  # Or the node would wait for its maintenance to come back.
        deadline = min(deadlines, default=None)
        kept = self.kept or update.kept
        joined = replace(self, cause=worst.cause, detail=worst.detail, fault=worst.fault)
        return replace(joined, deadline=deadline, kept=kept)

    def change(self) -> NodeChange:
        """Returns the change that stores the record, and taints and cordons the Node.

        It takes over any voluntary drain, whose cancellation would remove the cordon.
        """
        # Version 1 has no such cause, and a release that knows no `fault` drains this one alike.
        stored = replace(self, cause="rebalance") if self.cause == "repair" else self
        return NodeChange(
            add_taints=(FORCED_TAINT,),
            remove_taints=(keys.CANDIDATE_TAINT,),
            annotations={keys.FORCED_DRAIN: msgspec.json.encode(stored).decode(), keys.DRAIN: None},
            cordoned=True,
            labels={keys.EXCLUDE_FROM_LOAD_BALANCERS: "true"} if self.labelled else {},
        )

    def undo(self, node: Node) -> NodeChange:
        # A drain that it took over left its taint, whose value is its time.
        taint = node.taint(keys.DELETION_TAINT)
        took_over = taint and taint.value.isdecimal() and float(taint.value) <= self.at
        return NodeChange(
            remove_taints=(FORCED_TAINT.key, *([keys.DELETION_TAINT] if took_over else [])),
            annotations={keys.FORCED_DRAIN: None},
            cordoned=False if self.cordoned else None,
            labels={keys.EXCLUDE_FROM_LOAD_BALANCERS: None} if self.labelled else {},
        )

    def _rank(self) -> tuple[int, bool]:
        ends = effect_of(self.cause, self.detail) == "terminate"
        return [*CAUSES, self.cause].index(self.cause), not ends


Disruption = DrainRecord | ForcedRecord


def record_on(node: Node, key: str, kind: type[T]) -> T | None:
    """Decodes a Node's annotation. Returns None if it is missing or malformed."""
    if key not in node.annotations:
        return None
    try:
        return msgspec.json.decode(node.annotations[key], type=kind)
    except msgspec.DecodeError:
        return None


def forced_record_on(node: Node) -> ForcedRecord | None:
    """Returns the Node's forced drain, unless the record is of another instance."""
    record = record_on(node, keys.FORCED_DRAIN, ForcedRecord)
    if record and record.fault and record.cause == "rebalance":
        record = replace(record, cause="repair")
    if record and record.is_dead and record.terminating_at and node.ready:
        record = replace(record, fault="")  # It is Ready again, so its pods can stop.
    return record if record and record.instance and record.instance == node.instance_id else None


def recorded_drain(node: Node) -> DrainRecord | None:
    """Returns the voluntary drain in the annotation, whether or not its taint is still there."""
    return record_on(node, keys.DRAIN, DrainRecord)


def own_drain(node: Node) -> DrainRecord | None:
    """Returns the recorded voluntary drain, if the Node still has that drain's taint."""
    drain = recorded_drain(node)
    taint = drain and node.taint(keys.DELETION_TAINT)
    return drain if drain and taint and taint.value == drain.taint else None


def undo_drain(node: Node, drain: Disruption | None) -> NodeChange:
    return drain.undo(node) if drain else NodeChange(annotations={keys.DRAIN: None})


def changed(node: Node, change: NodeChange) -> Node:
    """Returns the Node as it will be once the change is applied."""
    cordoned = node.cordoned if change.cordoned is None else change.cordoned
    lifted = {*change.remove_taints, *(each.key for each in change.add_taints)}
    lifted |= set() if cordoned else {keys.CORDON_TAINT}
    taints = (*(each for each in node.shape.taints if each.key not in lifted), *change.add_taints)
    labels, annotations = (
        {key: value for key, value in each.items() if value is not None}
        for each in (node.shape.labels | change.labels, node.annotations | change.annotations)
    )
    shape = replace(node.shape, taints=taints, labels=labels)
    return replace(node, shape=shape, annotations=annotations, cordoned=cordoned)

"""A removal's progress, kept on its Node so that any process can carry it on or undo it.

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
"""In words, the most pressing first."""
_REPAIRS = ("repair", "unresponsive")
REMOVAL_REASONS = (*get_args(RemovalReason), *(each for each in CAUSES if each not in _REPAIRS))
"""Every `removal_reason` that a node's record may have."""
NEW_ROOT_VOLUME = "root-volume-reboot"
"""The detail of a terminate hook that holds an instance for that, and not to end it."""
FORCED_TAINT = Taint(keys.DOOMED_TAINT, "", NO_SCHEDULE)
LAST_HOUR = 3600
"""This close to its maintenance, nothing keeps a node in service."""
LAST_CALL_SECONDS = 900
"""This close, its pods no longer wait for room."""
FALSE_ALARM_SECONDS = 300
"""A node that is Ready this long after its deadline is not going to be taken."""

T = TypeVar("T")


class DrainRecord(Struct, frozen=True, omit_defaults=True):
    """The annotation nodetide/drain: a removal by choice, which can be undone."""

    taint: str
    """The deletion taint's value. Under any other value, the taint is not this drain's."""
    step: str
    step_at: float
    """When the step began, or last made progress."""
    cordoned: bool = False
    """The cordon is ours to lift."""
    turn: int = 0
    """Among the drains that started in the same pass. Their pods were placed in this order."""
    was_empty: bool = False
    pods_left: int = 0
    pods_stopping: int = 0
    for_sleep: bool = False
    apps_stopped_at: float | None = None
    """In a drain for sleep, since when only system pods have been left."""
    daemons_evicted: bool = False
    why: str = ""
    """In words, as of when it began."""
    reason: str = "unneeded"
    """A RemovalReason. Older records have only `for_sleep`."""
    in_place: bool = False
    """Its group keeps its size, and so launches another once this one has ended."""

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
        """Load balancers drop a node that has the deletion taint."""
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
        """Leaves a taint or a cordon that is someone else's."""
        taint = node.taint(keys.DELETION_TAINT)
        is_ours = taint is not None and taint.value == self.taint
        return NodeChange(
            remove_taints=(keys.DELETION_TAINT,) if is_ours else (),
            annotations={keys.DRAIN: None},
            cordoned=False if self.cordoned and (is_ours or taint is None) else None,
        )


class ForcedRecord(Struct, frozen=True, omit_defaults=True):
    """The annotation nodetide/doomed: the cloud is ending the machine, or it must be replaced."""

    cause: str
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
    """It may be out of its group, where only this record remembers it."""
    terminating_at: float | None = None
    in_place: bool = False
    """Its group is full, so it may have to go before its replacement can come."""
    cloud_replaces: bool = False
    """The cloud launches the replacement, though nothing is urgent."""
    pods: dict[str, int] = field(default_factory=dict)
    """How many pods it had when it was marked, by the uid of their controller."""
    kept: bool = False
    """It held something when it was marked, which its pods may no longer show."""
    excluded_at: float | None = None
    """When it left the load balancers."""
    labelled: bool = False
    """The label that excludes it from them is ours."""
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
        """Its pods cannot stop, so they are neither evicted nor waited for."""
        return self.cause == "unresponsive" and bool(self.fault)

    @property
    def removal_reason(self) -> str:
        return "repair" if self.is_repair else self.cause

    @property
    def is_urgent(self) -> bool:
        """Whether its pods go at once, and do not wait for room."""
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

    def is_hurried(self, now: float) -> bool:
        """Whether its pods go at once, with room or without."""
        return self.is_urgent or self.is_due_within(LAST_CALL_SECONDS, now)

    def is_unavoidable(self, now: float) -> bool:
        """Whether the cloud is ending the machine, or is about to, whatever nodetide does."""
        by_cloud = self.is_urgent and self.cause != "unresponsive"
        return by_cloud or self.is_due_within(LAST_HOUR, now)

    def advanced(self, step: Step, node: Node, now: float) -> Self:
        """Only now does it leave the load balancers: its pods may have had to serve until here."""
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

    def joined_by(self, news: Self) -> Self:
        """The more pressing cause and the earlier deadline stand, in whatever order they came."""
        if self.cause == news.cause == "maintenance":
            return replace(self, deadline=news.deadline, detail=news.detail)
        worst = min(self, news, key=ForcedRecord._rank)
        deadlines = [each.deadline for each in (self, news) if each.deadline is not None]
        if news.cause == "stopping" and not (self.is_urgent or news.deadline):
            deadlines.append(news.at)  # Or the node would wait for its maintenance to come back.
        deadline = min(deadlines, default=None)
        kept = self.kept or news.kept
        joined = replace(self, cause=worst.cause, detail=worst.detail, fault=worst.fault)
        return replace(joined, deadline=deadline, kept=kept)

    def change(self) -> NodeChange:
        """Takes over any voluntary drain, whose cancellation would lift the cordon."""
        # Version 1 has no such cause, and a release that knows no `fault` drains this one alike.
        stored = replace(self, cause="rebalance") if self.cause == "repair" else self
        return NodeChange(
            add_taints=(FORCED_TAINT,),
            remove_taints=(keys.CANDIDATE_TAINT,),
            annotations={keys.DOOMED: msgspec.json.encode(stored).decode(), keys.DRAIN: None},
            cordoned=True,
            labels={keys.EXCLUDE_FROM_LOAD_BALANCERS: "true"} if self.labelled else {},
        )

    def undo(self, node: Node) -> NodeChange:
        # A drain that it took over left its taint, whose value is its time.
        taint = node.taint(keys.DELETION_TAINT)
        took_over = taint and taint.value.isdecimal() and float(taint.value) <= self.at
        return NodeChange(
            remove_taints=(FORCED_TAINT.key, *([keys.DELETION_TAINT] if took_over else [])),
            annotations={keys.DOOMED: None},
            cordoned=False if self.cordoned else None,
            labels={keys.EXCLUDE_FROM_LOAD_BALANCERS: None} if self.labelled else {},
        )

    def _rank(self) -> tuple[int, bool]:
        ends = effect_of(self.cause, self.detail) == "terminate"
        return [*CAUSES, self.cause].index(self.cause), not ends


Disruption = DrainRecord | ForcedRecord


def record_on(node: Node, key: str, kind: type[T]) -> T | None:
    """None also for an annotation that is malformed."""
    if key not in node.annotations:
        return None
    try:
        return msgspec.json.decode(node.annotations[key], type=kind)
    except msgspec.DecodeError:
        return None


def forced_record_on(node: Node) -> ForcedRecord | None:
    record = record_on(node, keys.DOOMED, ForcedRecord)
    if record and record.fault and record.cause == "rebalance":
        record = replace(record, cause="repair")
    if record and record.is_dead and record.terminating_at and node.ready:
        record = replace(record, fault="")  # Back while a hook holds it, its pods can stop again.
    return record if record and record.instance and record.instance == node.instance_id else None


def recorded_drain(node: Node) -> DrainRecord | None:
    """What the annotation says, whether or not the taint is still there."""
    return record_on(node, keys.DRAIN, DrainRecord)


def own_drain(node: Node) -> DrainRecord | None:
    drain = recorded_drain(node)
    taint = drain and node.taint(keys.DELETION_TAINT)
    return drain if drain and taint and taint.value == drain.taint else None


def undo_drain(node: Node, drain: Disruption | None) -> NodeChange:
    return drain.undo(node) if drain else NodeChange(annotations={keys.DRAIN: None})


def changed(node: Node, change: NodeChange) -> Node:
    """The Node as it will be."""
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

"""A drain's progress, kept on its Node so that any process can carry it on or undo it."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.selectors import NO_SCHEDULE, Taint

Step = Literal["tainted", "evicting", "emptied", "terminating"]


class DrainRecord(Struct, frozen=True, omit_defaults=True):
    """The value of the drain annotation. It is stored, so only add optional fields."""

    taint: str
    """The deletion taint's value. Under any other value, the taint is not this drain's."""
    step: Step
    step_at: float
    """When the step began, or last made progress."""
    cordoned: bool = False
    """The cordon is ours to lift."""
    was_empty: bool = False
    pods_left: int = 0
    pods_stopping: int = 0
    for_sleep: bool = False

    def change(self) -> NodeChange:
        return NodeChange(annotations={keys.DRAIN: msgspec.json.encode(self).decode()})

    def at(self, step: Step, now: float) -> "DrainRecord":
        return replace(self, step=step, step_at=now)


def recorded_drain(node: Node) -> DrainRecord | None:
    """What the annotation says, whether or not the taint is still there."""
    if keys.DRAIN not in node.annotations:
        return None
    try:
        return msgspec.json.decode(node.annotations[keys.DRAIN], type=DrainRecord)
    except msgspec.DecodeError:
        return None


def own_drain(node: Node) -> DrainRecord | None:
    drain, taint = recorded_drain(node), node.taint(keys.DELETION_TAINT)
    return drain if drain and taint and taint.value == drain.taint else None


def start_drain(
    node: Node, now: float, *, cordon: bool, empty: bool, for_sleep: bool = False
) -> NodeChange:
    ours = cordon and not node.cordoned
    drain = DrainRecord(
        str(int(now)), "tainted", now, cordoned=ours, was_empty=empty, for_sleep=for_sleep
    )
    return replace(
        drain.change(),
        add_taints=(Taint(keys.DELETION_TAINT, drain.taint, NO_SCHEDULE),),
        remove_taints=(keys.CANDIDATE_TAINT,),
        cordoned=True if ours else None,
    )


def undo_drain(node: Node, drain: DrainRecord | None) -> NodeChange:
    """Removes our marks, and leaves a taint or cordon that is someone else's."""
    taint = node.taint(keys.DELETION_TAINT)
    taint_is_ours = bool(drain and taint and taint.value == drain.taint)
    cordon_is_ours = bool(drain and drain.cordoned and (taint_is_ours or taint is None))
    return NodeChange(
        remove_taints=(keys.DELETION_TAINT,) if taint_is_ours else (),
        annotations={keys.DRAIN: None},
        cordoned=False if cordon_is_ours else None,
    )


def without_drain(node: Node, drain: DrainRecord) -> Node:
    """The node as it would be if the drain were cancelled."""
    ours = {keys.DELETION_TAINT, keys.CORDON_TAINT} if drain.cordoned else {keys.DELETION_TAINT}
    taints = tuple(taint for taint in node.shape.taints if taint.key not in ours)
    cordoned = node.cordoned and not drain.cordoned
    return replace(node, shape=replace(node.shape, taints=taints), cordoned=cordoned)

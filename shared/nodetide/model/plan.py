"""A decision as data. Its JSON form is public, so only add fields and reason codes."""

from typing import Literal

from msgspec import Struct, field

from nodetide.model.buffers import BufferStatus
from nodetide.model.groups import Hook, PriceSource, Transition
from nodetide.model.nodes import NodeChange
from nodetide.model.pods import PodChange, PodToleration
from nodetide.model.reasons import Reason
from nodetide.model.requests import Condition
from nodetide.model.resources import Resources
from nodetide.model.state import State

Purpose = Literal[
    "start-drain",
    "advance-drain",
    "cancel-drain",
    "soft-taint",
    "soft-untaint",
    "doom",
    "advance-doom",
    "undoom",
    "out-of-service",
    "note-maintenance",
    "note-ownership",
    "hold",
    "lift-hold",
]


class Grow(Struct, frozen=True, tag="grow", tag_field="action"):
    group: str
    current: int
    target: int
    reason: str


class MarkNode(Struct, frozen=True, tag="mark-node", tag_field="action"):
    node: str
    purpose: Purpose
    change: NodeChange
    reason: str


class Eviction(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    grace_seconds: int
    past_budget: bool = False
    """It is deleted, since its budget would refuse. Only for the last step of sleep."""


class Evict(Struct, frozen=True, tag="evict", tag_field="action"):
    node: str
    pods: tuple[Eviction, ...]
    change: NodeChange
    """Written first: it records the step, and fails if the Node is no longer as it was judged."""
    reason: str


class PatchPod(Struct, frozen=True, tag="patch-pod", tag_field="action"):
    node: str
    purpose: Literal["release", "restore"]
    change: PodChange
    reason: str
    otherwise: Eviction | None = None
    """Takes the patch's place if that is refused."""


class SteerPods(Struct, frozen=True, tag="steer-pods", tag_field="action"):
    pods: tuple[PodToleration, ...]
    reason: str


class Terminate(Struct, frozen=True, tag="terminate", tag_field="action"):
    node: str
    group: str
    instance: str
    change: NodeChange
    """Written first, as for Evict."""
    reason: str
    replace: bool = False
    """The group keeps its size."""
    released: bool = False
    """The instance is no longer in the group."""
    even_zones: tuple[str, ...] = ()
    """The step is skipped if, by then, it would set off rebalancing among these."""
    riders: tuple[str, ...] = ()
    """The uids of passive pods that no taint keeps off the node, and that end with it."""


class Release(Struct, frozen=True, tag="release", tag_field="action"):
    """Takes a running instance out of its group, which then replaces it."""

    node: str
    group: str
    instance: str
    change: NodeChange
    """Written first, as for Evict."""
    reason: str


class Discard(Struct, frozen=True, tag="discard", tag_field="action"):
    """Ends an instance that has no Node."""

    group: str
    instance: str
    replace: bool
    reason: str


class Shrink(Struct, frozen=True, tag="shrink", tag_field="action"):
    """Cancels launches that gave no instance."""

    group: str
    current: int
    target: int
    protect: tuple[str, ...]
    """Instances to protect from scale-in first."""
    reason: str


class Unprotect(Struct, frozen=True, tag="unprotect", tag_field="action"):
    group: str
    instances: tuple[str, ...]
    reason: str


class SetHooks(Struct, frozen=True, tag="set-hooks", tag_field="action"):
    group: str
    hooks: tuple[Hook, ...]
    reason: str


class AnswerHook(Struct, frozen=True, tag="answer-hook", tag_field="action"):
    group: str
    instance: str
    node: str | None
    """Its pods are read once more before its termination is let through."""
    transition: Transition
    answer: Literal["heartbeat", "complete"]
    reason: str


class UpdateRequest(Struct, frozen=True, tag="update-request", tag_field="action"):
    request: str
    conditions: tuple[Condition, ...]
    """Each replaces any of the same type."""
    reason: str
    details: dict[str, str] = field(default_factory=dict)
    """For its status.provisioningClassDetails."""


class DeleteRequest(Struct, frozen=True, tag="delete-request", tag_field="action"):
    request: str
    reason: str


class UpdateBuffer(Struct, frozen=True, tag="update-buffer", tag_field="action"):
    buffer: str
    status: BufferStatus
    reason: str


Action = (
    Grow
    | MarkNode
    | Evict
    | PatchPod
    | SteerPods
    | Terminate
    | Release
    | Discard
    | Shrink
    | Unprotect
    | SetHooks
    | AnswerHook
    | UpdateRequest
    | DeleteRequest
    | UpdateBuffer
)


class PodVerdict(Struct, frozen=True):
    pod: str
    reason: Reason
    groups: dict[str, str]
    """For a pod that nothing is bought for, what rules out each group, or the first few."""
    bought_from: str | None = None
    """The group from which this pass buys its node."""


class NodeVerdict(Struct, frozen=True):
    node: str
    group: str | None
    utilization: float | None
    reasons: tuple[Reason, ...]
    removal_at: float | None = None


class RequestVerdict(Struct, frozen=True):
    request: str
    class_name: str
    reason: Reason
    until: float | None = None
    """When it is tried again, given up, or loses its booking."""


class BufferVerdict(Struct, frozen=True):
    buffer: str
    reason: Reason
    replicas: int
    ready: int
    """How many of those have room on ready nodes."""
    requests: Resources
    """Each one's. Empty if no room is kept."""


class RolloutSummary(Struct, frozen=True):
    """How many of a group's nodes are still to be replaced for drift or age."""

    drifted: int
    expired: int
    replacing: int
    kept: int
    """By their pods, or by a protection."""
    stopped: str | None = None
    """What failed on a new node."""
    waits: str | None = None
    """Why none is being replaced just now."""


class GroupSummary(Struct, frozen=True):
    group: str
    minimum: int
    maximum: int
    current: int
    planned: int
    ready_nodes: int
    upcoming_nodes: int
    instance_type: str | None
    zones: tuple[str, ...]
    shape_source: Literal["estimate", "learned"] | None
    usd_per_node_hour: float | None
    price_source: PriceSource | None
    hold: str | None
    """Why it cannot grow just now."""
    display_name: str = ""
    rollout: RolloutSummary | None = None


class Cost(Struct, frozen=True):
    """Dollars an hour for the managed groups, at their targets."""

    before: float
    after: float
    estimated: bool
    prepaid_used: float = 0.0
    prepaid_unused: float = 0.0
    """The parts of `after` for prepaid instances that run, and that do not."""
    limit: float | None = None
    """--max-usd-per-hour."""
    excess: float = 0.0
    """How far `after` is above that, without the nodes whose replacements are bought."""


class Waits(Struct, frozen=True):
    """The seconds that the slowest of each has taken so far, and how many pods wait."""

    pod: int = 0
    drain: int = 0
    hook: int = 0
    pods: int = 0


class Plan(Struct, frozen=True):
    at: float
    actions: tuple[Action, ...]
    pods: tuple[PodVerdict, ...]
    nodes: tuple[NodeVerdict, ...]
    groups: tuple[GroupSummary, ...]
    cost: Cost
    warnings: tuple[str, ...]
    next_pass_at: float | None
    """When a timer runs out that makes an early pass worthwhile."""
    state: State
    waits: Waits = Waits()
    requests: tuple[RequestVerdict, ...] = ()
    buffers: tuple[BufferVerdict, ...] = ()

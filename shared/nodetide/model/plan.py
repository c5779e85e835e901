"""The plan of one reconcile loop: its actions, and a reason for each pending pod and each node.

Its JSON form is public, so only add fields and reason codes. An action's `reason` is text for
people.
"""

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
"""Why a Node is changed.

"doom", "advance-doom" and "undoom" start, advance and cancel a forced drain. "hold" and "lift-hold"
add and remove the taint of --steer-placement.
"""


class Grow(Struct, frozen=True, tag="grow", tag_field="action"):
    """Raises a group's size from `current` to `target`."""

    group: str
    current: int
    target: int
    reason: str


class MarkNode(Struct, frozen=True, tag="mark-node", tag_field="action"):
    """Changes a Node's taints, annotations, labels or cordon."""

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
    """It is deleted, since its PodDisruptionBudget would refuse. Only for sleep's last step."""


class Evict(Struct, frozen=True, tag="evict", tag_field="action"):
    """Evicts pods from a node that is being drained."""

    node: str
    pods: tuple[Eviction, ...]
    change: NodeChange
    """Written first: it records the step, and fails if the Node has changed since the plan."""
    reason: str


class PatchPod(Struct, frozen=True, tag="patch-pod", tag_field="action"):
    """Takes a pod out of its ReplicaSet so that its successor starts first, or puts it back."""

    node: str
    purpose: Literal["release", "restore"]
    change: PodChange
    reason: str
    otherwise: Eviction | None = None
    """Done instead, if the patch is refused."""


class SteerPods(Struct, frozen=True, tag="steer-pods", tag_field="action"):
    """Gives pending pods the tolerations of the nodes that were added for them."""

    pods: tuple[PodToleration, ...]
    reason: str


class Terminate(Struct, frozen=True, tag="terminate", tag_field="action"):
    """Terminates the instance of a drained node."""

    node: str
    group: str
    instance: str
    change: NodeChange
    """Written first, as for Evict."""
    reason: str
    replace: bool = False
    """The group keeps its size, and so launches another instance."""
    released: bool = False
    """The instance has been detached from the group."""
    even_zones: tuple[str, ...] = ()
    """The step is skipped if, by then, it would make the cloud rebalance these zones."""
    riders: tuple[str, ...] = ()
    """The uids of passive pods that no taint keeps off the node, and that are stopped with it."""


class Release(Struct, frozen=True, tag="release", tag_field="action"):
    """Detaches a running instance from its group, which then replaces it."""

    node: str
    group: str
    instance: str
    change: NodeChange
    """Written first, as for Evict."""
    reason: str


class Discard(Struct, frozen=True, tag="discard", tag_field="action"):
    """Terminates an instance that has no Node."""

    group: str
    instance: str
    replace: bool
    reason: str


class Shrink(Struct, frozen=True, tag="shrink", tag_field="action"):
    """Lowers a group's size from `current` to `target`, to cancel launches that failed."""

    group: str
    current: int
    target: int
    protect: tuple[str, ...]
    """Instances to protect from scale-in first."""
    reason: str


class Unprotect(Struct, frozen=True, tag="unprotect", tag_field="action"):
    """Removes the scale-in protection that nodetide set."""

    group: str
    instances: tuple[str, ...]
    reason: str


class SetHooks(Struct, frozen=True, tag="set-hooks", tag_field="action"):
    """Makes nodetide's lifecycle hooks on a group exactly these."""

    group: str
    hooks: tuple[Hook, ...]
    reason: str


class AnswerHook(Struct, frozen=True, tag="answer-hook", tag_field="action"):
    """Sends a heartbeat to one of nodetide's lifecycle hooks, or completes it."""

    group: str
    instance: str
    node: str | None
    """Its pods are read once more before a termination hook is completed."""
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
    """Why a pod is pending, and what is done about it."""

    pod: str
    reason: Reason
    groups: dict[str, str]
    """If no node is added for it, what rules out each group, or the first few."""
    bought_from: str | None = None
    """The group that this loop scales up for it."""


class NodeVerdict(Struct, frozen=True):
    """Why a node stays, or is removed."""

    node: str
    group: str | None
    """None for a node outside the managed groups."""
    utilization: float | None
    """The share of it that its pods request, where that was calculated."""
    reasons: tuple[Reason, ...]
    removal_at: float | None = None
    """When its removal is due, if nothing changes."""


class RequestVerdict(Struct, frozen=True):
    request: str
    class_name: str
    reason: Reason
    until: float | None = None
    """When it is tried again, times out, or loses its booking."""


class BufferVerdict(Struct, frozen=True):
    buffer: str
    reason: Reason
    replicas: int
    """How many pods it keeps spare capacity for."""
    ready: int
    """How many of those would fit on ready nodes."""
    requests: Resources
    """What each of them requests. Empty if no capacity is kept."""


class RolloutSummary(Struct, frozen=True):
    """How many of a group's nodes are still to be replaced for drift or age."""

    drifted: int
    """Nodes that differ from what the group now launches."""
    expired: int
    """Other nodes that are past the maximum age."""
    replacing: int
    """How many of both are being replaced."""
    kept: int
    """How many of both are blocked by their pods, or by a protection."""
    stopped: str | None = None
    """What failed on a new node, and so stopped the rollout."""
    waits: str | None = None
    """Why none is being replaced just now."""


class GroupSummary(Struct, frozen=True):
    """A group's size before and after the plan, and the node that it would add."""

    group: str
    minimum: int
    maximum: int
    current: int
    """Its target size before the plan."""
    planned: int
    """Its target size after the plan."""
    ready_nodes: int
    upcoming_nodes: int
    """Nodes that have been requested and are not yet ready."""
    instance_type: str | None
    zones: tuple[str, ...]
    shape_source: Literal["estimate", "learned"] | None
    """Whether its node template is estimated, or learned from a real node."""
    usd_per_node_hour: float | None
    price_source: PriceSource | None
    hold: str | None
    """Why it cannot be scaled up just now."""
    display_name: str = ""
    rollout: RolloutSummary | None = None


class Cost(Struct, frozen=True):
    """Dollars an hour for the managed groups at their target sizes, before and after the plan."""

    before: float
    after: float
    estimated: bool
    """Some of the prices come from a formula."""
    prepaid_used: float = 0.0
    """The part of `after` for prepaid instances that run."""
    prepaid_unused: float = 0.0
    """The part of `after` for prepaid instances that do not."""
    limit: float | None = None
    """--max-usd-per-hour."""
    excess: float = 0.0
    """How far `after` is above the limit, without the nodes whose replacements are requested."""


class Waits(Struct, frozen=True):
    """How long the slowest pending pod, drain and lifecycle hook have each taken, in seconds."""

    pod: int = 0
    drain: int = 0
    hook: int = 0
    pods: int = 0
    """How many pods are pending."""


class Plan(Struct, frozen=True):
    at: float
    """When it was made."""
    actions: tuple[Action, ...]
    pods: tuple[PodVerdict, ...]
    nodes: tuple[NodeVerdict, ...]
    groups: tuple[GroupSummary, ...]
    cost: Cost
    warnings: tuple[str, ...]
    next_pass_at: float | None
    """When a timer runs out that makes an early loop worthwhile."""
    state: State
    """The state to store for the next loop."""
    waits: Waits = Waits()
    requests: tuple[RequestVerdict, ...] = ()
    buffers: tuple[BufferVerdict, ...] = ()

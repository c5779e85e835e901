"""The candidates that a method proposes, and the context that it decides from.

A method is one reason to remove nodes. It only proposes them: the controller does the rest.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nodetide.model.disruptions import RemovalReason
from nodetide.model.reasons import Reason
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.checks.blockers import Blockers
from nodetide.planning.disruption.checks.disruption_budget import DisruptionBudget
from nodetide.planning.disruption.checks.timers import Timers
from nodetide.planning.disruption.replacement.rollouts import Rollout
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import Cause
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.provisioner import Provisioner


@dataclass(frozen=True)
class Candidate:
    """A node that is proposed for a voluntary drain."""

    node: NodeInfo
    why: str
    """Is logged, and recorded on the node, when the drain starts."""
    until_then: Reason | None = None
    """The node's reason while the drain is not due, or is held back. `due_at` needs one."""
    due_at: float = 0.0
    is_replaced: bool = False
    """Nodes were added to replace it, so the delay after a scale-up does not apply."""
    reason: RemovalReason = "unneeded"
    """Selects the --disruption-budget rules that apply. It is stored, and counted in metrics."""
    in_place: bool = False
    """Its group can neither grow nor shrink, and launches another once it is terminated."""

    @property
    def for_sleep(self) -> bool:
        """Whether its passive pods just stop, and it drains with the other occupied nodes."""
        return self.reason == "sleep"


@dataclass(frozen=True)
class ForcedCandidate:
    """A node that is proposed for a forced drain."""

    node: NodeInfo
    cause: Cause
    deadline: float | None = None
    detail: str = ""
    in_place: bool = False
    """Its group is at its maximum, so it may have to be removed before it is replaced."""
    fault: str = ""
    """The node condition that it is repaired for."""
    needs_slot: bool = True
    """Whether the drain waits for --max-drain-parallelism before it starts."""
    on_hold: Callable[[str], None] = lambda why: None
    """Is called with the reason, if the drain cannot start in this pass."""


@dataclass(eq=False)
class Context:
    """What the voluntary methods share in one pass."""

    capacity: Capacity
    provisioner: Provisioner
    idleness: Idleness
    blockers: Blockers
    timers: Timers
    plan: PlanBuilder
    cancelled: Collection[NodeInfo]
    """The nodes whose drain this pass has cancelled."""
    rollouts: Mapping[NodeGroup, Rollout] = field(default_factory=dict)
    arrived: set[NodeInfo] = field(default_factory=set)
    """The new nodes that a replacement has taken for its own."""
    free: dict[NodeInfo, None] = field(default_factory=dict)
    """In order, the nodes that may be proposed, and that no earlier method has claimed."""
    reserved: list[NodeInfo] = field(default_factory=list)
    """No removal counts on the free capacity of these nodes."""
    next_to_remove: list[NodeInfo] = field(default_factory=list)
    """These nodes get a PreferNoSchedule taint."""
    held: dict[NodeInfo, list[Reason]] = field(default_factory=dict)
    """The candidates so far that have not started, and what holds each back besides its timer."""

    @property
    def inventory(self) -> Inventory:
        return self.capacity.inventory

    @cached_property
    def budget(self) -> DisruptionBudget:
        return DisruptionBudget(self.inventory)

    def claim(self, node: NodeInfo, *reasons: Reason) -> None:
        """Keeps later methods from proposing the node, and gives it these reasons."""
        self.free.pop(node, None)
        self.plan.explain_node(node, *reasons)

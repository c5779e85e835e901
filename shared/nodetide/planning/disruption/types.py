"""What a method proposes, and what it has to go by.

A method is one reason to remove nodes. It only proposes them: the controller does the rest.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from nodetide.model.disruptions import RemovalReason
from nodetide.model.notices import Notice
from nodetide.model.reasons import Reason
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.blockers import Blockers
from nodetide.planning.disruption.budget import DisruptionBudget
from nodetide.planning.disruption.rollouts import Rollout
from nodetide.planning.disruption.timers import Timers
from nodetide.planning.inventory.annotations import Cause
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.provisioner import Provisioner


@dataclass(frozen=True)
class Candidate:
    """A node to remove by choice."""

    node: NodeInfo
    why: str
    until_then: Reason | None = None
    """Where it stands, for as long as it is not due or is held back."""
    due_at: float = 0.0
    is_replaced: bool = False
    """Nodes were bought to take its place, so that growth is no reason to wait."""
    reason: RemovalReason = "unneeded"
    in_place: bool = False
    """Its group can neither grow nor shrink, and launches another once this one has ended."""

    @property
    def for_sleep(self) -> bool:
        """Its passive pods need no room, and it goes together with the other occupied nodes."""
        return self.reason == "sleep"


@dataclass(frozen=True)
class ForcedCandidate:
    """A node that the cloud is ending, or that must be replaced."""

    node: NodeInfo
    cause: Cause
    deadline: float | None = None
    detail: str = ""
    in_place: bool = False
    notice: Notice | None = None
    """It is named in the warning if the node stays, since no pass will see it again."""
    fault: str = ""


@dataclass(eq=False)
class Context:
    capacity: Capacity
    provisioner: Provisioner
    idleness: Idleness
    blockers: Blockers
    timers: Timers
    plan: PlanBuilder
    cancelled: Collection[NodeInfo]
    """The nodes whose drain this pass has undone."""
    rollouts: Mapping[NodeGroup, Rollout] = field(default_factory=dict)
    arrived: set[NodeInfo] = field(default_factory=set)
    """The new nodes that a replacement has taken for its own."""
    free: dict[NodeInfo, None] = field(default_factory=dict)
    """In order, the nodes that may be proposed, and that no earlier method has claimed."""
    reserved: list[NodeInfo] = field(default_factory=list)
    """No removal counts on the room of these."""
    next_to_go: list[NodeInfo] = field(default_factory=list)
    """New pods are steered away from these."""
    held: dict[NodeInfo, list[Reason]] = field(default_factory=dict)
    """The candidates so far that have not started, and what holds each back besides its timer."""

    @property
    def inventory(self) -> Inventory:
        return self.capacity.inventory

    @cached_property
    def budget(self) -> DisruptionBudget:
        return DisruptionBudget(self.inventory)

    def claim(self, node: NodeInfo, *reasons: Reason) -> None:
        self.free.pop(node, None)
        self.plan.explain_node(node, *reasons)

"""Runs one pass's decision: inventory, forced drains, scale-up, then voluntary drains."""

from dataclasses import dataclass

from nodetide.model.mode import ACTIVE, Mode
from nodetide.model.plan import NodeVerdict, Plan
from nodetide.model.state import State
from nodetide.model.world import World
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.unreadable_groups import remember_awaited, remember_billed
from nodetide.planning.disruption.controller import Controller
from nodetide.planning.groups.reconcile import reconcile_groups
from nodetide.planning.groups.unregistered import remove_unregistered
from nodetide.planning.inventory.build import Inventory, build_inventory
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.provisioning.provision import count_ordered_nodes, provision
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.buffers.serving import Buffers
from nodetide.planning.provisioning.sources.pending_pods import PodQueue
from nodetide.planning.provisioning.sources.requests.serving import open_requests
from nodetide.planning.summary import longest_waits, summarise
from nodetide.planning.warnings import cost_warnings, standing_warnings
from nodetide.settings import Settings


@dataclass(frozen=True)
class Decision:
    """The plan, and the cluster as the pass left it. `explain` and the status reports read it."""

    plan: Plan
    capacity: Capacity
    provisioner: Provisioner
    disruptions: Controller
    idleness: Idleness

    @property
    def inventory(self) -> Inventory:
        return self.capacity.inventory

    def verdict(self, node: NodeInfo) -> NodeVerdict:
        return self.plan.nodes[node.index]


def decide(world: World, state: State, settings: Settings, now: float, mode: Mode = ACTIVE) -> Plan:
    """Returns the plan. The same inputs give the same plan, whatever the order of their lists."""
    return evaluate(world, state, settings, now, mode).plan


def evaluate(
    world: World, state: State, settings: Settings, now: float, mode: Mode = ACTIVE
) -> Decision:
    """Like `decide`, but also returns the objects that the plan was worked out with."""
    plan, inventory = PlanBuilder(now), build_inventory(world, state, settings, now, mode)
    idleness = Idleness(inventory, open_requests(inventory))
    plan.warn(*standing_warnings(inventory), *idleness.warnings)
    reconcile_groups(inventory, plan)
    disruptions = Controller(inventory, plan)
    disruptions.start_forced()  # Their pods become demand.

    capacity = Capacity(inventory)
    queue = PodQueue(capacity, idleness, plan)
    buffers = Buffers(capacity, idleness, plan)
    count_ordered_nodes(capacity, queue, buffers)
    disruptions.review(capacity, queue, idleness)  # First, as a cancelled drain frees a node.
    provisioner = provision(capacity, queue, buffers, plan)

    disruptions.advance(capacity, queue, provisioner, idleness)
    remove_unregistered(inventory, plan)
    disruptions.start_voluntary(capacity, provisioner, idleness)
    for template in capacity.templates:
        remember_awaited(template)
        remember_billed(template, inventory)
    waits = longest_waits(inventory, queue, idleness)
    groups, cost = summarise(capacity, disruptions.rollouts)
    plan.warn(*cost_warnings(capacity, cost))
    built = plan.build(inventory, groups, cost, waits)
    return Decision(built, capacity, provisioner, disruptions, idleness)

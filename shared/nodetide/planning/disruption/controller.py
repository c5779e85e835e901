"""Runs every node removal through the same steps.

A method proposes a node. The controller checks its blockers, then the budget, and then moves its
pods in the simulation. The node is then tainted, drained and terminated, one step in each pass.
"""

from collections.abc import Sequence

from nodetide.model.notices import Notice
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption import forced, voluntary
from nodetide.planning.disruption.candidates import Context
from nodetide.planning.disruption.checks.blockers import Blockers
from nodetide.planning.disruption.checks.timers import Timers
from nodetide.planning.disruption.drain.cancellation import DrainReview, are_drains_frozen
from nodetide.planning.disruption.drain.drainer import Drainer
from nodetide.planning.disruption.drain.termination import Terminations
from nodetide.planning.disruption.replacement.rollouts import Rollout, find_rollouts
from nodetide.planning.groups.hooks import due_answers
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.idle import Idleness
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.provisioning.provisioner import Provisioner
from nodetide.planning.provisioning.sources.pending_pods import PodQueue


class Controller:
    """The steps of node removal, in the order in which a pass calls them."""

    def __init__(self, inventory: Inventory, plan: PlanBuilder) -> None:
        self._inventory, self._plan, self._now = inventory, plan, inventory.now
        self.blockers, self.timers = Blockers(inventory), Timers(inventory)
        self.drainer = Drainer(inventory, plan)
        self.rollouts: dict[NodeGroup, Rollout] = {}

    def start_forced(self, notices: Sequence[Notice] | None = None) -> None:
        """Withdraws and starts forced drains. With `notices`, it runs without the Lease."""
        forced.withdraw_forced(self._inventory, self.drainer, self._plan)
        forced.start_forced(self._inventory, notices, self.blockers, self.drainer, self._plan)

    def review(self, capacity: Capacity, queue: PodQueue, idleness: Idleness) -> None:
        """Cancels the voluntary drains that are no longer safe, or whose node a pod needs."""
        DrainReview(capacity, self.drainer, self.timers, idleness, self._plan).run(queue)

    def advance(
        self, capacity: Capacity, queue: PodQueue, provisioner: Provisioner, idleness: Idleness
    ) -> None:
        """Takes every drain that is under way one step further."""
        inventory, drainer, mode = self._inventory, self.drainer, self._inventory.mode
        review = DrainReview(capacity, drainer, self.timers, idleness, self._plan)
        review.yield_to_bookings()
        review.restore_released_pods()
        terminations = Terminations(inventory, drainer, self._plan)
        for node in inventory.nodes:
            if inventory.world.terminated:
                terminations.free_pods(node)
            if node.forced and node.status == "gone":
                self._plan.explain_node(node, Reason(ReasonCode.TERMINATING, node.why))
            elif node.forced and mode.forced_only and not node.forced.is_unavoidable(self._now):
                drainer.wait(node, f"its replacement waits ({mode.degraded or mode.message})")
            elif node.forced:
                without_node = forced.pods_without_node(node, queue, provisioner, inventory)
                is_released = terminations.release(node)
                if drainer.advance(node, capacity, without_node):
                    terminations.end_forced(node, is_released=is_released)
        self.rollouts = find_rollouts(inventory, self._plan)
        draining = [] if are_drains_frozen(inventory) else inventory.draining()
        draining = [node for node in draining if review.rollout_allows(node, self.rollouts)]
        if drained := [node for node in draining if drainer.advance(node, capacity)]:
            terminations.end_drained(drained)
        self.answer_hooks()

    def answer_hooks(self, *, with_heartbeats: bool = True) -> None:
        for group in self._inventory.groups:
            for answer in due_answers(group, self.drainer.unfinished):
                if with_heartbeats or answer.answer == "complete":
                    self._plan.add(answer)

    def start_voluntary(
        self, capacity: Capacity, provisioner: Provisioner, idleness: Idleness
    ) -> None:
        """Starts the voluntary drains that are due, and gives every other node its reason."""
        context = Context(
            capacity,
            provisioner,
            idleness,
            self.blockers,
            self.timers,
            self._plan,
            self.drainer.cancelled,
            self.rollouts,
        )
        voluntary.start_voluntary(context, self.drainer)

"""Limits how much is disrupted at once: nodes, PodDisruptionBudgets and workloads' replicas."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from nodetide.model.disruptions import RemovalReason
from nodetide.model.pods import Pod, PodDisruptionBudget
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.disruption.checks.budget_flag import Limit, NodeBudgets, why_none_left
from nodetide.planning.disruption.drain.evictions import grace_of
from nodetide.planning.disruption.drain.passive_pods import work_to_evict
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.drain_records import DrainRecord, ForcedRecord
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import surges
from nodetide.planning.inventory.workloads import Workloads, workload_of

if TYPE_CHECKING:
    from nodetide.planning.disruption.candidates import Candidate

REPLACEMENT_START_SECONDS = 600
"""As long as a Deployment, by default, gives a rollout to make progress."""
_CLOCK_SKEW = 30
_MOST_QUEUED_EMPTY = 2
"""How many empty nodes drain at once in a group that terminates one at a time."""


class DisruptionBudget:
    """The budget that all voluntary drains share. It starts from those that are under way."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._settings, self._now = inventory, inventory.settings, inventory.now
        self._removals = self._drains = 0
        self._empty: Counter[NodeGroup | None] = Counter()
        self._promised: Counter[PodDisruptionBudget] = Counter()
        self._is_going_to_sleep = False
        self._starting: dict[tuple[str, ...], Pod | None] = {}
        draining = inventory.draining()
        shrank_at = max((group.state.shrank_at or 0 for group in inventory.groups), default=0)
        self._evicted_until = self._now if draining else shrank_at
        self.nodes = NodeBudgets(inventory)
        for node in draining:
            self.take(node)

    def why_not_replacing(
        self, group: NodeGroup, reason: RemovalReason, node: NodeInfo | None = None
    ) -> Reason | None:
        """Says why no replacement may be ordered in the group, or no repair begin."""
        return why_none_left(self._on_replacing(group, reason, node))

    def reserve(self, node: NodeInfo, reason: RemovalReason) -> None:
        """Counts a node whose replacement this pass orders, or whose repair it begins."""
        self.nodes.reserve(node, reason)

    def take(self, node: NodeInfo) -> None:
        """Counts a node whose drain has started."""
        assert node.drain
        work = work_to_evict(node, self._now, for_sleep=node.drain.for_sleep)
        evicts = any(self._keeps_drain_active(pod, node.drain) for pod in work)
        self.nodes.take(node)
        self._removals += evicts or not work
        self._drains += evicts
        self._empty[node.group] += not work
        self._promised += self._disruptions(work)
        self._is_going_to_sleep |= evicts and node.drain.for_sleep

    def why_not(self, candidate: "Candidate") -> Reason | None:
        node = candidate.node
        assert node.group
        work = work_to_evict(node, self._now, for_sleep=candidate.for_sleep)
        if candidate.for_sleep and work and self._is_going_to_sleep:
            return None  # One after another, their pods would only move to the next node.
        evicts = not candidate.for_sleep and any(not pod.deleted_at for pod in work)
        limits = (*self.nodes.on_draining(node, candidate.reason), *self._flags(evicts=evicts))
        if (why := why_none_left(limits)) or candidate.for_sleep:
            return why
        if node.group.cloud.ends_one_at_a_time and self._empty[node.group] >= _MOST_QUEUED_EMPTY:
            return Reason(ReasonCode.QUEUED, f"{node.group.id} deletes one node at a time")
        for budget in self._disruptions(work):
            if budget.disruptions_allowed <= self._promised[budget]:
                return Reason(
                    ReasonCode.QUEUED, f"another drain needs PodDisruptionBudget {budget.key}"
                )
        return self.why_replicas_wait(node)

    def why_replicas_wait(self, node: NodeInfo) -> Reason | None:
        """Says which pod must stay until another replica of its workload is Ready."""
        workloads = self._inventory.workloads
        for workload, pod in {workload_of(p): p for p in node.work(self._now) if p.ready}.items():
            if not (serving := workloads.serving(pod)):
                continue
            if workload not in self._starting:
                self._starting[workload] = next(
                    filter(self._is_moved_and_starting, workloads.replicas_of(pod)), None
                )
            if sibling := self._starting[workload]:
                why = f"{pod.key} stays until the replica {sibling.name} is Ready"
                return Reason(ReasonCode.LAST_READY_REPLICA, why)
            is_alone = all(
                n is node or (n and n.is_leaving) for n in map(workloads.node_of, serving)
            )
            if is_alone and sum(each.node_name == node.name for each in serving) == 1:
                why = f"{pod.key} is the last ready replica of its workload"
                return Reason(ReasonCode.LAST_READY_REPLICA, why)
        return None

    def _on_replacing(
        self, group: NodeGroup, reason: RemovalReason, node: NodeInfo | None = None
    ) -> Iterator[Limit]:
        yield from self.nodes.on_replacing(group, reason, node)
        if reason != "repair":
            yield from self._flags(evicts=True, reserved=len(self.nodes.reserved))

    def _flags(self, *, evicts: bool, reserved: int = 0) -> Iterator[Limit]:
        """Yields Cluster Autoscaler's parallelism limits, which count only voluntary drains."""
        left = self._settings.max_scale_down_parallelism - self._removals - reserved
        yield Limit(left, Reason(ReasonCode.QUEUED, "--max-scale-down-parallelism is reached"))
        if evicts:
            left = self._settings.max_drain_parallelism - self._drains - reserved
            yield Limit(left, Reason(ReasonCode.QUEUED, "--max-drain-parallelism is reached"))

    def _disruptions(self, work: Sequence[Pod]) -> Counter[PodDisruptionBudget]:
        """Counts the pods against their budgets, except those whose replacement starts first."""
        return self._inventory.budgets.disruptions(p for p in work if not surges(p, self._settings))

    def _is_moved_and_starting(self, pod: Pod) -> bool:
        is_recent = self._now - REPLACEMENT_START_SECONDS < pod.created_at <= self._evicted_until
        return is_recent and not (pod.ready or pod.deleted_at)

    def _keeps_drain_active(self, pod: Pod, drain: DrainRecord) -> bool:
        """Whether the pod keeps a drain active. One deleted by others, or stuck, may take hours."""
        if pod.deleted_at is None:
            return True
        grace = grace_of(pod, self._settings)
        is_near = abs(pod.deleted_at - self._now) <= grace + _CLOCK_SKEW
        return is_near and pod.deleted_at >= drain.started_at + grace - _CLOCK_SKEW


def has_forced_slot(
    inventory: Inventory, started_at: Callable[[ForcedRecord], float | None]
) -> bool:
    """Whether --max-drain-parallelism allows another forced drain that is not urgent.

    Those are counted apart from voluntary drains, and one that is stuck stops counting.
    """
    turns = sum(
        inventory.now - (started_at(node.forced) or -math.inf) < node.group.longest_start
        for node in inventory.nodes
        if node.forced and node.group and node.status == "forced" and not node.forced.is_urgent
        if node.work(inventory.now)
    )
    return turns < inventory.settings.max_drain_parallelism


def without_last_replicas(
    pods: Sequence[Pod], workloads: Workloads, evicted: set[str]
) -> list[Pod]:
    """Returns the pods that are not a workload's last ready replica, and adds them to `evicted`."""
    due = []
    for pod in pods:
        serving = (each.uid for each in workloads.serving(pod) or () if each.uid not in evicted)
        if list(islice(serving, 2)) != [pod.uid]:
            evicted.add(pod.uid)
            due.append(pod)
    return due

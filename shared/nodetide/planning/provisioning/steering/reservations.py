"""Tracks which pending pods are planned for which upcoming node."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as with_fields
from itertools import groupby

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.reasons import ReasonCode
from nodetide.model.selectors import Taint
from nodetide.model.state import Reservation
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.capacity import Capacity, mask_of
from nodetide.planning.inventory.build import Inventory
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import tolerates
from nodetide.planning.provisioning.demand import PodBatch, split_pods
from nodetide.planning.provisioning.estimation.estimator import Estimate
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.scheduling.simulation import Simulation

_MOST_PODS = 3000
"""Each takes a patch, 11 bytes of the state, and a check in every pass until it is bound."""
_MOST_TOLERATIONS = 3
"""Each failed launch leaves one on its pods, and none can be removed."""


@dataclass(eq=False)
class ReservedNode:
    """An upcoming node, and the pods that are steered to it."""

    group: NodeGroup
    value: str
    zone: str
    pods: dict[str, Pod] = field(default_factory=dict)
    """By uid, those that are not bound yet."""
    node: NodeInfo | None = None
    """None until it registers."""


def why_not_steering(inventory: Inventory) -> str | None:
    settings, refusal = inventory.settings, inventory.state.steering_refused
    if not settings.steer_placement:
        return "--steer-placement is off"
    if not settings.watch_seconds:
        return "with --watch-seconds=0, a new node is not seen before it is Ready"
    if refusal and inventory.now < refusal.until:
        return f"a pod could not be patched: {refusal.cause}"
    return inventory.mode.message if inventory.mode.kind == "paused" else inventory.why_unhealthy


class Reservations:
    """The stored reservations, matched to the upcoming nodes, and this pass's new ones."""

    def __init__(self, capacity: Capacity, plan: PlanBuilder) -> None:
        self._capacity, self._inventory, self._plan = capacity, capacity.inventory, plan
        self.why_off = why_not_steering(self._inventory)
        self.by_index: dict[int, ReservedNode] = {}
        self.outranked: set[str] = set()
        """The uids of the pods whose nodes this pass gives to pods of higher priority."""
        if self.why_off:
            return
        pending = {_hash(p): p for p in self._inventory.unbound if p.deleted_at is None}
        for group in self._inventory.groups:
            if group.state.reservations and not group.pause:
                self._match(group, group.state.reservations, pending)

    def why_not_steered(self, batches: Sequence[PodBatch]) -> str | None:
        """Says why no new node can be reserved for these pods."""
        inventory, failure = self._inventory, self._inventory.state.steering_refused
        if why := self.why_off or inventory.mode.degraded:
            return why
        if failure and not failure.seconds:
            return f"a pod could not be patched just now: {failure.cause}"
        pods = [pod for batch in batches for pod in batch.pods]
        if len(pods) + sum(len(each.pods) for each in self.by_index.values()) > _MOST_PODS:
            return f"over {_MOST_PODS:,} pods are pending"
        unbound = {pod.uid for pod in inventory.unbound}
        for pod in pods:
            if pod.uid not in unbound:
                return f"the replacement of {pod.key} does not exist yet"
            if len(pod.steered_to) >= _MOST_TOLERATIONS:
                return f"{pod.key} has been steered {_MOST_TOLERATIONS} times"
        tolerant = (each.pod for each in batches if tolerates(each.pod, Taint(keys.HOLD_TAINT)))
        return next((f"{pod.key} tolerates every taint" for pod in tolerant), None)

    def place(
        self, simulation: Simulation, batches: Sequence[PodBatch]
    ) -> tuple[Simulation, Sequence[PodBatch]]:
        """Returns the simulation with the planned pods bound, and the other pods."""
        if not self.by_index:
            return simulation, batches
        placed, node_of = self._replay(simulation, batches)
        if urgent := self._outranking(placed, batches, node_of):
            first, reserved = Placement(simulation, urgent), mask_of(simulation, self.by_index)
            for batch in urgent:
                for pod, index in zip(batch.pods, first.pack(batch, reserved), strict=False):
                    self._add(pod, index)
            before = set(node_of)
            placed, node_of = self._replay(simulation, batches)
            self.outranked = before - node_of.keys()
        wanting = {pod.uid for batch in batches for pod in batch.pods}
        for index, each in self.by_index.items():
            for uid in [uid for uid in each.pods if uid in wanting and node_of.get(uid) != index]:
                del each.pods[uid]
            node = each.node.name if each.node else f"a new node of {each.group.cloud.title}"
            pods = (pod for uid, pod in each.pods.items() if uid in node_of)
            self._plan.explain_pods(pods, ReasonCode.NODE_ON_ITS_WAY, f"it is steered to {node}")
        return placed, split_pods(batches, node_of)[1]

    def record(self, estimate: Estimate, *, is_steered: bool) -> None:
        """Adds the estimate's pods to their reserved nodes.

        If steered, reserves its other nodes.
        """
        if not (is_steered or self.by_index):
            return
        groups = {index: template.group for index, template in estimate.new_nodes.items()}
        for group in (each for each in self._inventory.groups if not each.pause):
            groups |= dict.fromkeys(self._capacity.upcoming.get(group.id, ()), group)
        placement, nodes = estimate.placement, self._inventory.nodes
        unbound = {pod.uid for pod in self._inventory.unbound}
        for batch, indices in placement.indices.items():
            for pod, index in zip(batch.pods, indices, strict=False):
                if is_steered and index in groups and index not in self.by_index:
                    self.by_index[index] = ReservedNode(
                        groups[index],
                        f"{int(self._inventory.now * 1000):x}-{len(self.by_index)}",
                        placement.simulation.labels(index).get(keys.ZONE, ""),
                        node=nodes[index] if index < len(nodes) else None,
                    )
                if index in self.by_index and pod.uid in unbound:
                    self._add(pod, index)

    def save(self) -> None:
        stored = defaultdict(list)
        for each in sorted(self.by_index.values(), key=lambda each: each.value):
            pods = tuple(sorted(map(_hash, each.pods.values())))
            node = each.node.name if each.node else ""
            stored[each.group].append(Reservation(each.value, each.zone, pods, node))
        for group in self._inventory.groups:
            if group.state.reservations or group in stored:
                group.remember(reservations=tuple(stored[group]))

    def _add(self, pod: Pod, index: int) -> None:
        self.by_index[index].pods[pod.uid] = pod

    def _match(
        self, group: NodeGroup, stored: Sequence[Reservation], pending: dict[int, Pod]
    ) -> None:
        """Matches stored reservations to upcoming nodes, by zone where possible, fullest first."""
        nodes, simulation = self._inventory.nodes, self._capacity.simulation
        coming = self._capacity.upcoming.get(group.id, ())
        free = {index: nodes[index] if index < len(nodes) else None for index in coming}
        named = {node.name: index for index, node in free.items() if node}
        unmatched = []
        for each in stored:
            pods = {pending[key].uid: pending[key] for key in each.pods if key in pending}
            reserved = ReservedNode(group, each.value, each.zone, pods)
            if not each.node:
                unmatched.append(reserved)
            elif each.node in named:
                reserved.node = free.pop(named[each.node])
                self.by_index[named[each.node]] = reserved
        unmatched.sort(key=lambda each: -len(each.pods))
        for in_own_zone in (True, False):
            for index in list(free):
                zone = simulation.labels(index).get(keys.ZONE, "")
                if found := next((e for e in unmatched if e.zone == zone or not in_own_zone), None):
                    unmatched.remove(found)
                    found.node, self.by_index[index] = free.pop(index), found

    def _replay(
        self, simulation: Simulation, batches: Sequence[PodBatch]
    ) -> tuple[Simulation, dict[str, int]]:
        """Binds the planned pods to their nodes.

        Checks only each node's own rules: a spread holds for the whole plan, not for a part.
        """
        planned = {uid: index for index, each in self.by_index.items() for uid in each.pods}
        simulation, node_of = simulation.fork(), {}
        for batch in batches:
            pods = sorted((p for p in batch.pods if p.uid in planned), key=lambda p: planned[p.uid])
            fit_count = simulation.free_slots(pods[0]) if pods else ()
            for index, alike in groupby(pods, lambda pod: planned[pod.uid]):
                for pod in list(alike)[: max(fit_count[index], 0)]:
                    simulation.bind(pod, index)
                    node_of[pod.uid] = index
        return simulation, node_of

    def _outranking(
        self, placed: Simulation, batches: Sequence[PodBatch], node_of: Collection[str]
    ) -> list[PodBatch]:
        """Returns the unplanned pods that the scheduler would serve first, and that fit nowhere."""
        lowest = min((b.shape.priority for b in batches if b.pod.uid in node_of), default=0)
        higher = [b for b in split_pods(batches, node_of)[1] if b.shape.priority > lowest]
        if not higher or self.why_not_steered(higher):
            return []
        placement = Placement(placed, higher)
        for batch in higher:
            placement.pack(batch)
        return [with_fields(each, pods=placement.left(each)) for each in placement.unplaced()]


def _hash(pod: Pod) -> int:
    """Returns a short hash of the pod. A collision only steers another pod that also fits."""
    return zlib.crc32(pod.uid.encode())

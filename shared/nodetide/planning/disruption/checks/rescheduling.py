"""Simulates removals on a copy of the cluster, to see whether each pod finds another node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.planning.capacity.buffer_placement import BufferPlacement
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.disruption.checks.spread_preferences import SpreadPreferences
from nodetide.planning.disruption.drain.evictions import largest_first, replacement_waves
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import as_released, needs_node, replacement_of, surges
from nodetide.planning.inventory.protections import must_complete
from nodetide.scheduling.simulation import Mask

Apartness = Literal["ignored", "scored", "kept"]
"""How a pod's preference to run apart is treated. If "kept", it is met no worse than now."""


class Rescheduling:
    """A simulation in which removals add up: a later one also moves what earlier ones put there.

    Until its Node is deleted, the scheduler counts a drained node as an empty topology domain.
    """

    def __init__(self, capacity: Capacity, without: Iterable[NodeInfo] = ()) -> None:
        """No pod is moved to the nodes in `without`."""
        self.capacity, self._inventory = capacity.fork(without), capacity.inventory
        self.simulation = self.capacity.simulation
        self._removed = [node for node in self._inventory.nodes if node.is_leaving]
        for node in self._removed:
            self.simulation.remove(node.index, "all")
        self._spare: BufferPlacement | None = None
        """The buffers' placeholders on the nodes that take pods, if that is known."""
        self.buffer_of: dict[NodeInfo, str] = {}
        """For each node that a CapacityBuffer has kept, its key."""

    @cached_property
    def minimums(self) -> Minimums:
        return Minimums(self._inventory)

    def remove(
        self,
        node: NodeInfo,
        preferred: Mask | None = None,
        *,
        apart: Apartness = "ignored",
        keeps_buffers: bool = False,
    ) -> Reason | None:
        """Takes the node out, or else says why it must stay."""
        if reason := self.minimums.why_needed(node) or self.move_pods(
            node, preferred, apart=apart, keeps_buffers=keeps_buffers
        ):
            return reason
        self.minimums.take(node)
        return None

    def move_pods(
        self,
        node: NodeInfo,
        preferred: Mask | None = None,
        *,
        apart: Apartness = "ignored",
        keeps_buffers: bool = False,
    ) -> Reason | None:
        """Moves the node's pods, or says which one fits nowhere and changes nothing."""
        capacity = self.capacity
        if keeps_buffers and node.index not in capacity.in_way_of_pending:
            if (key := capacity.buffer_with_unread_claims) and _had_devices(node):
                self.buffer_of[node] = key
                why = f"CapacityBuffer {key} may need its devices, which cannot be read"
                return Reason(ReasonCode.BUFFER, why)
            if capacity.buffers:
                return self._move_beside_buffers(node, apart)
        self._spare = None
        self.simulation.remove(node.index, "all")
        movers = self.movers(node)
        reason = self._why_platform_changes(movers) or self._why_too_early(node, movers)
        reason = reason or self._why_no_successor(node)
        if reason := reason or self._place(movers, node, self.capacity, preferred, apart):
            self.simulation.restore(node.index)
        else:
            self._removed.append(node)
        return reason

    def _move_beside_buffers(self, node: NodeInfo, apart: Apartness) -> Reason | None:
        """Like `move_pods`, but fails if the pods would take a buffer's capacity."""
        capacity, is_open = self.capacity, self.capacity.ready[node.index]
        spare, expected = self._spare, dict(capacity.expected)
        before = spare if spare and is_open else self._place_buffers(node)
        spare = before if is_open else spare
        if reason := self.move_pods(node, apart=apart):
            self._spare = spare
            return reason
        moved = [
            (pod, index)
            for index, pods in capacity.expected.items()
            for pod in pods[len(expected.get(index, ())) :]
        ]
        is_local = not any(
            shape.affinity or shape.anti_affinity or shape.spread
            for shape in (each.pod.shape for each in capacity.buffers)
        )
        is_untouched = is_local and before.nodes.isdisjoint([node.index, *(i for _, i in moved)])
        after = before if is_untouched else self._place_buffers()
        if not (lost := before.counts - after.counts):
            self._spare = after
            return None
        for pod, index in reversed(moved):
            self.simulation.unbind(pod, index)
        self.simulation.restore(self._removed.pop().index)
        capacity.expected, self._spare = expected, spare
        self.buffer_of[node] = key = min(lost)
        why = (
            f"without it, CapacityBuffer {key} would lose capacity for {count_of(lost[key], 'pod')}"
        )
        return Reason(ReasonCode.BUFFER, why)

    def _place_buffers(self, also_on: NodeInfo | None = None) -> BufferPlacement:
        simulation = self.capacity.for_scale_up(self.capacity.buffers).fork()
        among = self.capacity.ready.copy()
        for node in self._removed:
            simulation.remove(node.index, "wide")
        if also_on and also_on.status == "ready":
            among[also_on.index] = True
        return BufferPlacement(simulation, self.capacity.buffers, among)

    def movers(self, node: NodeInfo) -> list[Pod]:
        """Returns the pods that need another node if this one is removed."""
        settings = self._inventory.settings
        own = (pod for pod in node.pods if needs_node(pod, settings) and not must_complete(pod))
        return [*map(replacement_of, own), *self.capacity.expected.get(node.index, ())]

    def arrivals(self, pods: Sequence[Pod]) -> Iterator[list[Pod]]:
        """Yields the pods in batches, in the order in which replacements reach the scheduler."""
        for wave in replacement_waves(pods, self._inventory.settings):
            if any(pod.claims for pod in wave):
                batches = self.simulation.batches(wave)
                yield from sorted(batches, key=lambda batch: largest_first(batch[0]))
            else:
                # One node's pods are seldom alike, so a closer comparison costs more than it saves.
                by_shape = defaultdict(list)
                for pod in sorted(wave, key=largest_first):
                    by_shape[pod.shape].append(pod)
                yield from by_shape.values()

    def why_booking_is_at_risk(self, node: NodeInfo) -> Reason | None:
        """Says which pod could move into capacity that is booked for a ProvisioningRequest."""
        if not (self.capacity.without_bookings and (movers := self.movers(node))):
            return None
        simulation = self.capacity.without_bookings.fork()
        simulation.remove(node.index)
        for pod, *_ in simulation.batches(movers):
            feasible = simulation.feasible(pod)
            reached = (key for index, key in self.capacity.booked.items() if feasible[index])
            if request := next(reached, None):
                why = f"{pod.key} could move into capacity held for ProvisioningRequest {request}"
                return Reason(ReasonCode.BOOKED, why)
        return None

    def _why_too_early(self, node: NodeInfo, movers: Sequence[Pod]) -> Reason | None:
        """Checks spread and anti-affinity while other drains' pods still count where they are."""
        terms = (term for pod in movers for term in pod.shape.anti_affinity)
        is_wide = any(term.topology_key != keys.HOSTNAME for term in terms)
        if not (is_wide or any(pod.shape.spread for pod in movers)):
            return None
        if not (others := [each for each in self._removed if each.is_leaving and each is not node]):
            return None
        now = self.capacity.fork()
        for each in others:
            now.simulation.restore(each.index)
            now.simulation.close(each.index)
        return self._place(movers, node, now, None)

    def _why_no_successor(self, node: NodeInfo) -> Reason | None:
        """Checks that a replacement that starts first fits while the old pod is still there."""
        settings = self._inventory.settings
        pods = [p for p in node.pods if p.wants_surge and surges(p, settings) and not p.released]
        if not pods:
            return None
        now = self.capacity.fork()
        for each in (node, *(other for other in self._removed if other.is_leaving)):
            now.simulation.restore(each.index)
            now.simulation.close(each.index)
        for pod in sorted(pods, key=lambda pod: pod.key):
            old = as_released(pod)
            now.simulation.unbind(pod, node.index)
            now.simulation.bind(old, node.index)
            if reason := self._place([replacement_of(pod)], node, now, None):
                return Reason(
                    reason.code, f"while it still runs, a replacement of {reason.message}"
                )
            now.simulation.unbind(old, node.index)
        return None

    def _place(
        self,
        pods: Sequence[Pod],
        node: NodeInfo,
        capacity: Capacity,
        preferred: Mask | None,
        apart: Apartness = "ignored",
    ) -> Reason | None:
        """Places all of the pods, or none and says why."""
        placed: list[tuple[Pod, int]] = []
        batches, separation = self.arrivals(pods), None
        if apart != "ignored" and any(pod.shape.apart.rules for pod in pods):
            batches = ([pod] for batch in batches for pod in batch)
            separation = SpreadPreferences(pods, node.index, capacity)
        for batch in batches:
            pod, first, worse = batch[0], preferred, None
            if separation and pod.shape.apart.rules:
                first, worse = separation.likeliest(pod)
            for among in (first, capacity.ready):
                if batch and among is not None:
                    indices = capacity.spread_out(batch, among)
                    placed += zip(batch, indices, strict=False)
                    batch = batch[len(indices) :]
            if batch or (worse and apart == "kept"):
                why = f"{pod.key} prefers to run apart by {worse}, and might end up less spread out"
                reason = Reason(ReasonCode.NO_PLACE, why)
                reason = _no_place(batch[0], node, capacity) if batch else reason
                for pod, index in reversed(placed):
                    capacity.simulation.unbind(pod, index)
                return reason
        for pod, index in placed:
            capacity.expect(pod, index)
        return None

    def _why_platform_changes(self, pods: Sequence[Pod]) -> Reason | None:
        """Says which pod could land on another platform. Pending pods would anyway."""
        for pod in (each for each in pods if not each.scheduling):
            if self.capacity.platforms.could_leave(pod, self.simulation):
                why = f"{pod.key} could land on another architecture or operating system"
                return Reason(ReasonCode.OTHER_PLATFORM, why)
        return None


def _had_devices(node: NodeInfo) -> bool:
    return bool(node.group and any(each.devices for each in node.group.state.shapes.values()))


def _no_place(pod: Pod, node: NodeInfo, capacity: Capacity) -> Reason:
    """Explains that a pod fits nowhere, with the commonest refusal on a sample of nodes."""
    others = np.flatnonzero(capacity.ready)
    others = others[others != node.index]
    sample = others[:: max(1, len(others) // 3)][:3].tolist()
    found = [each for index in sample for each in capacity.simulation.refusals(pod, index)[:1]]
    why = f"{pod.key} fits on no remaining node"
    if telling := [each for each in found if each.code != "removed"]:
        code = Counter(each.code for each in telling).most_common(1)[0][0]
        why += f" (for example: {next(each for each in telling if each.code == code).message})"
    return Reason(ReasonCode.NO_PLACE, why)

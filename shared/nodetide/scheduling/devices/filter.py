"""The scheduler's DynamicResources filter, for every node at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from nodetide.model.devices import ClaimSpec, DeviceId, Devices
from nodetide.model.nodes import Node
from nodetide.model.pods import Pod
from nodetide.model.selectors import NodeTerm
from nodetide.scheduling.arrays import UNLIMITED, IntArray, Mask
from nodetide.scheduling.devices.allocations import NO_NODE, AllocationTracker, ClaimAllocation
from nodetide.scheduling.devices.matching import (
    NO_DEVICES,
    SELECTOR_FAILS,
    Fit,
    Matcher,
    Outcome,
    devices_of,
)
from nodetide.scheduling.devices.needs import NeedsReader
from nodetide.scheduling.filters.result import FilterResult, Refusal, filter_result, passing
from nodetide.scheduling.index.node_table import NodeTable

MOST_CONSUMERS = 256


class _Case(NamedTuple):
    """The claims to allocate on some nodes. Extended resources make them differ by node."""

    specs: tuple[ClaimSpec, ...]
    shared_pools: tuple[int, ...] = ()


class _Verdicts(NamedTuple):
    outcomes: list[Outcome]
    of_node: IntArray
    """Indices into `outcomes`."""

    def slots(self) -> IntArray:
        return np.array([each.slots for each in self.outcomes], np.int64)[self.of_node]

    def explain(self, index: int) -> Iterator[Refusal]:
        return filter(None, [self.outcomes[self.of_node[index]].refusal])


class DeviceFilter:
    """Filters nodes by their devices. Call it only for pods for which `needs.has_any`."""

    def __init__(
        self,
        devices: Devices,
        nodes: Sequence[Node],
        table: NodeTable,
        bound: Sequence[Sequence[Pod]],
    ) -> None:
        self.needs = NeedsReader(devices)
        self._shared = devices.shared_pools
        self._matcher = Matcher(devices.classes, self._shared)
        self._allocations = AllocationTracker(devices, table, bound)
        self._existing: IntArray = np.zeros(0, np.int64)
        if devices.classes:
            self._existing = np.flatnonzero([bool(node.uid) for node in nodes])
            present = np.ones(len(table), np.bool_)
            # The daemons of a new node, and pods whose allocation has yet to be seen.
            for index, pods in enumerate(bound):
                for pod in pods:
                    if pod.uid not in self._allocations.reserved and self.needs.has_any(pod):
                        self.bind(pod, index, table, present)

    def resized(self, size: int) -> DeviceFilter:
        """An independent copy."""
        resized = copy(self)
        resized._allocations = self._allocations.resized(size)
        return resized

    def filters(self, pod: Pod, table: NodeTable, present: Mask) -> Iterator[FilterResult]:
        yield from self._allocated_filters(pod, table, present)
        verdicts = self._verdicts(pod, table, present)
        yield FilterResult(verdicts.slots() > 0, verdicts.explain)
        # An error on one node ends the scheduler's attempt on all.
        for number, outcome in enumerate(verdicts.outcomes):
            if outcome.refusal and outcome.refusal.code == SELECTOR_FAILS:
                tried = (verdicts.of_node == number) & present & passing(table.filters(pod.shape))
                for index in self._existing[tried[self._existing]][:1]:
                    why = f"on node {table.names[index]}, {outcome.refusal.message}"
                    yield filter_result(
                        np.zeros_like(present), Refusal(SELECTOR_FAILS, why, local=False)
                    )
                    return

    def slots(self, pod: Pod, table: NodeTable, present: Mask) -> IntArray:
        """At most how many such pods each node has devices for, where `checks` pass."""
        pending = self._pending(pod, present)
        if any(key for key, _ in pending):
            # Only the first of them needs devices for a claim that they share.
            own = [(key, spec) for key, spec in pending if not key]
            return np.minimum(self._evaluate(pod, own, table, present).slots(), MOST_CONSUMERS)
        return self._verdicts(pod, table, present).slots()

    def are_independent(self, batch: Sequence[Pod], table: NodeTable, present: Mask) -> bool:
        """Whether placing one of these pods changes nothing for the others on other nodes."""
        pod = batch[0]
        for key, _ in self.needs(pod).claims:
            allocation = self._allocations.allocation_of(key, present)
            if key and not allocation:
                return False
            if (
                allocation
                and self._allocations.consumers(allocation, present) + len(batch) > MOST_CONSUMERS
            ):
                return False
        cases = self._cases(pod, self._pending(pod, present), table, np.arange(len(table)))
        return not any(isinstance(case, _Case) and case.shared_pools for case, _ in cases)

    def bind(self, pod: Pod, index: int, table: NodeTable, present: Mask) -> None:
        """Allocates the pod's claims, if they fit. On its real node it keeps what it has."""
        if pod.node_name == table.names[index] and pod.uid in self._allocations.reserved:
            self._allocations.bind(pod, index, self._allocations.reserved[pod.uid])
            return
        keys = (key for key, _ in self.needs(pod).claims if key)
        allocations = [
            allocation
            for key in keys
            if (allocation := self._allocations.allocation_of(key, present))
        ]
        pending = self._pending(pod, present)
        for case, _ in self._cases(pod, pending, table, np.array([index])):
            if isinstance(case, _Case):
                fit = self._fit(case, index, table)
                outcome = fit.outcome(self._taken(case, fit, index, present))
                names = [key for key, _ in pending] + [""]
                for claim in range(len(case.specs) if outcome.slots else 0):
                    allocations.append(
                        self._allocation(names[claim], claim, outcome, fit.own_count, index)
                    )
        self._allocations.bind(pod, index, allocations)

    def unbind(self, pod: Pod, index: int) -> None:
        self._allocations.unbind(pod, index)

    def free(self, index: int, table: NodeTable) -> Counter[str]:
        taken = self._allocations.taken_on(index)
        every = enumerate(devices_of(table.shapes[index].device_pools))
        return Counter(pool.driver for position, (pool, _) in every if not taken >> position & 1)

    def taken(self, index: int, table: NodeTable) -> set[DeviceId]:
        taken = self._allocations.taken_on(index)
        every = enumerate(devices_of(table.shapes[index].device_pools))
        return {
            (pool.driver, pool.name, each.name) for at, (pool, each) in every if taken >> at & 1
        }

    def _pending(self, pod: Pod, present: Mask) -> list[tuple[str, ClaimSpec]]:
        claims = self.needs(pod).claims
        return [
            (key, spec) for key, spec in claims if not self._allocations.allocation_of(key, present)
        ]

    def _allocated_filters(
        self, pod: Pod, table: NodeTable, present: Mask
    ) -> Iterator[FilterResult]:
        for key, _ in self.needs(pod).claims:
            if not (allocation := self._allocations.allocation_of(key, present)):
                continue
            claim = f"ResourceClaim {key.partition('/')[2]}"
            is_full = self._allocations.consumers(allocation, present) >= MOST_CONSUMERS
            if is_full and allocation not in self._allocations.reserved.get(pod.uid, ()):
                why = f"{claim} has the most consumers that a claim can have"
                yield filter_result(
                    np.zeros_like(present), Refusal(NO_DEVICES, why, key, local=False)
                )
            reached = _reaching(allocation.node_terms, table)
            if allocation.node != NO_NODE:
                reached = np.arange(len(table)) == allocation.node
            why = f"cannot reach the devices that {claim} has been allocated"
            yield filter_result(reached, Refusal(NO_DEVICES, why, key))

    def _verdicts(self, pod: Pod, table: NodeTable, present: Mask) -> _Verdicts:
        return self._evaluate(pod, self._pending(pod, present), table, present)

    def _evaluate(
        self, pod: Pod, pending: Sequence[tuple[str, ClaimSpec]], table: NodeTable, present: Mask
    ) -> _Verdicts:
        verdicts = _Verdicts([Outcome(UNLIMITED)], np.zeros(len(table), np.int64))
        for case, nodes in self._cases(pod, pending, table, np.arange(len(table))):
            if isinstance(case, Refusal):
                verdicts.of_node[nodes] = len(verdicts.outcomes)
                verdicts.outcomes.append(Outcome(0, refusal=case))
                continue
            layouts, sets = self._matcher.layouts(case.specs, table), self._allocations.device_sets
            states, of_node = np.unique(
                layouts[nodes] * len(sets) + self._allocations.taken[nodes], return_inverse=True
            )
            verdicts.of_node[nodes] = of_node + len(verdicts.outcomes)
            shared = self._allocations.shared_taken(present) if case.shared_pools else 0
            last = None
            for state in states.tolist():
                layout, taken = divmod(state, len(sets))
                if layout != last:
                    last, fit = layout, self._matcher.fit(case.specs, layout, case.shared_pools)
                verdicts.outcomes.append(fit.outcome(sets[taken] | shared << fit.own_count))
        return verdicts

    def _cases(
        self, pod: Pod, pending: Sequence[tuple[str, ClaimSpec]], table: NodeTable, nodes: IntArray
    ) -> Iterator[tuple[_Case | Refusal, IntArray]]:
        """Groups the nodes by the claims to allocate there, leaving out those that need none."""
        needs = self.needs(pod)
        if needs.fault:
            yield needs.fault, nodes
            return
        lacking = [table.lacks(resource) for resource, _ in needs.extended]
        for some, lacks in _split(nodes, lacking):
            specs = tuple(spec for _, spec in pending)
            if lacks:
                specs += (ClaimSpec(tuple((needs.extended[each][1],) for each in lacks)),)
            if fault := next(filter(None, map(self._matcher.fault, specs)), None):
                yield fault, some
            elif specs:
                pools = self._matcher.shared_pools(specs)
                reach = [_reaching(self._shared[each].node_terms, table) for each in pools]
                for alike, reached in _split(some, reach):
                    yield _Case(specs, tuple(pools[each] for each in reached)), alike

    def _fit(self, case: _Case, index: int, table: NodeTable) -> Fit:
        layout = int(self._matcher.layouts(case.specs, table)[index])
        return self._matcher.fit(case.specs, layout, case.shared_pools)

    def _taken(self, case: _Case, fit: Fit, index: int, present: Mask) -> int:
        shared = self._allocations.shared_taken(present) if case.shared_pools else 0
        return self._allocations.taken_on(index) | shared << fit.own_count

    def _allocation(
        self, key: str, claim: int, outcome: Outcome, own_count: int, index: int
    ) -> ClaimAllocation:
        choices = [each for each in outcome.choices if each.claim == claim]
        takes = sum(each.devices for each in choices if not each.admin_access)
        uses, own = sum(each.devices for each in choices), (1 << own_count) - 1
        terms: list[NodeTerm] = []
        first = own_count
        for pool in self._shared:
            if uses >> first & ((1 << len(pool.devices)) - 1):
                terms += pool.node_terms or ()
            first += len(pool.devices)
        # The API server allows a slice only one term.
        both = NodeTerm(sum((t.labels for t in terms), ()), sum((t.fields for t in terms), ()))
        node = index if uses & own else NO_NODE
        return ClaimAllocation(
            key, node, takes & own, takes >> own_count, (both,) if terms else None
        )


def _reaching(terms: tuple[NodeTerm, ...] | None, table: NodeTable) -> Mask:
    if terms is None:
        return np.ones(len(table), np.bool_)
    return table.cached(("reaching", terms), lambda: table.matching(terms))


def _split(nodes: IntArray, masks: Sequence[Mask]) -> list[tuple[IntArray, tuple[int, ...]]]:
    """The nodes that are in the same masks, with the indices of those masks."""
    parts: list[tuple[IntArray, tuple[int, ...]]] = [(nodes, ())]
    for number, mask in enumerate(masks):
        halves = (((n[mask[n]], (*ins, number)), (n[~mask[n]], ins)) for n, ins in parts)
        parts = [half for pair in halves for half in pair if len(half[0])]
    return parts

"""Chooses the nodes for a batch of equal pods, without running the filters for each pod.

A slot is free capacity for one pod, and a load is NodeResourcesFit's score, negated: the node with
the least load wins. Under LeastAllocated a load rises as its node fills, so slots are taken in the
order of the loads that they lead to. Under MostAllocated it falls, so the node that wins once is
filled.
"""

from collections import Counter, defaultdict
from functools import reduce
from heapq import heapify, heappop, heappush
from operator import add
from typing import NamedTuple

import numpy as np

from nodetide.scheduling.arrays import UNLIMITED, FloatArray, IntArray, Mask
from nodetide.scheduling.index.node_table import MISSING


class Share(NamedTuple):
    """One resource's part in a node's load. Nodes rank by the sum, and then by index."""

    used: IntArray
    allocatable: FloatArray
    """Divided by the resource's factor in the load. Never zero."""
    request: int


class SpreadLimit(NamedTuple):
    """A spread or anti-affinity rule: no domain may have over `skew` pods more than `floor`."""

    domains: IntArray
    counts: IntArray
    """By domain."""
    skew: int
    floor: int
    setters: Mask | None = None
    """The domains whose least count is the floor, or None if the floor stays where it is."""


def choose_one(feasible: Mask, shares: list[Share]) -> int | None:
    """The node for a single pod, at a fraction of the cost of `choose`."""
    nodes = feasible.nonzero()[0]
    if not len(nodes):
        return None
    if not shares:
        return int(nodes[0])
    loads = reduce(add, [(used + request) / allocatable for used, allocatable, request in shares])
    return int(nodes[loads[nodes].argmin()])


def choose(
    wanted: int, slots: IntArray, shares: list[Share], limits: list[SpreadLimit]
) -> list[int]:
    """A node for each of `wanted` pods, in order, until no node is left."""
    nodes = np.flatnonzero(slots)
    moving = []
    for limit in limits:
        limit = _with_fixed_floor(limit, nodes, wanted)
        if limit.setters is None:
            slack = np.maximum(limit.floor + limit.skew - limit.counts, 0)
            slack[MISSING] = UNLIMITED
            slots = np.minimum(slots, slack[limit.domains])
            nodes = np.flatnonzero(slots)
        if limit.setters is not None or not _is_per_node(limit, nodes):
            moving.append(limit)
    if not len(nodes):
        return []
    if moving:
        return _LimitedPlacement(wanted, nodes, slots, shares, moving).take(wanted)
    return _best_slots(wanted, nodes, slots, shares)


def _with_fixed_floor(limit: SpreadLimit, nodes: IntArray, wanted: int) -> SpreadLimit:
    """Fixes the floor if these pods cannot raise it before the last is placed."""
    if limit.setters is None:
        return limit
    lowest = limit.setters & (limit.counts == limit.floor)
    too_many = np.count_nonzero(lowest) >= wanted
    lowest[limit.domains[nodes]] = False
    return limit._replace(setters=None) if too_many or lowest.any() else limit


def _is_per_node(limit: SpreadLimit, nodes: IntArray) -> bool:
    return bool(np.bincount(limit.domains[nodes])[MISSING + 1 :].max(initial=0) <= 1)


def _loads(shares: list[Share], nodes: IntArray, pods: IntArray | int) -> FloatArray:
    loads = np.zeros(len(nodes))
    for used, allocatable, request in shares:
        loads += (used[nodes] + pods * request) / allocatable[nodes]
    return loads


def _lowest(loads: FloatArray, count: int) -> IntArray:
    """Positions of the lowest loads, in order of load and then of position."""
    if len(loads) <= count:
        return np.argsort(loads, kind="stable")
    last = np.partition(loads, count - 1)[count - 1]
    below = np.flatnonzero(loads < last)
    ties = np.flatnonzero(loads == last)[: count - len(below)]
    return np.concatenate([below[np.argsort(loads[below], kind="stable")], ties])


def _best_slots(wanted: int, nodes: IntArray, slots: IntArray, shares: list[Share]) -> list[int]:
    nodes = np.sort(nodes[_lowest(_loads(shares, nodes, 1), wanted)])
    slots = np.minimum(slots[nodes], wanted)
    owners = np.repeat(nodes, slots)
    depths = np.arange(1, len(owners) + 1) - np.repeat(np.cumsum(slots) - slots, slots)
    loads = np.maximum(_loads(shares, owners, depths), _loads(shares, owners, 1))
    chosen: list[int] = owners[_lowest(loads, wanted)].tolist()
    return chosen


class _LimitCounter:
    """Counts the pods that are placed under a SpreadLimit, over the candidate nodes only."""

    def __init__(self, limit: SpreadLimit, nodes: IntArray) -> None:
        domains = limit.domains[nodes]
        self.domains: list[int] = domains.tolist()
        self.counts = dict(zip(self.domains, limit.counts[domains].tolist(), strict=True))
        self.counts[MISSING] = -UNLIMITED
        self.ceiling = limit.floor + limit.skew
        self._skew = limit.skew
        setters = [] if limit.setters is None else limit.counts[limit.setters].tolist()
        self._domains_at = Counter(setters) if setters else None

    def add(self, position: int) -> bool:
        """Counts a pod on this candidate, and says whether the floor rose."""
        domain = self.domains[position]
        count = self.counts[domain]
        self.counts[domain] = count + 1
        domains_at = self._domains_at
        if domains_at is None:
            return False
        domains_at[count] -= 1
        domains_at[count + 1] += 1
        rose = count + self._skew == self.ceiling and not domains_at[count]
        self.ceiling += rose
        return rose


_Slot = tuple[float, int, int]
"""Load once taken, the node's position among the candidates, and which of its slots this is."""


class _LimitedPlacement:
    """Takes slots one by one, while spread limits open and close domains.

    Nodes that share all their wide domains, such as zones, form a cell with one heap, so that a
    full zone is skipped at once. A node at its own limit is set aside until the floor rises.
    """

    def __init__(
        self,
        wanted: int,
        nodes: IntArray,
        slots: IntArray,
        shares: list[Share],
        limits: list[SpreadLimit],
    ) -> None:
        per_node = [_is_per_node(limit, nodes) for limit in limits]
        wide = [limit for limit, narrow in zip(limits, per_node, strict=True) if not narrow]
        narrow = [limit for limit, narrow in zip(limits, per_node, strict=True) if narrow]
        loads = _loads(shares, nodes, 1)
        if len(wide) == 1 and not narrow:
            kept = _best_of_each(wide[0].domains[nodes], loads, wanted)
            nodes, loads = nodes[kept], loads[kept]
        self._nodes: list[int] = nodes.tolist()
        self._slots: list[int] = slots[nodes].tolist()
        self._shares = [
            (used[nodes].tolist(), allocatable[nodes].tolist(), request)
            for used, allocatable, request in shares
        ]
        self._wide = [_LimitCounter(limit, nodes) for limit in wide]
        self._narrow = [_LimitCounter(limit, nodes) for limit in narrow]
        self._cells: dict[tuple[int, ...], list[_Slot]] = defaultdict(list)
        cells = zip(*(counter.domains for counter in self._wide), strict=True)
        for position, load in enumerate(loads.tolist()):
            self._cells[next(cells, ())].append((load, position, 1))
        for heap in self._cells.values():
            heapify(heap)

    def take(self, wanted: int) -> list[int]:
        chosen: list[int] = []
        aside: list[tuple[list[_Slot], _Slot]] = []
        while len(chosen) < wanted and (heap := self._best_open_cell()):
            slot = _, position, depth = heappop(heap)
            if not _allow(self._narrow, position):
                aside.append((heap, slot))
                continue
            chosen.append(self._nodes[position])
            if depth < self._slots[position]:
                heappush(heap, self._slot(position, depth + 1))
            for counter in self._wide:
                counter.add(position)
            for counter in self._narrow:
                if counter.add(position):
                    while aside:
                        heappush(*aside.pop())
        return chosen

    def _best_open_cell(self) -> list[_Slot] | None:
        best = None
        for heap in self._cells.values():
            if heap and (best is None or heap[0] < best[0]) and _allow(self._wide, heap[0][1]):
                best = heap
        return best

    def _slot(self, position: int, depth: int) -> _Slot:
        load = 0.0
        for used, allocatable, request in self._shares:
            load += (used[position] + depth * request) / allocatable[position]
        return load, position, depth


def _allow(counters: list[_LimitCounter], position: int) -> bool:
    for counter in counters:  # noqa: SIM110 - runs for each pod, and all() takes thrice as long
        if counter.counts[counter.domains[position]] >= counter.ceiling:
            return False
    return True


def _best_of_each(domains: IntArray, loads: FloatArray, count: int) -> Mask:
    """Leaves out the nodes that `count` others of their domain come before."""
    kept = np.ones(len(domains), np.bool_)
    for domain in np.flatnonzero(np.bincount(domains) > count):
        members = np.flatnonzero(domains == domain)
        kept[members] = False
        kept[members[_lowest(loads[members], count)]] = True
    return kept

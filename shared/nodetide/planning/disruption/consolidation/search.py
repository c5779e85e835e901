"""Searches a `Table` for the replacements that save the most for each pod that they move.

A swap replaces up to three nodes with one set of new nodes. The chosen swaps work both alone and
together. The seed is fixed, and the work is bounded.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, compress, islice, takewhile
from typing import NamedTuple

import numpy as np

from nodetide.planning.disruption.consolidation.table import NONE, Table
from nodetide.scheduling.arrays import FloatArray, IntArray, Mask

_POOLS = (48, 40, 24)
"""How many of the most wasteful candidates are tried alone, in pairs and in threes."""

_ADDITIONS_FIRST, _ADDITIONS_TRIED = 4, 32
"""For each set of old nodes. Capacity that suffices in total may not hold the pods."""
_WORK = 3_000_000
"""Scores of one pod on one node, for each of the two stages."""

_FIRST_FINALISTS, _FINALISTS = 6, 60
_SINGLY = 10
"""Up to so many nodes, swaps are chosen one by one, at a cost that grows with the square."""
_MOST_REFUSALS = 40
_RUNS = 6
_NOISE = 0.05
"""The random change of scores that a swap must survive, as not all scores are simulated."""


class Swap(NamedTuple):
    """Old nodes and new ones, as a table's candidates and templates."""

    leaving: tuple[int, ...] = ()
    """In the order of their drains."""
    new_nodes: tuple[int, ...] = ()


class Search:
    """`is_allowed` checks a swap beside others, and is cheap. `pods_fit` is expensive."""

    def __init__(
        self,
        table: Table,
        additions: Sequence[tuple[int, ...]],
        least_saving: float,
        is_allowed: Callable[[Swap, Swap], bool],
        pods_fit: Callable[[Swap], bool],
    ) -> None:
        self._table, self._least_saving = table, least_saving
        self._is_allowed, self._pods_fit = is_allowed, pods_fit
        self._additions = _padded(additions)
        self._random = np.random.RandomState(0)
        self._refused: set[Swap] = set()
        sizes = table.requests[:, :2].sum(axis=1)
        self._largest_pod = np.where(table.pods_of == NONE, 0, sizes[table.pods_of]).max(axis=1)

    def best_swaps(self, most_nodes: int, most_pods: int, *, any_one_node: bool) -> list[Swap]:
        """Returns the swaps to make, in the order of their drains."""
        swaps = self._swaps(most_pods, any_one_node)
        chosen: list[Swap] = []
        while swaps := self._open(swaps, chosen, most_nodes):
            if len(self._joint(chosen).leaving) >= _SINGLY:
                chosen += self._many(chosen, swaps, most_nodes)
                break
            if not (best := self._best(chosen, swaps)):
                break
            chosen.append(best)
        return sorted(chosen, key=self._turn)

    def places_used(self, swaps: Sequence[Swap]) -> list[int]:
        """Returns the remaining nodes that the swaps' pods move to."""
        joint = self._joint(swaps)
        places = np.unique(self._table.place(_padded([joint.leaving]), _padded([joint.new_nodes])))
        return [each for each in places.tolist() if 0 <= each < self._table.nodes]

    def _swaps(self, most_pods: int, any_one_node: bool) -> list[Swap]:
        """Returns the swaps that work by themselves, the best first."""
        table = self._table
        sets = _padded(
            [
                self._in_turn(each)
                for size, pool in enumerate(_POOLS, start=1)
                for each in combinations(range(min(pool, len(table.pods_of))), size)
            ]
        )
        alone = (sets != NONE).sum(axis=1) == 1
        sets = sets[(_sums(table.evictions, sets) <= most_pods) | (alone & any_one_node)]
        if not len(sets):
            return []
        sets = sets[self._affordable(sets)]
        leaving, new_nodes, ranks = self._additions_for(sets)
        saved = _sums(table.node_prices, leaving) - _sums(table.template_prices, new_nodes)
        merits = saved / np.maximum(_sums(table.evictions, leaving), 1)
        # Single nodes are tried first: their swaps are the likeliest to work.
        order = np.lexsort((-merits, (leaving != NONE).sum(axis=1) > 1, ranks // _ADDITIONS_FIRST))
        if not len(order):
            return []
        order = order[self._affordable(leaving[order])]
        order = order[~table.unplaced(leaving[order], new_nodes[order]).any(axis=1)]
        order = order[np.argsort(-merits[order].round(9), kind="stable")]
        return [Swap(_unpadded(leaving[each]), _unpadded(new_nodes[each])) for each in order]

    def _additions_for(self, sets: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Returns each set with the cheapest new nodes that may hold its other pods, ranked."""
        table, additions = self._table, self._additions
        costs = _sums(table.template_prices, additions)
        order = np.argsort(costs, kind="stable")
        additions, costs = additions[order], costs[order]

        queues, unplaced = table.queues(sets), table.unplaced(sets, np.zeros((len(sets), 0), int))
        left = np.zeros((len(sets), len(table.requests)), np.float32)
        row, turn = np.nonzero(unplaced)
        left[row, queues[row, turn]] = 1
        suited = np.pad(table.suits[:, table.nodes :], ((0, 0), (0, 1)))[:, additions].any(axis=2)
        works = left @ (~suited).astype(np.float32) == 0
        for needs, free in zip((left @ table.requests).T, table.free.T, strict=True):
            works &= needs[:, None] <= _sums(free[table.nodes :], additions) + 1e-6
        prices = _sums(table.node_prices, sets)[:, None]
        works &= (costs <= prices * (1 - self._least_saving)) & (costs < prices - 1e-9)
        ranks = works.cumsum(axis=1) - 1
        row, addition = np.nonzero(works & (ranks < _ADDITIONS_TRIED))
        return sets[row], additions[addition], ranks[row, addition]

    def _open(self, swaps: list[Swap], chosen: list[Swap], most_nodes: int) -> list[Swap]:
        gone = set(self._joint(chosen).leaving)
        return [
            each
            for each in swaps
            if gone.isdisjoint(each.leaving) and len(gone) + len(each.leaving) <= most_nodes
            if each not in self._refused
        ]

    def _best(self, chosen: list[Swap], swaps: list[Swap]) -> Swap | None:
        beside = self._joint(chosen)
        allowed = (each for each in swaps[: 10 * _FINALISTS] if self._is_allowed(each, beside))
        for count in (_FIRST_FINALISTS, _FINALISTS - _FIRST_FINALISTS):
            finalists = list(islice(allowed, count))
            stranded = self._stranded([self._joint([*chosen, each]) for each in finalists])
            if best := next(filter(self._fits, compress(finalists, ~stranded)), None):
                return best
        return None

    def _many(self, chosen: list[Swap], swaps: list[Swap], most_nodes: int) -> list[Swap]:
        """Returns as many of the best swaps that share no node as leave no pod pending."""
        more: list[Swap] = []
        for _ in range(_FINALISTS):
            if not (swaps := self._open(swaps, chosen + more, most_nodes)):
                break
            first, *swaps = swaps
            more += [first] if self._is_allowed(first, self._joint(chosen + more)) else []
        stranded = self._stranded([self._joint(chosen + more[: n + 1]) for n in range(len(more))])
        count = max(np.flatnonzero(~stranded).tolist(), default=-1) + 1
        return list(takewhile(self._fits, more[:count]))

    def _fits(self, swap: Swap) -> bool:
        if len(self._refused) < _MOST_REFUSALS and self._pods_fit(swap):
            return True
        self._refused.add(swap)
        return False

    def _joint(self, swaps: Sequence[Swap]) -> Swap:
        swaps = sorted(swaps, key=self._turn)
        return Swap(
            tuple(node for each in swaps for node in each.leaving),
            tuple(template for each in swaps for template in each.new_nodes),
        )

    def _turn(self, swap: Swap) -> tuple[float, int]:
        return -self._largest_pod[swap.leaving[0]], swap.leaving[0]

    def _stranded(self, swaps: list[Swap]) -> Mask:
        """Returns, by swap, whether a pod gets no node in some run."""
        if not swaps:
            return np.zeros(0, np.bool_)
        leaving, new_nodes = (
            np.repeat(_padded(each), _RUNS, 0) for each in zip(*swaps, strict=True)
        )
        noise = self._random.uniform(
            0, _NOISE, (len(new_nodes), self._table.nodes + new_nodes.shape[1])
        )
        noise[::_RUNS] = 0
        unplaced = self._table.unplaced(leaving, new_nodes, noise)
        stranded: Mask = unplaced.reshape(len(swaps), -1).sum(axis=1) > 0
        return stranded

    def _in_turn(self, priced: tuple[int, ...]) -> tuple[int, ...]:
        """Orders nodes so that large pods move first, before small ones take their capacity."""
        return tuple(sorted(priced, key=lambda each: (-self._largest_pod[each], each)))

    def _affordable(self, leaving: IntArray) -> Mask:
        pods = _sums((self._table.pods_of != NONE).sum(axis=1), leaving)
        affordable: Mask = np.cumsum(pods) * (self._table.nodes + self._additions.shape[1]) <= _WORK
        return affordable


def _sums(values: FloatArray | IntArray, rows: IntArray) -> FloatArray:
    sums: FloatArray = np.append(values, 0.0)[rows].sum(axis=1)
    return sums


def _padded(rows: Sequence[tuple[int, ...]]) -> IntArray:
    width = max(1, *map(len, rows))
    return np.array([row + (NONE,) * (width - len(row)) for row in rows], np.int64)


def _unpadded(row: IntArray) -> tuple[int, ...]:
    return tuple(row[row != NONE].tolist())

"""Packs pods near the lowest price, for steered pods, which land as planned.

This is column generation. A pattern is a way to fill one node. A linear program says how many nodes
get each known pattern, and its prices for the pods lead to better patterns. Whole nodes are taken
from its answer, and the rest is solved again. The seed is fixed, and the work is bounded.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nodetide.planning.provisioning.search.cheapest_packing import (
    cheapest_packing,
    right_sized,
    score,
)
from nodetide.planning.provisioning.search.first_fit import LEAST_PRICE, Packing, Problem
from nodetide.scheduling.arrays import FloatArray, IntArray

_WORK = 80_000_000
"""In elements of arrays, with `_STEP` more for each step over them."""
_STEP = 4_000
_TRIALS = 8
"""Empty nodes of each kind that are filled in one iteration of the search for patterns."""
_FIRST_ITERATIONS, _LATER_ITERATIONS = 60, 6
_MOST_BATCHES = 200
"""With more, the work runs out before anything is gained."""


class _Solution(NamedTuple):
    nodes: FloatArray
    """By pattern."""
    values: FloatArray
    """By batch, what one more pod would cost."""
    costs: FloatArray
    """By kind, the price with what the use of a limit costs."""


def tight_packing(problem: Problem) -> Packing:
    """Returns a packing that is never worse than that of `cheapest_packing`."""
    plain = cheapest_packing(problem)
    # Where limits leave pods out, the batches' order must say which, and not their size.
    if plain.left.any() or len(plain.kinds) < 2 or len(problem.counts) > _MOST_BATCHES:
        return plain
    search = _Search(problem, plain)
    solution = search.solve(_FIRST_ITERATIONS, until=_WORK // 2)
    while search.take_nodes(solution) and search.work < _WORK:
        solution = search.solve(_LATER_ITERATIONS, until=_WORK)
    return min(plain, right_sized(problem, search.packing()), key=lambda p: score(problem, p))


class _Search:
    def __init__(self, problem: Problem, start: Packing) -> None:
        self.work = 0
        self._whole = problem
        self._rest = replace(problem, prices=np.maximum(problem.prices, LEAST_PRICE))
        self._random = np.random.RandomState(0)
        # A pattern is a row: the kind of node, then its pods by batch.
        self._patterns = np.unique(np.column_stack([start.kinds, start.pods()]), axis=0)
        self._taken = self._patterns[:0]

    def solve(self, iterations: int, until: int) -> _Solution:
        program = _Program(self._rest)
        solution = program.solve_with(self._patterns)
        for _ in range(iterations):
            if self.work > until:
                break
            found = self._fill_nodes(self._starts(solution), solution.values)
            gains = found[:, 1:] @ solution.values / solution.costs[found[:, 0]]
            if len(found := np.unique(found[gains > 1.0005], axis=0)):
                self._patterns = np.concatenate([self._patterns, found])
                solution = program.solve_with(found)
        self.work += program.work
        return solution

    def take_nodes(self, solution: _Solution) -> bool:
        """Takes its whole nodes, or else one of its most used pattern. False when done."""
        counts = np.floor(solution.nodes + 1e-6).astype(np.int64)
        if not counts.any():
            if solution.nodes.max(initial=0) < 1e-6:
                return False
            counts[solution.nodes.argmax()] = 1
        rest = self._rest
        left, taken = rest.counts.copy(), np.repeat(self._patterns, counts, axis=0)
        for node in taken:
            node[1:] = np.minimum(node[1:], left)
            left -= node[1:]
        taken = taken[taken[:, 1:].any(axis=1)]
        self._taken = np.concatenate([self._taken, taken])
        headroom = rest.headroom - np.bincount(taken[:, 0], minlength=len(rest.prices))
        self._rest = replace(
            rest, counts=left, headroom=headroom, most_nodes=rest.most_nodes - len(taken)
        )
        patterns = self._patterns
        patterns[:, 1:] = np.minimum(patterns[:, 1:], left)
        gains = patterns[:, 1:] @ solution.values / solution.costs[patterns[:, 0]]
        self._patterns = np.unique(patterns[gains > 0.8], axis=0)  # The rest only slow it down.
        return bool(len(taken) and left.any())

    def packing(self) -> Packing:
        problem, kinds, pods = self._whole, self._taken[:, 0], self._taken[:, 1:]
        if self._rest.counts.any():
            rest = cheapest_packing(self._rest)
            kinds, pods = np.concatenate([kinds, rest.kinds]), np.concatenate([pods, rest.pods()])
        openers = (pods > 0).argmax(axis=1)
        order = np.lexsort((kinds, openers))
        kinds, pods = kinds[order], pods[order]
        suitable = np.column_stack([(pods <= caps).all(axis=1) for caps in problem.per_node.T])
        placed = [(batch, np.flatnonzero(on), on[on > 0]) for batch, on in enumerate(pods.T)]
        left = problem.counts - pods.sum(axis=0)
        return Packing(kinds, openers[order], pods @ problem.requests, suitable, left, placed)

    def _starts(self, solution: _Solution) -> IntArray:
        """Returns empty nodes of every kind, and the solution's nodes with a few pods taken off."""
        random, kinds = self._random, len(self._rest.prices)
        empty = np.zeros((kinds * _TRIALS, self._patterns.shape[1]), np.int64)
        empty[:, 0] = np.arange(len(empty)) % kinds
        if not len(used := self._patterns[solution.nodes > 0]):
            return empty
        used = used[random.randint(len(used), size=len(empty))]
        used[:, 1:] = random.binomial(used[:, 1:], random.uniform(0.3, 0.9, (len(used), 1)))
        return np.concatenate([empty, used])

    def _fill_nodes(self, patterns: IntArray, values: FloatArray) -> IntArray:
        """Fills these nodes in parallel, each greedily by value and with some randomness."""
        rest, random = self._rest, self._random
        batches = np.flatnonzero((values > 0) & (rest.counts > 0))
        kinds, pods = patterns[:, 0], patterns[:, 1:]
        if not len(batches):
            return patterns
        requests, values = rest.requests[batches], values[batches]
        asked = np.maximum(requests, 1e-9).T[:, None, :]
        allowed = np.minimum(rest.per_node[batches].T, rest.counts[batches])[kinds]
        allowed -= pods[:, batches]
        free, nodes = rest.free[kinds] - pods @ rest.requests, np.arange(len(kinds))
        liking = random.uniform(0.0, 0.15, (len(kinds), 1)) * random.randn(*allowed.shape)
        values = values * np.exp(liking)
        while len(nodes):
            self.work += _STEP + allowed.size * len(asked)
            # How many of a batch's pods the free capacity holds, and so what it is worth as those.
            holds = (np.maximum(free, 0.5).T[:, :, None] / asked).min(axis=0)
            fit = np.minimum(np.floor(holds), allowed)
            worth = values * np.where(holds < 3, fit, holds) * (fit > 0)
            rows, best = np.arange(len(nodes)), worth.argmax(axis=1)
            added = np.ceil(fit[rows, best] / 4).astype(np.int64)
            patterns[nodes, 1 + batches[best]] += added
            allowed[rows, best] -= added
            free = free - added[:, None] * requests[best]
            nodes, free, allowed, values = (a[added > 0] for a in (nodes, free, allowed, values))
        return patterns


class _Program:
    """The linear program: the least price at which fractions of nodes serve the pods."""

    def __init__(self, problem: Problem) -> None:
        import highspy  # Only steering needs it, so no other cold start pays for it.

        self.work = 0
        self._prices, self._batches = problem.prices, len(problem.counts)
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._highs.silent()
        for option, value in ("presolve", "off"), ("simplex_strategy", 4):
            self._highs.setOptionValue(option, value)
        limits = np.append(problem.headroom, problem.most_nodes)
        least = np.append(problem.counts, np.full(len(limits), -np.inf))
        most = np.append(np.full(self._batches, np.inf), limits)
        none = np.zeros(0, np.int32)
        self._highs.addRows(len(least), least, most, 0, none, none, np.zeros(0))
        # A pod may be left out, for more than any node would cost.
        self._add(
            np.eye(self._batches, len(least)), np.full(self._batches, 10 * self._prices.max())
        )

    def solve_with(self, patterns: IntArray) -> _Solution:
        """Adds the patterns, and goes on from the last solution."""
        kinds = patterns[:, 0]
        limits = np.eye(len(self._prices))[kinds], np.ones(len(kinds))
        self._add(np.column_stack([patterns[:, 1:], *limits]), self._prices[kinds])
        self._highs.run()
        solution = self._highs.getSolution()
        steps = self._highs.getInfo().simplex_iteration_count
        self.work += _STEP + steps * (self._highs.getNumNz() + self._batches**2 // 4)
        duals = np.array(solution.row_dual)
        costs = self._prices - duals[self._batches : -1] - duals[-1]
        return _Solution(
            np.array(solution.col_value[self._batches :]), duals[: self._batches], costs
        )

    def _add(self, columns: FloatArray, costs: FloatArray) -> None:
        count, (owners, rows) = len(columns), np.nonzero(columns)
        starts = np.searchsorted(owners, np.arange(count)).astype(np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        entries = columns[owners, rows]
        self._highs.addCols(
            count, costs, *bounds, len(rows), starts, rows.astype(np.int32), entries
        )

"""Searches for the mix of nodes that costs the least once the scheduler has placed the pods.

A mix is a count of nodes for each kind. A pod is stranded if the scheduler leaves it without a
node, so that it needs a second wave.

It is a genetic search. Every generation is simulated with new draws of the scheduler's ties and of
the order in which nodes join, so that no mix wins by one lucky run. The seed is fixed and the work
is bounded, so the result is deterministic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nodetide.planning.provisioning.search.burst import Burst
from nodetide.scheduling.arrays import FloatArray, IntArray
from nodetide.scheduling.batch_simulation import simulate_bursts, work_of

_BREEDING_WORK = 14_000_000
"""In the units of `work_of`. `Aim.effort` scales this, the generations and the runs."""
_FINAL_WORK = 10_000_000

_SAMPLE = 250
"""A larger burst is searched on a sample of about this many pods, and the result is scaled."""

_MOST_GENERATIONS = 16
_BREEDING_RUNS = 4
_CHILDREN = 40
_PARENTS = 8
_FINALISTS = 4
_FEWEST_FINAL_RUNS, _MOST_FINAL_RUNS = 2, 32
_STEP = 0.12
"""The part of the bill that a child typically moves to another kind."""


class Aim(NamedTuple):
    """What the search optimises for, and how hard it tries."""

    markup: float
    """The weight of the nodes for stranded pods, as a multiple of their price."""
    delay: float
    """The penalty for needing a second wave at all, as a share of the bill."""
    together: float
    """The share of the simulations in which the nodes join at once, and not one by one."""
    effort: int
    founders: tuple[float, ...]
    """Multiples of the simple mixes that start the search."""
    blends: tuple[float, ...]
    """Multiples of the last parents' average that join the finalists."""
    most_price: float = np.inf
    """The most that a mix may cost, as a multiple of the first alternative's price."""


LOWEST_BILL = Aim(
    markup=1.1,
    delay=0.02,
    together=0.25,
    effort=2,
    founders=(0.9, 1.0, 1.1, 1.25),
    blends=(0.96, 1.0),
)
ONE_WAVE = Aim(
    markup=2.2,
    delay=2.0,
    together=0.5,
    effort=1,
    founders=(1.0, 1.15, 1.35, 1.7),
    blends=(1.0, 1.06, 1.15, 1.3),
)
ONE_WAVE_IF_AFFORDABLE = ONE_WAVE._replace(most_price=1.5)


@dataclass(frozen=True)
class Bounds:
    least: IntArray
    """By kind, as is `most`."""
    most: IntArray
    most_in_all: int

    def scaled(self, share: float) -> "Bounds":
        least, most = (np.rint(each * share).astype(np.int64) for each in (self.least, self.most))
        return Bounds(least, most, max(round(self.most_in_all * share), int(least.sum())))


def best_mix(burst: Burst, bounds: Bounds, alternatives: Sequence[IntArray], aim: Aim) -> IntArray:
    """Returns the nodes by kind.

    The result is no worse than any alternative; the first wins ties.
    """
    bill, given = float(alternatives[0] @ burst.prices), np.array(alternatives)
    share = min(1.0, _SAMPLE / len(burst.batches))
    sampled = _Search(burst.sample(share), bounds.scaled(share), bill * share, aim)
    parents = sampled.breed(np.asarray(given * share, np.float64)) / share
    search = _Search(burst, bounds, bill, aim)
    blends = np.outer(aim.blends, parents.mean(axis=0))
    bred = np.concatenate([parents[:_FINALISTS], blends])
    bred = search.within_bounds(burst.with_capacity_for_each(bred))
    return search.winner(_distinct(np.concatenate([given, bred])))


class _Search:
    def __init__(self, burst: Burst, bounds: Bounds, bill: float, aim: Aim) -> None:
        self._burst, self._bounds, self._bill = burst, bounds, bill
        self._aim = aim
        self._random = np.random.RandomState(0)

    def breed(self, given: FloatArray) -> IntArray:
        """Returns the best mixes of the last generation, in order."""
        effort = self._aim.effort
        runs = _BREEDING_RUNS * effort
        mixes, work = self._founders(given), 0
        for _ in range(_MOST_GENERATIONS * effort):
            parents = mixes[np.argsort(self.expected_cost(mixes, runs), kind="stable")[:_PARENTS]]
            work += work_of(len(self._burst.batches), runs, mixes)
            if work > _BREEDING_WORK * effort**2:
                break
            mixes = _distinct(np.concatenate([parents, self._children(parents)]))
        return parents

    def winner(self, mixes: IntArray) -> IntArray:
        runs, pods = _MOST_FINAL_RUNS, len(self._burst.batches)
        while runs > _FEWEST_FINAL_RUNS and work_of(pods, runs, mixes) > _FINAL_WORK:
            runs //= 2
        best: IntArray = mixes[self.expected_cost(mixes, runs).round(6).argmin()]
        return best

    def expected_cost(self, mixes: IntArray, runs: int) -> FloatArray:
        """Returns the bill that each mix leads to, with a penalty for needing a second wave."""
        burst = self._burst
        together = round(runs * self._aim.together)
        queues = burst.queues(runs, together, self._random)
        left = simulate_bursts(burst.sizes, queues, together, mixes, self._random)
        later = burst.cost_of_stranded(left) * self._aim.markup
        later += left.any(axis=2) * self._bill * self._aim.delay
        prices = mixes @ burst.prices
        is_affordable = prices <= self._bill * self._aim.most_price + 1e-9
        return np.where(is_affordable, prices + later.mean(axis=1), np.inf)

    def within_bounds(self, mixes: FloatArray | IntArray) -> IntArray:
        """Rounds at random, so that a small step still changes some of the mixes."""
        least, most = self._bounds.least, self._bounds.most
        rounded = np.floor(mixes + self._random.random_sample(mixes.shape))
        extra = np.clip(rounded, least, most).astype(np.int64) - least
        allowed = self._bounds.most_in_all - int(least.sum())
        totals = np.maximum(extra.sum(axis=1, keepdims=True), 1)
        bounded: IntArray = least + extra * np.minimum(totals, allowed) // totals
        return bounded

    def _founders(self, given: FloatArray) -> IntArray:
        mixes = np.concatenate([given, self._burst.simple_mixes()])
        mixes = mixes[np.argsort(mixes @ self._burst.prices, kind="stable")[: _CHILDREN // 3]]
        scaled = np.concatenate([mixes * each for each in self._aim.founders])
        return _distinct(self.within_bounds(scaled))

    def _children(self, parents: IntArray) -> IntArray:
        """Blends two parents, then moves some cost between kinds, or adds or drops a node."""
        random, prices = self._random, self._burst.prices
        rows = np.arange(_CHILDREN)
        one, other = parents[random.randint(len(parents), size=(2, _CHILDREN))]
        children = one + (other - one) * random.uniform(-0.3, 0.7, (_CHILDREN, 1))
        spare = (children - self._bounds.least) * prices
        source = (random.random_sample(children.shape) * (spare > 0)).argmax(axis=1)
        target = random.randint(len(prices), size=_CHILDREN)
        cost = random.exponential(_STEP * self._bill, _CHILDREN)
        cost = np.minimum(np.maximum(cost, prices[source]), np.maximum(spare[rows, source], 0))
        move = random.random_sample(_CHILDREN)
        swap, add, drop = move < 0.55, (move > 0.7) & (move < 0.85), move > 0.85
        children[rows, source] -= swap * cost / prices[source] + drop
        children[rows, target] += swap * cost / prices[target] + add
        return self.within_bounds(children)


def _distinct(mixes: IntArray) -> IntArray:
    first = np.unique(mixes, axis=0, return_index=True)[1]
    return mixes[np.sort(first)]

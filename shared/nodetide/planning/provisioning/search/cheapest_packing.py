"""Searches first-fit packings for the cheapest. It is deterministic, and its work is bounded."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nodetide.planning.provisioning.search.first_fit import Packing, Problem, first_fit

_MOST_STEPS = 600
"""Batches packed, over all the mixes that are tried."""


class _Recipe(NamedTuple):
    favourites: tuple[int, ...]
    splits: tuple[bool, ...]


def cheapest_packing(problem: Problem) -> Packing:
    """Returns the packing that serves the most pods, then costs least, then has fewest nodes."""
    search = _Search(problem)
    for recipe in search.first_recipes():
        search.consider(recipe)
    improved = True
    while improved and search.can_continue():
        improved = False
        for batch in range(len(problem.counts)):
            for recipe in search.variations(batch):
                improved |= search.consider(recipe)
    return search.packing


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        per_pod = problem.prices / np.maximum(problem.per_node, 1)
        self._ranked: list[list[int]] = [
            [kind for kind in np.argsort(costs, kind="stable").tolist() if per_node[kind]]
            for costs, per_node in zip(per_pod, problem.per_node, strict=True)
        ]
        batches = len(self._ranked)
        self._best = _Recipe(tuple(kinds[0] for kinds in self._ranked), (False,) * batches)
        self._tried = {self._best}
        self.packing = self._pack(self._best)

    def can_continue(self) -> bool:
        return len(self._tried) < max(4, _MOST_STEPS // len(self._ranked))

    def first_recipes(self) -> Iterator[_Recipe]:
        """Yields, for each kind, a recipe that puts as much as possible on it, the best first."""
        problem, own = self._problem, self._best
        totals = problem.counts @ problem.requests.astype(float)
        least = (totals / np.maximum(problem.free, 1)).max(axis=1) * problem.prices
        for kind in np.argsort(least, kind="stable").tolist():
            usable = problem.per_node[:, kind] > 0
            favourites = tuple(np.where(usable, kind, own.favourites).tolist())
            yield _Recipe(favourites, own.splits)
        yield _Recipe(own.favourites, (True,) * len(own.splits))

    def variations(self, batch: int) -> Iterator[_Recipe]:
        for kind in self._ranked[batch]:
            for split in (False, True):
                if not self.can_continue():
                    return
                favourites, splits = list(self._best.favourites), list(self._best.splits)
                favourites[batch], splits[batch] = kind, split
                yield _Recipe(tuple(favourites), tuple(splits))

    def consider(self, recipe: _Recipe) -> bool:
        if recipe in self._tried or not self.can_continue():
            return False
        self._tried.add(recipe)
        packing = self._pack(recipe)
        if score(self._problem, packing) >= score(self._problem, self.packing):
            return False
        self._best, self.packing = recipe, packing
        return True

    def _pack(self, recipe: _Recipe) -> Packing:
        choices = [
            [favourite, *(kind for kind in kinds if kind != favourite)]
            for favourite, kinds in zip(recipe.favourites, self._ranked, strict=True)
        ]
        return right_sized(self._problem, first_fit(self._problem, choices, recipe.splits))


def score(problem: Problem, packing: Packing) -> tuple[int, float, int]:
    """Returns the packing's pods left, cost and nodes. Lower is better."""
    cost = round(float(problem.prices[packing.kinds].sum()), 6)
    return int(packing.left.sum()), cost, len(packing.kinds)


def right_sized(problem: Problem, packing: Packing) -> Packing:
    """Swaps each node for the cheapest kind that holds the same pods."""
    kinds = packing.kinds.copy()
    for kind in np.argsort(problem.prices, kind="stable").tolist():
        costlier = np.flatnonzero(
            (problem.prices[kinds] > problem.prices[kind]) & packing.suitable[:, kind]
        )
        holds = costlier[(packing.used[costlier] <= problem.free[kind]).all(axis=1)]
        kinds[holds[: problem.headroom[kind] - np.count_nonzero(kinds == kind)]] = kind
    return replace(packing, kinds=kinds)

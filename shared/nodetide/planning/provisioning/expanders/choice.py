"""Chooses the groups to scale up, by the chain of expanders."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from nodetide.model.resources import PODS
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch, resource_columns
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.expanders.priorities import Priorities, priority_of
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.provisioning.search.cheapest_packing import cheapest_packing
from nodetide.planning.provisioning.search.first_fit import Packing, Problem, first_fit
from nodetide.scheduling.arrays import IntArray
from nodetide.scheduling.index.node_table import MOST_ALLOCATABLE


@dataclass(frozen=True)
class Choice:
    openings: dict[PodBatch, list[tuple[list[GroupTemplate], int]]]
    """For each batch that is served, how many nodes to add, from which equivalent groups."""
    finalists: list[GroupTemplate]
    ranked: list[GroupTemplate]
    """Every group that could serve a batch, the best first."""


class Options:
    """The batches' requests and the groups' free capacity as arrays, a column for each group."""

    def __init__(
        self,
        counts: Mapping[PodBatch, int],
        templates: Sequence[GroupTemplate],
        fits: TemplateFit,
        scale_up: ScaleUp,
    ) -> None:
        self.batches, self.templates = list(counts), list(templates)
        requests = [fits.requests(batch) for batch in counts]
        self.resources = resource_columns(requests)
        self.requests = self.amounts([{**each, PODS: 1} for each in requests])
        self.free = self.amounts([fits.free(template) for template in templates])
        self.counts = np.array(list(counts.values()), np.int64)
        slots = [[fits.per_node(batch, template) for template in templates] for batch in counts]
        self.per_node = np.minimum(np.array(slots, np.int64), self.counts.sum())
        # A node that runs a pod without a resource serves it another way: by devices, or a plugin.
        unbounded = (self.per_node.T @ self.requests) * (self.free == 0)
        self.free += np.minimum(unbounded, MOST_ALLOCATABLE)
        self._fits, self._scale_up = fits, scale_up

    def amounts(self, rows: Sequence[Mapping[str, int]]) -> IntArray:
        table = [
            [min(row.get(name, 0), MOST_ALLOCATABLE) for name in self.resources] for row in rows
        ]
        return np.array(table, np.int64)

    def price(self, column: int) -> float:
        """Returns the cost of a useful node, counting launches into the wrong zones."""
        template = self.templates[column]
        served = [each for each, n in zip(self.batches, self.per_node[:, column], strict=True) if n]
        shares = [self._fits.share_of_zones(batch, template) for batch in served]
        return template.price.usd_per_hour * len(shares) / sum(shares)

    def problem(self, kinds: Sequence[Sequence[int]]) -> tuple[Problem, list[int]]:
        """Returns the packing problem for these sets of columns, and its batches' rows."""
        firsts = [columns[0] for columns in kinds]
        rows: list[int] = np.flatnonzero(self.per_node[:, firsts].any(axis=1)).tolist()
        headroom = [
            sum(self._scale_up.headroom(self.templates[each]) for each in kind) for kind in kinds
        ]
        problem = Problem(
            self.requests[rows],
            self.counts[rows],
            self.free[firsts],
            self.per_node[rows][:, firsts],
            np.array([self.price(column) for column in firsts]),
            np.array(headroom, np.int64),
            self._scale_up.total_headroom(),
        )
        return problem, rows


def choose(options: Options, chain: Sequence[str], priorities: Priorities, now: float) -> Choice:
    """Applies the expanders.

    Every group in `options` must serve some batch, and be able to grow.
    """
    scorer = _Scorer(options, priorities, now)
    deciding = chain[: chain.index("price")] if "price" in chain else chain
    keys = {
        column: [scorer.key(name, column) for name in chain]
        for column in range(len(options.templates))
    }
    ranked = sorted(keys, key=lambda column: (keys[column], options.price(column)))
    best = keys[ranked[0]][: len(deciding)]
    finalists = [column for column in ranked if keys[column][: len(deciding)] == best]

    if "price" in chain:
        kinds = equivalents(options, finalists)
        problem, rows = options.problem(kinds)
        packing = cheapest_packing(problem)
    else:
        kinds = [ranked[:1]]
        packing, rows = scorer.alone(ranked[0])
    openings: dict[PodBatch, list[tuple[list[GroupTemplate], int]]] = {
        options.batches[r]: [] for r in rows
    }
    nodes = zip(packing.openers.tolist(), packing.kinds.tolist(), strict=True)
    for (opener, kind), run in groupby(nodes):
        templates = [options.templates[column] for column in kinds[kind]]
        openings[options.batches[rows[opener]]].append((templates, len(list(run))))
    return Choice(
        openings,
        [options.templates[column] for column in finalists],
        [options.templates[column] for column in ranked],
    )


def equivalents(options: Options, columns: Sequence[int]) -> list[list[int]]:
    """Groups the columns that have the same price and hold the same pods."""
    alike = defaultdict(list)
    for column in columns:
        figures = options.free[column].tobytes(), options.per_node[:, column].tobytes()
        alike[options.price(column), figures].append(column)
    return list(alike.values())


class _Scorer:
    """Scores a group by one expander, as if it alone were scaled up. Lower is better."""

    def __init__(self, options: Options, priorities: Priorities, now: float) -> None:
        self._options, self._priorities, self._now = options, priorities, now
        self._packings: dict[bytes, Packing] = {}

    def alone(self, column: int) -> tuple[Packing, list[int]]:
        problem, rows = self._options.problem([[column]])
        figures = (problem.free, problem.headroom, self._options.per_node[:, column])
        key = b"".join(each.tobytes() for each in figures)
        if key not in self._packings:
            self._packings[key] = first_fit(problem, [[0]] * len(rows))
        return self._packings[key], rows

    def key(self, expander: str, column: int) -> float:
        options, template = self._options, self._options.templates[column]
        if expander == "price":
            pods = np.minimum(options.per_node[:, column], options.counts)
            return options.price(column) / float(pods[pods > 0].mean())
        if expander == "priority":
            priority = priority_of(template.id, self._priorities)
            return math.inf if priority is None else -priority
        if expander == "random":
            # Seeded by the time, so that the same inputs give the same plan.
            return int.from_bytes(
                hashlib.sha256(f"{self._now} {template.id}".encode()).digest()[:6]
            )
        packing, rows = self.alone(column)
        if expander == "most-pods":
            return float(packing.left.sum() - options.counts[rows].sum())
        if expander == "least-nodes":
            return len(packing.kinds)
        capacity = options.amounts([template.node.shape.capacity])[0, :2] * len(packing.kinds)
        return round(
            float((1 - packing.used[:, :2].sum(axis=0) / np.maximum(capacity, 1)).sum()), 9
        )

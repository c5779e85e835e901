"""Turns the most promising part of a cluster into a `Table` of bounded size."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from nodetide.model import keys
from nodetide.model.devices import device_counts
from nodetide.model.nodes import NodeShape
from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import PODS, Resources, total
from nodetide.planning.capacity.capacity import add_launches
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.candidates import Context
from nodetide.planning.disruption.checks.rescheduling import Rescheduling
from nodetide.planning.disruption.consolidation.constraints import Proposal
from nodetide.planning.disruption.consolidation.prices import PricedNode, most_paid_for
from nodetide.planning.disruption.consolidation.search import Swap
from nodetide.planning.disruption.consolidation.table import NONE, Table
from nodetide.planning.inventory.nodes import NodeInfo
from nodetide.planning.inventory.pods import is_expendable
from nodetide.planning.provisioning.demand import PodBatch, resource_columns
from nodetide.planning.provisioning.expanders.priorities import priority_of
from nodetide.scheduling.arrays import FloatArray, IntArray, Mask
from nodetide.scheduling.scores.resources import Scorer

_MOST_CANDIDATES, _MOST_NODES, _MOST_TEMPLATES = 48, 40, 24


class LaidOut(NamedTuple):
    """A Table, and what its numbers stand for."""

    table: Table
    candidates: list[PricedNode]
    """The most wasteful first."""
    places: list[NodeInfo]
    templates: list[GroupTemplate]

    def proposal(self, swap: Swap) -> Proposal:
        new_nodes = Counter(self.templates[each] for each in sorted(swap.new_nodes))
        return Proposal([self.candidates[each] for each in swap.leaving], new_nodes)


class Layout:
    """Builds tables from the nodes that can take pods."""

    def __init__(self, context: Context, taken: Iterable[NodeInfo]) -> None:
        """Other replacements count on the free capacity of the nodes that are `taken`."""
        closed = [*context.next_to_remove, *context.reserved, *taken]
        self._rescheduling = Rescheduling(context.capacity, closed)
        self.capacity, self._inventory = self._rescheduling.capacity, context.inventory
        self._context, self._priorities = context, context.provisioner.priorities

    def lay_out(
        self, priced: Sequence[PricedNode], templates: Sequence[GroupTemplate]
    ) -> LaidOut | None:
        """Returns the table for these nodes and groups, or None if no pod would move."""
        priced, templates = self._shortlist(priced, templates)
        rescheduling = self._rescheduling
        queues = [
            [
                pod
                for batch in rescheduling.arrivals(rescheduling.movers(each.node))
                for pod in batch
            ]
            + self.capacity.placeholders_on(each.node.index)
            for each in priced
        ]
        pods = [pod for queue in queues for pod in queue]
        if not pods:
            return None
        origins = [each.node for each, queue in zip(priced, queues, strict=True) for _ in queue]
        nodes = [node for node in self._inventory.nodes if self.capacity.ready[node.index]]
        suits, kinds, most_alike, alike = self._suitability(pods, origins, nodes, templates)
        suits &= self._on_own_platform(pods, _shapes(nodes, templates))
        takers = suits[:, : len(nodes)].sum(axis=0)
        kept = np.sort(np.argsort(-takers, kind="stable")[:_MOST_NODES])
        columns = [*kept, *range(len(nodes), len(nodes) + len(templates))]
        suits, alike = suits[:, columns], alike[:, columns]
        nodes = [nodes[each] for each in kept]

        loads = [_load([pod], node) for pod, node in zip(pods, origins, strict=True)]
        names = resource_columns(loads)
        allocatable = _amounts([_offered(shape) for shape in _shapes(nodes, templates)], names)
        used = _amounts([self._used(node) for node in nodes], names)
        offered = _amounts([template.node.free for template in templates], names)
        units = np.maximum(allocatable.max(axis=0), 1)
        ranks = np.array([self._rank(node) for node in origins])
        place_ranks = np.array([*map(self._rank, nodes), *(self._rank_of(o.id) for o in templates)])
        suits[:, len(nodes) :] &= place_ranks[len(nodes) :] >= ranks[:, None]
        pods_of = np.full((len(queues), max(map(len, queues))), NONE)
        lengths = np.array([len(queue) for queue in queues])
        pods_of[np.arange(pods_of.shape[1]) < lengths[:, None]] = np.arange(len(pods))
        places = {node: place for place, node in enumerate(nodes)}
        requests = _amounts(loads, names) / units
        table = Table(
            free=np.concatenate([np.maximum(allocatable[: len(nodes)] - used, 0), offered]) / units,
            allocatable=allocatable / units,
            place_ranks=place_ranks,
            template_prices=np.array(
                [most_paid_for(template, self._context) for template in templates]
            ),
            node_prices=np.array([each.price for each in priced]),
            node_places=np.array([places.get(each.node, NONE) for each in priced]),
            evictions=np.array([len(each.work) for each in priced]),
            pods_of=pods_of,
            requests=requests,
            suits=suits,
            ranks=ranks,
            kinds=kinds,
            most_alike=most_alike,
            alike=alike,
            scorer=Scorer(self._inventory.scoring, names, requests),
        )
        return LaidOut(table, priced, nodes, templates)

    def _shortlist(
        self, priced: Sequence[PricedNode], templates: Sequence[GroupTemplate]
    ) -> tuple[list[PricedNode], list[GroupTemplate]]:
        """Picks the most wasteful nodes and the best groups for them.

        A node's waste is its price, less that of just enough new nodes for its pods.
        """
        loads = [_load(each.work, each.node) for each in priced]
        names = resource_columns(loads)
        free = np.maximum(_amounts([template.node.free for template in templates], names), 1e-3)
        prices = np.array([most_paid_for(template, self._context) for template in templates])
        sizes = (_amounts(loads, names)[:, None] / free).max(axis=2, initial=0)
        paid = np.array([each.price for each in priced])
        worth = (sizes * prices).min(axis=1) if templates else np.zeros(len(priced))
        waste = (paid - worth) / [max(len(each.work), 1) for each in priced]
        order = np.argsort(-waste, kind="stable")
        if len(order) > _MOST_CANDIDATES:
            # The worst may be so for good reasons, so the others get their turn as time passes.
            half = _MOST_CANDIDATES // 2
            others = np.random.RandomState(int(self._inventory.now) % 2**32).permutation(
                len(order) - half
            )
            order = order[[*range(half), *np.sort(half + others[:half])]]
        appeal = (np.ceil(sizes[order]) * prices / paid[order, None]).min(axis=0)
        best = np.sort(np.argsort(appeal, kind="stable")[:_MOST_TEMPLATES])
        return [priced[each] for each in order], [templates[each] for each in best]

    def _suitability(
        self,
        pods: Sequence[Pod],
        origins: Sequence[NodeInfo],
        nodes: Sequence[NodeInfo],
        templates: Sequence[GroupTemplate],
    ) -> tuple[Mask, IntArray, IntArray, IntArray]:
        """Returns a Table's `suits`, `kinds`, `most_alike` and `alike`."""
        simulation, indices = self.capacity.simulation.fork(), [node.index for node in nodes]
        zones = [_zone_of(node) for node in nodes]
        for template in templates:
            zone = template.zone_of_launch(template.launches_owed)
            indices += add_launches(simulation, template, [zone])
            zones.append(template.by_zone[zone].shape.labels.get(keys.ZONE, ""))
        in_zone = np.array(zones)
        rows = {pod.uid: row for row, pod in enumerate(pods)}
        suits = np.zeros((len(pods), len(indices)), np.bool_)
        kinds, most_alike = np.full(len(pods), NONE), np.zeros(len(pods), np.int64)
        alike, numbers = (
            np.zeros(suits.shape, np.int64),
            defaultdict[Hashable, int](count().__next__),
        )
        for number, batch in enumerate(simulation.batches(pods)):
            own, shape = [rows[pod.uid] for pod in batch], batch[0].shape
            suits[own] = simulation.free_slots(batch[0])[indices] > 0
            if shape.anti_affinity or shape.host_ports:
                kinds[own] = numbers[number]
            if PodBatch(batch, "").wide_keys:
                # Its own zone is the one place where other pods are sure to allow it.
                for row in own:
                    suits[row] &= in_zone == _zone_of(origins[row])
        by_shape: dict[PodShape, list[int]] = defaultdict(list)
        for row, pod in enumerate(pods):
            by_shape[pod.shape] += [row] if pod.shape.apart.rules else []
        places = np.array(indices)
        for own in filter(None, by_shape.values()):
            homes = np.array([origins[row].index for row in own])
            for each in simulation.preferences(pods[own[0]]).preference_counts:
                most = np.maximum(each.near(homes) - each.selects_itself, each.tolerated)
                is_home = each.domains[places] == each.domains[homes, None]
                suits[own] &= is_home | (each.near(places) <= most[:, None])
                is_by_node = each.selects_itself and each.rule.topology_key == keys.HOSTNAME
                if is_by_node and kinds[own[0]] == NONE:
                    kinds[own], most_alike[own] = numbers[each.rule], most
                    alike[own] = each.near(places)
        return suits, kinds, most_alike, alike

    def _used(self, node: NodeInfo) -> Resources:
        pods = [pod for pod in node.pods if not is_expendable(pod, self._inventory.settings)]
        pods += self.capacity.buffered.get(node.index, [])
        return _load(pods + self.capacity.expected.get(node.index, []), node)

    def _rank(self, node: NodeInfo) -> float:
        return self._rank_of(node.group.id) if node.group else math.inf

    def _rank_of(self, group: str) -> float:
        priority = priority_of(group, self._priorities)
        return -math.inf if priority is None else priority

    def _on_own_platform(self, pods: Sequence[Pod], shapes: Sequence[NodeShape]) -> Mask:
        needs = [frozenset(self.capacity.platforms.required(pod).items()) for pod in pods]
        rows = {need: [need <= shape.labels.items() for shape in shapes] for need in set(needs)}
        return np.array([rows[need] for need in needs], np.bool_)


def _shapes(nodes: Sequence[NodeInfo], templates: Sequence[GroupTemplate]) -> list[NodeShape]:
    return [each.obj.shape for each in nodes] + [each.node.shape for each in templates]


def _zone_of(node: NodeInfo) -> str:
    return node.obj.shape.labels.get(keys.ZONE, "")


def _offered(shape: NodeShape) -> Resources:
    return shape.allocatable | device_counts(shape.device_pools)


def _load(pods: Sequence[Pod], node: NodeInfo) -> Resources:
    return total(map(node.requests_of, pods)) | {PODS: len(pods)}


def _amounts(rows: Sequence[Resources], names: Sequence[str]) -> FloatArray:
    table = [[float(row.get(name, 0)) for name in names] for row in rows]
    return np.array(table).reshape(len(rows), len(names))

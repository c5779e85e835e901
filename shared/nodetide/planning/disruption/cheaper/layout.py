"""Lays the most promising part of a cluster out as a Table, whose size is bounded."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nodetide.model import keys
from nodetide.model.pods import Pod
from nodetide.model.resources import CPU, MEMORY, PODS, Resources, total
from nodetide.model.world import World
from nodetide.planning.capacity.capacity import Capacity, add_launches
from nodetide.planning.capacity.platforms import platform_needed
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.cheaper.prices import most_paid_for
from nodetide.planning.disruption.cheaper.table import NONE, Table
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.inventory.build import NodeInfo
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.sources.pods import is_expendable
from nodetide.planning.trades.holdings import Holding
from nodetide.scheduling.arrays import FloatArray, IntArray, Mask
from nodetide.settings import Settings

_MOST_HOLDINGS, _MOST_NODES, _MOST_OFFERS = 48, 40, 24


@dataclass(eq=False)
class Layout:
    """`stage.ready` holds the nodes that may take pods."""

    stage: Capacity
    world: World
    settings: Settings
    rank_of: Callable[[str], float]
    now: float

    def lay_out(
        self, holdings: Sequence[Holding], offers: Sequence[GroupTemplate]
    ) -> tuple[Table, list[Holding], list[GroupTemplate]] | None:
        """Returns its holdings, the most wasteful first, and its offers. None if no pod moves."""
        holdings, offers = self._shortlist(holdings, offers)
        moves = Rescheduling(self.stage, self.settings)
        queues = [
            [pod for batch in moves.arrivals(moves.movers(each.host)) for pod in batch]
            for each in holdings
        ]
        pods = [pod for queue in queues for pod in queue]
        if not pods:
            return None
        origins = [each.host for each, queue in zip(holdings, queues, strict=True) for _ in queue]
        hosts = [host for host in self.stage.hosts if self.stage.ready[host.index]]
        suits, loners = self._suitability(moves, pods, origins, hosts, offers)
        suits &= _on_own_platform(pods, origins, hosts, offers)
        takers = suits[:, : len(hosts)].sum(axis=0)
        kept = np.sort(np.argsort(-takers, kind="stable")[:_MOST_NODES])
        suits = np.concatenate([suits[:, kept], suits[:, len(hosts) :]], axis=1)
        hosts = [hosts[each] for each in kept]

        names = _resources(pod.shape.requests for pod in pods)
        shapes = [each.node.shape for each in hosts] + [each.template.shape for each in offers]
        allocatable = _amounts([shape.allocatable for shape in shapes], names)
        used = _amounts([self._used(host) for host in hosts], names)
        offered = _amounts([offer.template.free for offer in offers], names)
        units = np.maximum(allocatable.max(axis=0), 1)
        ranks = np.array([self._rank(host) for host in origins])
        place_ranks = np.array([*map(self._rank, hosts), *(self.rank_of(o.id) for o in offers)])
        suits[:, len(hosts) :] &= place_ranks[len(hosts) :] >= ranks[:, None]
        pods_of = np.full((len(queues), max(map(len, queues))), NONE)
        lengths = np.array([len(queue) for queue in queues])
        pods_of[np.arange(pods_of.shape[1]) < lengths[:, None]] = np.arange(len(pods))
        places = {host: place for place, host in enumerate(hosts)}
        table = Table(
            free=np.concatenate([np.maximum(allocatable[: len(hosts)] - used, 0), offered]) / units,
            allocatable=allocatable / units,
            place_ranks=place_ranks,
            offer_prices=np.array([most_paid_for(offer, self.world) for offer in offers]),
            holding_prices=np.array([each.price for each in holdings]),
            holding_places=np.array([places.get(each.host, NONE) for each in holdings]),
            evictions=np.array([len(each.work) for each in holdings]),
            pods_of=pods_of,
            requests=_amounts([_load([pod]) for pod in pods], names) / units,
            suits=suits,
            ranks=ranks,
            loners=loners,
        )
        return table, holdings, offers

    def _shortlist(
        self, holdings: Sequence[Holding], offers: Sequence[GroupTemplate]
    ) -> tuple[list[Holding], list[GroupTemplate]]:
        """A node's waste is its price, less that of just enough of the best offer for its pods."""
        loads = [_load(each.work) for each in holdings]
        names = _resources(loads)
        free = np.maximum(_amounts([offer.template.free for offer in offers], names), 1e-3)
        prices = np.array([most_paid_for(offer, self.world) for offer in offers])
        sizes = (_amounts(loads, names)[:, None] / free).max(axis=2, initial=0)
        paid = np.array([each.price for each in holdings])
        worth = (sizes * prices).min(axis=1) if offers else np.zeros(len(holdings))
        waste = (paid - worth) / [max(len(each.work), 1) for each in holdings]
        order = np.argsort(-waste, kind="stable")
        if len(order) > _MOST_HOLDINGS:
            # The worst may be so for good reasons, so the others get their turn as time passes.
            half = _MOST_HOLDINGS // 2
            others = np.random.RandomState(int(self.now) % 2**32).permutation(len(order) - half)
            order = order[[*range(half), *np.sort(half + others[:half])]]
        appeal = (np.ceil(sizes[order]) * prices / paid[order, None]).min(axis=0)
        best = np.sort(np.argsort(appeal, kind="stable")[:_MOST_OFFERS])
        return [holdings[each] for each in order], [offers[each] for each in best]

    def _suitability(
        self,
        moves: Rescheduling,
        pods: Sequence[Pod],
        origins: Sequence[NodeInfo],
        hosts: Sequence[NodeInfo],
        offers: Sequence[GroupTemplate],
    ) -> tuple[Mask, IntArray]:
        """Where each pod could go by itself, and which pods keep apart."""
        simulation, indices = moves.simulation.fork(), [host.index for host in hosts]
        zones = [_zone_of(host) for host in hosts]
        for offer in offers:
            zone = offer.zone_of_launch(offer.launches_owed)
            indices += add_launches(simulation, offer, [zone])
            zones.append(offer.by_zone[zone].shape.labels.get(keys.ZONE, ""))
        in_zone = np.array(zones)
        rows = {pod.uid: row for row, pod in enumerate(pods)}
        suits, loners = np.zeros((len(pods), len(indices)), np.bool_), np.full(len(pods), NONE)
        for number, batch in enumerate(simulation.batches(pods)):
            own, shape = [rows[pod.uid] for pod in batch], batch[0].shape
            suits[own] = simulation.room(batch[0])[indices] > 0
            if shape.anti_affinity or shape.host_ports:
                loners[own] = number
            if PodBatch(batch, "").wide_keys:
                # Its own zone is the one place where other pods are sure to allow it.
                for row in own:
                    suits[row] &= in_zone == _zone_of(origins[row])
        return suits, loners

    def _used(self, host: NodeInfo) -> Resources:
        pods = [pod for pod in host.pods if not is_expendable(pod, self.settings)]
        return _load(pods + host.expected)

    def _rank(self, host: NodeInfo) -> float:
        return self.rank_of(host.roster.group.id) if host.roster else math.inf


def _on_own_platform(
    pods: Sequence[Pod],
    origins: Sequence[NodeInfo],
    hosts: Sequence[NodeInfo],
    offers: Sequence[GroupTemplate],
) -> Mask:
    shapes = [each.node.shape for each in hosts] + [each.template.shape for each in offers]
    needs = [platform_needed(pod, host) for pod, host in zip(pods, origins, strict=True)]
    rows = {
        need: np.array([dict(need).items() <= shape.labels.items() for shape in shapes], np.bool_)
        for need in set(needs)
    }
    return np.array([rows[need] for need in needs])


def _zone_of(host: NodeInfo) -> str:
    return host.node.shape.labels.get(keys.ZONE, "")


def _load(pods: Sequence[Pod]) -> Resources:
    return total(pod.shape.requests for pod in pods) | {PODS: len(pods)}


def _resources(amounts: Iterable[Resources]) -> list[str]:
    named = {name for each in amounts for name in each}
    return [CPU, MEMORY, PODS, *sorted(named - {CPU, MEMORY, PODS})]


def _amounts(rows: Sequence[Resources], names: Sequence[str]) -> FloatArray:
    table = [[float(row.get(name, 0)) for name in names] for row in rows]
    return np.array(table).reshape(len(rows), len(names))

"""Whether a trade is allowed, and whether its pods would find room by every rule."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from nodetide.model.pods import Pod
from nodetide.model.world import World
from nodetide.planning.capacity.capacity import Capacity, add_launches
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.capacity.platforms import could_stray, platform_of
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.disruption.cheaper.history import ReplacementHistory
from nodetide.planning.disruption.cheaper.prices import most_paid_for
from nodetide.planning.disruption.rescheduling import Rescheduling
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.provisioning.balancing import are_similar
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.planning.trades.holdings import Holding
from nodetide.settings import Settings

_MOST_BOUGHT = 8


@dataclass(frozen=True)
class Deal:
    leaving: Sequence[Holding]
    """In the order of their drains."""
    bought: Counter[GroupTemplate]


@dataclass(eq=False)
class Terms:
    census: Inventory
    offers: Sequence[GroupTemplate]
    basket: ScaleUp
    """What the pass has bought already."""
    pace: ReplacementHistory
    world: World
    settings: Settings
    _peers: dict[GroupTemplate, list[GroupTemplate]] = field(default_factory=dict)

    def offers_open(self) -> list[GroupTemplate]:
        return [each for each in self.offers if not self.why_closed(each)]

    def purchases(self, offers: Sequence[GroupTemplate]) -> list[tuple[int, ...]]:
        """As positions in `offers`: none, any one or two, and more of one group or of its peers."""
        positions = range(len(offers))
        found = [each for n in range(3) for each in combinations_with_replacement(positions, n)]
        for first in offers:
            peers = [offers.index(each) for each in self._peers_of(first) if each in offers]
            run = [offers.index(first)]
            while len(run) < _MOST_BOUGHT:
                run.append(min(peers, key=lambda n: offers[n].target_after(run.count(n))))
                found.append(tuple(sorted(run)))
        deals = {each: Deal((), Counter(offers[n] for n in each)) for each in found}
        return [each for each, deal in deals.items() if self._is_within_limits(deal)]

    def why_closed(self, offer: GroupTemplate) -> str | None:
        if rest := self.pace.rest_of_group(offer.id):
            return f"it rests after a failed trade: {rest.cause}"
        group = offer.roster.group
        if group.mixes_markets:
            return "it mixes spot and on-demand instances, so a new one's price is unknown"
        if len({platform_of(each.estimate.labels) for each in group.machines}) > 1:
            return "its instance types differ in architecture or operating system"
        return self.basket.why_no_room(offer)

    def saving(self, deal: Deal) -> float:
        paid = sum(most_paid_for(offer, self.world) * n for offer, n in deal.bought.items())
        return sum(each.price for each in deal.leaving) - paid

    def allows(self, deal: Deal) -> bool:
        least = sum(each.price for each in deal.leaving) * self.settings.replace_min_saving / 100
        return (
            self.saving(deal) >= max(least - 1e-9, 1e-9)
            and self.pace.allows(len(deal.leaving), sum(len(each.work) for each in deal.leaving))
            and self._is_within_limits(deal)
        )

    def is_sound(self, deal: Deal, stage: Capacity) -> bool:
        simulation = stage.simulation.fork()
        for offer, count in deal.bought.items():
            launches = range(offer.launches_owed, offer.launches_owed + count)
            add_launches(simulation, offer, [offer.zone_of_launch(each) for each in launches])
        added = np.arange(len(simulation)) >= len(stage.simulation)
        ready = np.pad(stage.ready, (0, len(simulation) - len(stage.ready))) | added
        after = replace(stage, simulation=simulation, ready=ready)
        return not self.obstacles([each.host for each in deal.leaving], after)

    def obstacles(self, leaving: Sequence[NodeInfo], stage: Capacity) -> dict[NodeInfo, str]:
        """What keeps each of these nodes that cannot go, when they are drained in turn."""
        moves = Rescheduling(stage.without(leaving), self.settings)
        draining = (host for host in stage.hosts if host.status == "draining")
        floors = Minimums(self.census, self.settings, draining)
        found = {}
        for host in leaving:
            if reason := floors.why_needed(host):
                found[host] = reason.message
            elif pod := self._stray(moves.movers(host), host, stage):
                found[host] = f"{pod.key} could land on another architecture or operating system"
            elif pod := moves.stranded_midway(host) or moves.remove(host):
                found[host] = f"{pod.key} fits on no node that stays"
            else:
                floors.take(host)
        return found

    def fill_basket(self, deal: Deal) -> ScaleUp | None:
        """None if a limit is in the way. Old and new nodes count together."""
        basket = self.basket.sequel()
        for offer, count in deal.bought.items():
            if basket.room(offer) < count or self.why_closed(offer):
                return None
            basket.add(offer, count)
        return basket

    def _stray(self, pods: Sequence[Pod], host: NodeInfo, stage: Capacity) -> Pod | None:
        if not self._has_several_platforms:
            return None
        return next((pod for pod in pods if could_stray(pod, host, stage.simulation)), None)

    @cached_property
    def _has_several_platforms(self) -> bool:
        shapes = [host.node.shape for host in self.census.hosts]
        shapes += [offer.template.shape for offer in self.offers]
        return len({platform_of(shape.labels) for shape in shapes}) > 1

    def _is_within_limits(self, deal: Deal) -> bool:
        return self.fill_basket(deal) is not None and self._keeps_balance(deal)

    def _keeps_balance(self, deal: Deal) -> bool:
        """Similar groups may not drift further apart than one node, or than they are."""
        after = {offer.roster: offer.roster.target for offer in self.offers}
        for offer, count in deal.bought.items():
            after[offer.roster] += count * offer.weight
        for host in (each.host for each in deal.leaving):
            if host.roster in after and host.instance:
                after[host.roster] -= host.instance.weight
        for offer in (each for each in self.offers if after[each.roster] != each.roster.target):
            peers = [each.roster for each in self._peers_of(offer)]
            was = np.ptp([roster.target for roster in peers])
            if np.ptp([after[roster] for roster in peers]) > max(was, offer.weight):
                return False
        return True

    def _peers_of(self, offer: GroupTemplate) -> list[GroupTemplate]:
        """Spot and on-demand groups of one shape count as similar for a scale-up, but not here."""
        if offer not in self._peers:
            market = offer.roster.group.capacity_type
            self._peers[offer] = [offer] + [
                other
                for other in self.offers
                if self.settings.balance_similar_node_groups
                and other is not offer
                and other.roster.group.capacity_type == market
                and are_similar(offer, other, self.settings)
            ]
        return self._peers[offer]

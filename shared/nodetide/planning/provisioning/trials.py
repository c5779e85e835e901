"""Buys one node for pods that fit no group for sure, but may fit what a launch really gives."""

from collections.abc import Mapping, Sequence

from nodetide.model.world import Picture
from nodetide.planning.capacity.capacity import empty_nodes
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.misses import tries_allowed
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.scheduling.simulation import Simulation


def order_trials(
    demands: Sequence[PodBatch],
    offers: Sequence[GroupTemplate],
    upcoming: Mapping[str, Sequence[int]],
    basket: ScaleUp,
    picture: Picture,
    cluster: Simulation,
) -> dict[PodBatch, GroupTemplate]:
    """The group whose next node will settle the matter, for each demand that has one."""
    if not demands:
        return {}
    possible = [(offer, template) for offer in offers for _, template in offer.possible]
    nodes = empty_nodes([template for _, template in possible], picture)
    trials = {}
    for demand in demands:
        rooms = nodes.room(demand.pod).tolist() if possible else []
        hopeful: set[GroupTemplate] = set()
        for (offer, template), room in zip(possible, rooms, strict=True):
            if room and offer not in hopeful and _would_run(demand, template, cluster):
                hopeful.add(offer)
        tried = sum(_launches_missed(offer, demand) for offer in offers)
        candidates = sorted(
            (offer for offer in hopeful if tried < _tries(offer)),
            key=lambda offer: (offer.price.usd_per_hour, offer.id),
        )
        # A node that is coming anyway tells as much as one bought for the purpose.
        coming = [offer for offer in candidates if upcoming.get(offer.id) or basket.nodes[offer]]
        if coming:
            trials[demand] = coming[0]
        elif chosen := next((each for each in candidates if basket.room(each)), None):
            basket.add(chosen, 1)
            trials[demand] = chosen
        if demand in trials and basket.nodes[trials[demand]]:
            basket.trial_for[trials[demand]].add(demand.digest)
    return trials


def _would_run(demand: PodBatch, template: NodeTemplate, cluster: Simulation) -> bool:
    """A refusal that lies with other pods is no miss, so nothing else would end the trials."""
    fork = cluster.fork()
    (index,) = fork.add_nodes(["trial node"], template.shape, template.residents)
    return bool(fork.feasible(demand.pod)[index])


def _launches_missed(offer: GroupTemplate, demand: PodBatch) -> int:
    miss = offer.roster.memory.misses.get(demand.digest)
    return miss.launches if miss else 0


def _tries(offer: GroupTemplate) -> int:
    return tries_allowed(offer) if len(offer.roster.group.machines) > 1 else 1

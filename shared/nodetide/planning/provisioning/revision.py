"""Revises a purchase made on paper, for what the scheduler will really do with its nodes.

The scheduler spreads pods instead of packing them, which strands the large ones. Room for all of
them costs more than a second round of nodes that are chosen for the stranded pods alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimator import Estimate, Estimator
from nodetide.planning.provisioning.search.cheapest_mix import best_mix
from nodetide.planning.provisioning.search.kinds import NodeKinds

_SMALL_BURST_PODS = 60
_SMALL_BURST_NODES = 10
_MOST_PODS = 10_000
_MOST_DEMANDS = 1000
"""Beyond these, even one rehearsal takes too long, and the purchase stays as it is on paper."""


class Revision(NamedTuple):
    draft: Estimate
    is_short: bool = False
    """Whether a later pass could find nodes lacking, and must wait for these to join."""


def revise(
    drafter: Estimator, paper: Estimate, demands: Sequence[PodBatch], *, hurry: bool
) -> Revision:
    """Leaves the result in the basket. `paper` is there now, and seats all of the `demands`."""
    counts = paper.pods_on_new_nodes()
    pods, nodes = sum(counts.values()), paper.nodes.total()
    if not 1 < len(counts) <= _MOST_DEMANDS or nodes < 2 or pods > _MOST_PODS:
        return Revision(paper)
    settings, chain = drafter.settings, drafter.settings.expander
    small = pods <= _SMALL_BURST_PODS or nodes <= _SMALL_BURST_NODES
    one_round = small or hurry or settings.one_boot_round
    by_price = "price" in chain and paper.nodes.keys() <= set(paper.finalists)
    if not by_price and not (small or settings.one_boot_round):
        return Revision(paper)

    drafter.fits.forget_strikes()
    offers = [
        offer
        for offer in (paper.finalists if by_price else paper.nodes)
        if any(drafter.fits.per_node(demand, offer) for demand in counts)
    ]
    kinds = NodeKinds(counts, offers, drafter.fits, drafter.basket, settings)
    choosy = [demand for demand in demands if kinds.is_choosy(demand)]
    if counts.keys() <= set(choosy):
        return Revision(paper)
    burst = kinds.burst(hopeful=not one_round)
    # The rehearsal knows nothing of zones, so the nodes that choosy pods need are kept.
    rivals, kept = [paper], paper
    if by_price and not (one_round and choosy):
        thrifty = ["least-waste" if name == "price" else name for name in chain]
        rival = drafter.by_expanders(demands, thrifty)
        if not rival.seating.unseated() and rival.nodes.keys() <= set(offers):
            rivals.append(rival)
        kept = drafter.by_expanders(choosy, chain)
        if not kept.nodes.keys() <= set(offers):
            kept = paper
    drafter.adopt(kept)

    mixes = [kinds.count(each.nodes) for each in rivals]
    mix = best_mix(burst, kinds.bounds(), mixes, one_round=one_round)
    chosen = next((r for r, each in zip(rivals, mixes, strict=True) if (each == mix).all()), None)
    if chosen is None and kinds.fill_up(mix):
        draft = drafter.of_nodes(demands, +drafter.basket.nodes)
        return Revision(draft, not one_round or bool(draft.seating.unseated()))
    drafter.adopt(chosen or paper)
    return Revision(chosen or paper, not one_round)

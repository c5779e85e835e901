"""Finds the next trade for a cluster."""

import math
from collections import Counter
from collections.abc import Sequence

from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.disruption.cheaper.constraints import Deal, Terms
from nodetide.planning.disruption.cheaper.layout import Layout
from nodetide.planning.disruption.cheaper.search import Search, Swap
from nodetide.planning.provisioning.priorities import Priorities, priority_of
from nodetide.planning.trades.holdings import Holding


def propose(
    holdings: Sequence[Holding], stage: Capacity, terms: Terms, priorities: Priorities, now: float
) -> Deal | None:
    def rank_of(group: str) -> float:
        priority = priority_of(group, priorities)
        return -math.inf if priority is None else priority

    layout = Layout(stage, terms.world, terms.settings, rank_of, now)
    if not (laid_out := layout.lay_out(holdings, terms.offers_open())):
        return None
    table, shortlist, offers = laid_out

    def deal_of(swap: Swap) -> Deal:
        leaving = [shortlist[each] for each in swap.leaving]
        return Deal(leaving, Counter(offers[each] for each in sorted(swap.bought)))

    search = Search(
        table,
        terms.purchases(offers),
        terms.settings.replace_min_saving / 100,
        lambda swap: terms.allows(deal_of(swap)),
        lambda swap: terms.is_sound(deal_of(swap), stage),
    )
    best = search.best_trade(terms.pace.pods_left, any_one_node=terms.pace.allows_any_one_node)
    return deal_of(best) if best.leaving else None

"""Revises a burst's estimate for how the scheduler will really fill its nodes.

The scheduler does not follow the estimate's packing, which leaves large pods pending. Enough spare
capacity for all of them costs more than a second wave of nodes that are chosen for those pods
alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.estimator import Estimate, Estimator
from nodetide.planning.provisioning.search import burst_mix
from nodetide.planning.provisioning.search.equivalent_groups import NodeKinds

_SMALL_BURST_PODS = 60
_SMALL_BURST_NODES = 10
_MOST_PODS = 10_000
_MOST_BATCHES = 1000
"""Beyond these, even one simulation takes too long, and the estimate is not revised."""


class Revision(NamedTuple):
    estimate: Estimate
    is_short: bool = False
    """Whether a later pass could find nodes lacking, and must wait for these to join."""


def revise(
    estimator: Estimator, packed: Estimate, batches: Sequence[PodBatch], *, prefers_one_wave: bool
) -> Revision:
    """Searches for a better mix of nodes, and leaves it in the estimator's scale-up.

    `packed` is there now, and places all of the `batches`.
    """
    counts, settings = packed.pods_on_new_nodes(), estimator.settings
    pods, nodes = sum(counts.values()), packed.nodes.total()
    is_searchable = 1 < len(counts) <= _MOST_BATCHES and nodes > 1 and pods <= _MOST_PODS
    by_price = packed.is_by_price(settings.expander)
    needs_one_wave = settings.one_boot_round or _is_small(packed, pods)
    if packed.nodes == packed.prepaid or not (is_searchable and (by_price or needs_one_wave)):
        return Revision(packed)
    if needs_one_wave:
        aim = burst_mix.ONE_WAVE
    else:
        aim = burst_mix.ONE_WAVE_IF_AFFORDABLE if prefers_one_wave else burst_mix.LOWEST_BILL
    one_wave = needs_one_wave or prefers_one_wave

    estimator.fits.forget_ruled_out()
    templates = [
        template
        for template in (packed.finalists if by_price else packed.nodes)
        if any(estimator.fits.per_node(batch, template) for batch in counts)
    ]
    kinds = NodeKinds(counts, templates, estimator.fits, estimator.scale_up, settings)
    zonal = [batch for batch in batches if kinds.is_zonal(batch)]
    if counts.keys() <= set(zonal):
        return Revision(packed)
    burst = kinds.burst(estimator.simulation.scoring, optimistic=not one_wave)
    alternatives, kept = [packed], packed
    if by_price and not (one_wave and zonal):
        by_waste = ["least-waste" if name == "price" else name for name in settings.expander]
        alternative = estimator.by_expanders(batches, by_waste)
        if not alternative.placement.unplaced() and alternative.nodes.keys() <= set(templates):
            alternatives.append(alternative)
        # The search knows nothing of zones, so the nodes that zonal pods need are kept.
        kept = estimator.by_expanders(zonal, settings.expander)
        if not kept.nodes.keys() <= set(templates):
            kept = packed
    estimator.adopt(kept)
    estimator.scale_up.add_prepaid(packed.prepaid)

    mixes = [kinds.count(each.nodes) for each in alternatives]
    mix = burst_mix.best_mix(burst, kinds.bounds(), mixes, aim)
    chosen = next(
        (r for r, each in zip(alternatives, mixes, strict=True) if (each == mix).all()), None
    )
    if chosen is None and kinds.fill_up(mix):
        estimate = estimator.of_nodes(batches, +estimator.scale_up.nodes)
        unplaced = estimate.placement.unplaced()
        # Later, such pods would each take a node, with few others left to share it.
        if not any(batch.shape.anti_affinity for batch in unplaced):
            return Revision(estimate, not one_wave or bool(unplaced))
    estimator.adopt(chosen or packed)
    return Revision(chosen or packed, not one_wave)


def _is_small(packed: Estimate, pods: int) -> bool:
    """Whether spare capacity costs little. It does not where few pods take many GPU nodes."""
    has_gpus = any(each.has_gpus for each in packed.nodes)
    return packed.nodes.total() <= _SMALL_BURST_NODES or (
        pods <= _SMALL_BURST_PODS and not has_gpus
    )

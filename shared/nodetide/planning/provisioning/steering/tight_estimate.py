"""Replaces an estimate by a tighter packing, for pods that are steered to their nodes."""

from collections.abc import Sequence

from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.provisioning.demand import PodBatch, packing_order
from nodetide.planning.provisioning.estimation.estimator import Estimate, Estimator
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.planning.provisioning.estimation.spending_order import stages
from nodetide.planning.provisioning.expanders.balancing import are_similar
from nodetide.planning.provisioning.expanders.choice import Options, equivalents
from nodetide.planning.provisioning.search.tight_packing import tight_packing


def is_burst(packed: Estimate) -> bool:
    """Whether placement matters: there are several kinds of pod, and several new nodes."""
    return len(packed.pods_on_new_nodes()) > 1 and packed.nodes.total() > 1


def tighten(
    estimator: Estimator, packed: Estimate, batches: Sequence[PodBatch]
) -> tuple[Estimate, float]:
    """Has the estimator adopt a cheaper packing, if one places all of the `batches`.

    `packed` is its current estimate. Returns the one adopted, and the dollars an hour saved.
    """
    tight = _tight_estimate(estimator, packed, batches) if is_burst(packed) else None
    saving = packed.usd_per_hour - tight.usd_per_hour if tight else 0.0
    chosen = tight if tight and saving > 0 else packed
    estimator.adopt(chosen)
    return chosen, max(saving, 0.0)


def _tight_estimate(
    estimator: Estimator, packed: Estimate, batches: Sequence[PodBatch]
) -> Estimate | None:
    fits, scale_up, chain = estimator.fits, estimator.scale_up, estimator.settings.expander
    templates = list(packed.finalists if packed.is_by_price(chain) else packed.nodes)
    # The packer knows nothing of zones, volumes or other pods, so such pods get their nodes first.
    constrained = [
        batch
        for batch in batches
        if batch.depends_on_other_pods
        or batch.pod.claims
        or any(0 < fits.share_of_zones(batch, each) < 1 for each in templates)
    ]
    start = estimator.by_expanders(constrained, chain)
    placement, new_nodes = start.placement, dict(start.new_nodes)
    for prepaid, count in packed.prepaid.items():
        for _ in range(min(count, scale_up.unused_prepaid(prepaid), scale_up.headroom(prepaid))):
            estimator.add_node(placement, prepaid, {}, new_nodes)
    others = packing_order(each for each in batches if each not in placement.indices)
    for batch in others:
        placement.indices[batch] = []
        estimator.pack(placement, batch, new_nodes)
    for _ in stages(placement, scale_up, fits, cheapest_first=False):
        _add_nodes(estimator, placement, others, templates, new_nodes)
    # The pods of different batches may refuse each other, which only the simulation shows.
    for batch in placement.unplaced():
        estimator.pack(placement, batch, new_nodes)
    _add_nodes(estimator, placement, others, templates, new_nodes)
    return None if placement.unplaced() else estimator.estimate(placement, new_nodes)


def _add_nodes(
    estimator: Estimator,
    placement: Placement,
    batches: Sequence[PodBatch],
    templates: Sequence[GroupTemplate],
    new_nodes: dict[int, GroupTemplate],
) -> None:
    """Adds nodes for the pods that have none yet, as far as the limits allow."""
    fits, scale_up = estimator.fits, estimator.scale_up
    counts = {batch: left for batch in batches if (left := len(placement.left(batch)))}
    templates = [
        each
        for each in templates
        if scale_up.headroom(each) and any(fits.per_node(batch, each) for batch in counts)
    ]
    if not templates:
        return
    options = Options(counts, templates, fits, scale_up)
    kinds = equivalents(options, range(len(templates)))
    problem, rows = options.problem(kinds)
    packing = tight_packing(problem)
    for kind, pods, used in zip(packing.kinds, packing.pods(), packing.used, strict=True):
        fitting = [
            t for t, free in zip(templates, options.free, strict=True) if (used <= free).all()
        ]
        if template := _next_to_grow([templates[each] for each in kinds[kind]], fitting, estimator):
            shares = {options.batches[rows[row]]: int(pods[row]) for row in pods.nonzero()[0]}
            estimator.add_node(placement, template, shares, new_nodes)


def _next_to_grow(
    equivalent: Sequence[GroupTemplate], fitting: Sequence[GroupTemplate], estimator: Estimator
) -> GroupTemplate | None:
    settings, scale_up = estimator.settings, estimator.scale_up
    if not settings.balance_similar_node_groups:
        return next(filter(scale_up.headroom, equivalent), None)
    similar = (each for each in fitting if are_similar(equivalent[0], each, settings))
    return min(filter(scale_up.headroom, [*equivalent, *similar]), key=scale_up.size, default=None)

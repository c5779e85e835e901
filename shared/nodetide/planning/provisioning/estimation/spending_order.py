"""The order in which pending pods get nodes: prepaid instances first, then within a cost limit."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.placement import Placement
from nodetide.planning.provisioning.estimation.template_fit import TemplateFit
from nodetide.planning.provisioning.scale_up import ScaleUp

_MOST_STAGES = 20


def stages(
    placement: Placement, scale_up: ScaleUp, fits: TemplateFit, *, cheapest_first: bool
) -> Iterator[Sequence[PodBatch]]:
    """Yields the batches to serve next. During each stage, `scale_up` allows only what is due."""
    everything = list(placement.indices)
    for batches in _cheapest_first(placement, scale_up, fits) if cheapest_first else [everything]:
        if scale_up.has_unused_prepaid:
            with scale_up.only_prepaid():
                yield batches
            fits.forget_ruled_out()  # A spread may have stalled for want of the other groups.
        yield batches


def served_by_priority(placement: Placement) -> list[int]:
    """Counts the placed pods of each priority, the highest first."""
    served: Counter[int] = Counter()
    for batch, taken in placement.indices.items():
        served[batch.shape.priority] += len(taken)
    return [served[priority] for priority in sorted(served, reverse=True)]


def _cheapest_first(
    placement: Placement, scale_up: ScaleUp, fits: TemplateFit
) -> Iterator[Sequence[PodBatch]]:
    """Yields batches by priority, then cost per pod. Each stage uses about half of what is left."""

    def cost_per_pod(batch: PodBatch) -> float:
        slots = {each: fits.per_node(batch, each) for each in fits.suited(batch)}
        costs = (e.rate.usd_per_hour / n for e, n in slots.items() if n and scale_up.headroom(e))
        return min(costs, default=math.inf)

    pending = placement.unplaced()
    for _ in range(_MOST_STAGES):
        costs = {batch: cost for batch in pending if (cost := cost_per_pod(batch)) < math.inf}
        pending = sorted(costs, key=lambda batch: (-batch.shape.priority, costs[batch]))
        if not pending:
            break
        money, count = scale_up.cost.usd_left / 2, 0
        for batch in pending:
            money -= costs[batch] * len(placement.left(batch))
            if count and (money < 0 or batch.shape.priority < pending[0].shape.priority):
                break
            count += 1
        yield pending[:count]
        del pending[:count]
    yield placement.unplaced()

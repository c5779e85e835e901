"""Adds one trial node for pods that fit no node template, but may fit a real node."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.capacity.templates import GroupTemplate, NodeTemplate
from nodetide.planning.provisioning.demand import PodBatch
from nodetide.planning.provisioning.estimation.unsuitable_nodes import tries_allowed
from nodetide.planning.provisioning.scale_up import ScaleUp
from nodetide.scheduling.simulation import Simulation


def order_trials(
    batches: Sequence[PodBatch], capacity: Capacity, scale_up: ScaleUp, cluster: Simulation
) -> dict[PodBatch, GroupTemplate]:
    """Returns, for each batch that has one, the group whose next node would show whether it fits.

    That node is added, unless one is coming or the group cannot grow.
    """
    possible = [(each, node) for each in capacity.templates for _, node in each.possible]
    if not (batches and possible):
        return {}
    nodes, trials = capacity.empty_nodes([node for _, node in possible]), {}
    for batch in batches:
        fitting = (possible[each] for each in np.flatnonzero(nodes.free_slots(batch.pod)))
        promising = {template for template, node in fitting if _would_run(batch, node, cluster)}
        tried = (
            sum(_launches_missed(each, batch) for each in capacity.templates) if promising else 0
        )
        candidates = sorted(
            (each for each in promising if tried < _tries(each)), key=partial(by_cost, scale_up)
        )
        # A node that is coming anyway shows as much as one added for the purpose.
        coming = (each for each in candidates if is_coming(each, capacity, scale_up))
        if not (chosen := next(coming, None)):
            if not (chosen := next(filter(scale_up.headroom, candidates), None)):
                if candidates:
                    trials[batch] = candidates[0]
                continue
            scale_up.add(chosen, 1)
        trials[batch] = chosen
        if scale_up.nodes[chosen]:
            scale_up.trial_for[chosen].add(batch.digest)
    return trials


def is_coming(template: GroupTemplate, capacity: Capacity, scale_up: ScaleUp) -> bool:
    return template.id in capacity.upcoming or scale_up.nodes[template] > 0


def by_cost(scale_up: ScaleUp, template: GroupTemplate) -> tuple[bool, float, str]:
    return not scale_up.unused_prepaid(template), template.price.usd_per_hour, template.id


def _would_run(batch: PodBatch, node_template: NodeTemplate, cluster: Simulation) -> bool:
    """Whether the pod would run on such a node in this cluster.

    A refusal that lies with other pods is no miss, so nothing else would end the trials.
    """
    fork = cluster.fork()
    (index,) = fork.add_nodes(["trial node"], node_template.shape, node_template.residents)
    return bool(fork.feasible(batch.pod)[index])


def _launches_missed(template: GroupTemplate, batch: PodBatch) -> int:
    miss = template.group.state.misses.get(batch.digest)
    return miss.launches if miss else 0


def _tries(template: GroupTemplate) -> int:
    return tries_allowed(template.group.cloud) if len(template.group.cloud.machines) > 1 else 1

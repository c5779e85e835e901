"""Defers the second wave of a scale-up until the first wave's nodes have joined.

Which pods the scheduler leaves pending is known only then. The wait also ends when an order fails,
and at the latest after --max-node-provision-time.
"""

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from nodetide.model.state import Deferral, Order
from nodetide.planning.capacity.templates import GroupTemplate
from nodetide.planning.inventory.node_groups import NodeGroup
from nodetide.planning.provisioning.demand import PodBatch, split_pods
from nodetide.planning.provisioning.scale_up import ScaleUp

MOST_AT_ONCE = 3


def review_deferrals(
    templates: Sequence[GroupTemplate],
    unreadable: Sequence[NodeGroup],
    upcoming: Mapping[str, Sequence[int]],
    now: float,
) -> list[Deferral]:
    """Forgets finished deferrals, and returns one for each scale-up whose nodes are starting."""
    backoffs = [each.group.state.backoff for each in templates]
    failed_at = max((each.failed_at for each in backoffs if each), default=0.0)
    booting: dict[float, Deferral] = {}
    for template in templates:
        group, coming = template.group, len(upcoming.get(template.id, ())) * template.weight
        if order := group.state.order:
            kept = tuple(
                each
                for each in order.deferrals
                if coming > max(0, group.target - each.target)
                and failed_at < each.at
                and now - each.at <= group.settings.max_node_provision_time
            )
            group.remember(order=replace(order, deferrals=kept))
            booting |= {each.at: each for each in kept}
    for group in unreadable:
        if (order := group.state.order) and upcoming.get(group.id):
            booting |= {each.at: each for each in order.deferrals if failed_at < each.at}
    return [booting[at] for at in sorted(booting)]


def nodes_ordered_since(
    at: float, templates: Sequence[GroupTemplate], upcoming: Mapping[str, Sequence[int]]
) -> list[int]:
    """Returns the upcoming nodes that were ordered after that time, and so are for other pods."""
    later: list[int] = []
    for template in templates:
        order, coming = template.group.state.order, upcoming.get(template.id, ())
        if order and order.placed_at > at:
            covered = max((each.target for each in order.deferrals), default=0)
            count = (template.group.target - covered) // template.weight
            later += coming[max(0, len(coming) - count) :]
    return later


def split_by_cover(
    batches: Sequence[PodBatch], deferrals: Sequence[Deferral], outranked: Container[str]
) -> tuple[list[PodBatch], list[PodBatch]]:
    """Splits the pods into those that the deferred scale-ups were for, and the others.

    `outranked` has the uids of pods whose planned nodes went to pods of higher priority.
    """
    covered: set[str] = set()
    for each in deferrals:
        pods = sorted(
            (pod.created_at, pod.key, pod.uid)
            for batch in batches
            for pod in batch.pods
            if each.oldest_pod <= pod.created_at <= each.newest_pod and pod.uid not in covered
            if not each.steered or (pod.steered_to and pod.uid not in outranked)
        )
        covered.update(uid for *_, uid in pods[: each.pods])
    return split_pods(batches, covered) if covered else ([], list(batches))


def record_deferral(
    batches: Sequence[PodBatch], scale_up: ScaleUp, now: float, *, is_steered: bool
) -> None:
    """Stores a deferral on every group in the scale-up, as any may be the last to launch."""
    created = [pod.created_at for batch in batches for pod in batch.pods]
    for template in +scale_up.nodes:
        group, target = template.group, scale_up.size(template)
        deferral = Deferral(now, target, min(created), max(created), len(created), is_steered)
        order = group.state.order or Order(target, now, now)
        order = replace(order, deferrals=(*order.deferrals, deferral))
        group.remember(order=order)

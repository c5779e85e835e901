"""Sorts pending pods into batches that the scheduler cannot tell apart, in its queue's order."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from nodetide.model.pods import Pod, PodShape
from nodetide.scheduling.index.shape_index import selected_keys


def batches(
    pods: Sequence[Pod], claim_kinds: Iterable[Hashable], watched: frozenset[str]
) -> list[list[Pod]]:
    """The batches. `watched` has the label keys that running pods' anti-affinity selects on."""
    shapes = dict.fromkeys(pod.shape for pod in pods)
    for shape in shapes:
        watched |= selected_keys([*shape.affinity, *shape.anti_affinity, *shape.spread])
    numbers: dict[Hashable, int] = {}
    kinds = {
        shape: numbers.setdefault(_equivalence_key(shape, watched), len(numbers))
        for shape in shapes
    }
    grouped = defaultdict(list)
    for pod, claim_kind in zip(pods, claim_kinds, strict=True):
        grouped[kinds[pod.shape], claim_kind, pod.deleted_at is None].append(pod)
    ordered = [sorted(batch, key=_age_order) for batch in grouped.values()]
    return sorted(ordered, key=lambda batch: (-batch[0].shape.priority, _age_order(batch[0])))


def _age_order(pod: Pod) -> tuple[float, str, str]:
    return pod.created_at, pod.key, pod.uid


def _equivalence_key(shape: PodShape, watched: frozenset[str]) -> Hashable:
    return (
        shape.namespace,
        frozenset(label for label in shape.labels.items() if label[0] in watched),
        frozenset(shape.requests.items()),
        shape.priority,
        shape.preempts,
        shape.scheduler_name,
        frozenset(shape.node_selector.items()),
        shape.node_terms,
        shape.tolerations,
        shape.host_ports,
        shape.affinity,
        shape.anti_affinity,
        shape.spread,
        shape.inline_volumes,
        shape.resource_claims,
    )

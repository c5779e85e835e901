"""Finds the pods that a request needs capacity for: pending consumers, and placeholders."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from nodetide.model.pods import Pod, PodShape
from nodetide.model.requests import ProvisioningRequest, request_consumed_by
from nodetide.planning.capacity.capacity import Capacity
from nodetide.planning.inventory.pods import Replicas
from nodetide.planning.provisioning.demand import PodBatch, batch_of

MOST_PODS = 150_000
"""What Kubernetes supports in one cluster. No more than these are ever simulated for a request."""

_LIKENESSES: tuple[Callable[[PodShape, PodShape], bool], ...] = (
    lambda real, due: real.requests == due.requests and due.labels.items() <= real.labels.items(),
    lambda real, due: real.requests == due.requests,
    # Admission may have added a sidecar, which changes the amounts but seldom what is asked for.
    lambda real, due: real.requests.keys() == due.requests.keys(),
    lambda real, due: True,
)


class Placeholders:
    """Matches each request's PodTemplates to the pods that consume it."""

    def __init__(self, capacity: Capacity, consumers: Iterable[Pod]) -> None:
        """`consumers` are those that the scheduler has refused."""
        self._view, self._simulation = capacity.inventory.cluster, capacity.simulation
        self._inventory = capacity.inventory
        expected = {pod.uid: pod for pods in capacity.expected.values() for pod in pods}
        self._expected = _by_request(expected.values())
        self._pending = _by_request(pod for pod in consumers if pod.uid not in expected)

    def missing_template(self, request: ProvisioningRequest) -> str | None:
        keys = (f"{request.namespace}/{each.template}" for each in request.pod_sets)
        return next((key for key in keys if key not in self._view.pod_templates), None)

    def why_unsimulated(self, batches: list[PodBatch]) -> str | None:
        claims = self._inventory.resource_claims
        return next(filter(None, (claims.why_unsimulated(each.pod) for each in batches)), None)

    def is_consumed(self, request: ProvisioningRequest) -> bool:
        return len(self._scheduled(request)) >= request.pod_count

    def is_in_use(self, request: ProvisioningRequest) -> bool:
        return any(not pod.finished for pod in self._consumers[request.key])

    def batches(self, request: ProvisioningRequest, *, only_real: bool = False) -> list[PodBatch]:
        """Returns the request's pods that have no node.

        With the others, never more than it asked.
        """
        templates, inventory = self._view.pod_templates, self._inventory
        pods = [templates[f"{request.namespace}/{each.template}"] for each in request.pod_sets]
        counts = [each.count for each in request.pod_sets]
        placed = [*self._scheduled(request), *self._expected[request.key]]
        _count_off([pod for pod in placed if not pod.finished], pods, counts)
        pending = _count_off(self._pending[request.key], pods, counts)
        _count_off([pod for pod in placed if pod.finished], pods, counts)
        return [batch_of(alike, inventory) for alike in self._simulation.batches(pending)] + [
            batch_of(Replicas(pod, min(count, MOST_PODS)), inventory)
            for pod, count in zip(pods, counts, strict=True)
            if count and not only_real
        ]

    @cached_property
    def _consumers(self) -> defaultdict[str, list[Pod]]:
        return _by_request(
            pod for pod in self._view.pods if pod.deleted_at is None and pod.phase != "Failed"
        )

    def _scheduled(self, request: ProvisioningRequest) -> list[Pod]:
        """Returns its bound pods, except finished ones of an earlier request of that name."""
        return [
            pod
            for pod in self._consumers[request.key]
            if pod.node_name and not (pod.finished and pod.created_at < request.created_at)
        ]


def _by_request(pods: Iterable[Pod]) -> defaultdict[str, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        if key := request_consumed_by(pod):
            found[key].append(pod)
    return found


def _count_off(real: Iterable[Pod], templates: Sequence[Pod], counts: list[int]) -> list[Pod]:
    """Lowers the count of the template that each pod is most like. Returns the pods so counted."""
    unmatched, matched = sorted(real, key=lambda pod: pod.key), []
    for are_alike in _LIKENESSES:
        for number, due in enumerate(templates):
            others = []
            for pod in unmatched:
                if counts[number] and are_alike(pod.shape, due.shape):
                    counts[number] -= 1
                    matched.append(pod)
                else:
                    others.append(pod)
            unmatched = others
    return matched

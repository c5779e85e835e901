"""The pods that a request stands for, less those of its consumers that have their place."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from nodetide.model.pods import Pod, PodShape
from nodetide.model.requests import Request, request_consumed_by
from nodetide.model.world import Picture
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
    def __init__(self, picture: Picture, expected: Iterable[Pod]) -> None:
        self._picture = picture
        self._expected: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in expected:
            if key := request_consumed_by(pod):
                self._expected[key].append(pod)

    def missing_template(self, request: Request) -> str | None:
        keys = (f"{request.namespace}/{each.template}" for each in request.pod_sets)
        return next((key for key in keys if key not in self._picture.pod_templates), None)

    def is_consumed(self, request: Request) -> bool:
        return len(self._scheduled(request)) >= request.pod_count

    def batches(self, request: Request) -> list[PodBatch]:
        """One for each pod set that still lacks pods."""
        templates = self._picture.pod_templates
        pods = [templates[f"{request.namespace}/{each.template}"] for each in request.pod_sets]
        counts = [each.count for each in request.pod_sets]
        placed = [*self._scheduled(request), *self._expected[request.key]]
        unmatched = sorted(placed, key=lambda pod: pod.key)
        for are_alike in _LIKENESSES:
            for number, due in enumerate(pods):
                others = []
                for pod in unmatched:
                    if counts[number] and are_alike(pod.shape, due.shape):
                        counts[number] -= 1
                    else:
                        others.append(pod)
                unmatched = others
        return [
            batch_of(Replicas(pod, min(count, MOST_PODS)), self._picture.storage)
            for pod, count in zip(pods, counts, strict=True)
            if count
        ]

    @cached_property
    def _bound(self) -> defaultdict[str, list[Pod]]:
        bound: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in self._picture.pods:
            counts = pod.node_name and pod.deleted_at is None and pod.phase != "Failed"
            if counts and (key := request_consumed_by(pod)):
                bound[key].append(pod)
        return bound

    def _scheduled(self, request: Request) -> list[Pod]:
        """A finished pod that is older than the request consumed an earlier one of that name."""
        return [
            pod
            for pod in self._bound[request.key]
            if not (pod.finished and pod.created_at < request.created_at)
        ]

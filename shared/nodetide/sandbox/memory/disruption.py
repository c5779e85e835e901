"""The disruption controller, and the rules by which the API server answers an eviction."""

import math
from collections import defaultdict

from nodetide.cluster.protocol import EvictionResult
from nodetide.model.errors import Refused
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod, PodDisruptionBudget
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.objects import Json, owner_of


def update_budgets(api: MemoryApi) -> None:
    view, alike = api.store.view(), defaultdict(list)
    for pod in view.pods:
        alike[pod.shape].append(pod)
    for item in api.list("poddisruptionbudgets"):
        metadata = item["metadata"]
        budget = api.store.get("poddisruptionbudgets", metadata["namespace"], metadata["name"])
        pods = [pod for each in alike.values() if _covers(budget, each[0]) for pod in each]
        expected, desired = _expectations(item["spec"], pods, _scales(api))
        healthy = sum(pod.ready and pod.deleted_at is None for pod in pods)
        status = {
            "observedGeneration": metadata["generation"],
            "expectedPods": expected,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(0, healthy - desired) if expected else 0,
        }
        api.update_status("poddisruptionbudgets", {**item, "status": status})


def evict(api: MemoryApi, eviction: Eviction) -> EvictionResult:
    item = api.get("pods", eviction.name, eviction.namespace)
    if item is None or item["metadata"]["uid"] != eviction.uid:
        return "gone"
    update_budgets(api)
    pod = api.store.get("pods", eviction.namespace, eviction.name)
    budgets = [each for each in api.store.view().budgets if _covers(each, pod)]
    if not (eviction.past_budget or _allows_eviction(pod, budgets)):
        return "blocked"
    api.delete_pod(item, eviction.grace_seconds)
    update_budgets(api)
    return "evicted"


def _allows_eviction(pod: Pod, budgets: list[PodDisruptionBudget]) -> bool:
    if pod.phase == "Pending" or pod.finished or pod.deleted_at is not None or not budgets:
        return True
    if len(budgets) > 1:
        raise Refused(
            f"{pod.key} has more than one PodDisruptionBudget, "
            "which the eviction subresource does not support"
        )
    (budget,) = budgets
    if not pod.ready and (
        budget.always_evicts_unhealthy or budget.current_healthy >= budget.desired_healthy > 0
    ):
        return True
    return budget.disruptions_allowed > 0


def _covers(budget: PodDisruptionBudget, pod: Pod) -> bool:
    return (
        budget.namespace == pod.shape.namespace
        and budget.selector is not None
        and budget.selector.matches(pod.shape.labels)
    )


def _scales(api: MemoryApi) -> dict[str, tuple[str, int]]:
    """By a controller's uid, whose replicas count for its pods, and how many those are."""
    scales = {uid: (uid, count) for uid, count in api.store.view().controllers.items()}
    wanted = {each["metadata"]["uid"]: each["spec"]["replicas"] for each in api.list("deployments")}
    for each in api.list("replicasets") if wanted else ():
        if (uid := owner_of(each).get("uid", "")) in wanted:
            scales[each["metadata"]["uid"]] = uid, wanted[uid]
    return scales


def _expectations(
    spec: Json, pods: list[Pod], scales: dict[str, tuple[str, int]]
) -> tuple[int, int]:
    """How many pods there should be, and how many of them must stay healthy."""
    if isinstance(spec.get("minAvailable"), int):
        return len(pods), spec["minAvailable"]
    # A pod without a controller counts as healthy, and not as expected.
    owners = {pod.owner.uid for pod in pods if pod.owner and not pod.released}
    scale = sum(dict(scales[uid] for uid in owners & scales.keys()).values())
    if "maxUnavailable" in spec:
        return scale, max(0, scale - _scaled(spec["maxUnavailable"], scale))
    return scale, _scaled(spec["minAvailable"], scale)


def _scaled(amount: int | str, total: int) -> int:
    if isinstance(amount, int):
        return amount
    return math.ceil(int(amount.removesuffix("%")) * total / 100)

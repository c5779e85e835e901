"""Explains a ProvisioningRequest's status, and how its pods fit each group."""

from msgspec import Struct

from nodetide.cli.explain.pods import GroupFit, group_fits
from nodetide.cli.explain.remedies import FOR_REQUESTS, remedies
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.requests import Condition, PodSet, ProvisioningRequest
from nodetide.model.resources import Resources
from nodetide.planning import Decision

_UNMET = (ReasonCode.NO_CAPACITY, ReasonCode.FAILED)


class PodSetExplanation(Struct, frozen=True):
    template: str
    count: int
    requests: Resources | None
    """None if the PodTemplate is missing."""
    groups: tuple[GroupFit, ...]


class RequestExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    request: str
    class_name: str
    reason: Reason
    until: float | None
    conditions: tuple[Condition, ...]
    pod_sets: tuple[PodSetExplanation, ...]
    remedies: tuple[str, ...]


def explain_request(decision: Decision, request: ProvisioningRequest) -> RequestExplanation:
    verdict = next(each for each in decision.plan.requests if each.request == request.key)

    def explain(pod_set: PodSet) -> PodSetExplanation:
        pod = decision.inventory.cluster.pod_templates.get(
            f"{request.namespace}/{pod_set.template}"
        )
        groups = group_fits(decision, pod) if pod and verdict.reason.code in _UNMET else ()
        requests = pod.shape.requests if pod else None
        return PodSetExplanation(pod_set.template, pod_set.count, requests, groups)

    return RequestExplanation(
        request=request.key,
        class_name=request.class_name,
        reason=verdict.reason,
        until=verdict.until,
        conditions=tuple(request.conditions.values()),
        pod_sets=tuple(map(explain, request.pod_sets)),
        remedies=remedies([verdict.reason], FOR_REQUESTS),
    )

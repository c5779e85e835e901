"""A stand-in for Kueue 0.16's provisioning admission check, after its controller.go."""

from nodetide.sandbox import manifests
from tests.support.provisioning import CONSUMES, true_conditions


def check_state(request):
    """Of a workload that is not admitted, be it new or requeued."""
    told = true_conditions(request)
    if "Failed" in told or "BookingExpired" in told:
        return "Retry"
    return "Ready" if "Provisioned" in told else "Pending"


def admitted_job(request, *, select=(), **pod):
    """`select` are the keys of podSetUpdates.nodeSelector, each from the detail of that name."""
    assert check_state(request) == "Ready"
    name, details = request["metadata"]["name"], request["status"].get("provisioningClassDetails")
    selector = {key: details[key] for key in select if key in (details or {})}
    count = sum(each["count"] for each in request["spec"]["podSets"])
    return manifests.job(name, count, annotations={CONSUMES: name}, nodeSelector=selector, **pod)

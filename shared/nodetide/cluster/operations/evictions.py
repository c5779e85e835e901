"""Evicts a pod through the Eviction API, whose status codes each have several meanings."""

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import KINDS
from nodetide.cluster.protocol import EvictionResult
from nodetide.cluster.wire.common import Json
from nodetide.model.errors import Refused, TryLater
from nodetide.model.plan import Eviction
from nodetide.model.text import one_line


def evict(api: Api, eviction: Eviction) -> EvictionResult:
    call = Call("create", KINDS["pods"].api, "pods/eviction", eviction.namespace, eviction.name)
    options = {"gracePeriodSeconds": eviction.grace_seconds, "preconditions": {"uid": eviction.uid}}
    body: Json = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": eviction.namespace, "name": eviction.name},
        "deleteOptions": options,
    }
    if eviction.past_budget:
        call, body = call._replace(verb="delete", resource="pods"), options
    try:
        api.write(call, body, bytes)
    except Rejected as rejected:
        return _meaning(rejected, f"pod {eviction.namespace}/{eviction.name}")
    return "evicted"


def _meaning(rejected: Rejected, pod: str) -> EvictionResult:
    status = rejected.status
    code, said = status.code, one_line(status.message)
    # Operators guard their pods with webhooks that answer as a budget does.
    if code == 429 and (status.has_cause("DisruptionBudget") or status.is_denial):
        return "blocked"
    if status.is_denial:
        raise rejected
    if code in (403, 409) and status.details.kind.startswith("poddisruptionbudget"):
        return "blocked"
    if code == 404 or (code == 409 and "UID" in said):
        return "gone"
    if code == 409 or status.has_cause("NamespaceTerminating"):
        raise TryLater(f"cannot evict {pod} yet: {said}")
    if code == 500 and "more than one PodDisruptionBudget" in said:
        raise Refused(f"cannot evict {pod}: {said}")
    raise rejected

"""Writes a plan's answers to ProvisioningRequests, each only if it is still as it was judged."""

from nodetide.cluster.protocol import Cluster
from nodetide.model.plan import DeleteRequest, UpdateRequest
from nodetide.model.world import ClusterView
from nodetide.runtime.results import ActionResult


class RequestChanges:
    def __init__(self, cluster: Cluster, view: ClusterView) -> None:
        self._cluster = cluster
        self._requests = {request.key: request for request in view.requests}

    def take(self, action: UpdateRequest | DeleteRequest) -> ActionResult:
        request = self._requests[action.request]
        if isinstance(action, UpdateRequest):
            changed = request.with_conditions(action.conditions).with_details(action.details)
            self._cluster.write_request_conditions(changed)
        else:
            self._cluster.delete_request(request)
        return ActionResult(action, "done")

"""ProvisioningRequests on a real API server."""

from nodetide.cluster.cache.custom_resources import CustomResource, conditions_json
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import POD_TEMPLATES, REQUEST_VERSIONS, REQUESTS
from nodetide.cluster.wire.common import Json
from nodetide.model.requests import ProvisioningRequest


def status_patch(request: ProvisioningRequest) -> Json:
    """A merge patch replaces the whole list, so it holds only at the version that was read."""
    conditions = conditions_json(request.conditions.values())
    version = {"resourceVersion": request.resource_version}
    details = {"provisioningClassDetails": request.details} if request.details else {}
    return {"metadata": version, "status": {"conditions": conditions, **details}}


class LiveRequests(CustomResource):
    def __init__(self, api: Api, store: ObjectStore, *, with_templates: bool) -> None:
        """Without PodTemplates where those are followed anyway."""
        super().__init__(api, store, REQUEST_VERSIONS)
        self._templates = [Reflector(api, POD_TEMPLATES, store)] if with_templates else []

    def find_version(self) -> None:
        super().find_version()
        for follower in () if self._is_served else self._templates:
            follower.close()

    def followers(self) -> list[Reflector]:
        return [self._follower, *self._templates] if self._is_served else []

    def write_conditions(self, request: ProvisioningRequest) -> None:
        self.patch_status(request.namespace, request.name, status_patch(request))

    def delete(self, request: ProvisioningRequest) -> None:
        unchanged = {"uid": request.uid, "resourceVersion": request.resource_version}
        call = Call(
            "delete", self._follower.kind.api, REQUESTS.name, request.namespace, request.name
        )
        try:
            self._api.write(call, {"preconditions": unchanged}, len)
        except Rejected as rejected:
            if rejected.status.code != 404:
                raise

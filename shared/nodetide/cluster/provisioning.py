"""ProvisioningRequests on a real API server, whose CRD may come, go or change its version."""

from datetime import UTC, datetime

import msgspec

from nodetide.cluster import lists
from nodetide.cluster.api import Api
from nodetide.cluster.failures import Call, Rejected
from nodetide.cluster.follower import Follower
from nodetide.cluster.kinds import POD_TEMPLATES, REQUEST_VERSIONS, REQUESTS, Kind
from nodetide.cluster.store import ObjectStore
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.requests import Request


def status_patch(request: Request) -> Json:
    """A merge patch replaces the whole list, so it holds only at the version that was read."""
    conditions = [
        {
            "type": each.type,
            "status": each.status,
            "reason": each.reason,
            "message": each.message,
            "lastTransitionTime": f"{datetime.fromtimestamp(each.at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "observedGeneration": each.observed_generation,
        }
        for each in request.conditions.values()
    ]
    version = {"resourceVersion": request.resource_version}
    details = {"provisioningClassDetails": request.details} if request.details else {}
    return {"metadata": version, "status": {"conditions": conditions, **details}}


class LiveRequests:
    def __init__(self, api: Api, store: ObjectStore) -> None:
        self._api, self._store = api, store
        self.api = api.branch()
        """For finding the served version."""
        self._kind, self._is_served = REQUESTS, False
        self._requests = Follower(api, REQUESTS, store)
        self._templates = Follower(api, POD_TEMPLATES, store)

    def served_kind(self) -> Kind | None:
        for kind in REQUEST_VERSIONS:
            try:
                lists.cached_version(self.api, kind)
            except Rejected as rejected:
                if rejected.status.code != 404:
                    raise
            else:
                return kind
        return None

    def find_version(self) -> None:
        self._requests.apply_arrived()
        if self._requests.is_following:
            return  # The server ends a watch when it stops serving that version.
        kind = self.served_kind()
        self._is_served = kind is not None
        self._store.set_requests_served(self._is_served)
        if kind is None:
            self._requests.start_over()
            self._templates.close()
        elif kind != self._kind:
            self._requests.close()
            self._kind, self._requests = kind, Follower(self._api, kind, self._store)

    def followers(self) -> list[Follower]:
        return [self._requests, self._templates] if self._is_served else []

    def write_conditions(self, request: Request) -> None:
        call = self._call("patch", f"{REQUESTS.name}/status", request)
        self._requests.expect_version(self._api.write(call, status_patch(request), _version))

    def delete(self, request: Request) -> None:
        unchanged = {"uid": request.uid, "resourceVersion": request.resource_version}
        call = self._call("delete", REQUESTS.name, request)
        try:
            self._api.write(call, {"preconditions": unchanged}, len)
        except Rejected as rejected:
            if rejected.status.code != 404:
                raise

    def _call(self, verb: str, resource: str, request: Request) -> Call:
        return Call(verb, self._kind.api, resource, request.namespace, request.name)


def _version(data: bytearray) -> int:
    return int(msgspec.json.decode(data, type=Object).metadata.resource_version)

"""A custom resource on a real API server, whose CRD may come, go or change its version."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from nodetide.cluster.cache import lists
from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import Kind
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.requests import Condition


def conditions_json(conditions: Iterable[Condition]) -> list[Json]:
    return [
        {
            "type": each.type,
            "status": each.status,
            "reason": each.reason,
            "message": each.message,
            "lastTransitionTime": f"{datetime.fromtimestamp(each.at, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "observedGeneration": each.observed_generation,
        }
        for each in conditions
    ]


class CustomResource:
    def __init__(self, api: Api, store: ObjectStore, versions: Sequence[Kind]) -> None:
        """The preferred version comes first."""
        self._api, self._store, self._versions = api, store, versions
        self.api = api.branch()
        """For finding the served version."""
        self._follower, self._is_served = Reflector(api, versions[0], store), False

    def served_kind(self) -> Kind | None:
        for kind in self._versions:
            try:
                lists.cached_version(self.api, kind)
            except Rejected as rejected:
                if rejected.status.code != 404:
                    raise
            else:
                return kind
        return None

    def find_version(self) -> None:
        self._follower.apply_arrived()
        if self._follower.is_following:
            return  # The server ends a watch when it stops serving that version.
        kind = self.served_kind()
        self._is_served = kind is not None
        self._store.set_served(self._follower.kind.name, self._is_served)
        if kind is None:
            self._follower.start_over()
        elif kind != self._follower.kind:
            self._follower.close()
            self._follower = Reflector(self._api, kind, self._store)

    def followers(self) -> list[Reflector]:
        return [self._follower] if self._is_served else []

    def patch_status(self, namespace: str, name: str, patch: Json) -> None:
        kind = self._follower.kind
        call = Call("patch", kind.api, f"{kind.name}/status", namespace, name)
        self._follower.expect_version(self._api.write(call, patch, _version))


def _version(data: bytearray) -> int:
    return int(msgspec.json.decode(data, type=Object).metadata.resource_version)

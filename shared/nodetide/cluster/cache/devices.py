"""Follows resource.k8s.io, of which a cluster without drivers has only its DeviceClasses read."""

from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Rejected
from nodetide.cluster.kinds import DEVICE_CLASSES, DEVICE_KINDS
from nodetide.model.devices import TURNED_OFF

NOT_SERVED = "the cluster does not serve resource.k8s.io/v1"
_NOT_ALLOWED = "nodetide may not read resource.k8s.io; apply this release's RBAC"


def why_refused(rejected: Rejected) -> str:
    """Raises any rejection but that of an earlier Kubernetes, or of an earlier release's RBAC."""
    if rejected.status.code not in (403, 404):
        raise rejected
    return NOT_SERVED if rejected.status.code == 404 else _NOT_ALLOWED


class LiveDevices:
    def __init__(self, api: Api, store: ObjectStore, *, enabled: bool) -> None:
        self._store, self.enabled = store, enabled
        self._followers = [Reflector(api, kind, store) for kind in DEVICE_KINDS]
        self._is_used = False
        self._refusal = ""

    def begin(self) -> None:
        """What was refused is asked for again once in each invocation."""
        self._refusal = ""

    def followers(self) -> list[Reflector]:
        if self._refusal or not self.enabled:
            return []
        return self._followers if self._is_used else self._followers[:1]

    def catch_up(self, follower: Reflector) -> None:
        try:
            follower.catch_up()
        except Rejected as rejected:
            self._refusal = why_refused(rejected)

    def newly_needed(self) -> list[Reflector]:
        """Once the classes are known. Without one, no claim can be allocated."""
        was_used, self._is_used = self._is_used, bool(self._store.all(DEVICE_CLASSES.name))
        if was_used and not self._is_used:
            for follower in self._followers[1:]:
                follower.start_over()
                self._store.replace_all(follower.kind.name, {})
        return [] if was_used else self.followers()[1:]

    def settle(self, outages: dict[str, str]) -> None:
        """Takes these kinds out of `outages`: they stop only what needs devices."""
        causes = [outages.pop(kind.name) for kind in DEVICE_KINDS if kind.name in outages]
        for follower in self._followers if self._refusal else ():
            follower.close()
        why = self._refusal or min(causes, default="")
        self._store.set_devices_unread(why if self.enabled else TURNED_OFF)

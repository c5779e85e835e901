"""Watches resource.k8s.io. In a cluster without DeviceClasses, its other kinds are not read."""

from nodetide.cluster.cache.reflector import Reflector
from nodetide.cluster.cache.store import ObjectStore
from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Rejected
from nodetide.cluster.kinds import DEVICE_CLASSES, DEVICE_KINDS
from nodetide.model.devices import TURNED_OFF

NOT_SERVED = "the cluster does not serve resource.k8s.io/v1"
_NOT_ALLOWED = "nodetide may not read resource.k8s.io; apply this release's RBAC"


def why_refused(rejected: Rejected) -> str:
    """Explains a 404 or 403, which an older Kubernetes or RBAC gives. Raises any other."""
    if rejected.status.code not in (403, 404):
        raise rejected
    return NOT_SERVED if rejected.status.code == 404 else _NOT_ALLOWED


class DeviceReflectors:
    def __init__(self, api: Api, store: ObjectStore, *, enabled: bool) -> None:
        self._store, self._enabled = store, enabled
        self._reflectors = [Reflector(api, kind, store) for kind in DEVICE_KINDS]
        self._is_used = False
        self._refusal = ""

    def begin(self) -> None:
        """Clears a refusal, so that each invocation tries again once."""
        self._refusal = ""

    def reflectors(self) -> list[Reflector]:
        if self._refusal or not self._enabled:
            return []
        return self._reflectors if self._is_used else self._reflectors[:1]

    def catch_up(self, reflector: Reflector) -> None:
        try:
            reflector.catch_up()
        except Rejected as rejected:
            self._refusal = why_refused(rejected)

    def newly_needed(self) -> list[Reflector]:
        """Returns the other kinds' reflectors, if the first DeviceClass has just been read."""
        was_used, self._is_used = self._is_used, bool(self._store.all(DEVICE_CLASSES.name))
        if was_used and not self._is_used:
            for reflector in self._reflectors[1:]:
                reflector.start_over()
                self._store.replace_all(reflector.kind.name, {})
        return [] if was_used else self.reflectors()[1:]

    def take_over_errors(self, unread: dict[str, str]) -> None:
        """Moves these kinds' errors from `unread` to the store: they block only device claims."""
        causes = [unread.pop(kind.name) for kind in DEVICE_KINDS if kind.name in unread]
        for reflector in self._reflectors if self._refusal else ():
            reflector.close()
        why = self._refusal or min(causes, default="")
        self._store.set_devices_unread(why if self._enabled else TURNED_OFF)

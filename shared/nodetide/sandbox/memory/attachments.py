"""The attach/detach controller: a VolumeAttachment for each CSI volume that a node's pods use."""

from nodetide.model.clock import Clock
from nodetide.sandbox.memory.api import MemoryApi
from nodetide.sandbox.objects import Json


class Attachments:
    """It leaves alone those that others made. No pod waits for its volume to be attached."""

    def __init__(self, api: MemoryApi, clock: Clock) -> None:
        self.detach_seconds: float = 0
        """How long one outlasts its last pod, or math.inf. It goes with its Node in any case."""
        self._api = api
        self._clock = clock
        self._attached: dict[tuple[str, str], Json] = {}
        self._unused_since: dict[tuple[str, str], float] = {}

    def step(self) -> None:
        used, now = self._in_use(), self._clock.now()
        for key, driver in used.items():
            self._unused_since.pop(key, None)
            if key not in self._attached:
                self._attached[key] = self._api.create("volumeattachments", _manifest(*key, driver))
        for key in sorted(self._attached.keys() - used.keys()):
            is_due = now >= self._unused_since.setdefault(key, now) + self.detach_seconds
            if is_due or self._api.get("nodes", key[1]) is None:
                self._api.remove("volumeattachments", self._attached.pop(key))
                del self._unused_since[key]

    def _in_use(self) -> dict[tuple[str, str], str]:
        """The driver, by the names of the volume and the node."""
        if not self._api.list("persistentvolumes"):
            return {}
        view, used = self._api.store.view(), {}
        for pod in view.pods:
            for name in pod.claims:
                claim = view.storage.claims.get(f"{pod.shape.namespace}/{name}")
                if claim and claim.bound and pod.node_name and not pod.finished:
                    volume = view.storage.volumes.get(claim.volume_name)
                    if volume and volume.driver:
                        used[claim.volume_name, pod.node_name] = volume.driver
        return used


def _manifest(volume: str, node: str, driver: str) -> Json:
    return {
        "metadata": {"generateName": "csi-"},
        "spec": {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}},
        "status": {"attached": True},
    }

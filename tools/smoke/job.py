"""The Job that holds the pod, which is all that the test writes, and the Events about it."""

import math
import secrets
from datetime import datetime

import msgspec

from nodetide.cluster.client.api import Api, translating
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.wire.common import Json, Wire
from nodetide.model.errors import Refused, TryLater
from nodetide.model.pods import Pod, PodShape
from nodetide.model.resources import format_amount
from nodetide.model.text import one_line

_BATCH = "/apis/batch/v1"
_DELETION_SECONDS = 45
_NOBODY = 65534


class _Metadata(Wire, frozen=True):
    creation_timestamp: datetime


class Event(Wire, frozen=True):
    metadata: _Metadata
    last_timestamp: datetime | None = None
    reason: str = ""
    message: str = ""

    @property
    def at(self) -> float:
        return (self.last_timestamp or self.metadata.creation_timestamp).timestamp()


class _Events(Wire, frozen=True):
    items: list[Event]


@translating()
def events_of(api: Api, kind: str, name: str, namespace: str) -> list[Event]:
    query = {"fieldSelector": f"involvedObject.kind={kind},involvedObject.name={name}"}
    call = Call("list", "/api/v1", "events", namespace)
    return api.read(call, query, msgspec.json.Decoder(_Events).decode).items


class Job:
    def __init__(self, api: Api, namespace: str, image: str) -> None:
        self.namespace, self.name = namespace, f"nodetide-smoke-{secrets.token_hex(3)}"
        self.may_exist = False
        self._api, self._image = api, image

    def call(self, verb: str) -> Call:
        return Call(verb, _BATCH, "jobs", self.namespace, self.name)

    def owns(self, pod: Pod) -> bool:
        return pod.owner is not None and pod.owner.name == self.name

    @translating()
    def create(self, pod: PodShape, seconds: float) -> None:
        """Kubernetes itself deletes the pod after so many seconds, and then the Job."""
        self.may_exist = True  # The reply may get lost.
        try:
            self._api.write(self.call("create"), self.manifest(pod, seconds), len)
        except Rejected as rejected:
            self.may_exist = rejected.is_transient
            raise Refused(f"cannot {rejected.call}: {one_line(rejected.status.message)}") from None

    def why_no_pod(self) -> str | None:
        """What a quota or an admission policy has said."""
        events = events_of(self._api, "Job", self.name, self.namespace)
        return next((each.message for each in events if each.reason == "FailedCreate"), None)

    def delete(self) -> None:
        """Returns once the Job is gone, which in the foreground is after its pod."""
        until = self._api.clock.now() + _DELETION_SECONDS
        while self.may_exist:
            try:
                self._delete_once()
            except TryLater:
                if self._api.clock.now() > until:
                    raise
                self._api.clock.sleep(0.5)

    @translating()
    def _delete_once(self) -> None:
        try:
            self._api.write(self.call("delete"), {"propagationPolicy": "Foreground"}, len)
        except Rejected as rejected:
            if rejected.status.code != 404:
                raise
            self.may_exist = False
        else:
            raise TryLater("its deletion has begun, and its pod has not stopped yet")

    def manifest(self, pod: PodShape, seconds: float) -> Json:
        seconds = math.ceil(seconds)
        amounts = {name: format_amount(name, amount) for name, amount in pod.requests.items()}
        terms = [{"matchExpressions": term.labels} for term in pod.node_terms or ()]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        container = {
            "name": "sleep",
            "image": self._image,
            "command": ["sleep", str(seconds)],
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": True,
            },
        }
        # preemptionPolicy needs a PriorityClass. The affinity keeps it from preempting instead.
        spec = {
            "affinity": {"nodeAffinity": required},
            "tolerations": pod.tolerations,
            "containers": [container],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        labels = {"app.kubernetes.io/name": "nodetide-smoke"}
        metadata = {
            "labels": labels | {"sidecar.istio.io/inject": "false"},
            # Keeps the pod off Fargate, whose profiles often cover the default namespace.
            "annotations": {"eks.amazonaws.com/compute-type": "ec2"},
        }
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "namespace": self.namespace, "labels": labels},
            "spec": {
                "activeDeadlineSeconds": seconds,
                "ttlSecondsAfterFinished": 60,
                "backoffLimit": 0,
                "template": {"metadata": metadata, "spec": spec},
            },
        }

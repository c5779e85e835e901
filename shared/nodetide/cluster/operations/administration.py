"""The calls that only commands make: access reviews, listing workloads, and uninstalling."""

from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from nodetide.cluster.cache.lists import list_all
from nodetide.cluster.client.api import Api, translating
from nodetide.cluster.client.connection import Connection
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.kinds import Kind
from nodetide.cluster.wire import pods
from nodetide.cluster.wire.common import Json, Object, Wire
from nodetide.model.clock import Clock
from nodetide.model.errors import Refused

_AUTHENTICATION = "/apis/authentication.k8s.io/v1"
_AUTHORIZATION = "/apis/authorization.k8s.io/v1"

WORKLOAD_KINDS = {
    "Deployment": "/apis/apps/v1",
    "DaemonSet": "/apis/apps/v1",
    "StatefulSet": "/apis/apps/v1",
    "ReplicaSet": "/apis/apps/v1",
    "ReplicationController": "/api/v1",
    "Pod": "/api/v1",
}
"""By kind, its API. An owner comes before what it owns."""


class Variable(Wire, frozen=True):
    name: str
    value: str | None = None


class Container(pods.Container, frozen=True):
    env: tuple[Variable, ...] = ()


class _PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    node_name: str = ""


class _Template(Wire, frozen=True):
    spec: _PodSpec = _PodSpec()


class _WorkloadSpec(_PodSpec, frozen=True):
    replicas: int = 1
    template: _Template = _Template()


class Workload(Object, frozen=True):
    """Any of WORKLOAD_KINDS. A Pod has its containers in its spec, and the others in a template."""

    metadata: pods.PodMeta
    kind: str = ""
    spec: _WorkloadSpec = _WorkloadSpec()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}".lstrip("/")

    @property
    def containers(self) -> tuple[Container, ...]:
        return self.spec.containers or self.spec.template.spec.containers


class User(Wire, frozen=True):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Status(Wire, frozen=True):
    allowed: bool = False
    user_info: User = User()


class _Review(Wire, frozen=True):
    status: _Status


_decode_review: Callable[[bytearray], _Review] = partial(msgspec.json.decode, type=_Review)


class Administration:
    """Makes those calls. A review is a POST, but the API server stores nothing for it."""

    def __init__(self, connection: Connection, clock: Clock) -> None:
        self._api = Api(connection, clock)

    @translating()
    def whoami(self) -> User | None:
        """Returns the authenticated user, or None before Kubernetes 1.28, which cannot tell."""
        try:
            call = Call("create", _AUTHENTICATION, "selfsubjectreviews")
            return self._api.write(call, {}, _decode_review).status.user_info
        except Rejected as rejected:
            if rejected.status.code != 404:
                raise
            return None

    @translating()
    def allows(self, call: Call, group: str | None = None) -> bool:
        """Whether we may make the call, or else whether any member of `group` may."""
        resource, _, subresource = call.resource.partition("/")
        spec: Json = {
            "resourceAttributes": {
                "verb": call.verb,
                "group": call.group,
                "resource": resource,
                "subresource": subresource,
                "namespace": call.namespace,
                "name": call.name,
            }
        }
        if group:
            spec["groups"] = [group]
        review = Call("create", _AUTHORIZATION, f"{'' if group else 'self'}subjectaccessreviews")
        return self._api.write(review, {"spec": spec}, _decode_review).status.allowed

    @translating()
    def lacks(self, get: Call) -> bool:
        """Whether the object is known not to exist. False if we may not read it."""
        try:
            self._api.read(get, {}, len)
        except Rejected as rejected:
            if rejected.status.code not in (403, 404):
                raise
            return rejected.status.code == 404
        return False

    def may_ask_about_others(self) -> bool:
        return self.allows(Call("create", _AUTHORIZATION, "subjectaccessreviews"))

    @translating()
    def workloads(self, wanted: Callable[[Workload], bool]) -> list[Workload]:
        def kept(each: Object) -> Workload | None:
            return each if isinstance(each, Workload) and wanted(each) else None

        found: list[Workload] = []
        for name, api in WORKLOAD_KINDS.items():
            kind = Kind(f"{name.lower()}s", api, Workload, namespaced=True)
            running = "status.phase!=Succeeded,status.phase!=Failed" if name == "Pod" else ""
            try:
                items = list_all(self._api, kind, kept, running).items
            except Rejected as rejected:
                raise _for_an_administrator(rejected) from None
            # The items of a list do not say their kind.
            found += [replace(each, kind=name) for each in items if each]
        return found

    @translating()
    def delete_config_map(self, namespace: str, name: str) -> None:
        try:
            self._api.write(Call("delete", "/api/v1", "configmaps", namespace, name), {}, bytes)
        except Rejected as rejected:
            if rejected.status.code != 404:
                raise _for_an_administrator(rejected) from None


def _for_an_administrator(rejected: Rejected) -> Exception:
    """The shipped RBAC does not allow these calls, so applying it would be no help."""
    if rejected.status.code != 403:
        return rejected
    return Refused(f"not allowed to {rejected.call} (403): give an administrator's --kubeconfig")

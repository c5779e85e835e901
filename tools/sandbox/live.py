"""A real control plane and a simulated cloud, joined by stand-in kubelets, on the wall clock."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Self

from nodetide.cluster.kinds import ALL_KINDS
from nodetide.model.errors import Conflict
from nodetide.runtime.bootstrap import SystemClock
from nodetide.sandbox.aws import scaling_group
from nodetide.sandbox.aws.simulated import DISCOVERY_FLAG, SimulatedAws
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.kubelets import Kubelets
from nodetide.sandbox.objects import Json, name_of
from nodetide.sandbox.oci import pools
from nodetide.sandbox.oci.oke_nodes import virtual_nodes
from nodetide.sandbox.oci.simulated import DISCOVERY_FLAGS, SimulatedOci
from tools.admin import AdminClient, ApiError
from tools.sandbox.aws_server import AwsServer
from tools.sandbox.control_plane import ControlPlane
from tools.sandbox.oci_server import OciServer

_STEP_SECONDS = 0.25
_AWS_DELAYS = scaling_group.Delays(reaction=0, pending=0.5, terminating=1, health_check=1)
_OCI_DELAYS = pools.Delays(reaction=0, provisioning=0.5, terminating=1, listed=5)
_NODE = NodeProfile(join_seconds=0, not_ready_seconds=0.5)


class LiveCloud(ABC):
    """Instances boot in about a second, and pods stop as soon as they are asked to."""

    flags: tuple[str, ...]
    """The flags with which nodetide finds the groups."""

    def __init__(self, plane: ControlPlane, account: SimulatedAws | SimulatedOci) -> None:
        self.plane, self.account = plane, account
        self.kubelets = Kubelets(
            RealApi(plane.admin), account.instances, SystemClock(), pod_stop_seconds=0
        )
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._server = self._serve(stack)
            self._stepping = stack.enter_context(ThreadPoolExecutor(1)).submit(
                self._step_until_stopped
            )
            stack.callback(self._stopping.set)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()
        self.check()

    @property
    def environment(self) -> dict[str, str]:
        """All that a nodetide process needs to work here, under the shipped RBAC."""
        return {**self._server.environment, "KUBECONFIG": str(self.plane.kubeconfig)}

    def check(self) -> None:
        """Raises whatever has stopped the kubelets, or a program of the control plane."""
        self.plane.check()
        if self._stepping.done():
            self._stepping.result()

    @abstractmethod
    def _serve(self, stack: ExitStack) -> AwsServer | OciServer: ...

    def _step_until_stopped(self) -> None:
        while not self._stopping.wait(_STEP_SECONDS):
            self.account.step()
            self.kubelets.step()


class LiveWorld(LiveCloud):
    """The live world on AWS."""

    flags = (DISCOVERY_FLAG,)

    def __init__(self, plane: ControlPlane, region: str = "us-east-1") -> None:
        self.aws = SimulatedAws(SystemClock(), region=region, delays=_AWS_DELAYS, node=_NODE)
        super().__init__(plane, self.aws)

    def _serve(self, stack: ExitStack) -> AwsServer:
        stack.callback(self.aws.close)
        return stack.enter_context(AwsServer(self.aws))


class LiveOciWorld(LiveCloud):
    """The live world on OCI."""

    flags: tuple[str, ...] = DISCOVERY_FLAGS

    def __init__(self, plane: ControlPlane) -> None:
        self.oci = SimulatedOci(SystemClock(), delays=_OCI_DELAYS, node=_NODE)
        super().__init__(plane, self.oci)

    def add_virtual_nodes(self, count: int) -> list[str]:
        nodes = virtual_nodes(count)
        for node in nodes:
            self.plane.admin.create(ALL_KINDS["nodes"].path, node)
            # The API server may add a not-ready taint, and no controller here would lift it.
            self.plane.admin.patch(_path("nodes", node), {"spec": node["spec"]})
        return [name_of(node) for node in nodes]

    def _serve(self, stack: ExitStack) -> OciServer:
        return stack.enter_context(OciServer(self.oci))


class RealApi:
    """What the stand-in kubelets need of a real API server."""

    def __init__(self, admin: AdminClient) -> None:
        self._admin = admin
        self._lists: dict[str, Json] = {}

    def list(self, kind: str) -> Sequence[Json]:
        """Most steps find the cluster's version unchanged, and need not read everything again."""
        path, known = ALL_KINDS[kind].path, self._lists.get(kind)
        if known is None or _version(known) != _version(self._admin.get(path, limit=1)):
            known = self._lists[kind] = self._admin.get(path)
        return tuple(known["items"])

    def create(self, kind: str, item: Json) -> Json:
        return _write(self._admin.create, _collection(kind, item), item)

    def update(self, kind: str, item: Json) -> Json:
        return _write(self._admin.replace, _path(kind, item), item)

    def update_status(self, kind: str, item: Json) -> Json:
        return _write(self._admin.replace, f"{_path(kind, item)}/status", item)

    def remove(self, kind: str, item: Json) -> None:
        def delete(path: str, options: Json) -> Json:
            self._admin.request("DELETE", path, options)
            return {}

        # A StatefulSet may already have given the name to a new pod.
        same = {"uid": item["metadata"].get("uid")}
        with suppress(Conflict):
            _write(delete, _path(kind, item), {"gracePeriodSeconds": 0, "preconditions": same})


def _version(listing: Json) -> str:
    return str(listing["metadata"]["resourceVersion"])


def _write(send: Callable[[str, Json], Json], path: str, body: Json) -> Json:
    try:
        return send(path, body)
    except ApiError as error:
        if error.status in (404, 409):
            raise Conflict(str(error)) from error
        raise


def _collection(kind: str, item: Json) -> str:
    namespace = item["metadata"].get("namespace")
    return (
        f"{ALL_KINDS[kind].api}/namespaces/{namespace}/{kind}"
        if namespace
        else ALL_KINDS[kind].path
    )


def _path(kind: str, item: Json) -> str:
    return f"{_collection(kind, item)}/{name_of(item)}"

"""All that the runtime asks of a cluster. Every method may raise TryLater or Refused."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct, field

from nodetide.model.buffers import Buffer, BufferStatus
from nodetide.model.errors import Refused
from nodetide.model.nodes import Node, NodeChange
from nodetide.model.plan import Eviction
from nodetide.model.pods import Pod, PodChange, PodToleration
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.world import ClusterView

EvictionResult = Literal["evicted", "gone", "blocked"]

ADMISSION_SECONDS = 6.0
"""The longest that an eviction or a ConfigMap's write takes, since a webhook may hang."""
REPORT_SECONDS = 1.0
"""The longest that a call for the status or an Event takes, retries included."""
ANY_VERSION = ""
"""As a report's `resource_version`: it is written whatever version is stored."""


class ShortOfMemory(Refused):
    """The cluster's objects do not fit in the function's memory."""


class Endpoint(Struct, frozen=True):
    """The API server that a connection goes to."""

    server: str
    ca_pem: str = ""
    """The authorities that its certificate is verified against. Empty if none is named."""
    context: str = ""
    """The kubeconfig's context, if one is used."""

    def __str__(self) -> str:
        return f"{self.server} (context {self.context})" if self.context else self.server


class ConfigMap(Struct, frozen=True):
    namespace: str
    name: str
    data: dict[str, str] = field(default_factory=dict)
    resource_version: str | None = None
    """None until it has been created."""


class Lease(Struct, frozen=True):
    namespace: str
    name: str
    holder: str = ""
    duration_seconds: int = 0
    acquired_at: float | None = None
    renewed_at: float | None = None
    transitions: int = 0
    resource_version: str | None = None
    """None until it has been created."""
    backup: str = ""
    """Its annotation nodetide/backup."""


class StatusMap(Struct, frozen=True):
    """Cluster Autoscaler's status ConfigMap."""

    namespace: str
    name: str
    text: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    uid: str = ""
    """Empty until it has been created."""


class Subject(Struct, frozen=True):
    """An Event's involvedObject."""

    kind: Literal["ConfigMap", "Node", "Pod"]
    namespace: str
    name: str
    uid: str = ""


class Event(Struct, frozen=True):
    name: str
    subject: Subject
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    at: float


class Cluster(Protocol):
    endpoint: Endpoint

    def begin(self, deadline: float) -> None:
        """Starts an invocation. No call or retry may run past `deadline`."""

    def end(self) -> None:
        """Stops all background work, keeping the cache for the next invocation."""

    def observe(self) -> ClusterView:
        """Returns the cluster as of this call, with our own writes in it.

        Raises only if pods or nodes cannot be read. Any other kind is then named in `unread`.
        While the watches of `wait_for_pods` are open, it relies on them for others' changes.
        """

    def close_watches(self) -> bool:
        """Makes the next `observe` check with the server. Returns False if the last one did."""

    def wait_for_pods(self, seconds: float) -> bool:
        """Blocks until a pod turns unschedulable that neither `observe` nor this has reported.

        Returns False after `seconds` without one. Until the next `observe`, it also returns True
        while the scheduler has yet to try other pods of such a pod's controller.
        """

    def cordoned_nodes(self) -> Sequence[Node]:
        """Returns the cordoned Nodes. It is cheap enough to poll, and may lag a little."""

    def watched_nodes(self) -> Sequence[Node]:
        """Returns the cached Nodes, with what an open watch has brought. It makes no call."""

    def current_nodes(self) -> Sequence[Node]:
        """Returns the Nodes as of this call."""

    def pods_on(self, node_name: str) -> Sequence[Pod]:
        """Returns the node's pods from a consistent read, past every cache."""

    def change_node(self, node: Node, change: NodeChange) -> Node:
        """Raises Conflict unless the Node is still at `node.resource_version`."""

    def change_pod(self, change: PodChange) -> None:
        """Raises Conflict if the pod is gone, or its owner is not as the change expects."""

    def add_tolerations(self, wanted: Sequence[PodToleration]) -> int:
        """Returns how many it added. It skips changed pods, and those it has no time for."""

    def evict(self, eviction: Eviction) -> EvictionResult:
        """Evicts the pod with that uid, or deletes it if `past_budget`. A budget may block it."""

    def write_request_conditions(self, request: ProvisioningRequest) -> None:
        """Raises Conflict unless the request is still at `request.resource_version`."""

    def delete_request(self, request: ProvisioningRequest) -> None:
        """Raises Conflict if it has changed. One that is gone is no error."""

    def write_buffer_status(self, buffer: Buffer, status: BufferStatus) -> None:
        """Raises Conflict unless the buffer is still at `buffer.resource_version`."""

    def read_config_map(self, namespace: str, name: str) -> ConfigMap | None: ...

    def write_config_map(self, config_map: ConfigMap) -> ConfigMap:
        """Creates it, or replaces its data and keeps its metadata.

        Raises Conflict only if it has changed, and never for a webhook's or a quota's refusal.
        """

    def namespaces_with(self, config_map: str) -> Sequence[str]:
        """Returns the namespaces that have this ConfigMap. The function's role may not ask."""

    def read_report(self, namespace: str, name: str) -> ConfigMap | None:
        """Reads a ConfigMap that no pass depends on, with a short timeout."""

    def write_report(self, report: ConfigMap) -> None:
        """Creates it, or sets these keys and keeps the rest. Raises Conflict."""

    def delete_config_map(self, config_map: ConfigMap) -> None:
        """Only for commands. Raises Conflict if it has changed. One that is gone is no error."""

    def read_status(self, namespace: str, name: str) -> StatusMap | None: ...

    def write_status(self, status: StatusMap) -> StatusMap:
        """Creates it, or sets its text and these annotations and keeps the rest."""

    def create_event(self, event: Event) -> None:
        """Does nothing if there is one of that name."""

    def read_lease(self, namespace: str, name: str) -> Lease | None: ...

    def write_lease(self, lease: Lease) -> Lease:
        """Creates it, or sets its spec and our annotation and keeps the rest. Raises Conflict."""

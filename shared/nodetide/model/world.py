"""Everything that a decision reads, apart from the stored state, the settings and the time."""

from collections.abc import Sequence

from msgspec import Struct, field

from nodetide.model.admission import Service, Webhook
from nodetide.model.buffers import Buffer, BufferSource, Reference, ResourceQuota
from nodetide.model.devices import Devices
from nodetide.model.groups import Fleet, Price
from nodetide.model.nodes import Node
from nodetide.model.pods import DaemonSet, Deployment, Job, Pod, PodDisruptionBudget
from nodetide.model.requests import ProvisioningRequest
from nodetide.model.selectors import Labels
from nodetide.model.storage import Storage


class ClusterView(Struct, frozen=True):
    """The cluster at one moment. No sequence has a meaningful order."""

    nodes: Sequence[Node] = ()
    pods: Sequence[Pod] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    budgets: Sequence[PodDisruptionBudget] = ()
    namespaces: dict[str, Labels] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    controllers: dict[str, int] = field(default_factory=dict)
    """By uid, the desired replicas of each ReplicaSet, ReplicationController, StatefulSet, Job."""
    revisions: dict[str, str] = field(default_factory=dict)
    """By uid, what changes when a ReplicaSet, ReplicationController or StatefulSet rolls out."""
    requests: Sequence[ProvisioningRequest] = ()
    pod_templates: dict[str, Pod] = field(default_factory=dict)
    """By namespace/name, the pod that each stands for."""
    serves_requests: bool = True
    """False once their CRD is known to be missing."""
    webhooks: Sequence[Webhook] = ()
    services: dict[str, Service] = field(default_factory=dict)
    """By namespace/name."""
    deployments: dict[str, Deployment] = field(default_factory=dict)
    """By namespace/name."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """By uid."""
    unread: dict[str, str] = field(default_factory=dict)
    """By plural name, why a kind could not be read. Its objects are then old, or missing."""
    devices: Devices = field(default_factory=Devices)
    buffers: Sequence[Buffer] = ()
    buffer_sources: dict[Reference, BufferSource] = field(default_factory=dict)
    """Of the objects that buffers name, those that exist."""
    quotas: Sequence[ResourceQuota] = ()
    serves_buffers: bool = True


class World(Struct, frozen=True):
    """The input of a decision: the cluster, the groups and their prices."""

    cluster: ClusterView
    fleet: Fleet
    quotes: dict[str, Price] = field(default_factory=dict)
    """The cloud's prices, by price key."""
    price_list: dict[str, float] = field(default_factory=dict)
    """The user's own dollars an hour, by `instance_type/capacity_type`."""
    priorities: str | None = None
    """The text of the priority expander's ConfigMap."""
    terminated: tuple[str, ...] = ()
    """Of the instances that `awaiting_confirmation` names, those confirmed as terminated."""
    prepaid: dict[str, int] = field(default_factory=dict)
    """For keys of `price_list`, how many instances are paid for whether they run or not."""
    awaits_price_list: bool = False
    """The price list's ConfigMap has not been read yet, for a temporary cause."""

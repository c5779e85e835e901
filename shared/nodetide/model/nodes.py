"""Nodes, and changes to them."""

from msgspec import Struct, field

from nodetide.model import keys
from nodetide.model.devices import DevicePool
from nodetide.model.resources import Resources
from nodetide.model.selectors import Labels, Taint


class NodeShape(Struct, frozen=True, omit_defaults=True):
    """What the scheduler sees of a node, real or planned. It is stored in node templates."""

    labels: Labels = field(default_factory=dict)
    """The Node's labels."""
    taints: tuple[Taint, ...] = ()
    """Its spec.taints."""
    capacity: Resources = field(default_factory=dict)
    """Its status.capacity, with CPU in millicores."""
    allocatable: Resources = field(default_factory=dict)
    """Its status.allocatable, likewise."""
    volume_limits: dict[str, int] = field(default_factory=dict)
    """Attachable volumes by CSI driver. A driver that is not named has no limit."""
    device_pools: tuple[DevicePool, ...] = ()
    """The devices that only this node reaches, from its ResourceSlices."""


class NodeCondition(Struct, frozen=True):
    type: str
    status: str
    reason: str = ""
    since: float | None = None


class Node(Struct, frozen=True):
    name: str
    shape: NodeShape
    uid: str = ""
    resource_version: str = ""
    provider_id: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    cordoned: bool = False
    ready: bool = True
    """Ready is true, and neither DiskPressure nor NetworkUnavailable is."""
    suspended: bool = False
    created_at: float = 0.0
    deleted_at: float | None = None
    ready_since: float | None = None
    """When the Ready condition turned true, while it is."""
    silent_since: float | None = None
    """When the Ready condition turned unknown, while it is: its kubelet does not report."""
    fault: NodeCondition | None = None
    """The condition for which it is not `ready`."""
    fatal: tuple[NodeCondition, ...] = ()
    """What a monitoring agent reports that only a new instance fixes. It may still be `ready`."""

    @property
    def instance_id(self) -> str:
        """The end of its provider id. Nodes of OCI's instance pools may have it in labels."""
        if self.provider_id:
            return self.provider_id.rpartition("/")[2]
        halves = [self.shape.labels.get(key, "") for key in keys.OCI_INSTANCE_HALVES]
        return ".".join(halves) if all(halves) else self.annotations.get(keys.OCI_INSTANCE, "")

    @property
    def is_virtual(self) -> bool:
        return (
            self.shape.labels.get("type") == "virtual-kubelet"
            or keys.OCI_VIRTUAL_POOL in self.annotations
            or ".virtualnode." in self.instance_id
        )

    def taint(self, key: str) -> Taint | None:
        return next((taint for taint in self.shape.taints if taint.key == key), None)


class NodeChange(Struct, frozen=True, omit_defaults=True):
    """One atomic edit of a Node. Whatever it does not name stays exactly as it is."""

    add_taints: tuple[Taint, ...] = ()
    """Each replaces any taint with the same key."""
    remove_taints: tuple[str, ...] = ()
    annotations: dict[str, str | None] = field(default_factory=dict)
    """None removes the annotation, or the label."""
    cordoned: bool | None = None
    labels: dict[str, str | None] = field(default_factory=dict)

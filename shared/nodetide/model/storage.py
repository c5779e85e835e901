"""Claims, volumes and classes, as far as they decide where a pod can run."""

from msgspec import Struct, field

from nodetide.model.selectors import Labels, NodeTerm, Selector


class Claim(Struct, frozen=True):
    """A PersistentVolumeClaim."""

    volume_name: str = ""
    bound: bool = False
    """It names a volume and carries the bind-completed annotation."""
    lost: bool = False
    deleting: bool = False
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    selector: Selector | None = None
    selected_node: str = ""


class Volume(Struct, frozen=True):
    """A PersistentVolume."""

    labels: Labels = field(default_factory=dict)
    node_terms: tuple[NodeTerm, ...] | None = None
    driver: str | None = None
    """Its CSI driver; for an in-tree volume, the driver that it has migrated to."""
    handle: str = ""
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_key: str = ""
    """The namespace/name of the claim that it is reserved for."""
    in_tree: bool = False
    local: bool = False
    """A `local` or `hostPath` volume: its data is on a node's own disk."""
    available: bool = False
    deleting: bool = False


class StorageClass(Struct, frozen=True):
    provisioner: str
    """An in-tree provisioner is given as the CSI driver that it has migrated to."""
    waits_for_consumer: bool = False
    allowed_topologies: tuple[NodeTerm, ...] = ()


class StorageCapacity(Struct, frozen=True):
    """A CSIStorageCapacity."""

    storage_class: str
    nodes: Selector | None
    largest_volume: int


class Attachment(Struct, frozen=True):
    """A VolumeAttachment."""

    node_name: str
    driver: str
    volume_name: str


class Storage(Struct, frozen=True):
    claims: dict[str, Claim] = field(default_factory=dict)
    """By namespace/name."""
    volumes: dict[str, Volume] = field(default_factory=dict)
    classes: dict[str, StorageClass] = field(default_factory=dict)
    capacity_tracking_drivers: frozenset[str] = frozenset()
    capacities: tuple[StorageCapacity, ...] = ()
    attachments: tuple[Attachment, ...] = ()

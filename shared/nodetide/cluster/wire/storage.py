"""Claims, volumes, classes and the CSI objects."""

from msgspec import field

from nodetide.cluster.wire.common import (
    Expression,
    Identity,
    LabelledMeta,
    LabelSelector,
    NodeSelector,
    Object,
    Quantities,
    Quantity,
    Requirements,
    Time,
    Wire,
)


class Disk(Wire, frozen=True):
    """Any in-tree disk. Each kind names its disk in a different one of these fields."""

    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    pd_name: str = ""
    share_name: str = ""
    volume_path: str = ""
    iqn: str = ""
    pool: str = ""
    image: str = ""
    read_only: bool = False


class DiskSources(Wire, frozen=True):
    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    azure_file: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None
    vsphere_volume: Disk | None = None


class Annotations(Wire, frozen=True):
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")


class ClaimMeta(Identity, frozen=True):
    annotations: Annotations = Annotations()
    deletion_timestamp: Time | None = None


class Phase(Wire, frozen=True):
    phase: str = ""


class ClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    storage_class_name: str = ""
    resources: Requirements = Requirements()
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    selector: LabelSelector | None = None


class Claim(Object, frozen=True):
    metadata: ClaimMeta
    spec: ClaimSpec
    status: Phase = Phase()


class VolumeMeta(LabelledMeta, frozen=True):
    annotations: Annotations = Annotations()
    deletion_timestamp: Time | None = None


class CsiSource(Wire, frozen=True):
    driver: str
    volume_handle: str = ""


class ClaimReference(Wire, frozen=True):
    namespace: str = ""
    name: str = ""


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(DiskSources, frozen=True):
    csi: CsiSource | None = None
    local: Wire | None = None
    host_path: Wire | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    capacity: Quantities = field(default_factory=dict)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: ClaimReference | None = None


class Volume(Object, frozen=True):
    metadata: VolumeMeta
    spec: VolumeSpec
    status: Phase = Phase()


class Topology(Wire, frozen=True):
    match_label_expressions: tuple[Expression, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


class Allocatable(Wire, frozen=True):
    count: int | None = None


class NodeDriver(Wire, frozen=True):
    name: str
    allocatable: Allocatable = Allocatable()


class CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class CsiDriverSpec(Wire, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Object, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()


class Capacity(Object, frozen=True):
    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire, frozen=True):
    attacher: str
    node_name: str
    source: AttachmentSource = AttachmentSource()


class Attachment(Object, frozen=True):
    spec: AttachmentSpec

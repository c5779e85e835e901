"""The fields that nodetide reads of OCI's replies. A field without a default must be there."""

from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from nodetide.model.nulls import without_nulls

T = TypeVar("T")


def decode(value: object, kind: type[T]) -> T:
    """Raises msgspec.ValidationError. OCI writes an absent field as null, or leaves it out."""
    return msgspec.convert(without_nulls(value), kind)


class Reply(Struct, frozen=True, rename="camel"):
    pass


class PoolSummary(Reply, frozen=True, kw_only=True):
    id: str
    compartment_id: str
    lifecycle_state: str
    freeform_tags: dict[str, str] = field(default_factory=dict)
    defined_tags: dict[str, dict[str, Any]] = field(default_factory=dict)
    display_name: str = ""


class NodePoolSummary(PoolSummary, frozen=True, kw_only=True):
    display_name: str = field(default="", name="name")


class ShapeConfig(Reply, frozen=True):
    ocpus: float = 0
    vcpus: int = 0
    memory: float = field(default=0, name="memoryInGBs")


class Source(Reply, frozen=True):
    image_id: str = ""
    boot_volume: int = field(default=0, name="bootVolumeSizeInGBs")


class Placement(Reply, frozen=True):
    availability_domain: str
    fault_domains: tuple[str, ...] = ()
    preemptible_node_config: dict[str, Any] | None = None


class PodNetwork(Reply, frozen=True):
    cni_type: str = ""
    max_pods_per_node: int = 0


class NodeConfig(Reply, frozen=True):
    size: int
    placement_configs: tuple[Placement, ...] = ()
    node_pool_pod_network_option_details: PodNetwork = PodNetwork()


class Label(Reply, frozen=True):
    key: str = ""
    value: str = ""


class Error(Reply, frozen=True):
    code: str = ""
    message: str = ""

    def __str__(self) -> str:
        return " ".join(": ".join(filter(None, (self.code, self.message))).split())


class Node(Reply, frozen=True):
    id: str = ""
    lifecycle_state: str = ""
    availability_domain: str = ""
    kubernetes_version: str = ""
    node_error: Error = Error()


class NodePool(NodePoolSummary, frozen=True, kw_only=True):
    cluster_id: str
    node_shape: str
    kubernetes_version: str = ""
    node_shape_config: ShapeConfig = ShapeConfig()
    node_source_details: Source = Source()
    node_metadata: dict[str, str] = field(default_factory=dict)
    initial_node_labels: tuple[Label, ...] = ()
    node_config_details: NodeConfig | None = None
    nodes: tuple[Node, ...] | None = None


class Override(Reply, frozen=True):
    shape: str = ""
    shape_config_details: ShapeConfig = ShapeConfig()


class OverrideOption(Reply, frozen=True):
    override: Override


class Selector(Reply, frozen=True):
    availability_domain: str


class OverrideStatement(Reply, frozen=True):
    selector: Selector
    override_options: tuple[OverrideOption, ...]


class OverridePolicy(Reply, frozen=True):
    override_statements: tuple[OverrideStatement, ...] = ()


class InstancePool(PoolSummary, frozen=True, kw_only=True):
    size: int
    instance_configuration_id: str
    current_size: int = 0
    placement_configurations: tuple[Placement, ...] = ()
    override_policy: OverridePolicy = OverridePolicy()


class Member(Reply, frozen=True):
    id: str
    state: str
    availability_domain: str
    shape: str = ""
    instance_configuration_id: str = ""


class ComputeInstance(Reply, frozen=True):
    shape: str
    id: str = ""
    shape_config: ShapeConfig = ShapeConfig()
    source_details: Source = Source()
    metadata: dict[str, Any] = field(default_factory=dict)


class LaunchDetails(Reply, frozen=True):
    shape: str = ""
    shape_config: ShapeConfig = ShapeConfig()
    metadata: dict[str, str] = field(default_factory=dict)
    source_details: Source = Source()
    preemptible_instance_config: dict[str, Any] | None = None


class InstanceOption(Reply, frozen=True):
    launch_details: LaunchDetails = field(default_factory=LaunchDetails)


class InstanceDetails(InstanceOption, frozen=True):
    options: tuple[InstanceOption, ...] = ()


class InstanceConfiguration(Reply, frozen=True):
    instance_details: InstanceDetails


class VnicOptions(Reply, frozen=True):
    min: int = 2
    max: float = 24
    default_per_ocpu: float = 1


class MemoryOptions(Reply, frozen=True):
    per_ocpu: float = field(default=0, name="defaultPerOcpuInGBs")


class Shape(Reply, frozen=True):
    shape: str
    ocpus: float = 0
    memory: float = field(default=0, name="memoryInGBs")
    gpus: int = 0
    max_vnic_attachments: int = 2
    max_vnic_attachment_options: VnicOptions = VnicOptions()
    memory_options: MemoryOptions = MemoryOptions()


class WorkRequest(Reply, frozen=True):
    id: str
    operation_type: str
    status: str
    time_accepted: datetime
    time_finished: datetime | None = None


class WorkError(Error, frozen=True):
    timestamp: datetime | None = None


class Endpoints(Reply, frozen=True):
    public_endpoint: str = ""
    private_endpoint: str = ""
    kubernetes: str = ""


class Cluster(Reply, frozen=True):
    lifecycle_state: str
    compartment_id: str = ""
    endpoints: Endpoints = Endpoints()

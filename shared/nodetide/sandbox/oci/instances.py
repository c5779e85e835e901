"""Simulated Compute instances, and the shapes that they come in."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from nodetide.model.selectors import Taint
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import Json

PREEMPTIBLE = "oci.oraclecloud.com/oke-is-preemptible"


class Shape(NamedTuple):
    """For a flexible shape, the size is its default."""

    ocpus: float
    memory_gb: float
    vcpus_per_ocpu: int = 2
    arch: str = "amd64"
    gpus: int = 0


SHAPES = {
    "BM.GPU4.8": Shape(64, 2048, gpus=8),
    "BM.Standard.A1.160": Shape(160, 1024, 1, "arm64"),
    "VM.GPU.A10.1": Shape(15, 240, gpus=1),
    "VM.GPU.A10.2": Shape(30, 480, gpus=2),
    "VM.Standard.A1.Flex": Shape(1, 6, 1, "arm64"),
    "VM.Standard.A2.Flex": Shape(1, 6, 2, "arm64"),
    "VM.Standard.E4.Flex": Shape(1, 16),
    "VM.Standard.E5.Flex": Shape(1, 12),
    "VM.Standard2.4": Shape(4, 60),
    "VM.Standard3.Flex": Shape(1, 16),
}


def describe_shape(name: str) -> Json:
    shape = SHAPES[name]
    options = {
        "memoryOptions": {"defaultPerOcpuInGBs": shape.memory_gb},
        "maxVnicAttachmentOptions": {"min": 2, "max": 24.0, "defaultPerOcpu": 1.0},
    }
    return {
        "shape": name,
        "ocpus": shape.ocpus,
        "memoryInGBs": shape.memory_gb,
        "gpus": shape.gpus,
        "maxVnicAttachments": int(min(max(shape.ocpus, 2), 24)),
        "isFlexible": name.endswith(".Flex"),
        **(options if name.endswith(".Flex") else dict.fromkeys(options)),
    }


@dataclass(frozen=True)
class Blueprint:
    """What a pool launches. Labels are told to OCI; `node` is what the boot script really does."""

    shape: str
    ocpus: float
    memory_gb: float
    boot_volume_gb: int
    metadata: dict[str, str]
    labels: dict[str, str]
    native_pods: int | None
    """The pod limit under VCN-native networking, or None for flannel."""
    preemptible: bool
    node: NodeProfile
    image_id: str = "ocid1.image.oc1.phx.sandbox"
    kubernetes_version: str = "v1.34.1"

    @property
    def shape_config(self) -> Json:
        return {"ocpus": self.ocpus, "memoryInGBs": self.memory_gb}


@dataclass(eq=False)
class OciInstance:
    id: str
    pool_id: str
    region_code: str
    availability_domain: str
    fault_domain: str
    address: str
    blueprint: Blueprint
    configuration_id: str
    in_service_at: float
    state: str = "PROVISIONING"
    """Then RUNNING, STOPPING, STOPPED, STARTING, TERMINATING or TERMINATED."""
    ended_at: float = 0.0
    error: Json | None = None
    hung: bool = False
    """Its kubelet is silent, and OCI sees nothing wrong."""
    restarting_until: float = -math.inf
    """Until then its Node is NotReady, and keeps its pods."""

    @property
    def node(self) -> NodeProfile:
        node = self.blueprint.node
        if not self.is_marked_preemptible:
            return node
        taints = [*node.taints, Taint(PREEMPTIBLE, "present", "NoSchedule")]
        return replace(node, labels={**node.labels, PREEMPTIBLE: "true"}, taints=taints)

    @property
    def is_marked_preemptible(self) -> bool:
        """OKE's boot script goes by the metadata, which OKE itself writes only for a node pool."""
        if ".nodepool." in self.pool_id:
            return self.blueprint.preemptible
        return self.blueprint.metadata.get("oke-is-preemptible") == "true"

    @property
    def counts(self) -> bool:
        return not self.state.startswith("TERMINAT")

    @property
    def powered(self) -> bool:
        return self.state in ("RUNNING", "STOPPING", "STARTING") and not self.hung

    @property
    def node_name(self) -> str:
        return self.address

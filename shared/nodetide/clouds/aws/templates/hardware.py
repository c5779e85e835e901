"""What an instance type has, reduced from EC2's description to what a node template needs."""

import math

from msgspec import Struct, field

from nodetide.clouds.aws.api.clients import Json
from nodetide.model.resources import NEURON, Resources, total

NEURON_CORE = "aws.amazon.com/neuroncore"
_GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}
_USUAL_EBS_ATTACHMENTS = 27
# Up to how many vCPUs, and what most types of that size have. No API tells it.
_BRANCH_INTERFACES = ((1, 4), (2, 9), (4, 18), (8, 38), (48, 54), (math.inf, 107))


class Hardware(Struct, frozen=True):
    name: str
    arch: str
    vcpus: int
    memory_mib: int
    interfaces: int
    """On the default network card, the only one that gives pods addresses."""
    addresses_per_interface: int
    ebs_attachments: int
    interfaces_share_attachments: bool
    burstable: bool = False
    accelerators: Resources = field(default_factory=dict)
    gpu_model: str = ""
    gpu_memory_mib: int = 0
    neuron_memory_mib: int = 0
    efa_interfaces: int = 0
    instance_store_bytes: int = 0
    branch_interfaces: int = 0
    """Roughly how many pods can have a security group of their own."""

    @property
    def addressable_pods(self) -> int:
        """The VPC CNI's max pods. Each interface keeps one address, and two pods need none."""
        return self.interfaces * (self.addresses_per_interface - 1) + 2


def parse_hardware(described: Json) -> Hardware:
    network, ebs = described["NetworkInfo"], described.get("EbsInfo", {})
    cards = {card["NetworkCardIndex"]: card for card in network.get("NetworkCards", [])}
    default_card = cards.get(network.get("DefaultNetworkCardIndex", 0)) or network
    is_arm = "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]
    return Hardware(
        name=described["InstanceType"],
        arch="arm64" if is_arm else "amd64",
        vcpus=described["VCpuInfo"]["DefaultVCpus"],
        memory_mib=described["MemoryInfo"]["SizeInMiB"],
        interfaces=default_card["MaximumNetworkInterfaces"],
        addresses_per_interface=network["Ipv4AddressesPerInterface"],
        ebs_attachments=ebs.get("MaximumEbsAttachments", _USUAL_EBS_ATTACHMENTS),
        interfaces_share_attachments=(
            ebs.get("AttachmentLimitType") != "dedicated" and described.get("Hypervisor") != "xen"
        ),
        burstable=described.get("BurstablePerformanceSupported", False),
        accelerators=_accelerators(described),
        gpu_model=next((gpu.get("Name", "") for gpu in _gpus(described)), ""),
        gpu_memory_mib=described.get("GpuInfo", {}).get("TotalGpuMemoryInMiB", 0),
        neuron_memory_mib=described.get("NeuronInfo", {}).get("TotalNeuronDeviceMemoryInMiB", 0),
        efa_interfaces=network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        instance_store_bytes=(
            described.get("InstanceStorageInfo", {}).get("TotalSizeInGB", 0) * 10**9
        ),
        branch_interfaces=_branch_interfaces(described),
    )


def _branch_interfaces(described: Json) -> int:
    """The number of branch interfaces. Xen and burstable types have no trunk for them."""
    if described.get("Hypervisor") == "xen" or described.get("BurstablePerformanceSupported"):
        return 0
    vcpus = described["VCpuInfo"]["DefaultVCpus"]
    return next(count for most_vcpus, count in _BRANCH_INTERFACES if vcpus <= most_vcpus)


def _gpus(described: Json) -> list[Json]:
    return list(described.get("GpuInfo", {}).get("Gpus", []))


def _accelerators(described: Json) -> Resources:
    # A fraction of a GPU has a Count of 0, yet its node offers one device.
    gpus = [
        {resource: gpu.get("LogicalGpuCount") or gpu.get("Count") or 1}
        for gpu in _gpus(described)
        if (resource := _GPU_RESOURCES.get(gpu.get("Manufacturer", "").lower()))
    ]
    neurons = [
        {NEURON: device["Count"], NEURON_CORE: device["Count"] * device["CoreInfo"]["Count"]}
        for device in described.get("NeuronInfo", {}).get("NeuronDevices", [])
    ]
    return total([*gpus, *neurons])

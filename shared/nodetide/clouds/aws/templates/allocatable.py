"""What a node will offer pods, worked out as its bootstrap and its kubelet work it out."""

from msgspec import Struct

from nodetide.clouds.aws.templates.hardware import Hardware
from nodetide.clouds.aws.templates.instance_types import Offer
from nodetide.clouds.kubelet import DEFAULT_MAX_PODS
from nodetide.model.resources import CPU, DISK, GIB, MEMORY, MIB, PODS, Resources

EFA = "vpc.amazonaws.com/efa"
POD_ENI = "vpc.amazonaws.com/pod-eni"
WINDOWS_ADDRESS = "vpc.amazonaws.com/PrivateIPv4Address"

# The hypervisor and the kernel keep a share of the nominal memory that no API tells.
_CAUTIOUS_MEMORY_SHARE = 0.925
_BEST_MEMORY_SHARE = 0.98
# The share of a volume that is left after partitions and the file system's own needs.
_DISK_SHARES = {"amazon-linux": 0.99, "bottlerocket": 0.98, "windows": 0.98, "other": 0.94}
# The CSI driver counts interfaces as it starts, by when the CNI may have added these.
_EARLY_INTERFACES = 2


class Room(Struct, frozen=True):
    capacity: Resources
    allocatable: Resources
    margin: Resources


def managed_pod_limit(types: list[Hardware]) -> int:
    """EKS gives every node of a managed group the limit of its most limited type."""
    return min(min(each.addressable_pods, 250 if each.vcpus > 30 else 110) for each in types)


def estimate_room(offer: Offer, managed_pods: int | None) -> Room:
    hardware, kubelet = offer.hardware, offer.launch.kubelet
    memory, disk = hardware.memory_mib * MIB, _disk_bytes(offer)
    capacity = {
        CPU: (offer.launch.vcpus or hardware.vcpus) * 1000,
        MEMORY: int(memory * _CAUTIOUS_MEMORY_SHARE),
        DISK: int(disk * _DISK_SHARES[offer.system.family]),
        PODS: kubelet.max_pods or _default_pods(offer, managed_pods),
        **_devices(offer),
    }
    allocatable = _allocatable(offer, capacity)
    best = _allocatable(offer, capacity | {MEMORY: int(memory * _BEST_MEMORY_SHARE), DISK: disk})
    margin = {each: best[each] - allocatable[each] for each in (MEMORY, DISK)}
    # Only a real node shows whether the cluster has security groups for pods switched on.
    if hardware.branch_interfaces and offer.system.family != "windows":
        margin[POD_ENI] = hardware.branch_interfaces
    return Room(capacity, allocatable, margin)


def ebs_attach_limit(offer: Offer) -> int:
    hardware = offer.hardware
    taken = offer.system.ebs_volumes
    if hardware.interfaces_share_attachments:
        taken += min(hardware.interfaces - 1, _EARLY_INTERFACES)
    return max(hardware.ebs_attachments - taken, 1)


def _default_pods(offer: Offer, managed_pods: int | None) -> int:
    if offer.system.family == "windows" or not offer.system.eks_bootstrap:
        return DEFAULT_MAX_PODS
    return managed_pods or offer.hardware.addressable_pods


def _disk_bytes(offer: Offer) -> int:
    if offer.launch.kubelet.uses_instance_store and offer.hardware.instance_store_bytes:
        return offer.hardware.instance_store_bytes
    return offer.system.disk_gib * GIB


def _devices(offer: Offer) -> Resources:
    devices = dict(offer.hardware.accelerators)
    if efa := min(offer.launch.efa_interfaces, offer.hardware.efa_interfaces):
        devices[EFA] = efa
    if offer.system.family == "windows" and offer.system.eks_bootstrap:
        # EKS makes every Windows pod ask for one of the first interface's spare addresses.
        devices[WINDOWS_ADDRESS] = offer.hardware.addresses_per_interface - 1
    return devices


def _allocatable(offer: Offer, capacity: Resources) -> Resources:
    return offer.launch.kubelet.allocatable(capacity, _default_reserved(offer, capacity), {})


def _default_reserved(offer: Offer, capacity: Resources) -> Resources:
    if not offer.system.eks_bootstrap:
        return {}
    # Amazon Linux reserves for the pods that it could address, whatever limit it is given.
    follows_limit = offer.system.family in ("bottlerocket", "windows")
    pods = capacity[PODS] if follows_limit else offer.hardware.addressable_pods
    millicores_by_core = [60, 10, 5, 5, *[2.5] * (capacity[CPU] // 1000)]
    return {
        CPU: int(sum(millicores_by_core[: capacity[CPU] // 1000])),
        MEMORY: (255 + 11 * pods) * MIB,
        DISK: GIB,
    }

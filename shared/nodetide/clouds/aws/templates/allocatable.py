"""Estimates a node's capacity and allocatable resources, as its bootstrap and kubelet set them."""

from msgspec import Struct

from nodetide.clouds.aws.templates.hardware import Hardware
from nodetide.clouds.aws.templates.instance_types import LaunchOption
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


class EstimatedResources(Struct, frozen=True):
    capacity: Resources
    allocatable: Resources
    margin: Resources


def managed_pod_limit(types: list[Hardware]) -> int:
    """The max pods of a managed node group: EKS uses that of its most limited type."""
    return min(min(each.addressable_pods, 250 if each.vcpus > 30 else 110) for each in types)


def estimate_resources(option: LaunchOption, managed_pods: int | None) -> EstimatedResources:
    hardware, kubelet = option.hardware, option.launch.kubelet
    memory, disk = hardware.memory_mib * MIB, _disk_bytes(option)
    capacity = {
        CPU: (option.launch.vcpus or hardware.vcpus) * 1000,
        MEMORY: int(memory * _CAUTIOUS_MEMORY_SHARE),
        DISK: int(disk * _DISK_SHARES[option.system.family]),
        PODS: kubelet.max_pods or _default_pods(option, managed_pods),
        **_devices(option),
    }
    allocatable = _allocatable(option, capacity)
    best = _allocatable(option, capacity | {MEMORY: int(memory * _BEST_MEMORY_SHARE), DISK: disk})
    margin = {each: best[each] - allocatable[each] for each in (MEMORY, DISK)}
    # Only a real node shows whether the cluster has security groups for pods switched on.
    if hardware.branch_interfaces and option.system.family != "windows":
        margin[POD_ENI] = hardware.branch_interfaces
    return EstimatedResources(capacity, allocatable, margin)


def ebs_attach_limit(option: LaunchOption) -> int:
    hardware = option.hardware
    taken = option.system.ebs_volumes
    if hardware.interfaces_share_attachments:
        taken += min(hardware.interfaces - 1, _EARLY_INTERFACES)
    return max(hardware.ebs_attachments - taken, 1)


def _default_pods(option: LaunchOption, managed_pods: int | None) -> int:
    if option.system.family == "windows" or not option.system.eks_bootstrap:
        return DEFAULT_MAX_PODS
    return managed_pods or option.hardware.addressable_pods


def _disk_bytes(option: LaunchOption) -> int:
    if option.launch.kubelet.uses_instance_store and option.hardware.instance_store_bytes:
        return option.hardware.instance_store_bytes
    return option.system.disk_gib * GIB


def _devices(option: LaunchOption) -> Resources:
    devices = dict(option.hardware.accelerators)
    if efa := min(option.launch.efa_interfaces, option.hardware.efa_interfaces):
        devices[EFA] = efa
    if option.system.family == "windows" and option.system.eks_bootstrap:
        # EKS makes every Windows pod ask for one of the first interface's spare addresses.
        devices[WINDOWS_ADDRESS] = option.hardware.addresses_per_interface - 1
    return devices


def _allocatable(option: LaunchOption, capacity: Resources) -> Resources:
    return option.launch.kubelet.allocatable(capacity, _default_reserved(option, capacity), {})


def _default_reserved(option: LaunchOption, capacity: Resources) -> Resources:
    if not option.system.eks_bootstrap:
        return {}
    # Amazon Linux reserves for the pods that it could address, whatever limit it is given.
    follows_limit = option.system.family in ("bottlerocket", "windows")
    pods = capacity[PODS] if follows_limit else option.hardware.addressable_pods
    millicores_by_core = [60, 10, 5, 5, *[2.5] * (capacity[CPU] // 1000)]
    return {
        CPU: int(sum(millicores_by_core[: capacity[CPU] // 1000])),
        MEMORY: (255 + 11 * pods) * MIB,
        DISK: GIB,
    }

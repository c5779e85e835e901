"""Builds a node template as OKE's boot script would set the node up.

The reservations, root file system and pod limits agree with two published nodes. The taint value
"present" and the preemptible metadata follow Oracle's Karpenter provider. A real node corrects
them.
"""

import math

from nodetide.clouds.kubelet import DEFAULT_MAX_PODS, well_known_labels
from nodetide.clouds.oci.templates.hardware import Hardware
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.clouds.oci.templates.price_estimate import estimate_price
from nodetide.clouds.oci.templates.user_data import OciKubelet
from nodetide.model import keys
from nodetide.model.groups import Machine
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, DISK, GIB, MEMORY, MIB, PODS, Resources
from nodetide.model.selectors import NO_SCHEDULE, Labels, Taint

_BLOCK_VOLUMES = {"blockvolume.csi.oraclecloud.com": 32}
_PREEMPTIBLE = "oci.oraclecloud.com/oke-is-preemptible"
_PER_NODE_LABELS = (keys.HOSTNAME, keys.ZONE, keys.LEGACY_ZONE)

# The kernel keeps a share of the nominal memory, and a fixed amount for crash dumps.
_CAUTIOUS_MEMORY_SHARE = 0.97
_KERNEL_MEMORY = 512 * MIB
_BEST_MEMORY_SHARE = 0.985
# Up to how many GiB, and the share of that band which is reserved.
_MEMORY_BANDS = ((4, 0.25), (8, 0.2), (16, 0.1), (128, 0.06), (math.inf, 0.02))
_MILLICORES_UP_TO_FIVE_CPUS = (60, 72, 80, 85, 90)
_SYSTEM_RESERVED = {CPU: 100, MEMORY: 100 * MIB}

# Oracle Linux uses this much of any boot volume until oci-growfs has run, and not all for its root.
_IMAGE_GIB = 47
_OTHER_PARTITIONS_GIB = 18
_DEFAULT_BOOT_VOLUME_GIB = 50

PODS_PER_VNIC = 31


def estimate_machine(
    launch: Launch,
    hardware: Hardware,
    kubelet: OciKubelet,
    region: str,
    preemptible_flags: set[bool],
) -> Machine:
    memory = hardware.memory_gib * GIB
    volume_gib = launch.source.boot_volume or _DEFAULT_BOOT_VOLUME_GIB
    used_gib = volume_gib if kubelet.grows_disk else min(volume_gib, _IMAGE_GIB)
    capacity = {
        CPU: hardware.vcpus * 1000,
        MEMORY: int(max(memory * _CAUTIOUS_MEMORY_SHARE - _KERNEL_MEMORY, memory / 2)),
        DISK: max(used_gib - _OTHER_PARTITIONS_GIB, 1) * GIB,
        PODS: kubelet.max_pods or _default_pods(launch, hardware),
        **({hardware.gpu_resource: hardware.gpus} if hardware.gpus else {}),
    }
    reserved = (_kube_reserved(hardware), _SYSTEM_RESERVED) if kubelet.oke_bootstrap else ({}, {})
    allocatable = kubelet.allocatable(capacity, *reserved)
    # Older images and other boot scripts reserve nothing.
    largest = capacity | {MEMORY: int(memory * _BEST_MEMORY_SHARE), DISK: volume_gib * GIB}
    best = kubelet.allocatable(largest, {}, {})
    margin = {name: best[name] - allocatable[name] for name in (CPU, MEMORY, DISK)}
    if kubelet.disk is not None:
        capacity[DISK] = allocatable[DISK] = kubelet.disk
        del margin[DISK]
    shape = NodeShape(
        labels=_labels(hardware, kubelet, region, preemptible=preemptible_flags == {True}),
        taints=_taints(hardware, kubelet, preemptible=True in preemptible_flags),
        capacity=capacity,
        allocatable=allocatable,
        volume_limits=_BLOCK_VOLUMES,
    )
    price = estimate_price(hardware, launch.preemptible)
    return Machine(hardware.name, shape, price, margin=margin, gpu_model=hardware.gpu_model)


def _default_pods(launch: Launch, hardware: Hardware) -> int:
    if launch.network.cni_type != "OCI_VCN_IP_NATIVE":
        return DEFAULT_MAX_PODS
    addressable = max(hardware.vnics - 1, 1) * PODS_PER_VNIC
    return min(launch.network.max_pods_per_node or PODS_PER_VNIC, addressable, DEFAULT_MAX_PODS)


def _kube_reserved(hardware: Hardware) -> Resources:
    cpus, gib, below = hardware.vcpus, 0.0, 0.0
    for limit, share in _MEMORY_BANDS:
        gib += share * max(min(hardware.memory_gib, limit) - below, 0)
        below = limit
    millicores = _MILLICORES_UP_TO_FIVE_CPUS[min(cpus, 5) - 1] + int(2.5 * max(cpus - 5, 0))
    return {CPU: millicores, MEMORY: int(gib * GIB)}


def _labels(hardware: Hardware, kubelet: OciKubelet, region: str, preemptible: bool) -> Labels:
    labels = {
        **well_known_labels(hardware.arch, "linux", hardware.shape, region),
        **({_PREEMPTIBLE: "true"} if preemptible else {}),
        **kubelet.labels,
    }
    return {key: value for key, value in labels.items() if key not in _PER_NODE_LABELS}


def _taints(hardware: Hardware, kubelet: OciKubelet, preemptible: bool) -> tuple[Taint, ...]:
    wanted = {hardware.gpu_resource: hardware.gpus > 0, _PREEMPTIBLE: preemptible}
    automatic = {
        (key, NO_SCHEDULE): Taint(key, "present", NO_SCHEDULE) for key in wanted if wanted[key]
    }
    return tuple(sorted((automatic | kubelet.taints).values()))

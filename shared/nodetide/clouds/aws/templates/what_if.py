"""Estimates the node of an instance type that no group launches, for what-if questions.

Offline, its hardware is derived from its name.
"""

import re

from nodetide.clouds.aws.templates.estimate import estimate_machines
from nodetide.clouds.aws.templates.hardware import Hardware
from nodetide.clouds.aws.templates.instance_types import LaunchOption
from nodetide.clouds.aws.templates.launch import Launch
from nodetide.clouds.aws.templates.operating_system import System
from nodetide.clouds.aws.templates.tags import TemplateTags
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group, Machine

_NODE_GROUP_LABEL = "eks.amazonaws.com/nodegroup"
_SYSTEM = System("amazon-linux", True, "", None, disk_gib=20, ebs_volumes=1)
_EBS_ATTACHMENTS = 27

_GIB_PER_VCPU = {"c": 2, "m": 4, "r": 8}
_UP_TO_16XLARGE = (2, 4, 8, 16, 32, 48, 64)
# Up to how many vCPUs, the network interfaces and the addresses of each.
_USUAL = ((1, 2, 4), (2, 3, 10), (8, 4, 15), (48, 8, 30), (192, 15, 50))
_INTEL_8 = ((2, 3, 20), (8, 4, 30), (16, 8, 50), (32, 10, 50), (48, 12, 50), (96, 16, 64))
# Families whose memory follows from their first letter: the vCPUs of each size, and the network.
_REGULAR = {
    "c5d?": ((2, 4, 8, 16, 36, 48, 72, 96), _USUAL),
    "c5ad?|[mr]5(a|ad|d|dn|n)?|r5b|[cmr]6in|[mr]6idn": ((*_UP_TO_16XLARGE, 96), _USUAL),
    "[cmr]6id?": ((*_UP_TO_16XLARGE, 96, 128), _USUAL),
    "[cmr]6a": ((*_UP_TO_16XLARGE, 96, 128, 192), _USUAL),
    "[cmr]7a": ((1, *_UP_TO_16XLARGE, 96, 128, 192), _USUAL),
    "[cmr]7i": ((*_UP_TO_16XLARGE, 96, 192), _USUAL),
    "[cm]7i-flex": (_UP_TO_16XLARGE, _USUAL),
    "[cmr][67]gd?|c[67]gn": ((1, *_UP_TO_16XLARGE), _USUAL),
    "[cmr]8gd?": ((1, *_UP_TO_16XLARGE, 96, 192), _USUAL),
    "[cmr]8id?": ((*_UP_TO_16XLARGE, 96), _INTEL_8),
    "[cmr]8i-flex": (_UP_TO_16XLARGE, _INTEL_8),
}
_C5N_GIB = {2: 5.25, 4: 10.5, 8: 21, 16: 42, 36: 96, 72: 192}
# vCPUs, GiB, interfaces and addresses.
_BURSTABLE = {
    "nano": (2, 0.5, 2, 2),
    "micro": (2, 1, 2, 2),
    "small": (2, 2, 3, 4),
    "medium": (2, 4, 3, 6),
    "large": (2, 8, 3, 12),
    "xlarge": (4, 16, 4, 15),
    "2xlarge": (8, 32, 4, 15),
}
# The model, its MiB, the instance's GiB for a vCPU, and the vCPUs of each size.
_G_SIZES = (4, 8, 16, 32, 48, 64, 96, 192)
_GPU_FAMILIES = {
    "g4dn": ("T4", 16384, 4, _G_SIZES[:6]),
    "g5": ("A10G", 22888, 4, _G_SIZES),
    "g6": ("L4", 22888, 4, _G_SIZES),
    "g6e": ("L40S", 45776, 8, _G_SIZES),
    "p4d": ("A100", 40960, 12, (96,)),
    "p4de": ("A100", 81920, 12, (96,)),
    "p5": ("H100", 81920, 2048 / 192, (192,)),
}
_G_GPUS_BY_VCPUS = {48: 4, 96: 4, 192: 8}
_IRREGULAR_NETWORKS = {
    "t3a.small": (2, 4),
    **dict.fromkeys(("g4dn.xlarge", "g4dn.2xlarge", "g4dn.4xlarge"), (3, 10)),
    **dict.fromkeys(("g4dn.8xlarge", "g4dn.16xlarge"), (4, 15)),
    "g5.12xlarge": (15, 50),
    "g5.16xlarge": (8, 30),
    "g5.48xlarge": (7, 50),
    "g6e.12xlarge": (10, 30),
    **dict.fromkeys(("g6e.24xlarge", "g6e.48xlarge"), (10, 50)),
    "p5.48xlarge": (2, 50),
}


def estimate_offline(instance_type: str, like: Group) -> Machine:
    hardware = hardware_named(instance_type.lower())
    if hardware is None:
        raise BadInput(
            f"{instance_type} is not an instance type that can be sized offline: "
            "try a common one such as m6i.xlarge, or ask without --snapshot"
        )
    return default_machine(hardware, like)


def default_machine(hardware: Hardware, like: Group) -> Machine:
    """The type with EKS's default bootstrap. It is managed by EKS, or spot, if `like` is."""
    name = like.machines[0].estimate.labels.get(_NODE_GROUP_LABEL)
    node_group = {"nodegroupName": name} if name else {}
    option = LaunchOption(hardware, Launch("", ""), _SYSTEM, 1)
    return estimate_machines([option], node_group, TemplateTags(), "", like.capacity_type)[0]


def alternatives_to(machine: Machine) -> list[str]:
    """Other sizes and memory ratios on the same kind of processor, or of the same GPU."""
    family = machine.instance_type.partition(".")[0]
    if machine.gpu_model:
        families = [family]
    else:
        is_arm = "arm64" in machine.estimate.labels.values()
        own = [letter + family[1:] for letter in "cmr"]
        known = family[0] in "cmr" and all(hardware_named(f"{each}.xlarge") for each in own)
        families = own if known else [letter + ("7g" if is_arm else "6i") for letter in "cmr"]
    sizes = ("large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge")
    names = (f"{each}.{size}" for each in families for size in sizes)
    return [name for name in names if hardware_named(name)]


def hardware_named(name: str) -> Hardware | None:
    """The hardware that a type's name implies. None if these rules are not known to hold."""
    family, _, size = name.partition(".")
    if family in ("t3", "t3a", "t4g") and size in _BURSTABLE:
        vcpus, gib, interfaces, addresses = _BURSTABLE[size]
        return _hardware(name, vcpus, gib, ((vcpus, interfaces, addresses),))
    vcpus = _vcpus(size)
    if family == "c5n" and vcpus in _C5N_GIB:
        return _hardware(name, vcpus, _C5N_GIB[vcpus], _USUAL)
    if family in _GPU_FAMILIES and vcpus in _GPU_FAMILIES[family][3]:
        return _hardware(name, vcpus, round(vcpus * _GPU_FAMILIES[family][2]), _USUAL)
    for pattern, (sizes, networks) in _REGULAR.items():
        if re.fullmatch(pattern, family) and vcpus in sizes:
            return _hardware(name, vcpus, vcpus * _GIB_PER_VCPU[family[0]], networks)
    return None


def _vcpus(size: str) -> int:
    if match := re.fullmatch(r"([2-9]|[1-9][0-9])?xlarge", size):
        return 4 * int(match[1] or 1)
    return {"medium": 1, "large": 2}.get(size, 0)


def _hardware(
    name: str, vcpus: int, gib: float, networks: tuple[tuple[int, int, int], ...]
) -> Hardware:
    family = name.partition(".")[0]
    usual = next((count, addresses) for most, count, addresses in networks if vcpus <= most)
    interfaces, addresses = _IRREGULAR_NETWORKS.get(name, usual)
    model, gpu_mib = _GPU_FAMILIES.get(family, ("", 0))[:2]
    gpus = 8 if family.startswith("p") else _G_GPUS_BY_VCPUS.get(vcpus, 1)
    return Hardware(
        name=name,
        arch="arm64" if family[2:3] == "g" else "amd64",
        vcpus=vcpus,
        memory_mib=int(gib * 1024),
        interfaces=interfaces,
        addresses_per_interface=addresses,
        ebs_attachments=_EBS_ATTACHMENTS,
        interfaces_share_attachments=True,
        burstable=family.startswith("t"),
        accelerators={"nvidia.com/gpu": gpus} if model else {},
        gpu_model=model,
        gpu_memory_mib=gpus * gpu_mib,
    )

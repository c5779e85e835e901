"""Which operating system and bootstrap a node will run, and how large its disk will be."""

import re

from msgspec import Struct

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.templates.launch import Image, Launch
from nodetide.clouds.aws.templates.user_data import Family

_FAMILIES: dict[Family, str] = {
    "bottlerocket": "bottlerocket",
    "windows": "windows",
    "amazon-linux": "al2|amazon-eks-|amazon-linux",
}
_WINDOWS_BUILDS = {"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}
_USUAL_ROOT_DEVICES = ("xvda", "sda1")
_BOTTLEROCKET_DATA_DEVICE = "xvdb"


class System(Struct, frozen=True):
    family: Family
    eks_bootstrap: bool
    """The kubelet gets EKS's pod limit and reservations, not its own defaults."""
    architecture: str
    """As EC2 spells it."""
    windows_build: str | None
    disk_gib: int
    """The volume that holds the kubelet's directory."""
    ebs_volumes: int


def identify(launch: Launch, image: Image, node_group: Json, *, on_eks: bool) -> System:
    name = f"{node_group.get('amiType', '')} {image.name}".lower()
    named = (family for family, pattern in _FAMILIES.items() if re.search(pattern, name))
    family = next(named, launch.kubelet.family)
    release = re.search(r"windows\D*(20[0-9]{2})", name)
    is_arm = re.search("arm_?64|aarch64", name)
    return System(
        family=family,
        eks_bootstrap=_has_eks_bootstrap(family, launch, name, node_group, on_eks),
        architecture=image.architecture or ("arm64" if is_arm else "x86_64"),
        windows_build=_WINDOWS_BUILDS.get(release[1]) if release else None,
        disk_gib=_disk_gib(family, launch, image, node_group),
        ebs_volumes=max(
            len(launch.volumes_gib | image.volumes_gib), 2 if family == "bottlerocket" else 1
        ),
    )


def _has_eks_bootstrap(
    family: Family, launch: Launch, image_name: str, node_group: Json, on_eks: bool
) -> bool:
    # Bottlerocket has the same defaults in any cluster.
    if node_group or family == "bottlerocket":
        return True
    if launch.kubelet.eks_bootstrap is not None:
        return launch.kubelet.eks_bootstrap
    # A company's own image may have the bootstrap baked in, or fetch it.
    return on_eks or bool(re.search("(?<![a-z])eks(?![a-z])", image_name))


def _disk_gib(family: Family, launch: Launch, image: Image, node_group: Json) -> int:
    devices: tuple[str, ...] = (image.root_device,) if image.root_device else _USUAL_ROOT_DEVICES
    if family == "bottlerocket":
        devices = (_BOTTLEROCKET_DATA_DEVICE,)
    sizes = [
        *map(launch.volumes_gib.get, devices),
        node_group.get("diskSize"),
        *map(image.volumes_gib.get, devices),
    ]
    return next(filter(None, sizes), 50 if family == "windows" else 20)

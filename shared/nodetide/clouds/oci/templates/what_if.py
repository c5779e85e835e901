"""Estimates the node of a shape that no pool launches, for what-if questions.

Offline, its hardware is derived from its name.
"""

import re

from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.templates.estimate import PODS_PER_VNIC, estimate_machine
from nodetide.clouds.oci.templates.hardware import Hardware, is_flexible
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.clouds.oci.templates.user_data import OciKubelet
from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group, Machine
from nodetide.model.resources import PODS

_FLEXIBLE = re.compile(r"(.+)\.([0-9]{1,4})o\.([0-9]{1,5})g", re.IGNORECASE)
# The most OCPUs, and the most GB.
_FLEXIBLE_SHAPES = {
    "VM.Standard3.Flex": (32, 512),
    "VM.Optimized3.Flex": (18, 256),
    "VM.Standard.E3.Flex": (64, 1024),
    "VM.Standard.E4.Flex": (64, 1024),
    "VM.Standard.E5.Flex": (126, 1049),
    "VM.Standard.E6.Flex": (126, 1454),
    "VM.Standard.A1.Flex": (76, 472),
    "VM.Standard.A2.Flex": (78, 946),
}
# OCPUs, GB and GPUs.
_FIXED_SHAPES = {
    "VM.GPU2.1": (12, 72, 1),
    "VM.GPU3.1": (6, 90, 1),
    "VM.GPU3.2": (12, 180, 2),
    "VM.GPU3.4": (24, 360, 4),
    "VM.GPU.A10.1": (15, 240, 1),
    "VM.GPU.A10.2": (30, 480, 2),
}
_SPELLINGS = {name.lower(): name for name in (*_FLEXIBLE_SHAPES, *_FIXED_SHAPES)}
_MOST_GB_PER_OCPU = 64
_MOST_VNICS = 24


def split_type(instance_type: str) -> tuple[str, wire.ShapeConfig]:
    """The shape and its size, from a name as a price list has it."""
    match = _FLEXIBLE.fullmatch(instance_type)
    written = match[1] if match else instance_type
    shape = _SPELLINGS.get(written.lower(), written)
    if not match:
        if is_flexible(shape):
            raise BadInput(f"{shape} needs its OCPUs and memory, as in {shape}.4o.32g")
        return shape, wire.ShapeConfig()
    if not is_flexible(shape):
        raise BadInput(f"{shape} is not a flexible shape such as VM.Standard.E4.Flex")
    ocpus, gb = int(match[2]), int(match[3])
    if not 1 <= ocpus <= gb <= ocpus * _MOST_GB_PER_OCPU:
        raise BadInput(f"{instance_type} must have 1 to {_MOST_GB_PER_OCPU} GB for each OCPU")
    most_ocpus, most_gb = _FLEXIBLE_SHAPES.get(shape, (ocpus, gb))
    if ocpus > most_ocpus or gb > most_gb:
        raise BadInput(f"{instance_type} is too large: at most {most_ocpus} OCPUs and {most_gb} GB")
    return shape, wire.ShapeConfig(ocpus=ocpus, memory=gb)


def estimate_offline(instance_type: str, like: Group) -> Machine:
    shape, config = split_type(instance_type)
    if shape not in _SPELLINGS.values():
        raise BadInput(
            f"{instance_type} is not a shape that can be sized offline: "
            "try a common one such as VM.Standard.E4.Flex.4o.32g, or ask without --snapshot"
        )
    ocpus, gb, gpus = _FIXED_SHAPES.get(shape, (config.ocpus, config.memory, 0))
    vnics = min(max(int(ocpus), 2), _MOST_VNICS)
    return default_machine(Hardware(shape, ocpus, gb, gpus, vnics), like)


def default_machine(hardware: Hardware, like: Group) -> Machine:
    """The shape with OKE's default bootstrap, and the networking and capacity type of `like`."""
    pods = like.machines[0].estimate.capacity.get(PODS, 0)
    # Only VCN-native networking gives pods by the VNIC.
    network = wire.PodNetwork("" if pods % PODS_PER_VNIC else "OCI_VCN_IP_NATIVE", pods)
    launch = Launch(
        shape=hardware.shape,
        config=wire.ShapeConfig(),
        source=wire.Source(),
        metadata={},
        network=network,
        preemptible=like.capacity_type == "spot",
    )
    return estimate_machine(launch, hardware, OciKubelet(), "", {False})


def alternatives_to(machine: Machine) -> list[str]:
    """Other sizes and memory ratios of the same shape."""
    shape = machine.estimate.labels.get(keys.INSTANCE_TYPE, "")
    if shape not in _FLEXIBLE_SHAPES:
        return []
    sizes = [(ocpus, ocpus * ratio) for ocpus in (1, 2, 4, 8, 16) for ratio in (4, 8, 16)]
    return [f"{shape.lower()}.{ocpus}o.{gb}g" for ocpus, gb in sizes]

"""Estimates a price from an instance's size, to rank groups until a real one is known.

It is too low for instance types with much local storage.
"""

from nodetide.clouds.aws.templates.hardware import Hardware
from nodetide.model.groups import ESTIMATED_SPOT_SHARE, CapacityType

# Dollars an hour.
_PER_VCPU = 0.035
_PER_GIB = 0.005
_PER_BURSTABLE_GIB = 0.01
_PER_GPU_GIB = 0.035
_PER_NEURON_GIB = 0.015

_ARM_SHARE = 0.8


def estimate_price(hardware: Hardware, market: CapacityType) -> float:
    gib = hardware.memory_mib / 1024
    if hardware.burstable:
        price = gib * _PER_BURSTABLE_GIB
    else:
        price = hardware.vcpus * _PER_VCPU + gib * _PER_GIB
    if hardware.arch == "arm64":
        price *= _ARM_SHARE
    price += hardware.gpu_memory_mib / 1024 * _PER_GPU_GIB
    price += hardware.neuron_memory_mib / 1024 * _PER_NEURON_GIB
    return round(price * (ESTIMATED_SPOT_SHARE if market == "spot" else 1), 6)

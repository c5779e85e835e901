"""Corrects the estimate of one instance type by the real nodes of its group's other types.

They share an image and user data. So where a real node differs from its own estimate, a node of
another type is assumed to differ likewise.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nodetide.model.device_sets import DeviceSet, pools_of
from nodetide.model.devices import drives_accelerators
from nodetide.model.groups import Machine
from nodetide.model.nodes import NodeShape
from nodetide.model.resources import CPU, DISK, GPUS, MEMORY, NEURON, PODS, Resources, gpu_count
from nodetide.model.state import LearnedShape

_RESERVABLE = (CPU, MEMORY, DISK)
_ACCELERATORS_BY_VENDOR = {name.partition("/")[0]: name for name in (*GPUS, NEURON)}


def corrected(
    machine: Machine, machines: Sequence[Machine], learned: Mapping[str, LearnedShape]
) -> Machine:
    """The type with a corrected estimate. Where real nodes disagree, the least counts."""
    seen = [(m, learned[m.instance_type].shape) for m in machines if m.instance_type in learned]
    if not seen:
        return machine
    shown: dict[str, tuple[int, int]] = {}
    for other, real in seen:
        for name, amounts in _shown(machine, other, real).items():
            shown[name] = min(amounts, shown.get(name, amounts))
    own, (other, real) = machine.estimate, seen[0]
    labels = {k: v for k, v in own.labels.items() if other.estimate.labels.get(k) != v}
    taints = set(own.taints) - set(other.estimate.taints)
    shape = replace(
        own,
        labels=real.labels | labels,
        taints=tuple(sorted({*taints, *real.taints})),
        allocatable=_nonzero(own.allocatable | {name: n for name, (n, _) in shown.items()}),
        capacity=_nonzero(own.capacity | {name: n for name, (_, n) in shown.items()}),
        device_pools=own.device_pools
        or pools_of(_like(machine, other, learned[other.instance_type].devices)),
    )
    margin = {name: n for name, n in machine.margin.items() if name not in shown}
    if MEMORY in shown and MEMORY in machine.margin:
        # What the hypervisor keeps is the type's own, and still unknown.
        margin[MEMORY] = max(own.capacity[MEMORY] + machine.margin[MEMORY] - shown[MEMORY][1], 0)
    return replace(machine, estimate=shape, margin=margin)


def _like(machine: Machine, other: Machine, devices: Sequence[DeviceSet]) -> Iterator[DeviceSet]:
    """The type's likely devices. GPUs count only if they are of the same model."""
    own, theirs = (gpu_count(each.estimate.capacity) for each in (machine, other))
    for each in devices:
        if not drives_accelerators(each.driver):
            yield each
        elif theirs and machine.gpu_model == other.gpu_model:
            yield each.first(each.count * own // theirs)


def _shown(machine: Machine, other: Machine, real: NodeShape) -> dict[str, tuple[int, int]]:
    """The allocatable amount and the capacity of each resource that `real` gives evidence for."""
    shown = {}
    for name in {*real.allocatable, *other.estimate.allocatable, *other.margin}:
        if name in _RESERVABLE:
            if all(each.capacity.get(name) for each in (machine.estimate, other.estimate, real)):
                shown[name] = _after_reservations(name, machine.estimate, other.estimate, real)
        elif (count := real.allocatable.get(name, 0)) != other.estimate.allocatable.get(name, 0):
            shown[name] = (_count(name, count, machine, other),) * 2
        elif name in other.margin:
            shown[name] = (machine.estimate.allocatable.get(name, 0),) * 2
    return shown


def _after_reservations(
    name: str, own: NodeShape, other: NodeShape, real: NodeShape
) -> tuple[int, int]:
    capacity = own.capacity[name] * real.capacity[name] // other.capacity[name]
    if name == MEMORY and own.capacity[name] < other.capacity[name]:
        # The kernel takes a larger share of a smaller instance.
        capacity = min(capacity, own.capacity[name])
    expected, estimated, seen = (
        each.capacity[name] - each.allocatable.get(name, 0) for each in (own, other, real)
    )
    # More than was estimated comes on top of the image's formula. Less shows that it is not used.
    reserved = expected + seen - estimated if seen >= estimated else min(seen, expected)
    return max(capacity - reserved, 0), capacity


def _count(name: str, real: int, machine: Machine, other: Machine) -> int:
    """The likely amount of a countable resource. Only a device's scales with the hardware."""
    if name == PODS:
        # A limit below the estimate caps a larger type, and raises no smaller one.
        is_cap = real < other.estimate.allocatable.get(PODS, 0)
        return min(real, machine.estimate.allocatable.get(PODS, real)) if is_cap else real
    # Time-slicing and MIG offer a vendor's devices under other names.
    for device in (name, _ACCELERATORS_BY_VENDOR.get(name.partition("/")[0], name)):
        if theirs := _at_most(other, device):
            return real * _at_most(machine, device) // theirs
    return real


def _at_most(machine: Machine, name: str) -> int:
    return machine.estimate.allocatable.get(name, 0) + machine.margin.get(name, 0)


def _nonzero(amounts: Resources) -> Resources:
    return {name: n for name, n in sorted(amounts.items()) if n}

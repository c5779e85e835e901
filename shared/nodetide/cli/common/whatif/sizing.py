"""Sizes an instance type without calling the cloud, with the cloud's `sizing` module."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, cast

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.errors import BadInput
from nodetide.model.groups import Group, Machine
from nodetide.runtime.results import PassInput

Sizer = Callable[[str, Group], Machine]
"""Returns an instance type's node with the cloud's default bootstrap, in a group like this one."""
TYPE_LABELS = (keys.ARCH, keys.INSTANCE_TYPE, "beta.kubernetes.io/arch")


class _Sizing(Protocol):
    def estimate_offline(self, instance_type: str, like: Group) -> Machine: ...

    def alternatives_to(self, machine: Machine) -> list[str]: ...


def sensible_types(inputs: PassInput, like: Group) -> list[str]:
    """Returns other instance types that can run this group's pods and be sized offline."""
    own = {machine.instance_type for machine in like.machines}
    offered = _sizing(inputs).alternatives_to(like.machines[0]) if own else []
    return [name for name in offered if name not in own]


def _sizing(inputs: PassInput) -> _Sizing:
    cloud = inputs.settings.cloud_provider
    try:
        return cast(_Sizing, import_module(f"nodetide.clouds.{cloud}.templates.what_if"))
    except ModuleNotFoundError as error:
        raise BadInput(f"sizing a type needs nodetide's {cloud} extra: {error}") from None


def offline_sizer(inputs: PassInput) -> Sizer:
    def size(instance_type: str, like: Group) -> Machine:
        try:
            return _sizing(inputs).estimate_offline(instance_type, like)
        except BadInput:
            groups = sorted(inputs.world.fleet.groups, key=lambda each: each.id != like.id)
            for machine in (each for group in groups for each in group.machines):
                if machine.instance_type == instance_type.lower():
                    return bare(machine)
            raise

    return size


def bare(machine: Machine) -> Machine:
    """Returns the machine without the labels and taints that its group adds."""
    labels = {
        key: value
        for key, value in machine.estimate.labels.items()
        if key in TYPE_LABELS or key == "beta.kubernetes.io/instance-type"
    }
    return replace(machine, estimate=replace(machine.estimate, labels=labels, taints=()), weight=1)

"""The instance types that an Auto Scaling group may launch, the likeliest first."""

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.clouds.aws.templates.hardware import Hardware
from nodetide.clouds.aws.templates.launch import Launch
from nodetide.clouds.aws.templates.operating_system import System, identify
from nodetide.clouds.aws.templates.price_estimate import estimate_price
from nodetide.model.errors import Refused
from nodetide.model.groups import CapacityType

_SIZES: tuple[Callable[[Hardware], int], ...] = (
    lambda hardware: hardware.vcpus,
    lambda hardware: hardware.memory_mib,
    lambda hardware: hardware.addressable_pods,
    lambda hardware: sum(hardware.accelerators.values()),
)


class Choice(Struct, frozen=True):
    """One of a group's overrides, laid over its launch template."""

    launch: Launch
    weight: int = 1


class LaunchOption(Struct, frozen=True):
    """One instance type that a group may launch, and how it would be launched."""

    hardware: Hardware
    launch: Launch
    system: System
    weight: int

    @property
    def price_per_unit(self) -> float:
        return estimate_price(self.hardware, "on-demand") / self.weight


def read_choices(asg: Json, catalog: Catalog) -> list[Choice]:
    if mixed := asg.get("MixedInstancesPolicy", {}).get("LaunchTemplate"):
        return [_choice(mixed, override, catalog) for override in mixed.get("Overrides") or [{}]]
    if asg.get("LaunchTemplate"):
        return [Choice(catalog.template(asg["LaunchTemplate"]))]
    if asg.get("LaunchConfigurationName"):
        return [Choice(catalog.configuration(asg["LaunchConfigurationName"]))]
    raise Refused("it has neither a launch template nor a launch configuration")


def capacity_type(asg: Json, choices: list[Choice], node_group: Json) -> CapacityType:
    """That of most of the instances that the group adds above its on-demand base."""
    distribution = _distribution(asg)
    mostly_spot = distribution.get(
        "OnDemandPercentageAboveBaseCapacity", 100
    ) < 50 and distribution.get("OnDemandBaseCapacity", 0) < max(asg["MaxSize"], 1)
    is_spot = mostly_spot or choices[0].launch.spot or node_group.get("capacityType") == "SPOT"
    return "spot" if is_spot else "on-demand"


def mixes_markets(asg: Json) -> bool:
    distribution = _distribution(asg)
    base = distribution.get("OnDemandBaseCapacity", 0)
    share = distribution.get("OnDemandPercentageAboveBaseCapacity", 100)
    return bool(base or share) and share < 100 and base < max(asg["MaxSize"], 1)


def read_launch_options(
    asg: Json, choices: list[Choice], node_group: Json, catalog: Catalog
) -> list[LaunchOption]:
    # One call for all the types that are named.
    catalog.hardware(filter(None, (choice.launch.instance_type for choice in choices)))
    running = Counter(instance.get("InstanceType") for instance in asg.get("Instances", []))
    by_type: dict[str, LaunchOption] = {}
    for choice in choices:
        for option in _representative(list(_options(asg, choice, node_group, catalog)), running):
            by_type.setdefault(option.hardware.name, option)
    options = list(by_type.values())
    if not options:
        named = [choice.launch.instance_type or "its requirements" for choice in choices]
        raise Refused(f"no instance type in this region matches {', '.join(named)}")
    if not _follows_list_order(asg, choices, node_group):
        options.sort(key=lambda option: (-running[option.hardware.name], option.price_per_unit))
    return options


def unit_weight(asg: Json, hardware: Hardware) -> int | None:
    """An instance's weight in a group that is sized in vCPUs or memory."""
    units = {"vcpu": hardware.vcpus, "memory-mib": hardware.memory_mib}
    return units.get(asg.get("DesiredCapacityType", "units"))


def _choice(mixed: Json, override: Json, catalog: Catalog) -> Choice:
    reference = override.get("LaunchTemplateSpecification") or mixed["LaunchTemplateSpecification"]
    launch = catalog.template(reference)
    if override.get("InstanceType") or override.get("InstanceRequirements"):
        launch = replace(
            launch,
            instance_type=override.get("InstanceType"),
            requirements=override.get("InstanceRequirements"),
        )
    if override.get("ImageId"):
        launch = replace(launch, image_id=override["ImageId"], image_is_fixed=False)
    return Choice(launch, int(override.get("WeightedCapacity") or 1))


def _options(
    asg: Json, choice: Choice, node_group: Json, catalog: Catalog
) -> Iterator[LaunchOption]:
    launch = choice.launch
    system = identify(launch, catalog.image(launch.image_id), node_group, on_eks=catalog.on_eks)
    if launch.instance_type:
        names = [launch.instance_type]
    elif launch.requirements:
        names = catalog.matching_types(launch.requirements, system.architecture)
    else:
        raise Refused(f"launch template {launch.source} names no instance type")
    for hardware in catalog.hardware(names).values():
        yield LaunchOption(hardware, launch, system, unit_weight(asg, hardware) or choice.weight)


def _representative(options: list[LaunchOption], running: Counter[str]) -> list[LaunchOption]:
    """The cheapest, the running and the smallest of the many types that requirements match.

    A pod that fits the smallest fits them all.
    """
    if not options:
        return []
    options.sort(key=lambda option: option.price_per_unit)
    hardware = [option.hardware for option in options]
    kept = {hardware[0].name, *running, *(min(hardware, key=size).name for size in _SIZES)}
    return [option for option in options if option.hardware.name in kept]


def _follows_list_order(asg: Json, choices: list[Choice], node_group: Json) -> bool:
    if not choices[0].launch.instance_type:
        return False
    distribution = _distribution(asg)
    if capacity_type(asg, choices, node_group) == "spot":
        return distribution.get("SpotAllocationStrategy") == "capacity-optimized-prioritized"
    return distribution.get("OnDemandAllocationStrategy") != "lowest-price"


def _distribution(asg: Json) -> Json:
    return dict(asg.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {}))

"""A node's devices in the short form that is stored in its group's node template."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from nodetide.model.devices import TAINTED, Attribute, Device, DevicePool
from nodetide.model.resources import parse_quantity

_IDENTIFIER = re.compile(r"(uuid|guid|bus_?id|serial(_?number)?|address|/mac|/ipv[46])$", re.I)


class DeviceSet(Struct, frozen=True, omit_defaults=True):
    """Devices of one driver with the same names of attributes, and the same capacity. Stored."""

    driver: str
    """The DRA driver's name."""
    count: int
    """How many devices."""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    """The attributes whose values all of them share, by domain/name."""
    varying: dict[str, tuple[Attribute, ...]] = field(default_factory=dict)
    """The other attributes, with a value for each device."""
    capacity: dict[str, str] = field(default_factory=dict)
    """Each device's quantities, by domain/name."""
    unsimulated: str = ""
    """A feature that they use and that is not simulated."""

    def first(self, count: int) -> "DeviceSet":
        varying = {name: values[:count] for name, values in self.varying.items()}
        return replace(self, count=min(count, self.count), varying=varying)


def sets_of(
    pools: Sequence[DevicePool], others: Iterable[Sequence[DevicePool]] = ()
) -> tuple[DeviceSet, ...]:
    """A node's devices without their taints and identifiers.

    An attribute is an identifier if its name says so, or if the `others` nodes do not share its
    values. Each value becomes a number, so that matchAttribute still sees which devices share it.
    """
    texts = _texts(pools)
    own = set(filter(_IDENTIFIER.search, texts))
    for theirs in map(_texts, others):
        own |= {n for n in texts if n in theirs and texts[n].keys().isdisjoint(theirs[n])}
    numbers = {name: {text: f"#{n}" for n, text in enumerate(texts[name])} for name in own}
    alike = defaultdict(list)
    for pool in pools:
        for each in pool.devices:
            unsimulated = "" if each.unsimulated == TAINTED else each.unsimulated
            names, capacity = tuple(sorted(each.attributes)), tuple(sorted(each.capacity.items()))
            alike[pool.driver, names, capacity, unsimulated].append(each.attributes)
    sets = []
    for (driver, names, capacity, unsimulated), devices in alike.items():
        shared, varying = {}, {}
        for name in names:
            values = tuple(each[name] for each in devices)
            if name in own:
                values = tuple(numbers[name][v] if isinstance(v, str) else v for v in values)
            if len(set(values)) == 1:
                shared[name] = values[0]
            else:
                varying[name] = values
        sets.append(DeviceSet(driver, len(devices), shared, varying, dict(capacity), unsimulated))
    return tuple(sets)


def pools_of(sets: Iterable[DeviceSet]) -> tuple[DevicePool, ...]:
    """Expands the sets into one pool for each driver."""
    devices: defaultdict[str, list[Device]] = defaultdict(list)
    for each in sets:
        for number in range(each.count):
            own = {name: values[number] for name, values in each.varying.items()}
            name = f"device-{len(devices[each.driver])}"
            device = Device(name, each.attributes | own, each.capacity, each.unsimulated)
            devices[each.driver].append(device)
    return tuple(DevicePool(driver, "", tuple(devices[driver])) for driver in sorted(devices))


def least_of(first: Sequence[DeviceSet], *others: Sequence[DeviceSet]) -> tuple[DeviceSet, ...]:
    """The devices that a node is sure to have, if it may have any of these lists."""
    for other in others:
        left, common = list(other), []
        for each in first:
            if match := next((one for one in left if one.driver == each.driver), None):
                left.remove(match)
                common.append(_in_common(each.first(match.count), match.first(each.count)))
        first = common
    return tuple(first)


def _in_common(one: DeviceSet, other: DeviceSet) -> DeviceSet:
    return replace(
        one,
        attributes={k: v for k, v in one.attributes.items() if other.attributes.get(k) == v},
        varying={k: v for k, v in one.varying.items() if other.varying.get(k) == v},
        capacity={
            name: min(amount, other.capacity[name], key=parse_quantity)
            for name, amount in one.capacity.items()
            if name in other.capacity
        },
        unsimulated=one.unsimulated or other.unsimulated,
    )


def _texts(pools: Iterable[DevicePool]) -> dict[str, dict[str, None]]:
    """By attribute, its distinct strings in their order."""
    texts: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for pool in pools:
        for device in pool.devices:
            for name, value in device.attributes.items():
                if isinstance(value, str):
                    texts[name][value] = None
    return texts

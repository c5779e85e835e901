"""DeviceClasses, ResourceSlices, ResourceClaims and their templates."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from sys import intern
from typing import NamedTuple, TypeVar

import msgspec

from nodetide.cluster.decode.common import exact, node_terms, seconds
from nodetide.cluster.wire import devices as wire
from nodetide.cluster.wire.common import Json, Wire
from nodetide.model.devices import (
    TAINTED,
    Allocation,
    ClaimSpec,
    Device,
    DeviceClass,
    DevicePool,
    DeviceRequest,
    MatchAttribute,
    ResourceClaim,
    SharedPool,
    Version,
)
from nodetide.model.nulls import without_nulls
from nodetide.model.selectors import NodeTerm

Terms = tuple[NodeTerm, ...] | None
_Form = TypeVar("_Form", bound=Wire)

_FEATURES = {
    "taints": TAINTED,
    "consumesCounters": "partitionable devices",
    **dict.fromkeys(("nodeName", "nodeSelector", "allNodes"), "partitionable devices"),
    **dict.fromkeys(("allowMultipleAllocations", "capacity"), "consumable capacity"),
    **dict.fromkeys(("bindingConditions", "bindingFailureConditions"), "binding conditions"),
}
_NOT_CEL = "a selector that is not CEL"


class Slice(NamedTuple):
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    node_name: str
    node_terms: Terms
    devices: tuple[Device, ...]


class Pools(NamedTuple):
    by_node: dict[str, tuple[DevicePool, ...]]
    shared: list[SharedPool]


def device_class(source: wire.DeviceClass) -> DeviceClass:
    selectors = source.spec.selectors
    return DeviceClass(
        selectors=tuple(each.cel.expression for each in selectors if each.cel),
        extended_resource=source.spec.extended_resource_name,
        created_at=seconds(source.metadata.creation_timestamp) or 0.0,
        unsimulated="" if all(each.cel for each in selectors) else _NOT_CEL,
    )


def resource_slice(source: wire.Slice) -> Slice:
    spec = source.spec
    return Slice(
        driver=intern(spec.driver),
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slices_in_pool=spec.pool.resource_slice_count,
        node_name=spec.node_name,
        node_terms=node_terms(spec.node_selector),
        devices=tuple(device(spec.driver, each) for each in spec.devices or ()),
    )


def device(driver: str, source: Json) -> Device:
    known, unsimulated = _read(source, wire.Device)
    attributes: dict[str, bool | int | str | Version] = {}
    for name, each in known.attributes.items():
        if each.string is not None:
            attributes[_qualified(driver, name)] = intern(each.string)
        elif each.version is not None:
            attributes[_qualified(driver, name)] = Version(each.version)
        elif (value := each.boolean if each.integer is None else each.integer) is not None:
            attributes[_qualified(driver, name)] = value
        else:
            unsimulated = f"the type of attribute {name}"
    capacity = {_qualified(driver, name): str(each.value) for name, each in known.capacity.items()}
    exact({**capacity}, "capacity")
    return Device(intern(known.name), attributes, capacity, unsimulated)


def pools(slices: Iterable[Slice]) -> Pools:
    by_pool = defaultdict(list)
    for each in slices:
        by_pool[each.driver, each.pool].append(each)
    found = Pools({}, [])
    for (driver, name), published in sorted(by_pool.items()):
        newest = max(each.generation for each in published)
        current = [each for each in published if each.generation == newest]
        names = [device.name for each in current for device in each.devices]
        is_complete = len(current) == current[0].slices_in_pool and len(set(names)) == len(names)
        parts: dict[tuple[str, Terms], tuple[Device, ...]] = defaultdict(tuple)
        for each in current:
            parts[each.node_name, each.node_terms] += each.devices
        for (node, terms), devices in parts.items():
            if node:
                own = DevicePool(driver, name, devices, is_complete)
                found.by_node[node] = (*found.by_node.get(node, ()), own)
            else:
                found.shared.append(SharedPool(driver, name, devices, is_complete, terms))
    return found


def claim(source: wire.Claim) -> ResourceClaim:
    allocation = source.status.allocation
    return ResourceClaim(
        spec=_shared_spec(msgspec.json.encode(source.spec.devices)),
        allocation=_allocation(allocation) if allocation else None,
        reserved_for=tuple(each.uid for each in source.status.reserved_for),
        deleting=source.metadata.deletion_timestamp is not None,
        outlives_pods=any(each.resource != "pods" for each in source.status.reserved_for),
    )


def template(source: wire.ClaimTemplate) -> ClaimSpec:
    return _shared_spec(msgspec.json.encode(source.spec.spec.devices))


def _allocation(source: wire.Allocation) -> Allocation:
    taken = (each for each in source.devices.results if not each.admin_access)
    devices = tuple((intern(each.driver), each.pool, intern(each.device)) for each in taken)
    return Allocation(devices, node_terms(source.node_selector))


@lru_cache(maxsize=1024)
def _shared_spec(content: bytes) -> ClaimSpec:
    """Decodes a claim's spec. It is cached, so that the claims of one template share it."""
    source = msgspec.json.decode(content, type=wire.DeviceClaim)
    requests, constraints, unsimulated = [], [], []
    for each in source.requests or ():
        request, unknown = _read(each, wire.Request)
        options = [request.exactly] if request.exactly else request.first_available
        alternatives = [_alternative(request.name, option) for option in options]
        requests.append(tuple(alternative for alternative, _ in alternatives))
        unsimulated += [unknown, *(why for _, why in alternatives)]
        unsimulated.append("" if alternatives else "a request of an unknown type")
    for each in source.constraints:
        constraint, unknown = _read(each, wire.Constraint)
        constraints.append(MatchAttribute(constraint.match_attribute, constraint.requests))
        unsimulated.append(unknown)
    return ClaimSpec(tuple(requests), tuple(constraints), next(filter(None, unsimulated), ""))


def _alternative(request: str, source: Json) -> tuple[DeviceRequest, str]:
    known, unsimulated = _read(source, wire.ExactRequest)
    if known.allocation_mode not in ("ExactCount", "All"):
        unsimulated = f"allocation mode {known.allocation_mode}"
    if not all(each.cel for each in known.selectors):
        unsimulated = _NOT_CEL
    if known.count < 0:
        raise ValueError(f"request {request} has the count {known.count}")
    alternative = DeviceRequest(
        name=f"{request}/{known.name}" if known.name else request,
        device_class=known.device_class_name,
        selectors=tuple(each.cel.expression for each in known.selectors if each.cel),
        count=None if known.allocation_mode == "All" else known.count or 1,
        admin_access=known.admin_access,
    )
    return alternative, unsimulated


def _read(source: Json, form: type[_Form]) -> tuple[_Form, str]:
    """Returns the simulated fields, and a description of any other that is set."""
    other = min((name for name in source.keys() - fields_of(form) if source[name]), default="")
    try:
        known = msgspec.convert(source, form)
    except msgspec.ValidationError:
        known = msgspec.convert(without_nulls(source), form)
    return known, other and _FEATURES.get(other, f"the field {other}")


@cache
def fields_of(form: type[Wire]) -> frozenset[str]:
    return frozenset(each.encode_name for each in msgspec.structs.fields(form))


@lru_cache(maxsize=1024)
def _qualified(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"

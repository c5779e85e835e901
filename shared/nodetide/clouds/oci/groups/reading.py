"""Builds a Group from a pool, its shapes and its kubelet settings."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from nodetide.clouds.device_tags import read_device_tags, with_devices
from nodetide.clouds.digest import digest
from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.api.ocids import region_of
from nodetide.clouds.oci.groups.pools import Pool, PoolApi, zone_name
from nodetide.clouds.oci.templates.catalog import Shapes
from nodetide.clouds.oci.templates.estimate import estimate_machine
from nodetide.clouds.oci.templates.launch import Launch
from nodetide.clouds.oci.templates.user_data import DISK_TAG, LABELS_TAG, TAINTS_TAG, read_kubelet
from nodetide.model import keys
from nodetide.model.device_sets import DeviceSet
from nodetide.model.durations import parse_non_negative_duration
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group, GroupOptions, Instance, LaunchFailure, Machine, Size, Zone
from nodetide.model.keys import MAX_NODE_AGE_TAG
from nodetide.settings import Bounds

FAULT_DOMAIN = "oci.oraclecloud.com/fault-domain"

_SAMPLED_SIZES = 3
_FAULT_DOMAINS = ("FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3")


def size_of(pool: Pool, bounds: Bounds) -> Size:
    return Size(bounds.minimum, pool.target, bounds.maximum, pool.instances, pool.version)


def read_group(pool: Pool, bounds: Bounds, api: PoolApi, shapes: Shapes) -> tuple[Group, list[str]]:
    """The group and its warnings. Raises if its node templates cannot be estimated."""
    launches = {digest(launch): launch for launch in api.launches(pool)}
    devices, faults = read_device_tags(pool.tags)
    machines, types_by_shape = _machines(pool, launches.values(), devices, shapes, faults)
    try:
        failure = _launch_failure(pool, api)
    except (TryLater, Refused) as error:
        failure = None
        faults.append(f"a failed launch will be noticed only when it times out: {error}")
    instances = _typed_instances(pool, types_by_shape, shapes, faults)
    options = _options(pool, faults)
    tags = [pool.tags.get(key) for key in (LABELS_TAG, TAINTS_TAG, DISK_TAG)]
    is_spot = all(each.preemptible for each in launches.values())
    try:
        hold = updating = _cycling(pool, api)
    except (TryLater, Refused) as error:
        # It is no hold, since a write then finds the pool busy.
        hold, updating = None, f"OKE may be cycling its nodes: {error}"
    hold, described = pool.hold or hold, pool.described
    source = described.instance_configuration_id if isinstance(described, wire.InstancePool) else ""
    group = Group(
        id=pool.id,
        size=replace(size_of(pool, bounds), instances=instances),
        zones=_zones(pool.placements),
        machines=machines,
        capacity_type="spot" if is_spot else "on-demand",
        configuration=digest([sorted(launches), tags, *devices]),
        options=options,
        growth_hold=hold,
        shrink_hold=hold,
        ends_one_at_a_time=True,
        launch_failure=failure,
        keeps_stopped=True,
        updating=updating,
        launch_stamp=digest([sorted(launches), source]),
        tag_keys=pool.tag_keys,
        display_name=pool.described.display_name,
    )
    return group, [f"group {group.title}: {fault}" for fault in dict.fromkeys(faults)]


def _machines(
    pool: Pool,
    launches: Iterable[Launch],
    devices: Sequence[DeviceSet],
    shapes: Shapes,
    faults: list[str],
) -> tuple[tuple[Machine, ...], dict[str, set[str]]]:
    """The pool's instance types, and their names by shape. Adds to `faults`."""
    machines: dict[str, Machine] = {}
    names: dict[str, set[str]] = {}
    for launch in launches:
        hardware = shapes.hardware(launch.shape, launch.config, pool.compartment)
        kubelet = read_kubelet(launch.metadata, launch.labels, pool.tags)
        preemptible_flags = _preemptible_flags(launch, pool)
        machine = estimate_machine(launch, hardware, kubelet, region_of(pool.id), preemptible_flags)
        machine = replace(machine, estimate=with_devices(machine.estimate, devices))
        machines.setdefault(hardware.name, machine)
        names.setdefault(hardware.shape, set()).add(hardware.name)
        faults += kubelet.faults
    return tuple(machines.values()), names


def _typed_instances(
    pool: Pool, types_by_shape: Mapping[str, set[str]], shapes: Shapes, faults: list[str]
) -> tuple[Instance, ...]:
    """The pool's instances, each with its instance type in place of its shape. Adds to `faults`."""
    try:
        sizes = _sampled_sizes(pool, types_by_shape, shapes)
    except (TryLater, Refused) as error:
        sizes = {}
        faults.append(f"its node template cannot be corrected from its nodes: {error}")
    return tuple(
        _typed(each, sizes.get(each.id, types_by_shape.get(each.instance_type, set())))
        for each in pool.instances
    )


def _options(pool: Pool, faults: list[str]) -> GroupOptions:
    try:
        if (age := pool.tags.get(MAX_NODE_AGE_TAG)) is not None:
            return GroupOptions(max_node_age=parse_non_negative_duration(age.strip()))
    except ValueError as error:
        faults.append(f"tag {MAX_NODE_AGE_TAG} is skipped: {error}")
    return GroupOptions()


def _preemptible_flags(launch: Launch, pool: Pool) -> set[bool]:
    """Whether OKE labels a new node as preemptible. Both, if that depends on its placement."""
    if isinstance(pool.described, wire.NodePool):
        return {each.preemptible_node_config is not None for each in pool.placements}
    return {launch.metadata.get("oke-is-preemptible", "").lower() == "true"}


def _cycling(pool: Pool, api: PoolApi) -> str | None:
    if not (pool.changing and isinstance(pool.described, wire.NodePool)):
        return None
    jobs = {each.operation_type for each in api.work_in_progress(pool)}
    return "OKE is cycling its nodes" if "NODEPOOL_CYCLING" in jobs else None


def _launch_failure(pool: Pool, api: PoolApi) -> LaunchFailure | None:
    if pool.delivered >= pool.target:
        return None
    return LaunchFailure(None, pool.failed_slot) if pool.failed_slot else api.failed_work(pool)


def _sampled_sizes(
    pool: Pool, names: Mapping[str, set[str]], shapes: Shapes
) -> dict[str, set[str]]:
    """Reads the instance types of a few members whose shape alone does not tell it."""
    in_doubt = [
        each
        for each in pool.instances
        if each.state == "running"
        and not each.outdated
        and len(names.get(each.instance_type, ())) > 1
    ]
    return {
        each.id: names[each.instance_type] & {shapes.of_instance(each.id, pool.compartment).name}
        for each in in_doubt[:_SAMPLED_SIZES]
    }


def _typed(instance: Instance, names: set[str]) -> Instance:
    """Sets the instance's type. One of unknown size counts as outdated, and is not learned from."""
    if len(names) != 1:
        return replace(instance, instance_type=instance.instance_type.lower(), outdated=True)
    return replace(instance, instance_type=min(names))


def _zones(placements: Sequence[wire.Placement]) -> tuple[Zone, ...]:
    domains: dict[str, set[str]] = {}
    for each in placements:
        domains.setdefault(zone_name(each.availability_domain), set()).update(
            each.fault_domains or _FAULT_DOMAINS
        )
    zones = []
    for name, fault_domains in sorted(domains.items()):
        pinned = {FAULT_DOMAIN: min(fault_domains)} if len(fault_domains) == 1 else {}
        zones.append(Zone(name, {keys.ZONE: name, keys.LEGACY_ZONE: name, **pinned}))
    return tuple(zones)

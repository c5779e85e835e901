"""Builds a Group from an Auto Scaling group, its launch settings and its managed node group."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.asg import (
    suspended,
    tags_of,
)
from nodetide.clouds.aws.groups.eks import Eks
from nodetide.clouds.aws.groups.members import read_unit_weights, size_of
from nodetide.clouds.aws.templates.catalog import Catalog, templates_of
from nodetide.clouds.aws.templates.estimate import estimate_machines
from nodetide.clouds.aws.templates.instance_types import (
    Choice,
    capacity_type,
    mixes_markets,
    read_choices,
    read_launch_options,
)
from nodetide.clouds.aws.templates.launch import Launch
from nodetide.clouds.aws.templates.tags import TemplateTags, read_tags
from nodetide.clouds.digest import canonical, digest
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group, GroupOptions
from nodetide.model.keys import PAUSED_TAG
from nodetide.model.parallel import parallel_map

_SETTLED = ("ACTIVE", "DEGRADED")
_SHAPING_FIELDS = ("labels", "amiType", "releaseVersion", "diskSize", "capacityType")


def read_pause(asg: Json, group: Group, eks: Eks) -> tuple[bool, list[str]]:
    """Whether the group is tagged as paused, and warnings. Any value but false pauses."""
    sources = [tags_of(asg), eks.last_node_group_tags(asg)]
    values = {tags.get(PAUSED_TAG, "false").strip().lower() for tags in sources} - {"false"}
    return bool(values), [
        f"group {group.id}: tag {PAUSED_TAG} is {value!r}, not true or false; taken as true"
        for value in sorted(values - {"true"})
    ]


def read_ahead(described: Sequence[Json], catalog: Catalog, readers: int) -> None:
    """Fetches in batches what each group would fetch for itself. `read_group` reports faults."""

    def types_of(asg: Json) -> list[str | None]:
        with suppress(TryLater, Refused, LookupError, TypeError, ValueError):
            return [choice.launch.instance_type for choice in read_choices(asg, catalog)]
        return []

    catalog.list_templates([each for asg in described for each in templates_of(asg)])
    named = parallel_map(types_of, described, readers)
    with suppress(TryLater, Refused, LookupError, TypeError, ValueError):
        catalog.hardware(name for names in named for name in names if name)


def read_group(asg: Json, catalog: Catalog, eks: Eks, region: str) -> tuple[Group, list[str]]:
    """The group and its warnings. What cannot be read becomes its `problem`, not an error."""
    group = Group(asg["AutoScalingGroupName"], size_of(asg, {}))
    try:
        group = replace(group, size=size_of(asg, read_unit_weights(asg, catalog)))
        group, faults = _read_whole(group, asg, catalog, eks, region)
    except (TryLater, Refused) as error:
        return replace(group, problem=str(error)), []
    except (LookupError, TypeError, ValueError) as error:
        # AWS's models mark almost no field of a reply as required.
        return replace(group, problem=f"AWS's description of it is not as expected: {error!r}"), []
    return group, [f"group {group.id}: {fault}" for fault in faults]


def _read_whole(
    group: Group, asg: Json, catalog: Catalog, eks: Eks, region: str
) -> tuple[Group, list[str]]:
    node_group = eks.node_group(asg)
    tags = read_tags(tags_of(asg), node_group.get("tags", {}))
    choices = read_choices(asg, catalog)
    options = read_launch_options(asg, choices, node_group, catalog)
    market = capacity_type(asg, choices, node_group)
    launches = [choice.launch for choice in choices]
    zones = sorted(set(asg["AvailabilityZones"]))
    whole = Group(
        id=group.id,
        size=size_of(asg, read_unit_weights(asg, catalog), launches),
        zones=tuple(catalog.zone(name, _only_zone_id(asg)) for name in zones),
        machines=estimate_machines(options, node_group, tags, region, market),
        capacity_type=market,
        mixes_markets=mixes_markets(asg),
        configuration=_configuration_digest(choices, node_group, tags),
        options=GroupOptions(**tags.options),
        rebalances_zones=len(zones) > 1 and not suspended(asg) & {"AZRebalance", "Launch"},
        growth_hold=_growth_hold(asg, node_group),
        shrink_hold=_shrink_hold(asg, node_group),
        near_misses=tags.near_misses,
        updating="EKS is updating it" if node_group.get("status") == "UPDATING" else None,
        repaired_by_cloud=bool(node_group.get("nodeRepairConfig", {}).get("enabled")),
    )
    named = {launch.instance_type for launch in launches if launch.instance_type}
    absent = sorted(named - {option.hardware.name for option in options})
    faults = [
        *tags.faults,
        *(fault for launch in launches for fault in launch.kubelet.faults),
        *(f"{region} has no instance type {name}" for name in absent),
    ]
    return whole, list(dict.fromkeys(faults))


def _only_zone_id(asg: Json) -> str | None:
    """The id of a group's only zone. With several, AWS's two lists may differ in order."""
    ids = asg.get("AvailabilityZoneIds", [])
    return ids[0] if len(ids) == len(asg["AvailabilityZones"]) == 1 else None


def _growth_hold(asg: Json, node_group: Json) -> str | None:
    # An update can take hours, and EKS expects the group to grow meanwhile.
    return _hold(asg, "Launch", node_group, (*_SETTLED, "UPDATING"))


def _shrink_hold(asg: Json, node_group: Json) -> str | None:
    return _hold(asg, "Terminate", node_group, _SETTLED)


def _hold(asg: Json, process: str, node_group: Json, statuses: tuple[str, ...]) -> str | None:
    if asg.get("Status"):
        return "the Auto Scaling group is being deleted"
    if process in suspended(asg):
        return f"its {process} process is suspended"
    if node_group and node_group["status"] not in statuses:
        return f"managed node group {node_group['nodegroupName']} is {node_group['status']}"
    return None


def _configuration_digest(choices: list[Choice], node_group: Json, tags: TemplateTags) -> str:
    shaping = [
        _identities(choice.launch for choice in choices),
        [tags.labels, tags.taints, tags.resources],
        [node_group.get(name) or None for name in _SHAPING_FIELDS],
        sorted(map(canonical, node_group.get("taints", []))),
    ]
    return digest([*shaping, *tags.devices])


def launch_stamp(launches: Iterable[Launch]) -> str:
    return digest(_identities(launches))


def _identities(launches: Iterable[Launch]) -> list[bytes]:
    return sorted(
        canonical((each.source, each.version, each.image_id, each.instance_type, each.requirements))
        for each in launches
    )

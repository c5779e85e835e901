"""Zonal shifts, of the EKS cluster or of one Auto Scaling group."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.asg import is_managed
from nodetide.clouds.aws.groups.eks import Eks
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group


class ZonalShifts:
    def __init__(self, catalog: Catalog, eks: Eks) -> None:
        self._catalog, self._eks = catalog, eks
        self._last: dict[str, set[str]] = {}
        """Zone names by what was shifted, so that a failed read does not end a shift."""

    def of_cluster(self, name: str) -> tuple[set[str], list[str]]:
        """The names of the cluster's shifted zones, and warnings."""
        return self._read(f"cluster {name}", partial(self._cluster_arn, name))

    def apply(self, group: Group, asg: Json, of_cluster: set[str]) -> tuple[Group, list[str]]:
        """The group without its shifted zones, and warnings. With no other zone, it cannot grow."""
        own: set[str] = set()
        warnings: list[str] = []
        if asg.get("AvailabilityZoneImpairmentPolicy", {}).get("ZonalShiftEnabled"):
            own, warnings = self._read(f"group {group.id}", lambda: asg["AutoScalingGroupARN"])
        # EKS may take the zone off a managed node group, whose instances stay there.
        used = {zone.name for zone in group.zones} | {each.zone for each in group.size.instances}
        if not (shifted := tuple(sorted((own | of_cluster) & used))):
            return group, warnings
        others = tuple(zone for zone in group.zones if zone.name not in shifted)
        hold = None if others else f"a zonal shift has moved away from {', '.join(shifted)}"
        if others and not (is_managed(asg) or own.issuperset(shifted)):
            warnings.append(
                f"group {group.id} may still launch in {', '.join(shifted)}, where a node is not "
                "counted as capacity: start a zonal shift for the group too"
            )
        return replace(
            group,
            zones=others or group.zones,
            shifted_zones=shifted,
            growth_hold=group.growth_hold or hold,
        ), warnings

    def _read(self, subject: str, arn: Callable[[], str | None]) -> tuple[set[str], list[str]]:
        warnings = []
        try:
            resource = arn()
            self._last[subject] = self._shifted_zones(resource) if resource else set()
        except (TryLater, Refused, LookupError) as error:
            warnings.append(f"{subject}: its last known zonal shifts still apply: {error}")
        zones = self._last.get(subject, set())
        return zones, warnings + [
            f"{subject} is shifted away from {zone}: no node is added or removed there"
            for zone in sorted(zones)
        ]

    def _cluster_arn(self, name: str) -> str | None:
        """None unless it is an EKS cluster with zonal shift enabled."""
        cluster = self._eks.cluster(name)
        return cluster["arn"] if cluster.get("zonalShiftConfig", {}).get("enabled") else None

    def _shifted_zones(self, arn: str) -> set[str]:
        """The zones' names. A shift gives only its zone's id."""
        resource = self._catalog.cache.get_if_exists(
            "arc-zonal-shift:GetManagedResource",
            "read zonal shifts",
            "zonalShifts",
            resourceIdentifier=arn,
        )
        shifts = (*resource.get("zonalShifts", ()), *resource.get("autoshifts", ()))
        ids = {each["awayFrom"] for each in shifts if each["appliedStatus"] == "APPLIED"}
        zones = self._catalog.zone_ids() if ids else {}
        return {name for name, each in zones.items() if each in ids}

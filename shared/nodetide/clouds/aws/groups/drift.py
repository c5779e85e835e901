"""Finds the instances that differ from what their group would launch, and instance refreshes.

A managed node group is compared with its Auto Scaling group's template, which is what launches. A
newer release or user template reaches that only through an update by EKS.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.clouds.aws.api.cache import CHANGEABLE
from nodetide.clouds.aws.api.clients import Json, batches
from nodetide.clouds.aws.groups.asg import reuses_instances, tags_of
from nodetide.clouds.aws.groups.eks import Eks
from nodetide.clouds.aws.groups.instances import MOST_FILTER_VALUES, describe_instances
from nodetide.clouds.aws.groups.reading import launch_stamp
from nodetide.clouds.aws.groups.warm_pools import read_warm_pool
from nodetide.clouds.aws.templates.catalog import Catalog, templates_of
from nodetide.clouds.aws.templates.instance_types import read_choices
from nodetide.clouds.aws.templates.launch import ALIAS, Launch
from nodetide.clouds.drift import Difference, changed, unknown, with_drift
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group
from nodetide.model.parallel import parallel_map
from nodetide.settings import Settings

_FAULTS = (TryLater, Refused, LookupError, TypeError, ValueError)
_REFRESH_OVER = ("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
_SETTLING_SECONDS = 120
"""How long an ended refresh still counts, as the group may have been read before its end."""


class _Origin(NamedTuple):
    """What EC2 says that an instance was launched from."""

    image: str = ""
    version: str = ""


class Drift:
    def __init__(self, settings: Settings, catalog: Catalog, eks: Eks) -> None:
        self._settings, self._catalog, self._eks = settings, catalog, eks
        self._cache, self._clients = catalog.cache, catalog.cache.clients
        self._seen: dict[str, object] = {}
        self._origins: dict[str, _Origin] = {}
        self._origins_fault = ""

    def forget_stale(self, described: Sequence[Json]) -> None:
        """Drops changed groups from the cache, so no instance is compared with older settings."""
        for asg in described:
            seen = self._seen.get(asg["AutoScalingGroupName"])
            if (seen or self._settings.replace_drifted) and seen != _launch_state(asg):
                self._catalog.forget(asg)
                self._eks.forget_node_group(asg)
                self._cache.forget(("refresh", asg["AutoScalingGroupName"]))

    def read(self, groups: list[Group], described: Sequence[Json]) -> tuple[list[Group], list[str]]:
        """The groups with their drift, refresh and stamp, and warnings. It never raises."""
        asgs = {asg["AutoScalingGroupName"]: asg for asg in described}
        asked = [each for each in groups if replaces_nodes(each, self._settings)]
        self._seen = {each.id: _launch_state(asgs[each.id]) for each in asked}
        whole = [each for each in asked if not each.problem]
        if self._settings.replace_drifted:
            self._read_origins([asgs[each.id] for each in whole])
        parts = parallel_map(lambda g: self._read(g, asgs[g.id]), whole, self._clients.readers)
        read = {group.id: group for group, _ in parts}
        warnings = [self._origins_fault, *(each for _, faults in parts for each in faults)]
        return [read.get(each.id, each) for each in groups], list(filter(None, warnings))

    def _read(self, group: Group, asg: Json) -> tuple[Group, list[str]]:
        found: dict[str, Difference | None] = {}
        faults = []
        try:
            launches = [choice.launch for choice in read_choices(asg, self._catalog)]
            try:
                launches = [replace(e, image_id=self._catalog.resolved_image(e)) for e in launches]
                group = replace(group, launch_stamp=launch_stamp(launches))
            except _FAULTS as error:
                faults.append(f"a change of its image cannot be detected: {error}")
            if self._settings.replace_drifted:
                found = self._compare_members(group, asg, launches)
        except _FAULTS as error:
            faults.append(f"drift cannot be checked: {error}")
            found = {each.id: unknown(error) for each in group.size.instances}
        drifted = [id_ for id_, each in found.items() if each and each.is_sure]
        if drifted or (_max_age(group, self._settings) and group.size.instances):
            try:
                refresh = self._latest_refresh(group.id)
                why = _refreshing(refresh, self._clients.clock.now())
                # Such a refresh launches from a configuration that the group gets only at its end.
                in_doubt = bool(refresh.get("DesiredConfiguration"))
            except _FAULTS as error:
                why, in_doubt = f"an instance refresh may be in progress: {error}", True
                faults.append(f"no node is replaced for drift or age: {error}")
            if why and in_doubt:
                found |= dict.fromkeys(drifted, unknown(why))
            group = replace(group, updating=group.updating or why)
        return with_drift(group, found), [f"group {group.id}: {each}" for each in faults]

    def _latest_refresh(self, group: str) -> Json:
        """Empty if there is none. They are listed newest first, and only one runs at a time."""

        def fetch() -> Json:
            pages = self._clients.pages(
                "autoscaling:DescribeInstanceRefreshes",
                f"look for an instance refresh of group {group}",
                "InstanceRefreshes",
                AutoScalingGroupName=group,
                MaxRecords=1,
            )
            return next(chain.from_iterable(pages), {})

        return self._cache.get("autoscaling", ("refresh", group), CHANGEABLE, fetch)

    def _compare_members(
        self, group: Group, asg: Json, launches: list[Launch]
    ) -> dict[str, Difference | None]:
        types = {machine.instance_type for machine in group.machines}
        found = {
            e["InstanceId"]: self._compare(e, launches, types) for e in asg.get("Instances", [])
        }
        drifted = [id_ for id_, each in found.items() if each and each.is_sure]
        # A replacement comes from the warm pool, and so could be as old as what it replaces.
        if drifted and reuses_instances(asg):
            why = "its group's warm pool would take it back and start it again"
        elif drifted and any(self._compare(each, launches) for each in self._warm(asg)):
            why = "its group's warm pool may hold drifted instances too"
        else:
            return found
        return found | dict.fromkeys(drifted, unknown(f"{why}; run an instance refresh"))

    def _warm(self, asg: Json) -> list[Json]:
        listed = read_warm_pool(asg, self._cache) if asg.get("WarmPoolSize") else []
        return [each for each in listed if "Terminat" not in each["LifecycleState"]]

    def _compare(
        self, member: Json, launches: list[Launch], types: set[str] | None = None
    ) -> Difference | None:
        """Compares with the most similar launch. `types` are those known to meet requirements."""
        if not (name := member.get("InstanceType")):
            return unknown("Auto Scaling does not give its instance type")
        fitting = [each for each in launches if each.instance_type in (name, None)]
        if not fitting:
            named = dict.fromkeys(str(each.instance_type) for each in launches)
            return changed("instance type", name, " or ".join(named))
        origin = self._origins.get(member["InstanceId"], _Origin())
        found = [_difference(member, origin, each) for each in fitting]
        if all(found):
            return min(filter(None, found), key=lambda each: each.is_sure)
        # What meets requirements changes with prices and with new types.
        if types and name not in types and not any(each.instance_type for each in fitting):
            return unknown(f"{name} may no longer meet its group's instance requirements")
        return None

    def _read_origins(self, asgs: Sequence[Json]) -> None:
        """Reads what each instance was launched from: once, and only if its group does not say."""
        wanted: list[str] = []
        for asg in asgs:
            with suppress(*_FAULTS):
                by_image = not all(
                    e.launch.image_is_fixed for e in read_choices(asg, self._catalog)
                )
                members = (*asg.get("Instances", []), *self._warm(asg))
                wanted += (e["InstanceId"] for e in members if by_image or not _source_is_plain(e))
        self._origins = {id_: self._origins[id_] for id_ in wanted if id_ in self._origins}
        self._origins_fault = ""
        missing = [id_ for id_ in wanted if id_ not in self._origins]
        parallel_map(self._read_batch, batches(missing, MOST_FILTER_VALUES), self._clients.readers)

    def _read_batch(self, ids: list[str]) -> None:
        if self._origins_fault:
            return
        try:
            for id_, each in describe_instances(self._clients, ids, "read images").items():
                version = tags_of(each).get("aws:ec2launchtemplate:version", "")
                self._origins[id_] = _Origin(each.get("ImageId", ""), version)
        except _FAULTS as error:
            self._origins_fault = f"some instances' drift cannot be checked: {error}"


def replaces_nodes(group: Group, settings: Settings) -> bool:
    """Whether the group's nodes are replaced for drift or for age."""
    return bool(settings.replace_drifted or _max_age(group, settings))


def _max_age(group: Group, settings: Settings) -> float:
    own = group.options.max_node_age
    return settings.max_node_age if own is None else own


def _difference(member: Json, origin: _Origin, launch: Launch) -> Difference | None:
    template = member.get("LaunchTemplate", {})
    source = template.get("LaunchTemplateId") or member.get("LaunchConfigurationName")
    version = template.get("Version", "")
    version = version if version.isdigit() else origin.version
    image = member.get("ImageId") or origin.image
    if source and source != launch.source:
        return changed(
            f"launch {'template' if template else 'configuration'}", source, launch.source
        )
    if source and template and version and version != launch.version:
        return changed("launch template version", version, launch.version)
    if image and launch.image_id.startswith("ami-") and image != launch.image_id:
        return changed("image", image, launch.image_id)
    if not source or (template and not version):
        return unknown("AWS does not say what it was launched from")
    if launch.image_id.startswith(ALIAS):
        return unknown(f"{launch.image_id} could not be resolved")
    if not image and not launch.image_is_fixed:
        return unknown("EC2 has not reported its image")
    return None


def _source_is_plain(member: Json) -> bool:
    version = member.get("LaunchTemplate", {}).get("Version", "")
    return bool(version.isdigit() or member.get("LaunchConfigurationName"))


def _refreshing(refresh: Json, now: float) -> str | None:
    if refresh and refresh["Status"] not in _REFRESH_OVER:
        return f"an instance refresh is {refresh['Status']}"
    if "EndTime" in refresh and now - refresh["EndTime"].timestamp() < _SETTLING_SECONDS:
        return "an instance refresh has just ended"
    return None


def _launch_state(asg: Json) -> object:
    """What changes when the group launches an instance, or is told to launch differently."""
    return {each["InstanceId"] for each in asg.get("Instances", [])}, templates_of(asg)

"""Everything but the groups themselves, cached so that a warm pass makes one call.

Threads share it while the groups are read. What several of them want is fetched once.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec

from nodetide.clouds.aws.api.clients import Clients, Json, batches
from nodetide.clouds.aws.api.failures import Rejected
from nodetide.clouds.aws.groups.asg import CLUSTER_TAG, NODE_GROUP_TAG, reuses_instances, tags_of
from nodetide.clouds.aws.templates import launch
from nodetide.clouds.aws.templates.hardware import Hardware, parse_hardware
from nodetide.clouds.aws.templates.launch import Image, Launch
from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater, Unreachable
from nodetide.model.groups import Zone

T = TypeVar("T")

ZONE_NAME_LABELS = (keys.ZONE, keys.LEGACY_ZONE, "topology.ebs.csi.aws.com/zone")
ZONE_ID_LABEL = "topology.k8s.aws/zone-id"

_CHANGEABLE = 50.0
"""Under a minute, so that every tick of a one-minute schedule reads it afresh."""
_FIXED = 6 * 3600.0
"""These never change, but expire so that a long run does not keep what is no longer used."""
_ZONAL_SHIFT = "arc-zonal-shift"
_NO_ROUTE = 300.0
"""How long zonal shifts are not asked for if their service has never answered, as in a private
VPC without its endpoint. Passes go on without it, and each would wait out its timeouts."""
_TYPES_PER_CALL = 100
_TEMPLATES_PER_PAGE = 200
_CALLS_WORTH_A_PAGE = 20
"""A listing also brings the account's other templates, however many there are."""


class Catalog:
    def __init__(self, clients: Clients, *, on_eks: bool) -> None:
        self.on_eks = on_eks
        self._clients = clients
        self._cache: dict[Hashable, tuple[float, Any]] = {}
        self._hardware: dict[str, Hardware | None] = {}
        self._node_group_tags: dict[tuple[str, str], dict[str, str]] = {}
        self._aliases: set[Hashable] = set()
        self._unreachable: dict[str, tuple[float, str]] = {}
        """By service, until when and why."""
        self._has_answered: set[str] = set()
        self._failures: dict[Hashable, TryLater | Refused] = {}
        self._fetching: dict[Hashable, threading.Lock] = {}

    def start_reading(self) -> None:
        """Forgets what has expired, and gives what has failed another chance."""
        now = self._clients.clock.now()
        self._cache = {key: entry for key, entry in self._cache.items() if entry[0] > now}
        self._unreachable = {key: each for key, each in self._unreachable.items() if each[0] > now}
        self._failures, self._fetching = {}, {}

    def node_group(self, cluster: str, name: str) -> Json:
        def fetch() -> Json:
            purpose = f"read managed node group {name}"
            return self._clients.read(
                "eks:DescribeNodegroup",
                purpose,
                "nodegroup",
                clusterName=cluster,
                nodegroupName=name,
            )

        described = self._cached("eks", ("node group", cluster, name), _CHANGEABLE, fetch)
        self._node_group_tags[cluster, name] = described.get("tags", {})
        return described

    def last_node_group_tags(self, cluster: str, name: str) -> dict[str, str]:
        """As last read, however long ago, so that a failed read does not lift a pause."""
        return self._node_group_tags.get((cluster, name), {})

    def warm_pool(self, asg: Json) -> list[Json]:
        """Read afresh when its size or the group's members change, or if members can return."""
        group = asg["AutoScalingGroupName"]

        def fetch() -> list[Json]:
            return self._clients.read_all(
                "autoscaling:DescribeWarmPool",
                f"read the warm pool of group {group}",
                "Instances",
                AutoScalingGroupName=group,
            )

        if reuses_instances(asg):
            return self._unless_unreachable("autoscaling", fetch)
        members = frozenset(each["InstanceId"] for each in asg.get("Instances", []))
        key = ("warm pool", group, asg["WarmPoolSize"], members)
        return self._cached("autoscaling", key, _CHANGEABLE, fetch)

    def forget(self, asg: Json, references: Sequence[Json]) -> None:
        """Has all that can change about how the group launches read afresh."""
        tags = tags_of(asg)
        for key in (
            *(_name_of(each) for each in references if not _is_fixed(each)),
            ("configuration", asg.get("LaunchConfigurationName")),
            ("node group", tags.get(CLUSTER_TAG), tags.get(NODE_GROUP_TAG)),
            ("refresh", asg["AutoScalingGroupName"]),
            *self._aliases,
        ):
            self._cache.pop(key, None)
        self._aliases.clear()

    def latest_refresh(self, group: str) -> Json:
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

        return self._cached("autoscaling", ("refresh", group), _CHANGEABLE, fetch)

    def resolved_image(self, template: Launch) -> str:
        """Its image's id, which for a resolve:ssm: alias changes with no new version."""
        alias = template.image_id

        def fetch() -> str:
            versions = self._clients.read_all(
                "ec2:DescribeLaunchTemplateVersions",
                f"resolve {alias}, which needs {launch.ALIAS_PERMISSION}",
                "LaunchTemplateVersions",
                LaunchTemplateId=template.source,
                Versions=[template.version],
                ResolveAlias=True,
            )
            image: str = _only(versions, alias)["LaunchTemplateData"]["ImageId"]
            if not image.startswith("ami-"):
                raise Refused(f"EC2 does not resolve {alias}; allow {launch.ALIAS_PERMISSION}")
            return image

        if not alias.startswith(launch.ALIAS):
            return alias
        self._aliases.add(("alias", alias))
        return self._cached("ec2", ("alias", alias), _CHANGEABLE, fetch)

    def stopped_instances(self, group: str) -> set[str]:
        """Never cached: a stopped instance must not pass for a dead one."""
        reservations = self._unless_unreachable(
            "ec2",
            lambda: self._clients.read_all(
                "ec2:DescribeInstances",
                f"look for stopped instances in group {group}",
                "Reservations",
                Filters=[
                    {"Name": "tag:aws:autoscaling:groupName", "Values": [group]},
                    {"Name": "instance-state-name", "Values": ["stopping", "stopped"]},
                ],
            ),
        )
        return {each["InstanceId"] for found in reservations for each in found["Instances"]}

    def list_templates(self, references: Sequence[Json]) -> None:
        """Saves `template` its calls where EC2 can list them: numbered versions have no listing."""
        for alias in ("$Latest", "$Default"):
            names = {_name_of(each) for each in references if _version_of(each) == alias}
            with suppress(TryLater, Refused, LookupError):
                self._list_templates(alias, names - self._cache.keys())

    def template(self, reference: Json) -> Launch:
        by = "LaunchTemplateId" if reference.get("LaunchTemplateId") else "LaunchTemplateName"
        version, name = _version_of(reference), _name_of(reference)

        def fetch() -> Launch:
            versions = self._clients.read_all(
                "ec2:DescribeLaunchTemplateVersions",
                f"read {name}",
                "LaunchTemplateVersions",
                Versions=[version],
                **{by: reference[by]},
            )
            return launch.from_template(_only(versions, name))

        return self._cached("ec2", name, _FIXED if _is_fixed(reference) else _CHANGEABLE, fetch)

    def configuration(self, name: str) -> Launch:
        def fetch() -> Launch:
            found = self._clients.read_all(
                "autoscaling:DescribeLaunchConfigurations",
                f"read launch configuration {name}",
                "LaunchConfigurations",
                LaunchConfigurationNames=[name],
            )
            return launch.from_configuration(_only(found, f"launch configuration {name}"))

        # A configuration cannot be edited, but another can take its name.
        return self._cached("autoscaling", ("configuration", name), _CHANGEABLE, fetch)

    def image(self, image_id: str) -> Image:
        """An image that is gone, or hidden from us, tells nothing and stops nothing."""
        if not image_id.startswith("ami-"):
            # The path in a resolve:ssm: alias names the system, and needs no further permission.
            return Image(name=image_id)

        def fetch() -> Image:
            try:
                images = self._clients.read_all(
                    "ec2:DescribeImages",
                    f"read image {image_id}",
                    "Images",
                    ImageIds=[image_id],
                    IncludeDeprecated=True,
                )
            except Rejected as error:
                if not error.code.startswith("InvalidAMIID"):
                    raise
                return Image()
            return launch.parse_image(images[0]) if images else Image()

        return self._cached("ec2", image_id, _FIXED, fetch)

    def hardware(self, names: Iterable[str]) -> dict[str, Hardware]:
        """Those of these instance types that the region has."""
        wanted = sorted(set(names))
        missing = [name for name in wanted if name not in self._hardware]
        for batch in batches(missing, _TYPES_PER_CALL):
            self._hardware |= dict.fromkeys(batch) | self._describe_types(batch)
        return {name: found for name in wanted if (found := self._hardware[name])}

    def matching_types(self, requirements: Json, architecture: str) -> list[str]:
        def fetch() -> list[str]:
            matches = self._clients.read_all(
                "ec2:GetInstanceTypesFromInstanceRequirements",
                "list the instance types that meet its requirements",
                "InstanceTypes",
                ArchitectureTypes=[architecture],
                VirtualizationTypes=["hvm"],
                InstanceRequirements=requirements,
            )
            return [match["InstanceType"] for match in matches]

        key = (architecture, msgspec.json.encode(requirements, order="sorted"))
        return self._cached("ec2", key, _FIXED, fetch)

    def zone(self, name: str, known_id: str | None) -> Zone:
        labels = dict.fromkeys(ZONE_NAME_LABELS, name)
        if zone_id := known_id or self._zone_ids().get(name):
            labels[ZONE_ID_LABEL] = zone_id
        return Zone(name, labels)

    def cluster(self, name: str) -> Json:
        """Empty unless it is an EKS cluster."""
        cluster: Json = self._unless_absent(
            "eks:DescribeCluster", f"find cluster {name}", "cluster", name=name
        ).get("cluster", {})
        return cluster

    def shiftable_cluster(self, name: str) -> str | None:
        """Its ARN, if it is an EKS cluster with zonal shift enabled."""
        cluster = self.cluster(name)
        return cluster["arn"] if cluster.get("zonalShiftConfig", {}).get("enabled") else None

    def shifted_zones(self, arn: str) -> set[str]:
        """By name. A shift gives its zone's id."""
        resource = self._unless_absent(
            "arc-zonal-shift:GetManagedResource",
            "read zonal shifts",
            "zonalShifts",
            resourceIdentifier=arn,
        )
        shifts = (*resource.get("zonalShifts", ()), *resource.get("autoshifts", ()))
        ids = {each["awayFrom"] for each in shifts if each["appliedStatus"] == "APPLIED"}
        return {name for name, each in self._zone_ids().items() if each in ids} if ids else set()

    def _unless_absent(self, action: str, purpose: str, key: str, /, **parameters: str) -> Json:
        def fetch() -> Json:
            try:
                return self._clients.read_reply(action, purpose, key, **parameters)
            except Rejected as error:
                if error.code != "ResourceNotFoundException":
                    raise
                return {}

        service = action.partition(":")[0]
        return self._cached(service, (action, *parameters.values()), _CHANGEABLE, fetch)

    def _zone_ids(self) -> dict[str, str]:
        def fetch() -> dict[str, str]:
            zones = self._clients.read_all(
                "ec2:DescribeAvailabilityZones",
                "list the zones",
                "AvailabilityZones",
                AllAvailabilityZones=True,
            )
            return {zone["ZoneName"]: zone["ZoneId"] for zone in zones}

        return self._cached("ec2", "zones", _FIXED, fetch)

    def _list_templates(self, alias: str, wanted: set[str]) -> None:
        expires_at = self._clients.clock.now() + _CHANGEABLE
        pages = self._clients.pages(
            "ec2:DescribeLaunchTemplateVersions",
            "list the launch templates",
            "LaunchTemplateVersions",
            Versions=[alias],
            MaxResults=_TEMPLATES_PER_PAGE,
        )
        for page in islice(pages, len(wanted) // _CALLS_WORTH_A_PAGE):
            for version in page:
                if (name := _name_of(version | {"Version": alias})) in wanted:
                    self._cache[name] = (expires_at, launch.from_template(version))
            if wanted <= self._cache.keys():
                return

    def _describe_types(self, names: list[str]) -> dict[str, Hardware]:
        # Asked for by name, one type that the region lacks would fail the whole call.
        described = self._unless_unreachable(
            "ec2",
            lambda: self._clients.read_all(
                "ec2:DescribeInstanceTypes",
                "read instance types",
                "InstanceTypes",
                Filters=[{"Name": "instance-type", "Values": names}],
            ),
        )
        return {each["InstanceType"]: _parse_whole(each) for each in described}

    def _cached(self, service: str, key: Hashable, lifetime: float, fetch: Callable[[], T]) -> T:
        with self._fetching.setdefault(key, threading.Lock()):
            if key in self._failures:
                raise self._failures[key]
            if key not in self._cache:
                expires_at = self._clients.clock.now() + lifetime
                try:
                    self._cache[key] = (expires_at, self._unless_unreachable(service, fetch))
                except (TryLater, Refused) as error:
                    self._failures[key] = error
                    raise
        value: T = self._cache[key][1]
        return value

    def _unless_unreachable(self, service: str, fetch: Callable[[], T]) -> T:
        """Otherwise each group would wait out the same timeouts, and the pass would run out."""
        if service in self._unreachable:
            raise Unreachable(
                f"{service} did not answer a recent call ({self._unreachable[service][1]})"
            )
        try:
            fetched = fetch()
        except Unreachable as error:
            until = 0.0
            if service == _ZONAL_SHIFT:
                # If it has answered before, the cause may be the outage that a shift is for.
                pause = _CHANGEABLE if service in self._has_answered else _NO_ROUTE
                until = self._clients.clock.now() + pause
            self._unreachable[service] = (until, str(error))
            raise
        self._has_answered.add(service)
        return fetched


def _version_of(reference: Json) -> str:
    return reference.get("Version") or "$Default"


def _is_fixed(reference: Json) -> bool:
    return _version_of(reference).isdigit() and bool(reference.get("LaunchTemplateId"))


def _name_of(reference: Json) -> str:
    template = reference.get("LaunchTemplateId") or reference.get("LaunchTemplateName")
    return f"version {_version_of(reference)} of launch template {template}"


def _parse_whole(described: Json) -> Hardware:
    try:
        return parse_hardware(described)
    except KeyError as missing:
        raise Refused(f"EC2 gives no {missing} for {described['InstanceType']}") from missing


def _only(found: list[Json], name: str) -> Json:
    if not found:
        raise Refused(f"{name} does not exist")
    return found[0]

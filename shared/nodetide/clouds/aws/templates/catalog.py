"""Reads what node templates are built from: launch templates, images, instance types and zones."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from nodetide.clouds.aws.api.cache import CHANGEABLE, FIXED, Cache
from nodetide.clouds.aws.api.clients import Clients, Json, batches
from nodetide.clouds.aws.api.failures import Rejected
from nodetide.clouds.aws.templates import launch
from nodetide.clouds.aws.templates.hardware import Hardware, parse_hardware
from nodetide.clouds.aws.templates.launch import Image, Launch
from nodetide.model import keys
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Zone

ZONE_NAME_LABELS = (keys.ZONE, keys.LEGACY_ZONE, "topology.ebs.csi.aws.com/zone")
ZONE_ID_LABEL = "topology.k8s.aws/zone-id"

_TYPES_PER_CALL = 100
_TEMPLATES_PER_PAGE = 200
_CALLS_WORTH_A_PAGE = 20
"""One page is read for each this many templates wanted, as it lists unrelated ones too."""


class Catalog:
    def __init__(self, clients: Clients, *, on_eks: bool) -> None:
        self.on_eks = on_eks
        self._clients = clients
        self.cache = Cache(clients)
        self._hardware: dict[str, Hardware | None] = {}
        self._aliases: set[Hashable] = set()

    def forget(self, asg: Json) -> None:
        """Drops all that can change about how the group launches, so that it is read again."""
        self.cache.forget(
            *(_name_of(each) for each in templates_of(asg) if not _is_fixed(each)),
            ("configuration", asg.get("LaunchConfigurationName")),
            *self._aliases,
        )
        self._aliases.clear()

    def resolved_image(self, template: Launch) -> str:
        """The template's image id. A resolve:ssm: alias changes it with no new version."""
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
        return self.cache.get("ec2", ("alias", alias), CHANGEABLE, fetch)

    def list_templates(self, references: Sequence[Json]) -> None:
        """Fills the cache for `template` with few calls. Numbered versions cannot be listed."""
        for alias in ("$Latest", "$Default"):
            names = {_name_of(each) for each in references if _version_of(each) == alias}
            with suppress(TryLater, Refused, LookupError):
                self._list_templates(alias, {each for each in names if each not in self.cache})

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

        return self.cache.get("ec2", name, FIXED if _is_fixed(reference) else CHANGEABLE, fetch)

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
        return self.cache.get("autoscaling", ("configuration", name), CHANGEABLE, fetch)

    def image(self, image_id: str) -> Image:
        """The image's description. It is empty for one that is deleted or not shared."""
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

        return self.cache.get("ec2", image_id, FIXED, fetch)

    def hardware(self, names: Iterable[str]) -> dict[str, Hardware]:
        """By name, those of these instance types that the region has."""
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
        return self.cache.get("ec2", key, FIXED, fetch)

    def zone(self, name: str, known_id: str | None) -> Zone:
        labels = dict.fromkeys(ZONE_NAME_LABELS, name)
        if zone_id := known_id or self.zone_ids().get(name):
            labels[ZONE_ID_LABEL] = zone_id
        return Zone(name, labels)

    def zone_ids(self) -> dict[str, str]:
        def fetch() -> dict[str, str]:
            zones = self._clients.read_all(
                "ec2:DescribeAvailabilityZones",
                "list the zones",
                "AvailabilityZones",
                AllAvailabilityZones=True,
            )
            return {zone["ZoneName"]: zone["ZoneId"] for zone in zones}

        return self.cache.get("ec2", "zones", FIXED, fetch)

    def _list_templates(self, alias: str, wanted: set[str]) -> None:
        expires_at = self._clients.clock.now() + CHANGEABLE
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
                    self.cache.put(name, launch.from_template(version), expires_at)
            if all(name in self.cache for name in wanted):
                return

    def _describe_types(self, names: list[str]) -> dict[str, Hardware]:
        # Asked for by name, one type that the region lacks would fail the whole call.
        described = self.cache.uncached(
            "ec2",
            lambda: self._clients.read_all(
                "ec2:DescribeInstanceTypes",
                "read instance types",
                "InstanceTypes",
                Filters=[{"Name": "instance-type", "Values": names}],
            ),
        )
        return {each["InstanceType"]: _parse_or_refuse(each) for each in described}


def templates_of(asg: Json) -> list[Json]:
    """The references to all the launch templates that a group uses."""
    mixed = asg.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    named = [
        each.get("LaunchTemplateSpecification") for each in (mixed, *mixed.get("Overrides", ()))
    ]
    return [each for each in (asg.get("LaunchTemplate"), *named) if each]


def _version_of(reference: Json) -> str:
    return reference.get("Version") or "$Default"


def _is_fixed(reference: Json) -> bool:
    return _version_of(reference).isdigit() and bool(reference.get("LaunchTemplateId"))


def _name_of(reference: Json) -> str:
    template = reference.get("LaunchTemplateId") or reference.get("LaunchTemplateName")
    return f"version {_version_of(reference)} of launch template {template}"


def _parse_or_refuse(described: Json) -> Hardware:
    try:
        return parse_hardware(described)
    except KeyError as missing:
        raise Refused(f"EC2 gives no {missing} for {described['InstanceType']}") from missing


def _only(found: list[Json], name: str) -> Json:
    if not found:
        raise Refused(f"{name} does not exist")
    return found[0]

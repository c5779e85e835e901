"""The launch templates and images of the simulated AWS, and edits to what a group launches."""

import base64
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from moto.ec2.models.amis import Ami

from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.aws.moto_account import AwsError, MotoAccount
from nodetide.sandbox.aws.scaling_group import ScalingGroup
from nodetide.sandbox.instances import ImageFault
from nodetide.sandbox.objects import Json

_IMAGES = {"x86_64": "ami-0a1b2c3d4e5f60001", "arm64": "ami-0a1b2c3d4e5f60002"}
_MOST_TEMPLATES = 200


class LaunchTemplates:
    def __init__(self, moto: MotoAccount, launcher: Launcher) -> None:
        self._moto = moto
        self._launcher = launcher
        for architecture, image_id in _IMAGES.items():
            self._register_image(image_id, architecture)

    def create(
        self,
        name: str,
        *,
        instance_type: str,
        mixed: Mapping[str, int | None] | None,
        spot: bool,
        root_volume_gib: int,
        user_data: str,
        version: str,
    ) -> Json:
        """Creates a group's template, and returns the parameters by which the group names it."""
        data: Json = {
            "ImageId": _IMAGES[self._architecture(next(iter(mixed or [instance_type])))],
            "BlockDeviceMappings": [
                {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": root_volume_gib}}
            ],
            **({"UserData": base64.b64encode(user_data.encode()).decode()} if user_data else {}),
        }
        if not mixed:
            market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
            data = {**data, "InstanceType": instance_type, **market}
        created = self._moto.call(
            "ec2",
            "CreateLaunchTemplate",
            LaunchTemplateName=f"{name}-nodes",
            LaunchTemplateData=data,
        )["LaunchTemplate"]
        template = {"LaunchTemplateId": created["LaunchTemplateId"], "Version": version}
        if not mixed:
            return {"LaunchTemplate": template}
        overrides = [
            {"InstanceType": each, **({"WeightedCapacity": str(weight)} if weight else {})}
            for each, weight in mixed.items()
        ]
        policy = {
            "LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides},
            "InstancesDistribution": {
                "OnDemandBaseCapacity": 0,
                "OnDemandPercentageAboveBaseCapacity": 0 if spot else 100,
            },
        }
        return {"MixedInstancesPolicy": policy}

    def new_image(self, group: ScalingGroup, fault: ImageFault | None, parameter: str) -> str:
        """Has the group launch a new image, by a new template version or by that SSM parameter."""
        current = self._template_data(group)["ImageId"]
        architecture = self._moto.ec2.amis[self._launcher.resolve(current)].architecture
        image_id = f"ami-0b{len(self._moto.ec2.amis):015x}"
        self._register_image(image_id, architecture)
        group.node = replace(group.node, fault=fault)
        if parameter:
            self._launcher.parameters[parameter] = image_id
        if (named := f"resolve:ssm:{parameter}" if parameter else image_id) != current:
            self.new_version(group, ImageId=named)
        return image_id

    def new_type(self, group: ScalingGroup, instance_type: str) -> None:
        """Has the group launch this type and no other."""
        if group.configuration.get("MixedInstancesPolicy"):
            _edit_policy(group, Overrides=[{"InstanceType": instance_type}])
        else:
            self.new_version(group, InstanceType=instance_type)

    def new_version(self, group: ScalingGroup, *, use: bool = True, **changes: Any) -> Json:
        """Adds a template version and returns it. Without `use`, only $Latest follows."""
        template = _template_of(group)
        created = self._moto.call(
            "ec2",
            "CreateLaunchTemplateVersion",
            LaunchTemplateId=template["LaunchTemplateId"],
            LaunchTemplateData=self._template_data(group) | changes,
        )["LaunchTemplateVersion"]
        pinned = template | {"Version": str(created["VersionNumber"])}
        if use and template["Version"] != "$Latest":
            if group.configuration.get("MixedInstancesPolicy"):
                _edit_policy(group, LaunchTemplateSpecification=pinned)
            else:
                group.launches_from = {"LaunchTemplate": pinned}
        return pinned

    def _template_data(self, group: ScalingGroup) -> Json:
        template = _template_of(group)
        asked = {
            "LaunchTemplateId": template["LaunchTemplateId"],
            "Versions": [template["Version"]],
        }
        (version,) = self.describe_versions(asked)["LaunchTemplateVersions"]
        return dict(version["LaunchTemplateData"])

    def describe_versions(self, params: Json) -> Json:
        """moto's listing of all templates has no pages, and ignores which version is asked for."""
        describe = partial(self._moto.call, "ec2", "DescribeLaunchTemplateVersions")
        if params.keys() & {"LaunchTemplateId", "LaunchTemplateName"}:
            found = describe(**params)["LaunchTemplateVersions"]
            resolves = params.get("ResolveAlias")
            return {"LaunchTemplateVersions": [self._resolved(e) if resolves else e for e in found]}
        versions, size = params.get("Versions", ()), params.get("MaxResults", _MOST_TEMPLATES)
        if not versions or set(versions) - {"$Latest", "$Default"} or size > _MOST_TEMPLATES:
            raise AwsError("InvalidParameterValue", "List $Latest or $Default, 200 at a time")
        ids, start = list(self._moto.ec2.launch_templates), int(params.get("NextToken", 0))
        replies = (describe(LaunchTemplateId=n, Versions=versions) for n in ids[start:][:size])
        found = [each for reply in replies for each in reply["LaunchTemplateVersions"]]
        more = {"NextToken": str(start + size)} if start + size < len(ids) else {}
        return {"LaunchTemplateVersions": found, **more}

    def _resolved(self, version: Json) -> Json:
        data = version["LaunchTemplateData"]
        image = {"ImageId": self._launcher.resolve(data["ImageId"])}
        return version | {"LaunchTemplateData": data | image}

    def _architecture(self, instance_type: str) -> str:
        processor = self._launcher.instance_type(instance_type)["ProcessorInfo"]
        return "arm64" if "arm64" in processor["SupportedArchitectures"] else "x86_64"

    def ami_type(self, instance_type: str) -> str:
        architecture = self._architecture(instance_type).replace("arm64", "ARM_64")
        has_gpus = "GpuInfo" in self._launcher.instance_type(instance_type)
        return f"AL2023_{architecture}_{'NVIDIA' if has_gpus else 'STANDARD'}"

    def _register_image(self, image_id: str, architecture: str) -> None:
        self._moto.ec2.amis[image_id] = Ami(
            self._moto.ec2,
            image_id,
            name=f"amazon-eks-node-al2023-{architecture}-standard-1.34-v20260101",
            architecture=architecture,
            root_device_name="/dev/xvda",
            root_device_type="ebs",
        )


def _template_of(group: ScalingGroup) -> Json:
    mixed = group.configuration.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    return dict(mixed.get("LaunchTemplateSpecification") or group.configuration["LaunchTemplate"])


def _edit_policy(group: ScalingGroup, **changes: Any) -> None:
    policy = group.configuration["MixedInstancesPolicy"]
    edited = {"LaunchTemplate": policy["LaunchTemplate"] | changes}
    group.launches_from = {"MixedInstancesPolicy": policy | edited}

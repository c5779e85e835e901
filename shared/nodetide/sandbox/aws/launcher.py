"""Turns a group's configuration, as moto holds it just now, into a new instance."""

import ipaddress
import itertools
from dataclasses import replace

from nodetide.model.selectors import Taint
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.moto_account import AwsError, MotoAccount
from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import Json

_IMAGE_VOLUME_GIB = 20
_FIRST_ADDRESS = ipaddress.ip_address("10.0.1.10")


class Launcher:
    def __init__(self, moto: MotoAccount) -> None:
        self._moto = moto
        self._serials = itertools.count()
        self.parameters: dict[str, str] = {}
        """Systems Manager's, each holding an image's id."""

    def resolve(self, image: str) -> str:
        name = image.removeprefix("resolve:ssm:")
        if name != image and name not in self.parameters:
            raise AwsError("SsmInvalidParameter", f"The parameter {name} was not found")
        return self.parameters.get(name, image)

    def zone_ids(self) -> dict[str, str]:
        zones = self._moto.call("ec2", "DescribeAvailabilityZones")["AvailabilityZones"]
        return {zone["ZoneName"]: zone["ZoneId"] for zone in zones}

    def instance_type(self, name: str) -> Json:
        reply = self._moto.call("ec2", "DescribeInstanceTypes", InstanceTypes=[name])
        return dict(reply["InstanceTypes"][0])

    def launch(
        self, group: Json, zone: str, type_name: str | None, node: NodeProfile, in_service_at: float
    ) -> SimulatedInstance:
        """Without a type's name, the first that the group allows."""
        policy = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        overrides = {
            e["InstanceType"]: e for e in policy.get("Overrides", ()) if "InstanceType" in e
        }
        type_name = type_name or next(iter(overrides), None)
        override = overrides.get(type_name, {})
        source, data = self._source(group, override)
        type_name = type_name or data["InstanceType"]
        image_id = self.resolve(override.get("ImageId") or data["ImageId"])
        disks = data.get("BlockDeviceMappings") or [{}]
        serial = next(self._serials)
        return SimulatedInstance(
            id=f"i-0{serial + 1:016x}",
            group=group["AutoScalingGroupName"],
            zone=zone,
            zone_id=self.zone_ids()[zone],
            region=self._moto.region,
            address=str(_FIRST_ADDRESS + serial),
            instance_type=self.instance_type(type_name),
            weight=int(override.get("WeightedCapacity", 0)) or None,
            image_id=image_id,
            source=source,
            root_volume_gib=disks[0].get("Ebs", {}).get("VolumeSize", _IMAGE_VOLUME_GIB),
            node=self._with_node_group(node, group, image_id),
            in_service_at=in_service_at,
        )

    def _source(self, group: Json, override: Json) -> tuple[Json, Json]:
        if name := group.get("LaunchConfigurationName"):
            reply = self._moto.call(
                "autoscaling", "DescribeLaunchConfigurations", LaunchConfigurationNames=[name]
            )
            return {"LaunchConfigurationName": name}, reply["LaunchConfigurations"][0]
        policy = group.get("MixedInstancesPolicy")
        template = override.get("LaunchTemplateSpecification") or (
            policy["LaunchTemplate"]["LaunchTemplateSpecification"]
            if policy
            else group["LaunchTemplate"]
        )
        version = self._moto.call(
            "ec2",
            "DescribeLaunchTemplateVersions",
            LaunchTemplateId=template["LaunchTemplateId"],
            Versions=[template.get("Version", "$Default")],
        )["LaunchTemplateVersions"][0]
        resolved = {**template, "Version": str(version["VersionNumber"])}
        return {"LaunchTemplate": resolved}, version["LaunchTemplateData"]

    def _with_node_group(self, node: NodeProfile, group: Json, image_id: str) -> NodeProfile:
        tags = {tag["Key"]: tag["Value"] for tag in group.get("Tags", ())}
        if not {"eks:cluster-name", "eks:nodegroup-name"} <= tags.keys():
            return node
        managed = self._moto.call(
            "eks",
            "DescribeNodegroup",
            clusterName=tags["eks:cluster-name"],
            nodegroupName=tags["eks:nodegroup-name"],
        )["nodegroup"]
        labels = {
            "eks.amazonaws.com/capacityType": managed["capacityType"],
            "eks.amazonaws.com/nodegroup": managed["nodegroupName"],
            "eks.amazonaws.com/nodegroup-image": image_id,
            **managed.get("labels", {}),
        }
        taints = [
            Taint(each["key"], each.get("value", ""), each["effect"].title().replace("_", ""))
            for each in managed.get("taints", ())
        ]
        return replace(node, labels={**labels, **node.labels}, taints=(*taints, *node.taints))

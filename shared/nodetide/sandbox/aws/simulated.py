"""One region of a simulated AWS account, with short ways to set up node groups."""

import base64
import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from moto.ec2.models.amis import Ami

from nodetide.model.clock import Clock
from nodetide.model.groups import Transition
from nodetide.sandbox.aws.autoscaling_api import AutoScalingApi
from nodetide.sandbox.aws.disruptions import Disruptions
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.instances import ImageFault, NodeProfile, SimulatedInstance, Termination
from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.aws.lifecycle_hooks import LAUNCHING, TERMINATING
from nodetide.sandbox.aws.moto_account import AwsError, MotoAccount, is_write, throttling
from nodetide.sandbox.aws.prices import Prices
from nodetide.sandbox.aws.scaling_group import Delays, ScalingGroup
from nodetide.sandbox.aws.zonal_shifts import ZonalShifts
from nodetide.sandbox.faults import Call, Faults
from nodetide.sandbox.objects import Json

CLUSTER = "sandbox"
DISCOVERY_TAGS = {
    "k8s.io/cluster-autoscaler/enabled": "true",
    f"k8s.io/cluster-autoscaler/{CLUSTER}": "owned",
}
_OWNER_TAG = {
    "Key": f"kubernetes.io/cluster/{CLUSTER}",
    "Value": "owned",
    "PropagateAtLaunch": True,
}
DISCOVERY_FLAG = "--node-group-auto-discovery=asg:tag=" + ",".join(DISCOVERY_TAGS)

_IMAGES = {"x86_64": "ami-0a1b2c3d4e5f60001", "arm64": "ami-0a1b2c3d4e5f60002"}
_FIRST_INSTANCES_AGE = 3600
_MOST_TEMPLATES = 200


class SimulatedAws:
    """nodetide calls `serve`, which injects the faults. A test calls `call`, which does not."""

    def __init__(
        self,
        clock: Clock,
        *,
        region: str = "us-east-1",
        delays: Delays | None = None,
        node: NodeProfile | None = None,
        faults: Faults | None = None,
    ) -> None:
        self.region = region
        self.faults = faults or Faults()
        self.node = node or NodeProfile()
        """For groups that are given no profile of their own."""
        self.groups: dict[str, ScalingGroup] = {}
        """By the name that each was added under, which for a managed one is not its ASG's."""
        self.lock = threading.RLock()
        self._clock = clock
        self._moto = MotoAccount(region)
        self._launcher = Launcher(self._moto)
        self.events = EventQueue(self._moto.id, region, clock)
        self.ec2 = Disruptions(self.events, clock)
        self._autoscaling = AutoScalingApi(
            self._moto, self._launcher, self.events, clock, delays or Delays()
        )
        self.prices = Prices(self._launcher, clock)
        self.shifts = ZonalShifts(self._launcher, clock)
        self._operations: dict[str, Callable[[Json], Json]] = {
            **self._autoscaling.operations,
            "DescribeCluster": self._describe_cluster,
            "GetManagedResource": self.shifts.get_managed_resource,
            "DescribeLaunchTemplateVersions": self._describe_templates,
            "DescribeNodegroup": self._describe_node_group,
            "DescribeSpotPriceHistory": self.prices.describe_spot_price_history,
            "GetProducts": self.prices.get_products,
        }
        for architecture, image_id in _IMAGES.items():
            self._register_image(image_id, architecture)

    def close(self) -> None:
        self._moto.close()

    def serve(self, service: str, operation: str, params: Json) -> Json:
        call = Call(self._clock.now(), service, operation, params, is_write(operation))
        with self.lock:
            return self.faults.guard(call, lambda: self.call(service, operation, **params))

    def call(self, service: str, operation: str, **params: Any) -> Json:
        with self.lock:
            if operation in self._operations:
                return self._operations[operation](params)
            return self._moto.call(service, operation, **params)

    def step(self) -> None:
        with self.lock:
            self.ec2.timers.step()
            for group in self._autoscaling.groups.values():
                group.step()

    def instances(self) -> list[SimulatedInstance]:
        with self.lock:
            return [each for group in self._autoscaling.groups.values() for each in group.machines]

    def throttle(self, every: int = 2, times: float = math.inf) -> None:
        """Refuses one call to AWS in `every`, starting with the next, until `faults.clear()`."""
        calls = itertools.count()
        self.faults.before(
            "*",
            throttling(),
            times=times,
            when=lambda call: call.service != "kubernetes" and next(calls) % every == 0,
        )

    def protect(self, instance: SimulatedInstance, on: bool = True) -> None:
        """A person's scale-in protection."""
        self.call(
            "autoscaling",
            "SetInstanceProtection",
            AutoScalingGroupName=instance.group,
            InstanceIds=[instance.id],
            ProtectedFromScaleIn=on,
        )

    def shift_cluster(self, zone: str | None) -> None:
        """Away from that zone, or back. Only managed node groups follow; the caller cordons."""
        self._ensure_cluster()
        arn = self.call("eks", "DescribeCluster", name=CLUSTER)["cluster"]["arn"]
        self.shifts.away_from[arn] = zone
        for group in self.groups.values():
            if any(tag["Key"] == "eks:nodegroup-name" for tag in group.configuration["Tags"]):
                group.shifted_zone = zone

    def shift_group(self, group: ScalingGroup, zone: str | None) -> None:
        self.shifts.away_from[group.configuration["AutoScalingGroupARN"]] = zone
        group.shifted_zone = zone
        group.policies["AvailabilityZoneImpairmentPolicy"] = {"ZonalShiftEnabled": True}

    def new_image(
        self, group: ScalingGroup, fault: ImageFault | None = None, *, parameter: str = ""
    ) -> str:
        """Has the group launch a new image, by a new template version or by that SSM parameter."""
        with self.lock:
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
        with self.lock:
            if group.configuration.get("MixedInstancesPolicy"):
                _edit_policy(group, Overrides=[{"InstanceType": instance_type}])
            else:
                self.new_version(group, InstanceType=instance_type)

    def new_version(self, group: ScalingGroup, *, use: bool = True, **changes: Any) -> Json:
        """Adds a template version and returns it. Without `use`, only $Latest follows."""
        with self.lock:
            template = _template_of(group)
            created = self.call(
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
        (version,) = self._describe_templates(asked)["LaunchTemplateVersions"]
        return dict(version["LaunchTemplateData"])

    def add_hook(
        self,
        group: ScalingGroup,
        name: str,
        transition: Transition = "terminate",
        heartbeat: int = 3600,
        default: str = "CONTINUE",
    ) -> None:
        self.call(
            "autoscaling",
            "PutLifecycleHook",
            AutoScalingGroupName=group.name,
            LifecycleHookName=name,
            LifecycleTransition=LAUNCHING if transition == "launch" else TERMINATING,
            HeartbeatTimeout=heartbeat,
            DefaultResult=default,
        )

    @property
    def terminations(self) -> list[Termination]:
        groups = self._autoscaling.groups.values()
        return sorted((each for g in groups for each in g.terminations), key=lambda each: each.at)

    def add_group(
        self,
        name: str,
        size: tuple[int, int, int] = (0, 0, 10),
        *,
        instance_type: str = "m5.xlarge",
        zones: str = "a",
        tags: Mapping[str, str] | None = None,
        discoverable: bool = True,
        root_volume_gib: int = 20,
        user_data: str = "",
        mixed: Mapping[str, int | None] | None = None,
        spot: bool = False,
        suspended: Sequence[str] = (),
        protects_new_instances: bool = False,
        node: NodeProfile | None = None,
        first_zones: str = "",
        first_types: Sequence[str] = (),
        template_version: str = "$Latest",
    ) -> ScalingGroup:
        """An Auto Scaling group whose instances have been running for an hour.

        `size` is minimum, desired and maximum. Zones are letters: "abc". `mixed` gives instance
        types with their weights, or None for no weight. `first_*` set the first launches.
        """
        data: Json = {
            "ImageId": _IMAGES[self._architecture(next(iter(mixed or [instance_type])))],
            "BlockDeviceMappings": [
                {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": root_volume_gib}}
            ],
            **({"UserData": base64.b64encode(user_data.encode()).decode()} if user_data else {}),
        }
        all_tags = {**(DISCOVERY_TAGS if discoverable else {}), **(tags or {})}
        with self.lock:
            self.call(
                "autoscaling",
                "CreateAutoScalingGroup",
                AutoScalingGroupName=name,
                MinSize=size[0],
                DesiredCapacity=size[1],
                MaxSize=size[2],
                NewInstancesProtectedFromScaleIn=protects_new_instances,
                AvailabilityZones=[self.region + letter for letter in zones],
                Tags=[_OWNER_TAG, *({"Key": k, "Value": v} for k, v in all_tags.items())],
                **self._launch_source(name, data, instance_type, mixed, spot, template_version),
            )
            if suspended:
                self.call(
                    "autoscaling",
                    "SuspendProcesses",
                    AutoScalingGroupName=name,
                    ScalingProcesses=list(suspended),
                )
            group = self.groups[name] = self._autoscaling.groups[name]
            group.node = node or self.node
            group.next_zones = [self.region + letter for letter in first_zones]
            group.next_types = list(first_types)
            group.fill(_FIRST_INSTANCES_AGE)
        return group

    def add_node_group(
        self,
        name: str,
        size: tuple[int, int, int] = (0, 0, 10),
        *,
        instance_type: str = "m5.xlarge",
        zones: str = "a",
        labels: Mapping[str, str] | None = None,
        taints: Sequence[Json] = (),
        tags: Mapping[str, str] | None = None,
        asg_tags: Mapping[str, str] | None = None,
        root_volume_gib: int = 20,
        spot: bool = False,
        node: NodeProfile | None = None,
        template_version: str = "$Latest",
    ) -> ScalingGroup:
        """An EKS managed node group and the ASG behind it. Taints are in EKS's own spelling."""
        role = self._ensure_cluster()
        self.call(
            "eks",
            "CreateNodegroup",
            clusterName=CLUSTER,
            nodegroupName=name,
            nodeRole=role,
            subnets=[f"subnet-{letter}" for letter in zones],
            instanceTypes=[instance_type],
            amiType=self._ami_type(instance_type),
            capacityType="SPOT" if spot else "ON_DEMAND",
            diskSize=root_volume_gib,
            labels=dict(labels or {}),
            taints=list(taints),
            **({"tags": dict(tags)} if tags else {}),
        )
        group = self.add_group(
            f"eks-{name}-5ac8e1f2",
            size,
            zones=zones,
            tags={"eks:cluster-name": CLUSTER, "eks:nodegroup-name": name, **(asg_tags or {})},
            root_volume_gib=root_volume_gib,
            mixed={instance_type: None},
            spot=spot,
            node=node,
            template_version=template_version,
        )
        self.groups[name] = self.groups.pop(group.name)
        return group

    def _launch_source(
        self,
        name: str,
        data: Json,
        instance_type: str,
        mixed: Mapping[str, int | None] | None,
        spot: bool,
        version: str,
    ) -> Json:
        if not mixed:
            market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
            data = {**data, "InstanceType": instance_type, **market}
        created = self.call(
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

    def _ensure_cluster(self) -> str:
        """Returns its role's ARN."""
        role = f"arn:aws:iam::{self._moto.id}:role/{CLUSTER}"
        if not self.call("eks", "ListClusters")["clusters"]:
            self.call("eks", "CreateCluster", name=CLUSTER, roleArn=role, resourcesVpcConfig={})
        return role

    def _describe_cluster(self, params: Json) -> Json:
        cluster = self._moto.call("eks", "DescribeCluster", **params)["cluster"]
        config = {"enabled": cluster["arn"] in self.shifts.away_from}
        return {"cluster": cluster | {"zonalShiftConfig": config}}

    def _describe_templates(self, params: Json) -> Json:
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

    def _describe_node_group(self, params: Json) -> Json:
        described = self._moto.call("eks", "DescribeNodegroup", **params)["nodegroup"]
        group = self.groups[params["nodegroupName"]]
        sizes = {"minSize": group.minimum, "desiredSize": group.desired, "maxSize": group.maximum}
        resources = {"autoScalingGroups": [{"name": group.name}]}
        live = {"scalingConfig": sizes, "resources": resources, "status": group.node_group_status}
        repair = {"nodeRepairConfig": {"enabled": group.node_group_repairs}}
        return {"nodegroup": {**described, **live, **repair}}

    def _architecture(self, instance_type: str) -> str:
        processor = self._launcher.instance_type(instance_type)["ProcessorInfo"]
        return "arm64" if "arm64" in processor["SupportedArchitectures"] else "x86_64"

    def _ami_type(self, instance_type: str) -> str:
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

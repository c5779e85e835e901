"""One region of a simulated AWS account, with short ways to set up node groups."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nodetide.model.clock import Clock
from nodetide.model.groups import Transition
from nodetide.sandbox.aws.autoscaling_api import AutoScalingApi
from nodetide.sandbox.aws.disruptions import Disruptions
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.instances import SimulatedInstance
from nodetide.sandbox.aws.launch_templates import LaunchTemplates
from nodetide.sandbox.aws.launcher import Launcher
from nodetide.sandbox.aws.lifecycle_hooks import LAUNCHING, TERMINATING
from nodetide.sandbox.aws.moto_account import MotoAccount, is_write, throttling
from nodetide.sandbox.aws.prices import Prices
from nodetide.sandbox.aws.scaling_group import Delays, ScalingGroup
from nodetide.sandbox.aws.zonal_shifts import ZonalShifts
from nodetide.sandbox.faults import Call, Faults
from nodetide.sandbox.instances import ImageFault, NodeProfile, Termination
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

_FIRST_INSTANCES_AGE = 3600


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
        self._templates = LaunchTemplates(self._moto, self._launcher)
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
            "DescribeLaunchTemplateVersions": self._templates.describe_versions,
            "DescribeNodegroup": self._describe_node_group,
            "DescribeSpotPriceHistory": self.prices.describe_spot_price_history,
            "GetProducts": self.prices.get_products,
        }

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
        with self.lock:
            return self._templates.new_image(group, fault, parameter)

    def new_type(self, group: ScalingGroup, instance_type: str) -> None:
        with self.lock:
            self._templates.new_type(group, instance_type)

    def new_version(self, group: ScalingGroup, *, use: bool = True, **changes: Any) -> Json:
        with self.lock:
            return self._templates.new_version(group, use=use, **changes)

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
        all_tags = {**(DISCOVERY_TAGS if discoverable else {}), **(tags or {})}
        with self.lock:
            source = self._templates.create(
                name,
                instance_type=instance_type,
                mixed=mixed,
                spot=spot,
                root_volume_gib=root_volume_gib,
                user_data=user_data,
                version=template_version,
            )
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
                **source,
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
            amiType=self._templates.ami_type(instance_type),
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

    def _describe_node_group(self, params: Json) -> Json:
        described = self._moto.call("eks", "DescribeNodegroup", **params)["nodegroup"]
        group = self.groups[params["nodegroupName"]]
        sizes = {"minSize": group.minimum, "desiredSize": group.desired, "maxSize": group.maximum}
        resources = {"autoScalingGroups": [{"name": group.name}]}
        live = {"scalingConfig": sizes, "resources": resources, "status": group.node_group_status}
        repair = {"nodeRepairConfig": {"enabled": group.node_group_repairs}}
        return {"nodegroup": {**described, **live, **repair}}

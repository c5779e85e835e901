"""A simulated EC2 instance, as Auto Scaling and EC2 describe it."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from nodetide.sandbox.instances import NodeProfile
from nodetide.sandbox.objects import Json

_POWERED = (
    "Pending:Wait",
    "InService",
    "Terminating:Wait",
    "ReplacingRootVolume:Wait",
    "ReplacingRootVolume:Proceed",
    "Detached",
    "Warmed:Pending:Wait",
    "Warmed:Running",
)
_EC2_CODES = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}
STOPS = ("stopped", "maintenance")
"""The causes for which EC2 stops an instance. For any other, it terminates it."""


@dataclass(eq=False)
class SimulatedInstance:
    id: str
    group: str
    zone: str
    zone_id: str
    region: str
    address: str
    instance_type: Json
    """As DescribeInstanceTypes gives it."""
    weight: int | None
    source: Json
    """The launch template version, or launch configuration, as Auto Scaling lists it."""
    image_id: str
    root_volume_gib: int
    node: NodeProfile
    in_service_at: float
    """When it has booted. A launch hook may keep it out of service for longer."""
    launched_at: float = 0.0
    """EC2's LaunchTime, which is that of its latest start."""
    state: str = "Pending"
    protected: bool = False
    ended_at: float | None = None
    healthy: bool = True
    """Auto Scaling's opinion. It replaces an unhealthy instance."""
    hung: bool = False
    """Its kubelet is silent, and AWS sees nothing wrong."""
    at_risk: bool = False
    """It has had a rebalance recommendation."""
    interrupted: bool = False
    """It has had its two-minute notice."""
    dies_at: float = math.inf
    dies_of: str = ""
    dead: bool = False
    """EC2 has stopped or terminated it, which its group may not yet know."""
    was_warm: bool = False
    restarting_until: float = -math.inf
    """Until then its Node is NotReady, and keeps its pods."""

    @property
    def units(self) -> int:
        return self.weight or 1

    @property
    def counts(self) -> bool:
        return self.state.startswith(("Pending", "InService", "ReplacingRootVolume"))

    @property
    def powered(self) -> bool:
        return self.state in _POWERED and not (self.dead or self.hung)

    @property
    def node_name(self) -> str:
        domain = "ec2" if self.region == "us-east-1" else f"{self.region}.compute"
        return f"ip-{self.address.replace('.', '-')}.{domain}.internal"

    @property
    def ec2_state(self) -> str:
        if self.state == "Terminated" or (self.dead and self.dies_of not in STOPS):
            return "terminated"
        if self.state == "Terminating":
            return "shutting-down"
        if self.dead or self.state in ("Warmed:Stopped", "Warmed:Hibernated"):
            return "stopped"
        if self.dies_of == "stopped":
            return "stopping"
        return "pending" if self.state == "Pending" else "running"

    def describe_in_ec2(self) -> Json:
        return {
            "InstanceId": self.id,
            "InstanceType": self.instance_type["InstanceType"],
            "ImageId": self.image_id,
            "LaunchTime": datetime.fromtimestamp(self.launched_at, UTC),
            "Placement": {"AvailabilityZone": self.zone},
            "PrivateDnsName": self.node_name,
            "State": {"Code": _EC2_CODES[self.ec2_state], "Name": self.ec2_state},
        }

    def describe(self) -> Json:
        return {
            "InstanceId": self.id,
            "InstanceType": self.instance_type["InstanceType"],
            "AvailabilityZone": self.zone,
            "LifecycleState": self.state,
            "HealthStatus": "Healthy" if self.healthy else "Unhealthy",
            "ProtectedFromScaleIn": self.protected,
            **self.source,
            **({"WeightedCapacity": str(self.weight)} if self.weight else {}),
        }

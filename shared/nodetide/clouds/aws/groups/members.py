"""An Auto Scaling group's bounds and members, in the units of its desired capacity."""

from collections.abc import Mapping, Sequence
from typing import Literal

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.asg import suspended
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.clouds.aws.templates.instance_types import unit_weight
from nodetide.clouds.aws.templates.launch import Launch
from nodetide.model.groups import Instance, Size, Transition

_NOT_MEMBERS = ("Warmed:", "Detach")
_HELD_AT: dict[str, Transition] = {
    "Pending:Wait": "launch",
    "Terminating:Wait": "terminate",
    "ReplacingRootVolume:Wait": "terminate",
}


def read_unit_weights(asg: Json, catalog: Catalog) -> dict[str, int]:
    if asg.get("DesiredCapacityType", "units") == "units":
        return {}
    types = catalog.hardware(filter(None, (each.get("InstanceType") for each in _members(asg))))
    return {name: unit_weight(asg, hardware) or 1 for name, hardware in types.items()}


def size_of(asg: Json, unit_weights: Mapping[str, int], launches: Sequence[Launch] = ()) -> Size:
    """The group's size and members. Without `launches`, no instance is marked as outdated."""
    overrides = asg.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", [])
    weights = {each.get("InstanceType"): each.get("WeightedCapacity") for each in overrides}
    weights |= unit_weights
    instances = (
        Instance(
            id=member["InstanceId"],
            zone=member["AvailabilityZone"],
            instance_type=member.get("InstanceType", ""),
            # An instance whose type was taken off the list keeps the weight that it last had.
            weight=int(
                weights.get(member.get("InstanceType")) or member.get("WeightedCapacity") or 1
            ),
            state=_state(member["LifecycleState"]),
            outdated=bool(launches) and not any(_came_from(member, each) for each in launches),
            held_at=_HELD_AT.get(member["LifecycleState"]),
            protected=member.get("ProtectedFromScaleIn", False),
            failure=_failure(member),
            replacing_root_volume="RootVolume" in member["LifecycleState"],
            being_replaced=_being_replaced(member, asg),
        )
        for member in _members(asg)
    )
    by_id = sorted(instances, key=lambda instance: instance.id)
    return Size(asg["MinSize"], asg["DesiredCapacity"], asg["MaxSize"], tuple(by_id))


def _members(asg: Json) -> list[Json]:
    listed = asg.get("Instances", [])
    return [each for each in listed if not each["LifecycleState"].startswith(_NOT_MEMBERS)]


def _state(lifecycle: str) -> Literal["pending", "running", "standby", "terminating"]:
    if lifecycle.startswith("Terminat"):
        return "terminating"
    if lifecycle.startswith("Pending"):
        return "pending"
    return "standby" if lifecycle.endswith("Standby") else "running"


def _failure(member: Json) -> str | None:
    if _is_unhealthy(member) and _state(member["LifecycleState"]) == "pending":
        return "Auto Scaling found it unhealthy before it entered service"
    return None


def _being_replaced(member: Json, asg: Json) -> str | None:
    lifecycle = member["LifecycleState"]
    if lifecycle.startswith("ReplacingRootVolume"):
        return "Auto Scaling is replacing its root volume"
    is_due = _is_unhealthy(member) and lifecycle == "InService"
    if is_due and not suspended(asg) & {"ReplaceUnhealthy", "Terminate"}:
        return "Auto Scaling has found it unhealthy, and replaces it"
    return None


def _is_unhealthy(member: Json) -> bool:
    return str(member.get("HealthStatus")).lower() == "unhealthy"


def _came_from(member: Json, launch: Launch) -> bool:
    if template := member.get("LaunchTemplate"):
        version = template.get("Version", "")
        same_version = version == launch.version or not version.isdigit()
        return template.get("LaunchTemplateId") == launch.source and same_version
    return member.get("LaunchConfigurationName") == launch.source

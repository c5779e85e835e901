"""What AWS shows only in a group's scaling activities, such as failed launches."""

import re

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.model.groups import LaunchFailure

# Auto Scaling's own calls to EC2 can be throttled too. That says nothing about capacity.
_THROTTLED = re.compile(r"request ?limit ?exceeded|rate exceeded|throttl", re.IGNORECASE)
_ZONE_IS_FULL = re.compile(
    r"sufficient .*capacity|InsufficientInstanceCapacity|UnfulfillableCapacity|no Spot capacity"
    r"|not enough free addresses|not supported in your requested Availability Zone",
    re.IGNORECASE,
)
_ZONE_DETAIL = re.compile(r'"Availability Zone"\s*:\s*"([^"]+)"')
_INSTANCE_ID = re.compile(r"\bi-[0-9a-f]+")


def latest_launch_failure(clients: Clients, asg: Json) -> LaunchFailure | None:
    """Reads only the newest page: AWS retries a launch, so a lasting failure recurs."""
    failed = list(filter(_is_failed_launch, _newest(clients, asg["AutoScalingGroupName"])))
    if (latest := max(failed, key=_ended_at, default=None)) is None:
        return None
    strategy = asg.get("AvailabilityZoneDistribution", {}).get("CapacityDistributionStrategy")
    tried = (
        sorted(failed, key=_ended_at) if _full_zone(latest) and strategy != "balanced-only" else []
    )
    by_zone = {zone: _ended_at(each) for each in tried if (zone := _full_zone(each))}
    return LaunchFailure(_ended_at(latest), failure_cause(latest), by_zone)


def new_to_warm_pool(clients: Clients, group: str) -> set[str]:
    """The instances whose latest activity is their launch into the warm pool."""
    latest = {
        instance: activity
        for activity in sorted(_newest(clients, group), key=lambda each: each["StartTime"])
        for instance in _INSTANCE_ID.findall(activity.get("Description", ""))
    }
    return {instance for instance, activity in latest.items() if _is_for_warm_pool(activity)}


def failure_cause(activity: Json) -> str:
    return " ".join(str(activity.get("StatusMessage") or "AWS gives no reason").split())


def is_capacity_failure(activity: Json) -> bool:
    """Whether this failed launch was for the group itself, and was really tried."""
    return not _is_for_warm_pool(activity) and not _THROTTLED.search(failure_cause(activity))


def _newest(clients: Clients, group: str) -> list[Json]:
    """The newest page of activities. Those still in progress are listed first."""
    pages = clients.pages(
        "autoscaling:DescribeScalingActivities",
        f"read the scaling activities of group {group}",
        "Activities",
        AutoScalingGroupName=group,
    )
    return next(pages)


def _full_zone(activity: Json) -> str | None:
    """The zone that lacked capacity. None if another zone would not help, as with a quota."""
    named = _ZONE_DETAIL.search(activity.get("Details", ""))
    return named[1] if named and _ZONE_IS_FULL.search(failure_cause(activity)) else None


def _is_for_warm_pool(activity: Json) -> bool:
    description = str(activity.get("Description")).lower()
    return description.startswith("launching") and "into warm pool" in description


def _is_failed_launch(activity: Json) -> bool:
    return (
        activity["StatusCode"] in ("Failed", "Cancelled")
        and activity.get("Description", "").startswith(("Launching", "Placing Spot"))
        and is_capacity_failure(activity)
    )


def _ended_at(activity: Json) -> float:
    # The end is given in whole seconds, and so can come before the start.
    return float(max(activity[key].timestamp() for key in {"StartTime", "EndTime"} & set(activity)))

"""A group's warm pool, whose instances are not members unless they are returning to it."""

from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.aws.api.cache import CHANGEABLE, Cache
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.activities import new_to_warm_pool
from nodetide.clouds.aws.groups.asg import reuses_instances
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group, Instance


def read_warm_pool(asg: Json, cache: Cache) -> list[Json]:
    """Its instances. Cached until its size or the members change, unless members can return."""
    group = asg["AutoScalingGroupName"]

    def fetch() -> list[Json]:
        return cache.clients.read_all(
            "autoscaling:DescribeWarmPool",
            f"read the warm pool of group {group}",
            "Instances",
            AutoScalingGroupName=group,
        )

    if reuses_instances(asg):
        return cache.uncached("autoscaling", fetch)
    members = frozenset(each["InstanceId"] for each in asg.get("Instances", []))
    key = ("warm pool", group, asg["WarmPoolSize"], members)
    return cache.get("autoscaling", key, CHANGEABLE, fetch)


def with_warm_pool(group: Group, asg: Json, cache: Cache) -> Group:
    """Adds the warm pool. A returning instance may still run pods, so it stays a member."""
    members = {each.id: each for each in group.size.instances}
    warm = {
        e["InstanceId"]: e for e in read_warm_pool(asg, cache) if e["InstanceId"] not in members
    }
    arriving = {key for key in warm if warm[key]["LifecycleState"].startswith("Warmed:Pending")}
    if arriving and reuses_instances(asg):
        # A new instance has the same states. If that cannot be told, a needless drain is harmless.
        with suppress(TryLater, Refused, LookupError):
            arriving -= new_to_warm_pool(cache.clients, group.id)
        members |= {key: _returning(warm.pop(key)) for key in arriving}
    size = replace(group.size, instances=tuple(members[key] for key in sorted(members)))
    return replace(group, size=size, warm_instances=tuple(sorted(warm)))


def _returning(listed: Json) -> Instance:
    return Instance(
        listed["InstanceId"],
        listed["AvailabilityZone"],
        listed.get("InstanceType", ""),
        state="terminating",
        outdated=True,
        held_at="terminate" if listed["LifecycleState"] == "Warmed:Pending:Wait" else None,
    )

"""Adds a group's stopped instances, warm pool, hooks and failed launches, each only if needed."""

from msgspec.structs import replace

from nodetide.clouds.aws.api.cache import Cache
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.activities import latest_launch_failure
from nodetide.clouds.aws.groups.asg import (
    is_managed,
    reuses_instances,
    suspended,
    tags_its_instances,
    tags_of,
)
from nodetide.clouds.aws.groups.hooks import Hooks
from nodetide.clouds.aws.groups.instances import read_stopped
from nodetide.clouds.aws.groups.warm_pools import with_warm_pool
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group

_FAULTS = (TryLater, Refused, LookupError)
_NEEDED_TO_REPLACE = {"HealthCheck", "ReplaceUnhealthy", "Terminate"}
"""With any of these processes suspended, Auto Scaling leaves a stopped instance alone."""


def with_status(group: Group, asg: Json, cache: Cache, cluster: str) -> tuple[Group, list[str]]:
    """The group and warnings. An unreadable group needs this too, as its hooks must complete."""
    takes_hooks = not is_managed(asg) and not asg.get("Status")
    can_release = takes_hooks and not group.growth_hold and tags_its_instances(asg, cluster)
    # Capacity Rebalancing answers a spot notice itself, and then refuses a detachment.
    replaces_at_risk = bool(asg.get("CapacityRebalance"))
    group = replace(
        group,
        takes_hooks=takes_hooks,
        can_protect=True,
        can_release=can_release and not replaces_at_risk,
        replaces_at_risk=replaces_at_risk,
        keeps_stopped=bool(suspended(asg) & _NEEDED_TO_REPLACE),
        protects_new_instances=bool(asg.get("NewInstancesProtectedFromScaleIn")),
        tag_keys=tuple(sorted(tags_of(asg))),
    )
    warnings = []
    try:
        if group.keeps_stopped and group.size.instances:
            group = _with_stopped(group, read_stopped(cache, group.id))
    except _FAULTS as error:
        hold = f"its stopped instances are not known: {_reason(error)}"
        group = replace(group, shrink_hold=group.shrink_hold or hold)
        warnings.append(f"group {group.id} does not shrink while {hold}")
    try:
        if asg.get("WarmPoolSize") or reuses_instances(asg):
            group = with_warm_pool(group, asg, cache)
    except _FAULTS as error:
        group = replace(group, problem=group.problem or _reason(error))
    try:
        if not is_managed(asg) and any(each.held_at for each in group.size.instances):
            group = replace(group, hooks=Hooks(cache.clients).read(group.id))
    except _FAULTS as error:
        group = replace(group, problem=group.problem or _reason(error))
    try:
        if group.size.delivered < group.size.target:
            group = replace(group, launch_failure=latest_launch_failure(cache.clients, asg))
    except _FAULTS as error:
        warnings.append(f"group {group.id}: a failed launch may be noticed late: {_reason(error)}")
    return group, warnings


def _with_stopped(group: Group, stopped: set[str]) -> Group:
    instances = tuple(
        replace(each, stopped=True, failure=None)
        if each.id in stopped and each.state != "terminating"
        else each
        for each in group.size.instances
    )
    return replace(group, size=replace(group.size, instances=instances))


def _reason(error: Exception) -> str:
    return f"AWS's reply lacks {error}" if isinstance(error, LookupError) else str(error)

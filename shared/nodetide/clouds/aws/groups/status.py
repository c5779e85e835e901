"""What a group's description leaves out. Each part is read only when there is cause to."""

from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.clouds.aws.groups.activities import latest_launch_failure, new_to_warm_pool
from nodetide.clouds.aws.groups.asg import (
    is_managed,
    reuses_instances,
    suspended,
    tags_its_instances,
    tags_of,
)
from nodetide.clouds.aws.groups.hooks import Hooks
from nodetide.clouds.aws.templates.catalog import Catalog
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Group, Instance

_FAULTS = (TryLater, Refused, LookupError)
_NEEDED_TO_REPLACE = {"HealthCheck", "ReplaceUnhealthy", "Terminate"}
"""With any of these processes suspended, Auto Scaling leaves a stopped instance alone."""


def read_lifecycle(
    group: Group, asg: Json, catalog: Catalog, clients: Clients, cluster: str
) -> tuple[Group, list[str]]:
    """Also for a group whose template is unreadable, as its hooks must still be completed."""
    ours = not is_managed(asg) and not asg.get("Status")
    can_release = ours and not group.growth_hold and tags_its_instances(asg, cluster)
    # Capacity Rebalancing answers a spot notice itself, and then refuses a detachment.
    replaces_at_risk = bool(asg.get("CapacityRebalance"))
    group = replace(
        group,
        takes_hooks=ours,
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
            group = _with_stopped(group, catalog.stopped_instances(group.id))
    except _FAULTS as error:
        hold = f"its stopped instances are not known: {_reason(error)}"
        group = replace(group, shrink_hold=group.shrink_hold or hold)
        warnings.append(f"group {group.id} does not shrink while {hold}")
    try:
        if asg.get("WarmPoolSize") or reuses_instances(asg):
            group = _with_warm_pool(group, asg, catalog, clients)
    except _FAULTS as error:
        group = replace(group, problem=group.problem or _reason(error))
    try:
        if not is_managed(asg) and any(each.held_at for each in group.size.instances):
            group = replace(group, hooks=Hooks(clients).read(group.id))
    except _FAULTS as error:
        group = replace(group, problem=group.problem or _reason(error))
    try:
        if group.size.delivered < group.size.target:
            group = replace(group, launch_failure=latest_launch_failure(clients, asg))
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


def _with_warm_pool(group: Group, asg: Json, catalog: Catalog, clients: Clients) -> Group:
    """An instance on its way back to the pool may still run pods, so it stays a member."""
    members = {each.id: each for each in group.size.instances}
    warm = {e["InstanceId"]: e for e in catalog.warm_pool(asg) if e["InstanceId"] not in members}
    arriving = {key for key in warm if warm[key]["LifecycleState"].startswith("Warmed:Pending")}
    if arriving and reuses_instances(asg):
        # A new instance has the same states. If that cannot be told, a needless drain is harmless.
        with suppress(*_FAULTS):
            arriving -= new_to_warm_pool(clients, group.id)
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


def _reason(error: Exception) -> str:
    return f"AWS's reply lacks {error}" if isinstance(error, LookupError) else str(error)

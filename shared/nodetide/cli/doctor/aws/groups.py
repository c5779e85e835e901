"""Checks Auto Scaling groups for mistyped tags, and for settings that conflict with nodetide."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence

from nodetide.cli.doctor.aws.account import Account
from nodetide.cli.doctor.findings import Finding, warning
from nodetide.cli.doctor.groups import missed_tags
from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups.asg import is_managed, tags_of
from nodetide.model.groups import Group
from nodetide.model.nodes import Node

_TEMPLATE = "k8s.io/cluster-autoscaler/node-template"


def check_unmanaged(
    unmanaged: Sequence[Json], wanted: Mapping[str, str], nodes: Sequence[Node]
) -> Iterator[Finding]:
    """Warns of unmanaged groups that have a mistyped tag, or nodes in this cluster."""
    in_cluster = {node.instance_id for node in nodes}
    for asg in unmanaged:
        name, missed = asg["AutoScalingGroupName"], missed_tags(wanted, tags_of(asg))
        has_nodes = any(each["InstanceId"] in in_cluster for each in asg.get("Instances", []))
        if missed and all(missed.values()):
            why = " and ".join(f"has {tag} in place of {key}" for key, tag in missed.items())
        elif missed and has_nodes:
            why = f"has nodes in this cluster, but lacks {' and '.join(missed)}"
        else:
            continue
        command = tag_command(name, {key: wanted[key] or "true" for key in missed})
        yield warning(
            "tags", f"group {name} is not managed: it {why}", f"if it should be: {command}"
        )


def check_settings(group: Group, asg: Json, *, drains_first: bool) -> Iterator[Finding]:
    name, target = f"group {group.id}", f"--auto-scaling-group-name {shlex.quote(group.id)}"
    for subject, tag in sorted(group.near_misses.items()):
        yield warning(
            "tags",
            f"{name}: the tag {tag} looks like a node template tag, but has no effect",
            f"rename it to {_TEMPLATE}/label/{subject}, or {_TEMPLATE}/resources/{subject}",
        )
    if group.rebalances_zones:
        suspend = f"aws autoscaling suspend-processes {target} --scaling-processes AZRebalance"
        yield warning(
            "groups",
            f"{name} rebalances its zones by terminating nodes, busy or not",
            "use one group for each zone" + ("" if is_managed(asg) else f", or: {suspend}"),
        )
    if is_managed(asg) or drains_first:
        return
    for key, what in (
        ("MaxInstanceLifetime", "a maximum instance lifetime"),
        ("CapacityRebalance", "Capacity Rebalancing"),
    ):
        if asg.get(key):
            text = f"{name} has {what}, which terminates nodes without a drain"
            yield warning("groups", text, "add the flag --terminate-hook")


def check_other_scalers(account: Account, managed: set[str]) -> Iterator[Finding]:
    for policy in account.list_all("autoscaling:DescribePolicies", "ScalingPolicies"):
        if policy["AutoScalingGroupName"] in managed and policy.get("Enabled", True):
            yield _other_scaler(
                policy, "scaling policy", "PolicyName", "delete-policy --policy-name"
            )
    key = "ScheduledUpdateGroupActions"
    for action in account.list_all("autoscaling:DescribeScheduledActions", key):
        if action["AutoScalingGroupName"] in managed and "DesiredCapacity" in action:
            command = "delete-scheduled-action --scheduled-action-name"
            yield _other_scaler(action, "scheduled action", "ScheduledActionName", command)


def _other_scaler(item: Json, kind: str, key: str, command: str) -> Finding:
    group = item["AutoScalingGroupName"]
    return warning(
        "groups",
        f"group {group} is also scaled by the {kind} {item[key]}, which may terminate busy nodes",
        f"aws autoscaling {command} {shlex.quote(item[key])} "
        f"--auto-scaling-group-name {shlex.quote(group)}",
    )


def tag_command(group: str, tags: Mapping[str, str]) -> str:
    """Returns the command that tags a group. It uses JSON, as the shorthand splits at commas."""
    place = {"ResourceId": group, "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    items = [place | {"Key": key, "Value": value} for key, value in tags.items()]
    text = json.dumps(items, ensure_ascii=not "".join([group, *tags, *tags.values()]).isprintable())
    return f"aws autoscaling create-or-update-tags --tags {shlex.quote(text)}"

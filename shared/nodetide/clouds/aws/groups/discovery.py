"""Finds the managed Auto Scaling groups, at a cost that does not grow with the account."""

from collections.abc import Mapping, Sequence
from typing import Any

from nodetide.clouds.aws.api.clients import Clients, Json, batches
from nodetide.clouds.aws.groups.asg import CLUSTER_TAG, tags_of
from nodetide.model.errors import Refused
from nodetide.settings import Settings

_PAGE = 100
_FALSE = ("false", "f", "0", "no", "n", "off", "disabled")


def discover(settings: Settings, clients: Clients) -> tuple[list[Json], list[str]]:
    """The groups in order of name, and warnings about those that were not found."""
    found: dict[str, Json] = {}
    warnings = []
    if tags := settings.auto_discovery.tags:
        found = _describe_tagged(clients, tags)
        if not found:
            wanted = " and ".join(f"{key}={value}" if value else key for key, value in tags.items())
            warnings.append(f"no Auto Scaling group in {clients.region} is tagged {wanted}")
    elif not settings.nodes:
        warnings.append("no groups are managed: give --node-group-auto-discovery or --nodes")
    names = sorted({static.id for static in settings.nodes} - set(found))
    found |= describe_named(clients, names)
    warnings += [
        f"--nodes names {name}, but {clients.region} has no such Auto Scaling group"
        for name in names
        if name not in found
    ]
    managed = []
    for name, asg in sorted(found.items()):
        cluster = tags_of(asg).get(CLUSTER_TAG)
        if cluster and settings.cluster_name and cluster != settings.cluster_name:
            warnings.append(
                f"group {name} is left alone: it belongs to cluster {cluster}, "
                f"not {settings.cluster_name}"
            )
        elif not opts_out(tags_of(asg), settings):
            managed.append(asg)
    if found and not (managed or warnings):
        warnings.append("no groups are managed: every group's discovery tag is set to false")
    return managed, warnings


def opts_out(tags: Mapping[str, str], settings: Settings) -> bool:
    """Whether a default discovery tag is false. Tags that a flag names are matched literally."""
    if "node-group-auto-discovery" in settings.given:
        return False
    values = (tags.get(key, "") for key in settings.auto_discovery.tags)
    return any(value.strip(" \"'").lower() in _FALSE for value in values)


def describe_one(clients: Clients, name: str) -> Json:
    asg = describe_named(clients, [name]).get(name)
    if asg is None:
        raise Refused(f"cannot read group {name}: it does not exist")
    return asg


def describe_named(clients: Clients, names: Sequence[str]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for batch in batches(names, _PAGE):
        subject = f"group {batch[0]}" if len(batch) == 1 else "the groups that --nodes names"
        found |= _describe(clients, f"read {subject}", AutoScalingGroupNames=batch)
    return found


def _describe_tagged(clients: Clients, tags: Mapping[str, str]) -> dict[str, Json]:
    filters = [
        {"Name": f"tag:{key}", "Values": [value]} if value else {"Name": "tag-key", "Values": [key]}
        for key, value in tags.items()
    ]
    found = _describe(clients, "list the tagged Auto Scaling groups", Filters=filters)
    # AWS does not document how two tag-key filters combine, so the result is checked.
    return {name: asg for name, asg in found.items() if _has_all(tags_of(asg), tags)}


def _has_all(actual: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return all(key in actual and value in ("", actual[key]) for key, value in wanted.items())


def _describe(clients: Clients, purpose: str, **selection: Any) -> dict[str, Json]:
    groups = clients.read_all(
        "autoscaling:DescribeAutoScalingGroups",
        purpose,
        "AutoScalingGroups",
        MaxRecords=_PAGE,
        **selection,
    )
    return {asg["AutoScalingGroupName"]: asg for asg in groups}

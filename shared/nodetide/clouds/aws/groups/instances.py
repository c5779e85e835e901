"""Reads from EC2 what Auto Scaling does not list about instances."""

from collections.abc import Sequence

from nodetide.clouds.aws.api.cache import Cache
from nodetide.clouds.aws.api.clients import Clients, Json, batches

MOST_FILTER_VALUES = 200


def describe_instances(clients: Clients, ids: Sequence[str], purpose: str) -> dict[str, Json]:
    """Descriptions by id. It uses a filter, as one unknown id in InstanceIds fails the call."""
    return {
        instance["InstanceId"]: instance
        for batch in batches(ids, MOST_FILTER_VALUES)
        for reservation in clients.read_all(
            "ec2:DescribeInstances",
            purpose,
            "Reservations",
            Filters=[{"Name": "instance-id", "Values": batch}],
        )
        for instance in reservation.get("Instances", [])
        if "InstanceId" in instance
    }


def read_launch_times(clients: Clients, group: str, ids: Sequence[str]) -> dict[str, float]:
    found = describe_instances(clients, ids, f"read the launch times of group {group}")
    return {
        id_: each["LaunchTime"].timestamp() for id_, each in found.items() if "LaunchTime" in each
    }


def read_terminated(clients: Clients, ids: Sequence[str]) -> set[str]:
    """The ids that are terminated. EC2 lists such an instance for about an hour."""
    found = describe_instances(clients, ids, "confirm that instances are terminated")
    return {id_ for id_, each in found.items() if each.get("State", {}).get("Name") == "terminated"}


def read_stopped(cache: Cache, group: str) -> set[str]:
    """The group's stopped instances. Never cached: one must not be taken for a dead node's."""
    reservations = cache.uncached(
        "ec2",
        lambda: cache.clients.read_all(
            "ec2:DescribeInstances",
            f"look for stopped instances in group {group}",
            "Reservations",
            Filters=[
                {"Name": "tag:aws:autoscaling:groupName", "Values": [group]},
                {"Name": "instance-state-name", "Values": ["stopping", "stopped"]},
            ],
        ),
    )
    return {each["InstanceId"] for found in reservations for each in found["Instances"]}

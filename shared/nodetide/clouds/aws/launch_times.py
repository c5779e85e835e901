"""When instances were launched, which Auto Scaling does not list."""

from collections.abc import Sequence

from nodetide.clouds.aws.clients import Clients, batches

_MOST_FILTER_VALUES = 200


def read_launch_times(clients: Clients, group: str, ids: Sequence[str]) -> dict[str, float]:
    """By filter, since one unknown id in InstanceIds would fail the whole call."""
    return {
        instance["InstanceId"]: instance["LaunchTime"].timestamp()
        for batch in batches(ids, _MOST_FILTER_VALUES)
        for reservation in clients.read_all(
            "ec2:DescribeInstances",
            f"read the launch times of group {group}",
            "Reservations",
            Filters=[{"Name": "instance-id", "Values": batch}],
        )
        for instance in reservation.get("Instances", [])
        if {"InstanceId", "LaunchTime"} <= instance.keys()
    }

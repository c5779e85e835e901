"""Scale-in protection, which AWS refuses for a whole batch if one instance cannot have it."""

from collections.abc import Sequence

from nodetide.clouds.aws.api.clients import Clients, batches
from nodetide.clouds.aws.api.failures import Rejected
from nodetide.clouds.aws.groups.discovery import describe_one
from nodetide.clouds.aws.groups.members import size_of
from nodetide.model.errors import TryLater

_IDS_PER_CALL = 50


def set_protection(clients: Clients, group: str, instance_ids: Sequence[str], on: bool) -> None:
    """Skips instances that are terminating or gone. Raises TryLater for a pending one."""
    try:
        _send(clients, group, instance_ids, on)
    except Rejected as error:
        if error.code != "ValidationError":
            raise
        wanted = set(instance_ids)
        left = [
            each
            for each in size_of(describe_one(clients, group), {}).instances
            if each.id in wanted and each.state != "terminating"
        ]
        _send(clients, group, [each.id for each in left if each.state != "pending"], on)
        if pending := [e.id for e in left if e.state == "pending" and e.protected != on]:
            raise TryLater(
                f"cannot {_purpose(group, on)}: {pending[0]} is not yet in service"
            ) from error


def _send(clients: Clients, group: str, instance_ids: Sequence[str], on: bool) -> None:
    for batch in batches(instance_ids, _IDS_PER_CALL):
        clients.attempt(
            "autoscaling:SetInstanceProtection",
            _purpose(group, on),
            AutoScalingGroupName=group,
            InstanceIds=batch,
            ProtectedFromScaleIn=on,
        )


def _purpose(group: str, on: bool) -> str:
    return f"{'set' if on else 'remove'} scale-in protection in group {group}"

"""nodetide's own lifecycle hooks. They are known by name, so no call here can touch another's.

Heartbeats can hold an instance for 100 times the hook's timeout, and for at most 48 hours.
"""

from collections.abc import Sequence

from nodetide.clouds.aws.api.clients import Clients, Json
from nodetide.clouds.aws.api.failures import ignoring
from nodetide.clouds.aws.groups.asg import is_managed
from nodetide.clouds.aws.groups.discovery import describe_one
from nodetide.clouds.aws.groups.members import size_of
from nodetide.model.errors import Refused
from nodetide.model.groups import Hook, Transition

NAMES: dict[Transition, str] = {"launch": "nodetide-launch", "terminate": "nodetide-terminate"}
TRANSITIONS: dict[Transition, str] = {
    "launch": "autoscaling:EC2_INSTANCE_LAUNCHING",
    "terminate": "autoscaling:EC2_INSTANCE_TERMINATING",
}

_NO_HOOK = "No Lifecycle Hook found"
_NOT_WAITING = ("No active Lifecycle Action found", _NO_HOOK)


class Hooks:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def read(self, group: str) -> tuple[Hook, ...]:
        return tuple(
            Hook(transition, hook["HeartbeatTimeout"])
            for transition, hook in self._describe(group).items()
            if hook["LifecycleTransition"] == TRANSITIONS[transition]
        )

    def set(self, group: str, hooks: Sequence[Hook]) -> None:
        present = self._describe(group)
        missing = [
            hook
            for hook in hooks
            if not _definition(hook).items() <= present.get(hook.transition, {}).items()
        ]
        if missing and is_managed(describe_one(self._clients, group)):
            raise Refused(f"cannot put a hook on group {group}: EKS manages its hooks")
        for hook in missing:
            self._clients.attempt(
                "autoscaling:PutLifecycleHook",
                f"put the {hook.transition} hook on group {group}",
                AutoScalingGroupName=group,
                **_definition(hook),
            )
        for transition in sorted(present.keys() - {hook.transition for hook in hooks}):
            self._delete(group, transition)

    def heartbeat(self, group: str, instance_id: str, transition: Transition) -> None:
        with ignoring(*_NOT_WAITING):
            self._clients.attempt(
                "autoscaling:RecordLifecycleActionHeartbeat",
                f"extend the {transition} hook of {instance_id} in group {group}",
                AutoScalingGroupName=group,
                LifecycleHookName=NAMES[transition],
                InstanceId=instance_id,
            )

    def complete(self, group: str, instance_id: str, transition: Transition) -> None:
        with ignoring(*_NOT_WAITING):
            self._clients.attempt(
                "autoscaling:CompleteLifecycleAction",
                f"complete the {transition} hook of {instance_id} in group {group}",
                AutoScalingGroupName=group,
                LifecycleHookName=NAMES[transition],
                InstanceId=instance_id,
                LifecycleActionResult="CONTINUE",
            )

    def _describe(self, group: str) -> dict[Transition, Json]:
        described = self._clients.read_all(
            "autoscaling:DescribeLifecycleHooks",
            f"read the hooks of group {group}",
            "LifecycleHooks",
            AutoScalingGroupName=group,
        )
        by_name = {hook.get("LifecycleHookName"): hook for hook in described}
        return {each: by_name[name] for each, name in NAMES.items() if name in by_name}

    def _delete(self, group: str, transition: Transition) -> None:
        if transition == "launch":
            # Deleting a launch hook abandons whatever waits on it, whatever its default result.
            for instance in size_of(describe_one(self._clients, group), {}).instances:
                if instance.held_at == "launch":
                    self.complete(group, instance.id, "launch")
        with ignoring(_NO_HOOK):
            self._clients.attempt(
                "autoscaling:DeleteLifecycleHook",
                f"delete the {transition} hook of group {group}",
                AutoScalingGroupName=group,
                LifecycleHookName=NAMES[transition],
            )


def _definition(hook: Hook) -> Json:
    return {
        "LifecycleHookName": NAMES[hook.transition],
        "LifecycleTransition": TRANSITIONS[hook.transition],
        "HeartbeatTimeout": hook.heartbeat_seconds,
        "DefaultResult": "CONTINUE",
    }

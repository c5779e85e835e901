"""One group's lifecycle hooks, and the instances that wait on them."""

import re
from dataclasses import dataclass

from nodetide.model.clock import Clock
from nodetide.sandbox.aws.event_queue import EventQueue
from nodetide.sandbox.aws.moto_account import AwsError, invalid
from nodetide.sandbox.objects import Json

LAUNCHING = "autoscaling:EC2_INSTANCE_LAUNCHING"
TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"

_RESULTS = ("CONTINUE", "ABANDON")
_MOST_HOOKS = 50
_LONGEST_WAIT = 48 * 3600


@dataclass
class Wait:
    instance_id: str
    hook: Json
    token: str
    since: float
    heard_at: float
    heartbeats: int = 0
    ended_at: float | None = None
    result: str | None = None
    ended_by: str | None = None
    """One of "completed", "timeout", "cap", "deleted" and "skipped"."""

    @property
    def name(self) -> str:
        return str(self.hook["LifecycleHookName"])


class LifecycleHooks:
    def __init__(self, group: str, events: EventQueue, clock: Clock) -> None:
        self.defined: dict[str, Json] = {}
        self.waiting: list[Wait] = []
        self.ended: list[Wait] = []
        self._group = group
        self._events = events
        self._clock = clock
        self._abandoned: set[str] = set()

    def put(self, params: Json) -> None:
        name = params["LifecycleHookName"]
        defaults = {"HeartbeatTimeout": 3600, "DefaultResult": "ABANDON"}
        hook = {**self.defined.get(name, defaults), **params, "AutoScalingGroupName": self._group}
        if not re.fullmatch(r"[A-Za-z0-9_/-]{1,255}", name):
            raise invalid(f"Value '{name}' at 'lifecycleHookName' failed to satisfy constraint")
        if hook.get("LifecycleTransition") not in (LAUNCHING, TERMINATING):
            raise invalid(f"LifecycleTransition must be {LAUNCHING} or {TERMINATING}")
        if not 30 <= hook["HeartbeatTimeout"] <= 7200:
            raise invalid("HeartbeatTimeout must be between 30 and 7200 seconds")
        if hook["DefaultResult"] not in _RESULTS:
            raise invalid("DefaultResult must be CONTINUE or ABANDON")
        if name not in self.defined and len(self.defined) == _MOST_HOOKS:
            raise AwsError("LimitExceeded", f"A group may have at most {_MOST_HOOKS} hooks")
        hook["GlobalTimeout"] = min(100 * hook["HeartbeatTimeout"], _LONGEST_WAIT)
        self.defined[name] = hook

    def delete(self, name: str) -> None:
        if self.defined.pop(name, None) is None:
            raise invalid(f"No Lifecycle Hook found with name {name} for group {self._group}")
        for wait in [each for each in self.waiting if each.name == name]:
            is_launch = wait.hook["LifecycleTransition"] == LAUNCHING
            self._end(wait, "ABANDON" if is_launch else "CONTINUE", "deleted")

    def has(self, transition: str) -> bool:
        return any(hook["LifecycleTransition"] == transition for hook in self.defined.values())

    def heartbeat(self, params: Json) -> None:
        wait = self._find(params)
        wait.heard_at = self._clock.now()
        wait.heartbeats += 1

    def complete(self, params: Json) -> None:
        if params["LifecycleActionResult"] not in _RESULTS:
            raise invalid("LifecycleActionResult must be CONTINUE or ABANDON")
        self._end(self._find(params), params["LifecycleActionResult"], "completed")

    def hold(self, instance_id: str, transition: str, origin: str = "EC2", to: str = "") -> bool:
        """Starts a transition, in place of any that was under way. True if a hook holds it."""
        self._skip(instance_id)
        self._abandoned.discard(instance_id)
        now = self._clock.now()
        for hook in self.defined.values():
            if hook["LifecycleTransition"] == transition:
                self.waiting.append(Wait(instance_id, hook, self._events.new_id(), now, now))
                self._announce(self.waiting[-1], origin, to)
        return self.verdict(instance_id) is None

    def verdict(self, instance_id: str) -> str | None:
        """None while any hook still holds the instance."""
        if any(wait.instance_id == instance_id for wait in self.waiting):
            return None
        return "ABANDON" if instance_id in self._abandoned else "CONTINUE"

    def step(self) -> None:
        now = self._clock.now()
        for wait in list(self.waiting):
            capped = now >= wait.since + wait.hook["GlobalTimeout"]
            silent = now >= wait.heard_at + wait.hook["HeartbeatTimeout"]
            if wait.result is None and (capped or silent):
                self._end(wait, wait.hook["DefaultResult"], "timeout" if silent else "cap")

    def _find(self, params: Json) -> Wait:
        token, instance_id = params.get("LifecycleActionToken"), params.get("InstanceId")
        if not (token or instance_id):
            raise invalid("Either a LifecycleActionToken or an InstanceId must be specified")
        for wait in self.waiting:
            is_meant = wait.token == token if token else wait.instance_id == instance_id
            if is_meant and wait.name == params["LifecycleHookName"]:
                return wait
        sought = f"token {token}" if token else f"instance ID {instance_id}"
        raise invalid(f"No active Lifecycle Action found with {sought}")

    def _end(self, wait: Wait, result: str, by: str) -> None:
        wait.ended_at, wait.result, wait.ended_by = self._clock.now(), result, by
        self.waiting.remove(wait)
        self.ended.append(wait)
        if result == "ABANDON":
            self._abandoned.add(wait.instance_id)
            self._skip(wait.instance_id)

    def _skip(self, instance_id: str) -> None:
        for wait in [each for each in self.waiting if each.instance_id == instance_id]:
            self._end(wait, "CONTINUE", "skipped")

    def _announce(self, wait: Wait, origin: str, to: str) -> None:
        is_launch = wait.hook["LifecycleTransition"] == LAUNCHING
        metadata = wait.hook.get("NotificationMetadata")
        self._events.emit(
            "aws.autoscaling",
            f"EC2 Instance-{'launch' if is_launch else 'terminate'} Lifecycle Action",
            {
                "LifecycleActionToken": wait.token,
                "AutoScalingGroupName": self._group,
                "LifecycleHookName": wait.name,
                "EC2InstanceId": wait.instance_id,
                "LifecycleTransition": wait.hook["LifecycleTransition"],
                "Origin": origin if is_launch else "AutoScalingGroup",
                "Destination": to or ("AutoScalingGroup" if is_launch else "EC2"),
                **({"NotificationMetadata": metadata} if metadata else {}),
            },
        )

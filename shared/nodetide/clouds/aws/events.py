"""Turns EventBridge's events, and hook messages sent straight to a queue, into notices."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from nodetide.clouds.aws.api.clients import Json
from nodetide.clouds.aws.groups import hooks
from nodetide.clouds.aws.groups.activities import failure_cause, is_capacity_failure
from nodetide.model.errors import BadInput
from nodetide.model.groups import Transition
from nodetide.model.notices import Notice, NoticeKind

_SPOT_NOTICE_SECONDS = 120
_INSTANCE_ID = re.compile(r"i-([0-9a-f]{8}|[0-9a-f]{17})")
_HOOK_KINDS: dict[Transition, NoticeKind] = {"launch": "launch-hook", "terminate": "terminate-hook"}
_GOING_STATES = ("stopping", "shutting-down")
_GONE_STATES = ("stopped", "terminated")
_LIVING_STATES = ("pending", "running")
_MAINTENANCE = {"service": "EC2", "eventTypeCategory": "scheduledChange"}
_CALLED_OFF = re.compile(r"CANCEL|COMPLETE")


def parse_event(value: object) -> list[Notice]:
    """The event's notices: none for an irrelevant one. Raises BadInput for a malformed one."""
    event = _Fields(value)
    if "detail-type" not in event.values and event.get("Service") == "AWS Auto Scaling":
        return _hook(event, event.time("Time")) if "LifecycleTransition" in event.values else []
    sources, kinds = zip(*_PARSERS, strict=True)
    kind = event.term("detail-type", kinds)
    parse = _PARSERS.get((event.term("source", sources), kind))
    return parse(_Fields(event.need("detail"), "detail"), event.time("time")) if parse else []


class _Fields:
    """A JSON object whose errors give the path to the field at fault."""

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            raise _wrong(path, "a JSON object", value)
        self.values: Json = value
        self._prefix = f"{path}." if path else ""

    def get(self, key: str) -> object:
        return self.values.get(key)

    def need(self, key: str) -> object:
        if self.get(key) is None:
            raise BadInput(f"the event has no {self._prefix}{key}")
        return self.get(key)

    def text(self, key: str, default: str | None = None) -> str:
        if default is not None and self.get(key) in (None, ""):
            return default
        value = self.need(key)
        if not isinstance(value, str) or not value.strip():
            raise _wrong(self._prefix + key, "a string that is not empty", value)
        if value != value.strip():
            raise _wrong(self._prefix + key, "without spaces around it", value)
        return value

    def term(self, key: str, known: Iterable[str]) -> str:
        """A text field. It refuses a misspelt known term, which would be silently ignored."""
        value = self.text(key)
        for each in known:
            if value != each and _letters(value) == _letters(each):
                raise _wrong(self._prefix + key, f'spelt "{each}"', value)
        return value

    def choice(self, key: str, *choices: str) -> str:
        if (value := self.text(key)) not in choices:
            raise _wrong(self._prefix + key, f"one of {', '.join(choices)}", value)
        return value

    def instance(self, key: str) -> str:
        if not _INSTANCE_ID.fullmatch(value := self.text(key)):
            raise _wrong(self._prefix + key, "an instance id such as i-0123456789abcdef0", value)
        return value

    def time(self, key: str) -> float:
        """A time in ISO or, as AWS Health writes it, email format. Without a zone it is UTC."""
        value = self.text(key)
        # A date alone would be read as midnight, and put a deadline in the past.
        for parse in (datetime.fromisoformat, parsedate_to_datetime) if ":" in value else ():
            with suppress(ValueError, OverflowError):
                parsed = parse(value)
                return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
        raise _wrong(self._prefix + key, "a time such as 2026-01-15T09:30:00Z", value)

    def objects(self, key: str) -> list["_Fields"]:
        items = self.values.get(key, [])
        if not isinstance(items, list):
            raise _wrong(self._prefix + key, "a list", items)
        return [_Fields(item, f"{self._prefix}{key}[{index}]") for index, item in enumerate(items)]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _wrong(path: str, expected: str, value: object) -> BadInput:
    subject = f"the event's {path}" if path else "the event"
    return BadInput(f"{subject} must be {expected}, not {json.dumps(value, default=repr):.60}")


def _hook(detail: _Fields, at: float) -> list[Notice]:
    name = detail.text("LifecycleHookName")
    transition = next((each for each, ours in hooks.NAMES.items() if ours == name), None)
    if transition is None:
        return []
    detail.choice("LifecycleTransition", hooks.TRANSITIONS[transition])
    instance, group = detail.instance("EC2InstanceId"), detail.text("AutoScalingGroupName")
    return [Notice(_HOOK_KINDS[transition], at, instance, group)]


def _failed_launch(detail: _Fields, at: float) -> list[Notice]:
    group = detail.text("AutoScalingGroupName")
    if detail.get("Destination") == "WarmPool" or not is_capacity_failure(detail.values):
        return []
    instance = detail.instance("EC2InstanceId") if detail.get("EC2InstanceId") else ""
    return [Notice("launch-failed", at, instance, group, detail=failure_cause(detail.values))]


def _interruption(detail: _Fields, at: float) -> list[Notice]:
    action = detail.text("instance-action", "terminate")
    # Hibernation begins as its notice is sent.
    deadline = at if action == "hibernate" else at + _SPOT_NOTICE_SECONDS
    instance = detail.instance("instance-id")
    return [Notice("interruption", at, instance, deadline=deadline, detail=action)]


def _rebalance(detail: _Fields, at: float) -> list[Notice]:
    return [Notice("rebalance", at, detail.instance("instance-id"))]


def _state_change(detail: _Fields, at: float) -> list[Notice]:
    state = detail.choice("state", *_LIVING_STATES, *_GOING_STATES, *_GONE_STATES)
    if state in _LIVING_STATES:
        return []
    deadline = at if state in _GONE_STATES else None
    return [Notice("stopping", at, detail.instance("instance-id"), deadline=deadline, detail=state)]


def _health(detail: _Fields, at: float) -> list[Notice]:
    if any(detail.term(key, [ours]) != ours for key, ours in _MAINTENANCE.items()):
        return []
    code = detail.text("eventTypeCode")
    # A code that itself cancels a maintenance is an event of its own, under another ARN.
    ends_all = bool(_CALLED_OFF.search(code))
    event = "" if ends_all else detail.text("eventArn", "")
    is_over = ends_all or detail.get("statusCode") == "closed"
    # Hosts, volumes and reservations have scheduled changes too.
    stands = {
        entity.instance("entityValue"): not is_over and entity.get("status") != "RESOLVED"
        for entity in detail.objects("affectedEntities")
        if entity.text("entityValue").startswith("i-")
    }
    return [
        Notice("maintenance", at, instance, "", detail.time("startTime"), code, event)
        if is_on
        else Notice("maintenance-off", at, instance, detail=code, event=event)
        for instance, is_on in stands.items()
    ]


_PARSERS: dict[tuple[str, str], Callable[[_Fields, float], list[Notice]]] = {
    ("aws.autoscaling", "EC2 Instance-launch Lifecycle Action"): _hook,
    ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"): _hook,
    ("aws.autoscaling", "EC2 Instance Launch Unsuccessful"): _failed_launch,
    ("aws.ec2", "EC2 Spot Instance Interruption Warning"): _interruption,
    ("aws.ec2", "EC2 Instance Rebalance Recommendation"): _rebalance,
    ("aws.ec2", "EC2 Instance State-change Notification"): _state_change,
    ("aws.health", "AWS Health Event"): _health,
}

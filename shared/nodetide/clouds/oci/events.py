"""Turns OCI Events into notices, and recognises the alarm that schedules the function."""

import re
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import field

from nodetide.clouds.oci.api import wire
from nodetide.clouds.oci.api.ocids import kind_of
from nodetide.model.errors import BadInput
from nodetide.model.notices import Notice

_PREFIX = "com.oraclecloud."
_PREEMPTION = "computeapi.instancepreemptionaction"
_TERMINATION = "computeapi.terminateinstance.begin"
_MAINTENANCE = tuple(f"computeapi.instancemaintenance{step}" for step in ("", ".begin", ".end"))
_OVER = ("CANCELED", "FAILED", "SUCCEEDED")
_POOL_CHANGE = re.compile(
    r"(clustersapi|computemanagement(api)?)\.(create|update|delete|terminate)(node|instance)pool"
    r"(\.begin|\.end)?"
)
_PREEMPTION_SECONDS = 120


class _Details(wire.Reply, frozen=True):
    instance_id: str = ""
    instance_action: str = ""
    alternative_resolution_actions: tuple[str, ...] = ()
    lifecycle_state: str = ""
    time_window_start: datetime | None = None


class _Data(wire.Reply, frozen=True):
    resource_id: str
    additional_details: dict[str, Any] = field(default_factory=dict)


class _Event(wire.Reply, frozen=True):
    event_time: datetime
    data: _Data


def is_scheduled(value: object) -> bool:
    """Whether it is a scheduled invocation: an alarm's message, or `{}` for an empty body."""
    return isinstance(value, dict) and (not value or "alarmMetaData" in value)


def parse_event(value: object) -> list[Notice]:
    """The event's notices: none for an irrelevant one. Raises BadInput for a malformed one."""
    if is_scheduled(value):
        return []
    name = value.get("eventType") if isinstance(value, dict) else None
    if not isinstance(name, str):
        raise BadInput("this is not an OCI event: it is not a JSON object with an eventType")
    kind = name.lower().removeprefix(_PREFIX)
    if kind not in (_PREEMPTION, _TERMINATION, *_MAINTENANCE) and not _POOL_CHANGE.fullmatch(kind):
        return []
    try:
        return _notices(kind, wire.decode(value, _Event))
    except (msgspec.ValidationError, ValueError) as error:
        raise BadInput(f"the {name} event is malformed: {error}") from None


def _notices(kind: str, event: _Event) -> list[Notice]:
    at, resource = _seconds(event.event_time), event.data.resource_id
    if kind == _PREEMPTION:
        deadline = at + _PREEMPTION_SECONDS
        return [Notice("interruption", at, _instance(resource), "", deadline, "preemption")]
    if kind == _TERMINATION:
        return [Notice("stopping", at, _instance(resource), detail="termination")]
    if kind not in _MAINTENANCE:
        return [Notice("group-changed", at, group=resource)]
    details = wire.decode(event.data.additional_details, _Details)
    instance, action = _instance(details.instance_id), details.instance_action.upper()
    # A live migration has the action NONE. So has a repair that the owner can avoid by moving.
    is_harmless = action == "NONE" and not details.alternative_resolution_actions
    if is_harmless or details.lifecycle_state.upper() in _OVER or kind.endswith(".end"):
        return [Notice("maintenance-off", at, instance, detail=action, event=resource)]
    start = _seconds(details.time_window_start) if details.time_window_start else None
    if kind.endswith(".begin"):
        # With no action, nothing says that the instance stops: the maintenance is only due.
        if action != "NONE":
            return [Notice("stopping", at, instance, detail=action)]
        start = at
    return [Notice("maintenance", at, instance, "", start, action, resource)]


def _instance(text: str) -> str:
    if kind_of(text) != "instance":
        raise ValueError(f"{text[:120]!r} is not the OCID of an instance")
    return text


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

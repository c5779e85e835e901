"""Work requests, by which OCI shows that a change is in progress, or why it failed."""

from collections.abc import Callable, Iterable

from nodetide.clouds.oci.api import wire
from nodetide.model.groups import LaunchFailure

IN_PROGRESS = ("ACCEPTED", "IN_PROGRESS", "CANCELING")

_HOLDS_SECONDS = 300
_NO_CAPACITY = ("limitexceeded", "quotaexceeded", "outofcapacity", "outofhostcapacity")


def latest_failure(
    launches: Iterable[wire.WorkRequest], errors_of: Callable[[str], list[wire.WorkError]]
) -> LaunchFailure | None:
    """The newest request's failure. One in progress has failed only if capacity is lacking."""
    request = max(launches, key=lambda each: each.time_accepted.timestamp(), default=None)
    if request is None or request.status not in ("FAILED", "IN_PROGRESS"):
        return None
    errors = errors_of(request.id)
    of_capacity = [error for error in errors if _is_capacity_error(error)]
    if not of_capacity and request.status != "FAILED":
        return None
    error = (of_capacity or errors or [wire.WorkError(message=f"{request.id} failed")])[-1]
    at = request.time_finished or error.timestamp or request.time_accepted
    return LaunchFailure(at.timestamp(), str(error))


def is_recent(request: wire.WorkRequest, now: float) -> bool:
    """Whether it may still keep its pool busy."""
    at = request.time_finished or request.time_accepted
    return request.status in IN_PROGRESS or now - at.timestamp() < _HOLDS_SECONDS


def _is_capacity_error(error: wire.Error) -> bool:
    text = str(error).lower().replace(" ", "")
    return any(phrase in text for phrase in _NO_CAPACITY)

"""Reads and writes of one object of any kind, past the cache."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.wire.common import Json, Object
from nodetide.model.errors import Conflict

_Value = TypeVar("_Value")


def read(api: Api, get: Call, decode: Callable[[bytearray], _Value]) -> _Value | None:
    """Returns the decoded object, or None if it does not exist."""
    try:
        return api.read(get, {}, decode)
    except Rejected as rejected:
        if not rejected.is_not_found:
            raise
        return None


def read_json(api: Api, get: Call) -> Json | None:
    """Returns the whole object, with the fields that nodetide does not know."""
    return read(api, get, _whole)


def read_unchanged(api: Api, get: Call, version: str) -> Json:
    """Returns the whole object. Raises Conflict unless it is still at `version`."""
    subject = f"{get.resource} {f'{get.namespace}/{get.name}'.lstrip('/')}"
    if (whole := read_json(api, get)) is None:
        raise Conflict(f"{subject} is gone")
    if whole["metadata"].get("resourceVersion", "") != version:
        raise Conflict(f"{subject} has changed since it was read")
    return whole


def create_or_update(api: Api, get: Call, version: str | None) -> tuple[Call, Json]:
    """Returns the call that writes the object, and the body to add to.

    An update replaces the whole object, so its body starts as what is stored at `version`.
    """
    if version is None:
        metadata = {"namespace": get.namespace, "name": get.name}
        return get._replace(verb="create"), {"metadata": metadata}
    return get._replace(verb="update"), read_unchanged(api, get, version)


def patch(api: Api, call: Call, body: Json) -> int:
    """Sends a merge patch, and returns the object's new resourceVersion."""
    return api.write(call._replace(verb="patch"), body, _version)


def delete(api: Api, call: Call, preconditions: Json) -> None:
    """Deletes the object. One that is already gone is no error."""
    try:
        api.write(call, {"preconditions": preconditions}, len)
    except Rejected as rejected:
        if not rejected.is_not_found:
            raise


def _whole(data: bytearray) -> Json:
    whole = msgspec.json.decode(data, type=Json)
    msgspec.convert(whole, Object)  # Raises for a reply that is no Kubernetes object.
    return whole


def _version(data: bytearray) -> int:
    return int(msgspec.json.decode(data, type=Object).metadata.resource_version)

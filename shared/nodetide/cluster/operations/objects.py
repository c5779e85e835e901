"""Single objects, read live and written only at the version that was read."""

from datetime import UTC, datetime

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.decode.common import seconds
from nodetide.cluster.protocol import ConfigMap, Lease
from nodetide.cluster.wire.common import FullMeta, Json, Object, Strings, Time, Wire
from nodetide.model import keys
from nodetide.model.errors import Conflict

_CONFIG_MAPS = ("/api/v1", "configmaps")
_LEASES = ("/apis/coordination.k8s.io/v1", "leases")


class _ConfigMap(Object, frozen=True):
    data: Strings | None = None


class _LeaseSpec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: Time | None = None
    renew_time: Time | None = None
    lease_transitions: int | None = None


class _Lease(Object, frozen=True):
    metadata: FullMeta
    spec: _LeaseSpec = _LeaseSpec()


def read_config_map(api: Api, namespace: str, name: str) -> ConfigMap | None:
    try:
        return api.read(Call("get", *_CONFIG_MAPS, namespace, name), {}, _config_map)
    except Rejected as rejected:
        _raise_unless_absent(rejected)
        return None


def write_config_map(api: Api, config_map: ConfigMap) -> ConfigMap:
    call = Call("get", *_CONFIG_MAPS, config_map.namespace, config_map.name)
    call, body = _prepared(api, call, config_map.resource_version)
    return api.write(call, body | {"data": config_map.data}, _config_map)


def delete_config_map(api: Api, config_map: ConfigMap) -> None:
    call = Call("delete", *_CONFIG_MAPS, config_map.namespace, config_map.name)
    try:
        api.write(call, {"preconditions": {"resourceVersion": config_map.resource_version}}, len)
    except Rejected as rejected:
        _raise_unless_absent(rejected)


class Leases:
    """Remembers the whole of the last Lease that it saw, so that a renewal is one call."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._last = b"{}"
        self._last_seen: tuple[str, str, str | None] | None = None

    def read(self, namespace: str, name: str) -> Lease | None:
        try:
            return self._api.read(Call("get", *_LEASES, namespace, name), {}, self._remembered)
        except Rejected as rejected:
            _raise_unless_absent(rejected)
            return None

    def write(self, lease: Lease) -> Lease:
        spec = {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": lease.duration_seconds or None,
            "acquireTime": _micro_time(lease.acquired_at),
            "renewTime": _micro_time(lease.renewed_at),
            "leaseTransitions": lease.transitions,
        }
        call = Call("get", *_LEASES, lease.namespace, lease.name)
        if self._last_seen == (lease.namespace, lease.name, lease.resource_version):
            call, body = call._replace(verb="update"), msgspec.json.decode(self._last)
        else:
            call, body = _prepared(self._api, call, lease.resource_version)
        if lease.backup:
            body["metadata"].setdefault("annotations", {})[keys.BACKUP] = lease.backup
        return self._api.write(call, body | {"spec": spec}, self._remembered)

    def _remembered(self, data: bytearray) -> Lease:
        lease = _lease(data)
        self._last = bytes(data)
        self._last_seen = lease.namespace, lease.name, lease.resource_version
        return lease


def read_unchanged(api: Api, get: Call, version: str) -> Json:
    """The whole object. Raises Conflict unless it is still at `version`."""
    subject = f"{get.resource} {f'{get.namespace}/{get.name}'.lstrip('/')}"
    try:
        found, whole = api.read(get, {}, _version_and_whole)
    except Rejected as rejected:
        _raise_unless_absent(rejected)
        raise Conflict(f"{subject} is gone") from None
    if found != version:
        raise Conflict(f"{subject} has changed since it was read")
    return whole


def read_whole(api: Api, get: Call) -> Json | None:
    try:
        return api.read(get, {}, _version_and_whole)[1]
    except Rejected as rejected:
        _raise_unless_absent(rejected)
        return None


def _prepared(api: Api, get: Call, version: str | None) -> tuple[Call, Json]:
    """An update replaces the whole object, so it starts from what others have put there."""
    if version is None:
        metadata = {"namespace": get.namespace, "name": get.name}
        return get._replace(verb="create"), {"metadata": metadata}
    return get._replace(verb="update"), read_unchanged(api, get, version)


def _raise_unless_absent(rejected: Rejected) -> None:
    """A 404 that names no kind is not the API server's word on the object, but a wrong address."""
    if rejected.status.code != 404 or not rejected.status.details.kind:
        raise rejected


def _version_and_whole(data: bytearray) -> tuple[str, Json]:
    whole = msgspec.json.decode(data, type=Json)
    return msgspec.convert(whole, Object).metadata.resource_version, whole


def _config_map(data: bytearray) -> ConfigMap:
    source = msgspec.json.decode(data, type=_ConfigMap)
    meta = source.metadata
    return ConfigMap(meta.namespace, meta.name, source.data or {}, meta.resource_version)


def _lease(data: bytearray) -> Lease:
    source = msgspec.json.decode(data, type=_Lease)
    return Lease(
        namespace=source.metadata.namespace,
        name=source.metadata.name,
        holder=source.spec.holder_identity or "",
        duration_seconds=source.spec.lease_duration_seconds or 0,
        acquired_at=seconds(source.spec.acquire_time),
        renewed_at=seconds(source.spec.renew_time),
        transitions=source.spec.lease_transitions or 0,
        backup=source.metadata.annotations.get(keys.BACKUP, ""),
        resource_version=source.metadata.resource_version,
    )


def _micro_time(time: float | None) -> str | None:
    """The API server insists on exactly six decimals."""
    if time is None:
        return None
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

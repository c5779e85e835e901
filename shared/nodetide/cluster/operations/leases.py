"""Reads and writes a Lease."""

from datetime import UTC, datetime

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call
from nodetide.cluster.decode.common import seconds
from nodetide.cluster.operations import objects
from nodetide.cluster.protocol import Lease
from nodetide.cluster.wire.common import FullMeta, Object, Time, Wire
from nodetide.model import keys

_LEASES = ("/apis/coordination.k8s.io/v1", "leases")


class _LeaseSpec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: Time | None = None
    renew_time: Time | None = None
    lease_transitions: int | None = None


class _Lease(Object, frozen=True):
    metadata: FullMeta
    spec: _LeaseSpec = _LeaseSpec()


class Leases:
    """Remembers the whole of the last Lease that it saw, so that a renewal is one call."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._last = b"{}"
        self._last_seen: tuple[str, str, str | None] | None = None

    def read(self, namespace: str, name: str) -> Lease | None:
        return objects.read(self._api, Call("get", *_LEASES, namespace, name), self._remembered)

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
            call, body = objects.create_or_update(self._api, call, lease.resource_version)
        if lease.backup:
            body["metadata"].setdefault("annotations", {})[keys.BACKUP] = lease.backup
        return self._api.write(call, body | {"spec": spec}, self._remembered)

    def _remembered(self, data: bytearray) -> Lease:
        lease = _lease(data)
        self._last = bytes(data)
        self._last_seen = lease.namespace, lease.name, lease.resource_version
        return lease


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

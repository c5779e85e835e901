"""The status, the history and Events on the wire."""

from datetime import UTC, datetime

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call, Rejected
from nodetide.cluster.protocol import ConfigMap, Event, StatusMap
from nodetide.cluster.wire.common import Json, Strings, Wire

_CORE = "/api/v1"
_KEY = "status"
_COMPONENT = "cluster-autoscaler"


class _Metadata(Wire, frozen=True):
    namespace: str
    name: str
    uid: str
    annotations: Strings | None = None


class _ConfigMap(Wire, frozen=True):
    metadata: _Metadata
    data: Strings | None = None


class _ConfigMaps(Wire, frozen=True):
    items: tuple[_ConfigMap, ...] | None = None


_decode_list = msgspec.json.Decoder(_ConfigMaps).decode


def namespaces_with(api: Api, name: str) -> list[str]:
    query = {"fieldSelector": f"metadata.name={name}"}
    found = api.read(Call("list", _CORE, "configmaps"), query, _decode_list)
    return [each.metadata.namespace for each in found.items or ()]


def write_report(api: Api, report: ConfigMap) -> None:
    version = report.resource_version
    verb = "create" if version is None else "patch"
    metadata = {"name": report.name} | ({"resourceVersion": version} if version else {})
    call = Call(verb, _CORE, "configmaps", report.namespace, report.name)
    api.write(call, {"metadata": metadata, "data": report.data}, len)


def read_status(api: Api, namespace: str, name: str) -> StatusMap | None:
    try:
        return api.read(Call("get", _CORE, "configmaps", namespace, name), {}, _status_map)
    except Rejected as rejected:
        if rejected.status.code == 404:
            return None
        raise


def write_status(api: Api, status: StatusMap) -> StatusMap:
    verb = "patch" if status.uid else "create"
    call = Call(verb, _CORE, "configmaps", status.namespace, status.name)
    metadata = {"name": status.name, "annotations": status.annotations}
    return api.write(call, {"metadata": metadata, "data": {_KEY: status.text}}, _status_map)


def create_event(api: Api, event: Event) -> None:
    subject, at = event.subject, datetime.fromtimestamp(int(event.at), UTC)
    body: Json = {
        "metadata": {"name": event.name},
        "involvedObject": {"apiVersion": "v1", **msgspec.to_builtins(subject)},
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": _COMPONENT},
        "reportingComponent": _COMPONENT,
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
    try:
        api.write(Call("create", _CORE, "events", subject.namespace or "default"), body, len)
    except Rejected as rejected:
        if rejected.status.code != 409:
            raise


def _status_map(data: bytearray) -> StatusMap:
    source = msgspec.json.decode(data, type=_ConfigMap)
    meta, text = source.metadata, (source.data or {}).get(_KEY, "")
    return StatusMap(meta.namespace, meta.name, text, meta.annotations or {}, meta.uid)

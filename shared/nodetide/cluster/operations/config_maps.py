"""Reads and writes ConfigMaps: the state, the reports, and Cluster Autoscaler's status."""

import msgspec

from nodetide.cluster.client.api import Api
from nodetide.cluster.client.failures import Call
from nodetide.cluster.operations import objects
from nodetide.cluster.protocol import ConfigMap, StatusMap
from nodetide.cluster.wire.common import Identity, Strings, Wire

_CONFIG_MAPS = ("/api/v1", "configmaps")
_STATUS_KEY = "status"


class _Metadata(Identity, frozen=True):
    annotations: Strings | None = None


class _ConfigMap(Wire, frozen=True):
    metadata: _Metadata
    data: Strings | None = None


class _ConfigMaps(Wire, frozen=True):
    items: tuple[_ConfigMap, ...] | None = None


_decode_list = msgspec.json.Decoder(_ConfigMaps).decode


def read(api: Api, namespace: str, name: str) -> ConfigMap | None:
    return objects.read(api, Call("get", *_CONFIG_MAPS, namespace, name), _config_map)


def write(api: Api, config_map: ConfigMap) -> ConfigMap:
    """Creates the ConfigMap, or replaces its data."""
    get = Call("get", *_CONFIG_MAPS, config_map.namespace, config_map.name)
    call, body = objects.create_or_update(api, get, config_map.resource_version)
    return api.write(call, body | {"data": config_map.data}, _config_map)


def merge(api: Api, config_map: ConfigMap) -> None:
    """Creates the ConfigMap, or sets these keys and keeps the others."""
    version = config_map.resource_version
    verb = "create" if version is None else "patch"
    metadata = {"name": config_map.name} | ({"resourceVersion": version} if version else {})
    call = Call(verb, *_CONFIG_MAPS, config_map.namespace, config_map.name)
    api.write(call, {"metadata": metadata, "data": config_map.data}, len)


def delete(api: Api, config_map: ConfigMap) -> None:
    call = Call("delete", *_CONFIG_MAPS, config_map.namespace, config_map.name)
    objects.delete(api, call, {"resourceVersion": config_map.resource_version})


def namespaces_with(api: Api, name: str) -> list[str]:
    query = {"fieldSelector": f"metadata.name={name}"}
    found = api.read(Call("list", *_CONFIG_MAPS), query, _decode_list)
    return [each.metadata.namespace for each in found.items or ()]


def read_status(api: Api, namespace: str, name: str) -> StatusMap | None:
    return objects.read(api, Call("get", *_CONFIG_MAPS, namespace, name), _status_map)


def write_status(api: Api, status: StatusMap) -> StatusMap:
    call = Call("patch" if status.uid else "create", *_CONFIG_MAPS, status.namespace, status.name)
    metadata = {"name": status.name, "annotations": status.annotations}
    return api.write(call, {"metadata": metadata, "data": {_STATUS_KEY: status.text}}, _status_map)


def _config_map(data: bytearray) -> ConfigMap:
    source = msgspec.json.decode(data, type=_ConfigMap)
    meta = source.metadata
    return ConfigMap(meta.namespace, meta.name, source.data or {}, meta.resource_version)


def _status_map(data: bytearray) -> StatusMap:
    source = msgspec.json.decode(data, type=_ConfigMap)
    meta, text = source.metadata, (source.data or {}).get(_STATUS_KEY, "")
    return StatusMap(meta.namespace, meta.name, text, meta.annotations or {}, meta.uid)

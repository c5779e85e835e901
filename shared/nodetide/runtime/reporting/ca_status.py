"""Builds the status ConfigMap, in Cluster Autoscaler's format."""

import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from nodetide.cluster.protocol import StatusMap
from nodetide.model import keys
from nodetide.runtime.reporting.health import GroupHealth, HealthReport, NodeCounts

LAST_UPDATED = keys.CA_PREFIX + "last-updated"
WRITTEN = keys.OWN_PREFIX + "written"
"""A digest of our last write, and its time. Cluster Autoscaler changes only LAST_UPDATED."""

_REFRESH_SECONDS = 300
_LONGEST_ERROR_BYTES = 500
_GO_TIME = "%Y-%m-%d %H:%M:%S +0000 UTC"
_RFC_3339 = "%Y-%m-%dT%H:%M:%SZ"

Json = dict[str, Any]


class _Condition(Struct, frozen=True, rename="camel"):
    status: str = ""
    last_transition_time: datetime | None = None


class _Scope(Struct, frozen=True, rename="camel"):
    name: str = ""
    health: _Condition = _Condition()
    scale_up: _Condition = _Condition()
    scale_down: _Condition = _Condition()


class _Earlier(Struct, frozen=True, rename="camel"):
    cluster_wide: _Scope = _Scope()
    node_groups: tuple[_Scope, ...] = ()


def next_status(stored: StatusMap, health: HealthReport, now: float) -> StatusMap | None:
    """Returns the status to write, or None if the stored one is recent and says the same."""
    growing = any(group.growing for group in health.groups)
    cluster = {
        "health": _health(health.healthy, health.nodes),
        "scaleUp": {"status": "InProgress" if growing else "NoActivity"},
        "scaleDown": _scale_down(health.nodes),
    }
    groups = [_group(group) for group in health.groups]
    content = {"autoscalerStatus": "Running", "clusterWide": cluster, "nodeGroups": groups}
    digest = hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:16]
    updated = stored.annotations.get(LAST_UPDATED, "")
    if stored.annotations.get(WRITTEN) == f"{digest} {updated}" and _is_recent(updated, now):
        return None

    moment = datetime.fromtimestamp(now, UTC)
    time = moment.strftime(_GO_TIME)
    annotations = {LAST_UPDATED: time, WRITTEN: f"{digest} {time}"}
    earlier = _parse(stored.text)
    by_name = {scope.name: scope for scope in earlier.node_groups}
    _stamp(cluster, earlier.cluster_wide, moment)
    for group in groups:
        _stamp(group, by_name.get(group["name"], _Scope()), moment)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump({"time": time, **content}, Dumper=dumper, sort_keys=False)
    return StatusMap(stored.namespace, stored.name, text, annotations, stored.uid)


def is_ours(stored: StatusMap) -> bool:
    """Whether nodetide, and not Cluster Autoscaler, wrote it last."""
    time = stored.annotations.get(WRITTEN, "").partition(" ")[2]
    return time == stored.annotations.get(LAST_UPDATED)


def _is_recent(time: str, now: float) -> bool:
    try:
        written = datetime.strptime(time, _GO_TIME).replace(tzinfo=UTC)
    except ValueError:
        return False
    return abs(now - written.timestamp()) < _REFRESH_SECONDS


def _group(group: GroupHealth) -> Json:
    sizes = {
        "cloudProviderTarget": group.target,
        "minSize": group.minimum,
        "maxSize": group.maximum,
    }
    return {
        "name": group.id,
        "health": _health(group.healthy, group.nodes) | sizes,
        "scaleUp": _scale_up(group),
        "scaleDown": _scale_down(group.nodes),
    }


def _health(healthy: bool, nodes: NodeCounts) -> Json:
    registered: Json = {
        "total": nodes.registered,
        "ready": nodes.ready,
        "notStarted": nodes.starting,
        "suspended": nodes.suspended,
    }
    if nodes.leaving:
        registered["beingDeleted"] = nodes.leaving
    if nodes.unready:
        unready = {"total": nodes.unready, "resourceUnready": nodes.lacking_accelerators}
        registered["unready"] = unready
    counts = {
        "registered": registered,
        "longUnregistered": nodes.long_unregistered,
        "unregistered": nodes.unregistered,
    }
    return {"status": "Healthy" if healthy else "Unhealthy", "nodeCounts": counts}


def _scale_up(group: GroupHealth) -> Json:
    if not group.healthy:
        return {"status": "Unhealthy"}
    if group.backoff:
        message = group.backoff.encode()[:_LONGEST_ERROR_BYTES].decode(errors="ignore")
        info = {"errorCode": "cloudProviderError", "errorMessage": message}
        return {"status": "Backoff", "backoffInfo": info}
    return {"status": "InProgress" if group.growing else "NoActivity"}


def _scale_down(nodes: NodeCounts) -> Json:
    if nodes.unneeded:
        return {"status": "CandidatesPresent", "candidates": nodes.unneeded}
    return {"status": "NoCandidates"}


def _parse(text: str) -> _Earlier:
    """Parses the stored status, if it can: before 1.30, Cluster Autoscaler wrote prose."""
    try:
        loaded = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return msgspec.convert(loaded, _Earlier)
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError):
        return _Earlier()


def _stamp(scope: Json, earlier: _Scope, now: datetime) -> None:
    for condition, before in _paired(scope, earlier):
        since = before.last_transition_time if before.status == condition["status"] else None
        condition["lastProbeTime"] = now.strftime(_RFC_3339)
        condition["lastTransitionTime"] = (since or now).astimezone(UTC).strftime(_RFC_3339)


def _paired(scope: Json, earlier: _Scope) -> Iterator[tuple[Json, _Condition]]:
    yield scope["health"], earlier.health
    yield scope["scaleUp"], earlier.scale_up
    yield scope["scaleDown"], earlier.scale_down

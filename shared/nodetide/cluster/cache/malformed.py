"""Decodes objects so that a malformed one neither stops a pass nor misleads it.

Most malformed objects are left out. But without a pod its node would look empty, and without a
Node its instance would look unregistered. So each gets a placeholder that blocks scale-down.
"""

import logging
from collections.abc import Callable
from typing import TypeVar

import msgspec

from nodetide.cluster.kinds import Kind
from nodetide.cluster.wire import nodes, pods
from nodetide.cluster.wire.common import FullMeta, Object, Wire
from nodetide.model import keys
from nodetide.model.errors import BadInput

_Value = TypeVar("_Value")
_log = logging.getLogger("nodetide")


class _Place(Wire, frozen=True):
    node_name: str = ""
    provider_id: str = msgspec.field(default="", name="providerID")


class _Phase(Wire, frozen=True):
    phase: str = "Pending"


class _Outline(Object, frozen=True):
    spec: _Place | None = None
    status: _Phase | None = None


class Reader:
    """Reads the objects of one kind. Raises DecodeError only for what is no object at all."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self._decode = msgspec.json.Decoder(kind.form).decode

    def __call__(
        self, raw: msgspec.Raw, translate: Callable[[Object], _Value]
    ) -> tuple[Object, _Value | None]:
        """Returns the object, or at least its metadata, and its translation unless left out."""
        try:
            source = self._decode(raw)
            return source, translate(source)
        except (ValueError, msgspec.DecodeError, BadInput) as error:
            fault = str(error)
        placeholder = _PLACEHOLDERS.get(self.kind.name)
        if placeholder is None:
            source = msgspec.json.decode(raw, type=Object)
            self._report(source, "is left out", fault)
            return source, None
        source = placeholder(msgspec.json.decode(raw, type=_Outline))
        self._report(source, "is left alone", fault)
        return source, translate(source)

    def _report(self, source: Object, outcome: str, fault: str) -> None:
        name = f"{source.metadata.namespace}/{source.metadata.name}".lstrip("/")
        subject = f"{self.kind.name} {name!r}"
        fault = fault.removeprefix(f"{subject}: ")
        _log.warning("%s cannot be read, and %s: %s", subject, outcome, fault)


def _pod(outline: _Outline) -> Object:
    metadata = pods.PodMeta(
        **msgspec.structs.asdict(outline.metadata), annotations={keys.SAFE_TO_EVICT: "false"}
    )
    spec = pods.PodSpec(containers=(), node_name=(outline.spec or _Place()).node_name)
    return pods.Pod(metadata, spec, pods.PodStatus((outline.status or _Phase()).phase))


def _node(outline: _Outline) -> Object:
    metadata = FullMeta(
        **msgspec.structs.asdict(outline.metadata), annotations={keys.SCALE_DOWN_DISABLED: "true"}
    )
    spec = nodes.NodeSpec((outline.spec or _Place()).provider_id, unschedulable=True)
    ready = nodes.NodeCondition("Ready", "True")
    return nodes.Node(metadata, spec, nodes.NodeStatus(conditions=(ready,)))


_PLACEHOLDERS = {"pods": _pod, "nodes": _node}

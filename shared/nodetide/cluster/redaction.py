"""Removes from an object whatever may hold a secret, before it goes into a snapshot."""

from typing import Any

import msgspec
from msgspec.structs import replace

from nodetide.cluster.decode.cluster_autoscaler import PROGRAM, group_flags, runs_cluster_autoscaler
from nodetide.cluster.decode.common import kept_annotations
from nodetide.cluster.decode.devices import fields_of
from nodetide.cluster.decode.pods import scheduler_message
from nodetide.cluster.decode.provisioning import known_parameters
from nodetide.cluster.wire import buffers, devices
from nodetide.cluster.wire.common import Json, Object, Wire
from nodetide.cluster.wire.nodes import Node
from nodetide.cluster.wire.pods import Container, Pod, PodSpec, PodStatus
from nodetide.cluster.wire.provisioning import PodTemplate, Request
from nodetide.cluster.wire.workloads import DaemonSet
from nodetide.model import keys


def redacted(source: Object) -> Json:
    if isinstance(source, Pod | Node):
        annotations = kept_annotations(source.metadata.annotations)
        source = replace(source, metadata=replace(source.metadata, annotations=annotations))
    if isinstance(source, Pod):
        source = replace(source, spec=_spec(source.spec), status=_status(source))
    if isinstance(source, DaemonSet):
        template = replace(source.spec.template, spec=_spec(source.spec.template.spec))
        source = replace(source, spec=replace(source.spec, template=template))
    if isinstance(source, buffers.Scalable) and (own := source.spec.template):
        workload: Any = source
        template = replace(own, spec=_spec(own.spec))
        source = replace(workload, spec=replace(workload.spec, template=template))
    if isinstance(source, PodTemplate):
        template = replace(source.template, spec=_spec(source.template.spec))
        source = replace(source, template=template)
    if isinstance(source, Request) and source.spec.parameters:
        spec = replace(source.spec, parameters=known_parameters(source.spec))
        source = replace(source, spec=spec)
    kept = msgspec.json.decode(msgspec.json.encode(source), type=Json)
    if isinstance(source, devices.Slice):
        _blank_unread(kept["spec"].get("devices"), devices.Device)
    if isinstance(source, devices.Claim):
        _blank_unread_of_claim(kept)
    if isinstance(source, devices.ClaimTemplate):
        _blank_unread_of_claim(kept["spec"])
    return kept


def _blank_unread_of_claim(claim: Json) -> None:
    asked = claim.get("spec", {}).get("devices", {})
    _blank_unread(asked.get("constraints"), devices.Constraint)
    _blank_unread(asked.get("requests"), devices.Request)
    for request in asked.get("requests") or ():
        options = [request.get("exactly") or {}, *(request.get("firstAvailable") or ())]
        _blank_unread(options, devices.ExactRequest)


def _blank_unread(objects: list[Json] | None, form: type[Wire]) -> None:
    """Replaces each field that is not simulated by whether it is set."""
    for each in objects or ():
        each.update({name: bool(each[name]) for name in each.keys() - fields_of(form)})


def _status(pod: Pod) -> PodStatus:
    """Keeps only the scheduler's message: other conditions' messages can hold anything."""
    is_timed = keys.SURGE in pod.metadata.annotations
    conditions = tuple(
        replace(
            each,
            message=scheduler_message(pod.spec, each),
            last_transition_time=each.last_transition_time if is_timed else None,
        )
        for each in pod.status.conditions
    )
    return replace(pod.status, conditions=conditions)


def _spec(spec: PodSpec) -> PodSpec:
    return replace(
        spec,
        containers=tuple(map(_container, spec.containers)),
        init_containers=tuple(map(_container, spec.init_containers)),
    )


def _container(container: Container) -> Container:
    """Drops the image and command, but for Cluster Autoscaler's flags that choose groups."""
    if not runs_cluster_autoscaler(container):
        return replace(container, image="", command=(), args=())
    args = tuple(f"--{name}={value}" for name, value in group_flags(container))
    return replace(container, image=PROGRAM, command=(), args=args)

"""The pod that a DaemonSet would put on a new node, after defaulting and admission."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from nodetide.cluster.decode.common import exact, namespace_of
from nodetide.cluster.decode.pods import sort_volumes
from nodetide.cluster.decode.requests import is_pod_level, pod_requests
from nodetide.cluster.decode.shapes import narrowed, unlabelled_shape, with_labels
from nodetide.cluster.decode.tolerations import DAEMON_TOLERATIONS, HOST_NETWORK_TOLERATION
from nodetide.cluster.wire import pods as wire_pods
from nodetide.cluster.wire import workloads as wire
from nodetide.cluster.wire.common import Quantities, Requirements
from nodetide.cluster.wire.pods import Container, PodSpec, PodStatus
from nodetide.model.pods import DaemonSet, PodShape, PodTerm
from nodetide.model.selectors import Labels, NodeTerm, Requirement

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


class DefaultRequests(Struct, frozen=True):
    """What one LimitRange gives a container that asks for nothing."""

    namespace: str
    name: str
    requests: Quantities


def default_requests(limit_range: wire.LimitRange) -> DefaultRequests:
    requests: Quantities = {}
    for limit in limit_range.spec.limits or ():
        if limit.type == "Container":
            requests |= limit.min | limit.max | limit.default | limit.default_request
    exact(requests, "spec.limits")
    return DefaultRequests(namespace_of(limit_range.metadata), limit_range.metadata.name, requests)


def checked_runtime_class(source: wire.RuntimeClass) -> wire.RuntimeClass:
    exact(source.overhead.pod_fixed, "overhead.podFixed")
    return source


def checked_daemon_set(source: wire.DaemonSet) -> wire.DaemonSet:
    """Validates a DaemonSet. It is decoded later, with the LimitRanges and RuntimeClasses."""
    daemon_set(source, (), {})
    return source


def daemon_set(
    source: wire.DaemonSet,
    limit_ranges: Iterable[DefaultRequests],
    runtime_classes: Mapping[str, wire.RuntimeClass],
) -> DaemonSet:
    metadata, template = source.metadata, source.spec.template
    template = replace(template, spec=_as_created(template.spec))
    shape = admitted_shape(namespace_of(metadata), template, limit_ranges, runtime_classes)
    return DaemonSet(metadata.name, metadata.uid, metadata.annotations.generation, shape)


def admitted_shape(
    namespace: str,
    template: wire.Template,
    limit_ranges: Iterable[DefaultRequests],
    runtime_classes: Mapping[str, wire.RuntimeClass],
) -> PodShape:
    defaults: Quantities = {}
    for limit_range in sorted(limit_ranges, key=lambda each: each.name):
        if limit_range.namespace == namespace:
            defaults = limit_range.requests | defaults
    spec = _with_requests(template.spec, defaults)
    if runtime_class := runtime_classes.get(spec.runtime_class_name):
        spec = _with_runtime(spec, runtime_class)
    return _shape(namespace, template.metadata.labels, spec)


def _as_created(spec: PodSpec) -> PodSpec:
    network = (HOST_NETWORK_TOLERATION,) if spec.host_network else ()
    tolerations = (*spec.tolerations, *DAEMON_TOLERATIONS, *network)
    return replace(
        spec,
        tolerations=tuple(dict.fromkeys(tolerations)),
        priority=_SYSTEM_PRIORITIES.get(spec.priority_class_name, spec.priority),
    )


def _with_requests(spec: PodSpec, defaults: Quantities) -> PodSpec:
    def filled(container: Container) -> Container:
        own = container.resources
        return replace(container, resources=Requirements(defaults | own.limits | own.requests))

    # A pod-level limit stands in for a request only where no container names that resource.
    named = {
        name
        for container in (*spec.init_containers, *spec.containers)
        for name in container.resources.limits | container.resources.requests
        if not name.startswith("hugepages-")
    }
    limits = spec.resources.limits
    implied = {name: limits[name] for name in limits.keys() - named if is_pod_level(name)}
    return replace(
        spec,
        containers=tuple(map(filled, spec.containers)),
        init_containers=tuple(map(filled, spec.init_containers)),
        resources=Requirements(implied | spec.resources.requests),
    )


def _with_runtime(spec: PodSpec, runtime_class: wire.RuntimeClass) -> PodSpec:
    scheduling = runtime_class.scheduling
    return replace(
        spec,
        overhead=runtime_class.overhead.pod_fixed,
        node_selector=spec.node_selector | scheduling.node_selector,
        tolerations=tuple(dict.fromkeys(spec.tolerations + scheduling.tolerations)),
    )


def _shape(namespace: str, labels: Labels, spec: PodSpec) -> PodShape:
    _, _, disks = sort_volumes("", spec)
    shape = unlabelled_shape(namespace, spec, pod_requests(spec, PodStatus()), disks)
    if spec.node_name:
        only_there = (Requirement("metadata.name", "In", (spec.node_name,)),)
        terms = shape.node_terms or (NodeTerm(),)
        shape = replace(shape, node_terms=tuple(replace(each, fields=only_there) for each in terms))
    return replace(
        with_labels(shape, spec, labels),
        affinity=_keyed(shape.affinity, spec.affinity.pod_affinity, labels),
        anti_affinity=_keyed(shape.anti_affinity, spec.affinity.pod_anti_affinity, labels),
    )


def _keyed(
    terms: tuple[PodTerm, ...], sources: wire_pods.PodAffinity, labels: Labels
) -> tuple[PodTerm, ...]:
    """The API server merges label keys into a pod's terms, but not into a template's."""
    merged = []
    for term, source in zip(terms, sources.required, strict=True):
        matching = narrowed(term.selector, source.match_label_keys, "In", labels)
        selector = narrowed(matching, source.mismatch_label_keys, "NotIn", labels)
        merged.append(replace(term, selector=selector))
    return tuple(merged)

"""From a pod's spec to what the scheduler sees of it."""

from msgspec.structs import replace

from nodetide.cluster.decode.common import node_terms, selector
from nodetide.cluster.decode.requests import is_sidecar
from nodetide.cluster.wire import pods as wire
from nodetide.model.devices import PodClaim
from nodetide.model.pods import (
    HostPort,
    InlineVolume,
    PodShape,
    PodTerm,
    SeparationPreferences,
    Spread,
)
from nodetide.model.resources import Resources
from nodetide.model.selectors import Labels, Requirement, Selector, Toleration

_NO_PREFERENCE = SeparationPreferences()


def unlabelled_shape(
    namespace: str, spec: wire.PodSpec, requests: Resources, disks: tuple[InlineVolume, ...]
) -> PodShape:
    """Returns the part of the shape that the spec alone decides. `with_labels` completes it."""
    affinity = spec.affinity
    return PodShape(
        namespace=namespace,
        requests=requests,
        priority=spec.priority,
        scheduler_name=spec.scheduler_name,
        node_selector=spec.node_selector,
        node_terms=node_terms(affinity.node_affinity.required),
        tolerations=tuple(
            Toleration(each.key, each.operator or "Equal", each.value, each.effect)
            for each in spec.tolerations
        ),
        host_ports=_host_ports(spec),
        affinity=tuple(_term(each, namespace) for each in affinity.pod_affinity.required),
        anti_affinity=tuple(_term(each, namespace) for each in affinity.pod_anti_affinity.required),
        spread=_spread(spec, {}),
        inline_volumes=disks,
        resource_claims=tuple(
            PodClaim(each.name, each.resource_claim_name, each.resource_claim_template_name)
            for each in spec.resource_claims
        ),
        apart=_apart(namespace, spec, {}),
        preempts=spec.preemption_policy != "Never",
    )


def with_labels(shape: PodShape, spec: wire.PodSpec, labels: Labels) -> PodShape:
    if not any(each.match_label_keys for each in spec.topology_spread_constraints):
        return replace(shape, labels=labels)
    apart = _apart(shape.namespace, spec, labels)
    return replace(shape, labels=labels, spread=_spread(spec, labels), apart=apart)


def narrowed(
    source: Selector | None, label_keys: tuple[str, ...], operator: str, labels: Labels
) -> Selector | None:
    """Merges matchLabelKeys or mismatchLabelKeys, unless the API server already has."""
    if source is None:
        return None
    extra = (Requirement(key, operator, (labels[key],)) for key in label_keys if key in labels)
    return Selector(tuple(dict.fromkeys((*source.requirements, *extra))))


def _host_ports(spec: wire.PodSpec) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in (*filter(is_sidecar, spec.init_containers), *spec.containers)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _term(term: wire.PodTerm, namespace: str) -> PodTerm:
    names_none = not term.namespaces and term.namespace_selector is None
    return PodTerm(
        topology_key=term.topology_key,
        selector=selector(term.label_selector),
        namespaces=(namespace,) if names_none else term.namespaces,
        namespace_selector=selector(term.namespace_selector),
    )


def _apart(namespace: str, spec: wire.PodSpec, labels: Labels) -> SeparationPreferences:
    affinity, spread = spec.affinity, _spread(spec, labels, "ScheduleAnyway")
    if not (spread or affinity.pod_anti_affinity.preferred):
        return _NO_PREFERENCE
    terms = tuple(
        (each.weight, _term(each.pod_affinity_term, namespace))
        for each in affinity.pod_anti_affinity.preferred
    )
    return SeparationPreferences(
        terms, spread, bool(affinity.node_affinity.preferred or affinity.pod_affinity.preferred)
    )


def _spread(spec: wire.PodSpec, labels: Labels, when: str = "DoNotSchedule") -> tuple[Spread, ...]:
    return tuple(
        Spread(
            topology_key=each.topology_key,
            max_skew=each.max_skew,
            selector=narrowed(selector(each.label_selector), each.match_label_keys, "In", labels),
            min_domains=each.min_domains,
            honours_affinity=each.node_affinity_policy == "Honor",
            honours_taints=each.node_taints_policy == "Honor",
        )
        for each in spec.topology_spread_constraints
        if each.when_unsatisfiable == when
    )

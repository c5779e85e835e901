"""The NodeAffinity and TaintToleration filters, for one pod and one node."""

from collections.abc import Iterator, Sequence

from nodetide.model.nodes import NodeShape
from nodetide.model.pods import PodShape
from nodetide.model.selectors import (
    NO_EXECUTE,
    NO_SCHEDULE,
    Labels,
    NodeTerm,
    Requirement,
    Taint,
    Toleration,
)
from nodetide.scheduling.filters.result import Refusal


def suits(pod: PodShape, node: NodeShape, name: str = "") -> bool:
    """What the DaemonSet controller checks: selector, required node affinity and taints."""
    if untolerated(pod.tolerations, node.taints):
        return False
    return not any(label_refusals(pod, node.labels, name))


def untolerated(tolerations: Sequence[Toleration], taints: Sequence[Taint]) -> list[Taint]:
    return [
        taint
        for taint in taints
        if taint.effect in (NO_SCHEDULE, NO_EXECUTE)
        and not any(toleration.tolerates(taint) for toleration in tolerations)
    ]


def taint_refusals(pod: PodShape, taints: Sequence[Taint]) -> Iterator[Refusal]:
    for taint in untolerated(pod.tolerations, taints):
        yield Refusal("taint", f"taint {taint} is not tolerated", taint.key)


def label_refusals(pod: PodShape, labels: Labels, name: str) -> Iterator[Refusal]:
    for key, value in pod.node_selector.items():
        if labels.get(key) != value:
            wanted = Requirement(key, "In", (value,))
            yield Refusal("node-selector", describe_miss(wanted, labels.get(key)), key)
    if pod.node_terms is not None:
        for key, miss in nearest_misses(pod.node_terms, labels, name):
            yield Refusal("node-affinity", miss, key)


def nearest_misses(
    terms: Sequence[NodeTerm], labels: Labels, name: str | None
) -> list[tuple[str, str]]:
    """The key and a message for each unmet requirement of the term that comes closest.

    Without a name, requirements on fields are skipped.
    """
    misses = [_misses(term, labels, name) for term in terms if term.labels or term.fields]
    return min(misses, key=len, default=[("", "an empty node selector term matches no node")])


def _misses(term: NodeTerm, labels: Labels, name: str | None) -> list[tuple[str, str]]:
    misses = [
        (each.key, describe_miss(each, labels.get(each.key)))
        for each in term.labels
        if not each.admits(labels.get(each.key))
    ]
    for each in term.fields:
        if name is not None and not each.admits(name):
            verb = "is not" if each.operator == "In" else "is the excluded"
            misses.append((each.key, f"{verb} node {', '.join(each.values)}"))
    return misses


def describe_miss(wanted: Requirement, value: str | None) -> str:
    if wanted.operator in ("NotIn", "DoesNotExist"):
        return f"has the excluded label {wanted.key}={value}"
    found = "" if value is None else f" (has {value})"
    return f"lacks label {describe(wanted)}{found}"


def describe(requirement: Requirement) -> str:
    """A requirement as kubectl writes it in a selector."""
    key, values = requirement.key, ",".join(requirement.values)
    single = len(requirement.values) == 1
    return {
        "In": f"{key}={values}" if single else f"{key} in ({values})",
        "NotIn": f"{key}!={values}" if single else f"{key} notin ({values})",
        "DoesNotExist": f"!{key}",
        "Gt": f"{key}>{values}",
        "Lt": f"{key}<{values}",
    }.get(requirement.operator, key)

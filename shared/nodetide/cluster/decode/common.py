"""Quantities, times, annotations and selectors."""

from datetime import datetime
from fractions import Fraction
from functools import lru_cache

from nodetide.cluster.wire import common as wire
from nodetide.model import keys
from nodetide.model.resources import Resources, parse_quantity, to_amount
from nodetide.model.selectors import NodeTerm, Requirement, Selector

Exact = dict[str, Fraction]


def exact(quantities: wire.Quantities, field: str) -> Exact:
    values = {}
    for resource, quantity in quantities.items():
        try:
            values[resource] = parse_quantity(str(quantity))
        except ValueError as error:
            raise ValueError(f"{field}.{resource}: {error}") from None
    return values


def amounts(quantities: wire.Quantities, field: str) -> Resources:
    return {name: to_amount(name, value) for name, value in exact(quantities, field).items()}


def seconds(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()


def namespace_of(metadata: wire.Identity) -> str:
    return metadata.namespace or "default"


def kept_annotations(annotations: wire.Strings) -> wire.Strings:
    return {key: value for key, value in annotations.items() if _is_kept(key)}


@lru_cache(maxsize=1024)
def _is_kept(key: str) -> bool:
    """A protection counts in any letter case, and with underscores for hyphens."""
    return key.lower().replace("_", "-").startswith(keys.KEPT_ANNOTATION_PREFIXES)


def requirements(expressions: tuple[wire.Expression, ...]) -> tuple[Requirement, ...]:
    return tuple(Requirement(each.key, each.operator, each.values or ()) for each in expressions)


def selector(source: wire.LabelSelector | None) -> Selector | None:
    if source is None:
        return None
    labels = sorted(source.match_labels.items())
    equalities = tuple(Requirement(key, "In", (value,)) for key, value in labels)
    return Selector(equalities + requirements(source.match_expressions))


def node_terms(source: wire.NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    if source is None:
        return None
    return tuple(
        NodeTerm(requirements(term.match_expressions), requirements(term.match_fields))
        for term in source.node_selector_terms or ()
    )

"""Metadata and selectors, which every kind shares."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

Json = dict[str, Any]
Strings = dict[str, str]
Quantity = str | int | float
Quantities = dict[str, Quantity]
Time = Annotated[datetime, Meta(tz=True)]


class Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of the API's JSON types. As a field's type, it only shows that the field is set."""


class Identity(Wire, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Object(Wire, frozen=True):
    metadata: Identity


class LabelledMeta(Identity, frozen=True):
    labels: Strings = field(default_factory=dict)


class FullMeta(LabelledMeta, frozen=True):
    annotations: Strings = field(default_factory=dict)
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


class Condition(Wire, frozen=True):
    type: str
    status: str = ""
    reason: str = ""


class Expression(Wire, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] | None = None


class LabelSelector(Wire, frozen=True):
    match_labels: Strings = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class Requirements(Wire, frozen=True):
    requests: Quantities = field(default_factory=dict)
    limits: Quantities = field(default_factory=dict)

"""Label selectors, node selector terms, taints and tolerations, with Kubernetes' matching rules."""

import re

from msgspec import Struct

Labels = dict[str, str]

NO_SCHEDULE = "NoSchedule"
NO_EXECUTE = "NoExecute"
PREFER_NO_SCHEDULE = "PreferNoSchedule"

_INTEGER = re.compile(r"[+-]?[0-9]+")


class Requirement(Struct, frozen=True, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        """Whether a label's value, or None for a missing label, meets this."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                bound = self.values[0]
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)):
                    return False
                return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)
        return False


class Selector(Struct, frozen=True, cache_hash=True, gc=False):
    """A label selector. An empty one matches everything. A null one, matching nothing, is None."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        return all(each.admits(labels.get(each.key)) for each in self.requirements)


class NodeTerm(Struct, frozen=True, cache_hash=True):
    """One alternative of a node selector. With no requirements it matches no node."""

    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()


class Taint(Struct, frozen=True, order=True):
    key: str
    value: str = ""
    effect: str = NO_SCHEDULE

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(taint.key, self.operator, (self.value,)).admits(taint.value)
        return self.operator == "Exists" or self.value == taint.value

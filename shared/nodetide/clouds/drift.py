"""Records on a group how its instances differ from what it would launch now."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nodetide.model.groups import Group

READING_SECONDS = 15.0
"""The longest that a pass reads for drift. The rest is left for a later pass."""


class Difference(NamedTuple):
    """How an instance differs from what its group would launch, or why that is not known."""

    text: str
    is_sure: bool = True


def unknown(why: object) -> Difference:
    return Difference(str(why), is_sure=False)


def changed(what: str, has: object, wanted: object) -> Difference:
    return Difference(f"its {what} is {has}, and its group now launches {wanted}")


def with_drift(group: Group, found: Mapping[str, Difference | None]) -> Group:
    """The group with `found`, which is by instance id. A terminating instance has not drifted."""
    instances = tuple(
        replace(each, **{"drift" if difference.is_sure else "drift_unknown": difference.text})
        if (difference := found.get(each.id)) and each.state != "terminating"
        else each
        for each in group.size.instances
    )
    return replace(group, size=replace(group.size, instances=instances))

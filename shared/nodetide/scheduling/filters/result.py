"""A filter's result for every node at once, with the reason for any one of them on demand."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from nodetide.scheduling.arrays import Mask


class Refusal(Struct, frozen=True, order=True):
    """Why a filter refuses a pod on a node."""

    code: str
    message: str
    subject: str = ""
    """The resource name, label key, taint key, claim or driver concerned."""
    local: bool = True
    """The cause is this node's own. Otherwise it is pods elsewhere, or no node could help."""


class FilterResult(NamedTuple):
    passes: Mask
    explain: Callable[[int], Iterable[Refusal]]
    """Gives the refusals. Called only with the index of a node that fails."""


def filter_result(passes: Mask, refusal: Refusal) -> FilterResult:
    """A result whose refusal is the same on every node."""
    return FilterResult(passes, lambda _: [refusal])


def passing(filters: Iterable[FilterResult]) -> Mask:
    """A new mask of the nodes that pass all of these, of which there must be at least one."""
    first, *others = filters
    mask = first.passes.copy()
    for each in others:
        mask &= each.passes
    return mask

"""Why a node stays, and when it will go."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from nodetide.cli.reasons.inquiry import Inquiry
from nodetide.cli.reasons.keepers import Remainder, pods_that_keep
from nodetide.model.reasons import Reason
from nodetide.model.resources import PODS, Resources, total
from nodetide.model.state import State
from nodetide.planning import NodeInfo, Timers, price_of_host, set_aside, utilization, why_in_use

Fate = Literal["unmanaged", "stays", "unneeded", "leaving"]


class NodeExplanation(Struct, frozen=True):
    """Its JSON form is public, so only add fields."""

    node: str
    group: str | None
    instance_type: str | None
    usd_per_hour: float | None
    requested: Resources
    allocatable: Resources
    fate: Fate
    reasons: tuple[Reason, ...]
    removal_at: float | None
    unneeded_seconds: float | None
    """How long it must be unneeded before it goes."""


def explain_node(inquiry: Inquiry, host: NodeInfo) -> NodeExplanation:
    verdict, fate = inquiry.verdicts[host.name], fate_of(inquiry, host)
    reasons = list(verdict.reasons)
    if fate == "stays":
        reasons += _further_reasons(inquiry, host, {reason.code for reason in reasons})
    return NodeExplanation(
        node=host.name,
        group=verdict.group,
        instance_type=host.instance.instance_type if host.instance else None,
        usd_per_hour=hourly_price(inquiry, host),
        requested=requested(host),
        allocatable=host.node.shape.allocatable,
        fate=fate,
        reasons=tuple(dict.fromkeys(reasons)),
        removal_at=verdict.removal_at,
        unneeded_seconds=_unneeded_seconds(inquiry, host) if host.roster else None,
    )


def fate_of(inquiry: Inquiry, host: NodeInfo) -> Fate:
    if inquiry.is_leaving(host):
        return "leaving"
    if host.roster is None:
        return "unmanaged"
    return "unneeded" if inquiry.is_unneeded(host) else "stays"


def requested(host: NodeInfo) -> Resources:
    return total(pod.shape.requests for pod in host.pods) | {PODS: len(host.pods)}


def hourly_price(inquiry: Inquiry, host: NodeInfo) -> float | None:
    return (price_of_host(host, inquiry.world) or None) if host.roster else None


def _further_reasons(inquiry: Inquiry, host: NodeInfo, said: set[str]) -> Iterator[Reason]:
    assert host.roster
    yield from set_aside(host, inquiry.timers, inquiry.settings)
    if in_use := why_in_use(utilization(host, host.roster.settings, inquiry.now)):
        yield in_use
    yield from (keeper.reason for keeper in pods_that_keep(inquiry, host))
    # These depend on which nodes go first, so the plan's own word on them stands.
    rest = Remainder(inquiry)
    shared = [*rest.floors.needs(host), rest.remove(host), inquiry.timers.cool_down()[1]]
    yield from (reason for reason in shared if reason and reason.code not in said)


def _unneeded_seconds(inquiry: Inquiry, host: NodeInfo) -> float:
    timers = Timers(State(), (), inquiry.settings, inquiry.now)
    timers.run_for([host])
    return timers.due_at(host) - timers.since[host.name]

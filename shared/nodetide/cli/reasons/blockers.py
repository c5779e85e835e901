"""What it costs to keep the nodes that could go but for a pod, a budget, a mark or a minimum."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nodetide.cli.reasons.inquiry import Inquiry
from nodetide.cli.reasons.keepers import Keeper, Remainder, pods_that_keep
from nodetide.cli.reasons.nodes import fate_of, hourly_price
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning import NodeInfo, set_aside, utilization, why_in_use

_PASSING = {ReasonCode.DRAIN_FAILED, ReasonCode.COOL_DOWN}


@dataclass
class Blocker:
    example: Reason
    subject: str
    nodes: list[str] = field(default_factory=list)
    usd_per_hour: float = 0.0
    usd_per_hour_alone: float = 0.0
    """The part for nodes that nothing else keeps."""


@dataclass
class Blocked:
    blockers: list[Blocker] = field(default_factory=list)
    """The dearest first."""
    nodes: dict[str, list[Reason]] = field(default_factory=dict)
    usd_per_hour: float = 0.0


def find_blocked(inquiry: Inquiry) -> Blocked:
    """Removals add up, so a node that must take another's pods is not counted as a saving."""
    underused = dict(_underused(inquiry))
    prices = {host: hourly_price(inquiry, host) or 0.0 for host in underused}
    rest, blocked = Remainder(inquiry), Blocked()
    blockers: dict[tuple[str, str], Blocker] = {}
    for host in sorted(underused, key=lambda host: (len(underused[host]), -prices[host])):
        keepers = underused[host] + [_of_group(host, each) for each in rest.floors.needs(host)]
        if not keepers or rest.remove(host):
            continue
        blocked.nodes[host.name] = [keeper.reason for keeper in keepers]
        blocked.usd_per_hour += prices[host]
        distinct = {(each.reason.code, each.subject): each for each in reversed(keepers)}
        for key, keeper in distinct.items():
            blocker = blockers.setdefault(key, Blocker(*keeper))
            blocker.nodes.append(host.name)
            blocker.usd_per_hour += prices[host]
            blocker.usd_per_hour_alone += prices[host] * (len(distinct) == 1)
    blocked.blockers = sorted(blockers.values(), key=lambda each: -each.usd_per_hour)
    return blocked


def _underused(inquiry: Inquiry) -> Iterator[tuple[NodeInfo, list[Keeper]]]:
    for host in inquiry.census.hosts:
        is_wanted = host.status == "starting" or inquiry.is_booked(host)
        if host.roster is None or is_wanted or fate_of(inquiry, host) != "stays":
            continue
        if not why_in_use(utilization(host, host.roster.settings, inquiry.now)):
            reasons = set_aside(host, inquiry.timers, inquiry.settings)
            lasting = [_of_group(host, each) for each in reasons if each.code not in _PASSING]
            yield host, lasting + pods_that_keep(inquiry, host)


def _of_group(host: NodeInfo, reason: Reason) -> Keeper:
    assert host.roster
    return Keeper(reason, f"group {host.roster.group.id}")

"""What must be left standing: each group's minimum, the cluster's, and a balance of zones."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.capacity.limits import Limits
from nodetide.planning.capacity.zones import ZoneBalance, zones_kept_even
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.settings import Settings


def _is_ending(host: NodeInfo) -> bool:
    """What the cloud replaces leaves its group's size as it is."""
    return not host.is_replaced_by_cloud if host.doom else host.status == "gone"


class Minimums:
    """Starts from the cluster without its ending nodes and those that are `leaving`."""

    def __init__(
        self, census: Inventory, settings: Settings, leaving: Iterable[NodeInfo] = ()
    ) -> None:
        self._hosts, self._settings, self._models = census.hosts, settings, census.gpu_models
        self._sizes = {
            roster: min(roster.target, roster.group.size.target) + roster.group.size.overage
            for roster in census.rosters
        }
        self._zones = {
            roster: ZoneBalance(zones_kept_even(roster.group), roster.group.size.instances)
            for roster in census.rosters
        }
        for host in [*filter(_is_ending, census.hosts), *leaving]:
            self.take(host)

    @cached_property
    def _limits(self) -> Limits:
        return Limits(
            self._settings, self._models, (h.node.shape for h in self._hosts if h.status != "apart")
        )

    def take(self, host: NodeInfo) -> None:
        self._limits.add(host.node.shape, -1)
        if host.roster and host.instance and host.instance.counts:
            self._sizes[host.roster] -= host.instance.weight
            self._zones[host.roster].take(host.instance)

    def why_needed(self, host: NodeInfo) -> Reason | None:
        return next(self.needs(host), None)

    def needs(self, host: NodeInfo) -> Iterator[Reason]:
        assert host.roster and host.instance
        group = host.roster.group
        left = self._sizes[host.roster] - host.instance.weight
        if left < group.size.minimum:
            yield Reason(
                ReasonCode.GROUP_MINIMUM,
                f"{group.id} must keep its minimum of {group.size.minimum}",
            )
        elif host.node.ready and left < host.roster.minimum:
            # A dead node may go, so that a sound one is bought in its place.
            size, until = host.roster.minimum, host.roster.scheduled.minimum_until
            yield Reason(
                ReasonCode.CALENDAR, f"--schedule keeps {group.id} at {size} until {until}"
            )
        if flag := self._limits.minimum_that_needs(host.node.shape):
            yield Reason(ReasonCode.CLUSTER_MINIMUM, f"the cluster must keep the minimum of {flag}")
        if why := self._zones[host.roster].why_upset(host.instance, group.id):
            yield Reason(ReasonCode.ZONE_BALANCE, why)

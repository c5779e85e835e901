"""Sees each doomed node out, and has it replaced exactly once."""

from collections import Counter

from msgspec.structs import replace

from nodetide.model.groups import Instance
from nodetide.model.plan import Release, Terminate
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.groups.orders import is_unsettled
from nodetide.planning.inventory.build import Inventory, NodeGroup, NodeInfo
from nodetide.planning.lifecycle.dooms import WHY
from nodetide.planning.lifecycle.evacuation import FALSE_ALARM_SECONDS, evacuate, report
from nodetide.settings import Settings


class Endings:
    def __init__(self, census: Inventory, settings: Settings, ledger: PlanBuilder) -> None:
        self._hosts, self._settings, self._ledger = census.hosts, settings, ledger
        self._mode = census.mode
        self._ended: Counter[NodeGroup] = Counter()
        self._lowered: Counter[NodeGroup] = Counter()

    def advance(self) -> None:
        for host in self._hosts:
            if host.doom and host.status == "gone":
                self._ledger.explain_node(host, Reason(ReasonCode.TERMINATING, host.why))
            elif host.doom and self._mode.forced_only and not host.is_forced(self._ledger.now):
                why = self._mode.degraded or self._mode.message
                report(host, f"its replacement waits ({why})", self._ledger)
            elif host.doom:
                self._step(host)

    def _step(self, host: NodeInfo) -> None:
        assert host.doom
        releasing = self._release(host)
        if not evacuate(host, self._settings, self._ledger):
            return
        settled_at = host.doom.at + self._settings.node_delete_delay_after_taint
        if host.survives:
            why = host.why_it_must_stay or "its group keeps it"
            report(host, f"it is uncordoned once its machine is back, as {why}", self._ledger)
        elif self._ledger.now < settled_at:
            report(host, "the schedulers get a moment to see its taint", self._ledger)
            self._ledger.pass_again_at(settled_at)
        elif host.roster and host.instance and host.instance.counts and not releasing:
            self._terminate(host, host.roster, host.instance)
        elif self._has_outlived_its_notice(host):
            self._end(host, "it left its group for a reclaim that has not come", released=True)
        else:
            report(host, "no work is left on it", self._ledger)

    def _release(self, host: NodeInfo) -> bool:
        """The group then launches the replacement now, and not once more after the reclaim."""
        doom, roster, instance = host.doom, host.roster, host.instance
        assert doom
        if not (
            roster
            and roster.group.can_release
            and instance
            and instance.state == "running"
            and doom.cause == "interruption"
            and host.is_replaced_by_cloud
            # Outside its group, a machine that only stops would stay for ever.
            and doom.detail not in ("stop", "hibernate")
            and self._ledger.now < (doom.deadline or 0)
        ):
            return False
        host.doom = replace(doom, released=True)
        self._ledger.actions.append(
            Release(host.name, doom.group, doom.instance, host.doom.change(), WHY[doom.cause])
        )
        return True

    def _terminate(self, host: NodeInfo, roster: NodeGroup, instance: Instance) -> None:
        assert host.doom
        group, size = roster.group, roster.group.size
        target = min(roster.target, size.target) - self._lowered[roster]
        # Where the cloud has launched a replacement itself, a lower size would end another node.
        has_surplus = size.delivered - self._ended[roster] - instance.weight >= target
        at_minimum = target + size.overage - instance.weight < size.minimum
        in_place = host.doom.in_place and not host.doom.room_ordered
        renew = host.is_replaced_by_cloud or has_surplus or at_minimum or in_place
        hold = group.problem or group.shrink_hold
        if not hold and not renew and is_unsettled(roster, self._ledger.now):
            hold = "the cloud has yet to take up an order"
        if hold:
            report(host, f"it waits for {group.id}: {hold}", self._ledger)
            return
        self._ended[roster] += instance.weight
        self._lowered[roster] += 0 if renew else instance.weight
        self._end(host, f"{WHY[host.doom.cause]}, and no work is left on it", renew=renew)

    def _has_outlived_its_notice(self, host: NodeInfo) -> bool:
        doom = host.doom
        assert doom
        overdue = self._ledger.now > (doom.deadline or doom.at) + FALSE_ALARM_SECONDS
        # The Node of a machine that was reclaimed can linger, and is worth one call at most.
        may_be_alive = host.node.ready or doom.terminating_at is None
        return doom.released and overdue and host.instance is None and may_be_alive

    def _end(
        self, host: NodeInfo, why: str, *, renew: bool = False, released: bool = False
    ) -> None:
        doom, now = host.doom, self._ledger.now
        assert doom
        change = replace(doom, terminating_at=now).change()
        self._ledger.actions.append(
            Terminate(host.name, doom.group, doom.instance, change, why, renew, released)
        )
        self._ledger.explain_node(host, Reason(ReasonCode.TERMINATING, why), removal_at=now)

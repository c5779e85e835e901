"""Takes each drain one step further: evict, see the pods gone, stop the daemons, terminate."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodetide.model import keys
from nodetide.model.plan import Evict, MarkNode, Terminate
from nodetide.model.pods import Pod
from nodetide.model.reasons import Reason, ReasonCode
from nodetide.model.text import count_of
from nodetide.planning.builder import PlanBuilder
from nodetide.planning.capacity.minimums import Minimums
from nodetide.planning.capacity.zones import zones_kept_even
from nodetide.planning.disruption.blockers import work_of
from nodetide.planning.disruption.evictions import evictions_of, next_in_turn
from nodetide.planning.disruption.review import cancellation
from nodetide.planning.groups.orders import is_unsettled
from nodetide.planning.inventory.annotations import DrainRecord, own_drain
from nodetide.planning.inventory.build import Inventory, NodeInfo
from nodetide.planning.provisioning.sources.pods import is_overdue
from nodetide.planning.sleep.last_step import LastStep
from nodetide.settings import Settings

_DAEMON_HEAD_START = 5


class Drains:
    def __init__(
        self, census: Inventory, last_step: LastStep, settings: Settings, ledger: PlanBuilder
    ) -> None:
        self._last_step, self._settings, self._ledger = last_step, settings, ledger
        self._floors = Minimums(census, settings)

    def advance(self, hosts: Sequence[NodeInfo]) -> list[NodeInfo]:
        """Returns those that are still under way afterwards, or end with this pass."""
        ripe = [host for host in hosts if self._step(host)]
        while ending := next((h for h in ripe if not self._floors.why_needed(h)), None):
            self._terminate(ending)
            ripe.remove(ending)
        cancelled = []
        for host in ripe:
            reason = self._floors.why_needed(host)
            assert reason
            others = [each for each in hosts if each.roster is host.roster and each not in ripe]
            if others:
                self._report(host, "it waits for a node in a fuller zone to go first")
            else:
                self._ledger.actions.append(cancellation(host.node, host.drain, reason.message))
                self._ledger.explain_node(host, Reason(ReasonCode.DRAIN_CANCELLED, reason.message))
                cancelled.append(host)
        return [host for host in hosts if host not in cancelled]

    def _step(self, host: NodeInfo) -> bool:
        """Returns whether only the termination is left."""
        assert host.drain and host.roster
        drain, now = host.drain, self._ledger.now
        settled_at = drain.step_at + self._settings.node_delete_delay_after_taint
        if own_drain(host.node) is None:
            self._record(host, drain, "its deletion taint is taken over")
            self._ledger.pass_again_at(settled_at)
        elif problem := host.roster.group.problem:
            self._report(host, f"it waits for {host.roster.group.id}: {problem}")
        elif drain.step == "tainted" and now < settled_at:
            self._report(host, "it is tainted, and the schedulers get a moment to see that")
            self._ledger.pass_again_at(settled_at)
        elif work := self._last_step.work_on(host) if drain.for_sleep else work_of(host, now):
            self._evict(host, drain, work)
        else:
            return self._wind_up(host, drain)
        return False

    def _evict(self, host: NodeInfo, drain: DrainRecord, work: list[Pod]) -> None:
        stopping = sum(pod.deleted_at is not None for pod in work)
        progress = replace(drain, step="evicting", pods_left=len(work), pods_stopping=stopping)
        if progress != drain:
            progress = replace(progress, step_at=self._ledger.now)
        if due := next_in_turn(work, self._settings):
            self._order_evictions(host, progress, due, f"evicting {count_of(len(due), 'pod')}")
            return
        message = f"it waits for {count_of(stopping, 'pod')} to stop"
        if progress == drain:
            self._report(host, message)
        else:
            self._record(host, progress, message)

    def _wind_up(self, host: NodeInfo, drain: DrainRecord) -> bool:
        assert host.roster
        settings, now = self._settings, self._ledger.now
        first_look = drain.step in ("tainted", "evicting")
        emptied = drain.at("emptied", now) if first_look else drain
        if first_look and (daemons := [pod for pod in host.pods if self._is_evicted(pod, drain)]):
            message = f"evicting {count_of(len(daemons), 'DaemonSet pod')}"
            self._order_evictions(host, emptied, daemons, message)
            self._ledger.pass_again_at(now + _DAEMON_HEAD_START)
            return False

        delays = sorted(
            k for k in host.node.annotations if k.startswith(keys.DELAY_DELETION_PREFIX)
        )
        stopping = any(pod.deleted_at is not None and not is_overdue(pod, now) for pod in host.pods)
        if delays and now < emptied.step_at + settings.node_deletion_delay_timeout:
            message = f"it is held by {delays[0]}"
        elif stopping and settings.drain_priority_config:
            message = "it waits for its DaemonSet pods to stop"
        elif is_unsettled(host.roster, now):
            message = f"it waits for the cloud to take up an order for {host.roster.group.id}"
        else:
            return True
        if first_look:
            self._record(host, emptied, message)
        else:
            self._report(host, message)
        return False

    def _terminate(self, host: NodeInfo) -> None:
        assert host.drain and host.roster and host.instance
        roster, now, why = host.roster, self._ledger.now, "no work is left on it"
        change = host.drain.at("terminating", now).change()
        zones = zones_kept_even(roster.group)
        ending = Terminate(host.name, roster.group.id, host.instance.id, change, why)
        riders = tuple(pod.uid for pod in self._last_step.riders(host) if host.drain.for_sleep)
        self._ledger.actions.append(replace(ending, even_zones=zones, riders=riders))
        self._ledger.explain_node(host, Reason(ReasonCode.TERMINATING, why), removal_at=now)
        self._floors.take(host)
        roster.memory = replace(roster.memory, shrank_at=now)

    def _is_evicted(self, pod: Pod, drain: DrainRecord) -> bool:
        if not pod.is_daemon or pod.is_mirror or pod.deleted_at is not None:
            return False
        if keys.EVICT_DAEMON in pod.annotations:
            return pod.annotations[keys.EVICT_DAEMON] == "true"
        if drain.was_empty:
            return self._settings.daemonset_eviction_for_empty_nodes
        return self._settings.daemonset_eviction_for_occupied_nodes

    def _order_evictions(
        self, host: NodeInfo, drain: DrainRecord, pods: list[Pod], message: str
    ) -> None:
        evictions = evictions_of(pods, self._settings)
        if drain.for_sleep and (excused := self._last_step.past_budgets(pods)):
            evictions = tuple(replace(each, past_budget=each.uid in excused) for each in evictions)
            message += f", {len(excused)} of them past a budget that cannot be met asleep"
        self._ledger.actions.append(Evict(host.name, evictions, drain.change(), message))
        self._report(host, message)

    def _record(self, host: NodeInfo, drain: DrainRecord, message: str) -> None:
        self._ledger.actions.append(MarkNode(host.name, "advance-drain", drain.change(), message))
        self._report(host, message)

    def _report(self, host: NodeInfo, message: str) -> None:
        self._ledger.explain_node(host, Reason(ReasonCode.DRAINING, message))

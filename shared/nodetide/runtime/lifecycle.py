"""Answers a cloud's notices without the Lease, so that a spot notice never waits behind a pass."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import Refused, TryLater
from nodetide.model.groups import Fleet, Group, Size
from nodetide.model.mode import Mode
from nodetide.model.notices import Notice
from nodetide.model.plan import Action, MarkNode
from nodetide.model.state import State
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView, World
from nodetide.planning import (
    forced_record_on,
    maintenance_on,
    of_concern,
    respond,
    with_remembered_instances,
)
from nodetide.runtime.actions.lease_free import LeaseFreeActions
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.observer import Observer
from nodetide.runtime.reporting.history import History
from nodetide.runtime.reporting.history_entries import entries_of_results
from nodetide.runtime.reporting.plan_logger import PlanLogger, describe
from nodetide.runtime.results import ActionResult, Summary
from nodetide.settings import Settings

_TRIES = 4
_PAUSE = 1.0
_ONLY_IN_EVENTS = ("interruption", "stopping", "maintenance", "maintenance-off", "rebalance")
_HEEDED_ON_STANDBY = ("terminate-hook", "launch-hook", "maintenance", "maintenance-off")

log = logging.getLogger("nodetide")


class Responder:
    def __init__(
        self, cluster: Cluster, cloud: Cloud, observer: Observer, settings: Settings, clock: Clock
    ) -> None:
        self._observer = observer
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._journal = PlanLogger()
        self._history = History(cluster, settings)
        self._left: list[str] = []
        """Why notices must come again, though the others were answered."""

    def respond(self, notices: Sequence[Notice], summary: Summary) -> bool:
        """Returns whether a pass is called for.

        Raises if a node could not be marked: no later pass would find the notice in any API. A
        queue delivers again only after minutes, so passing faults are first retried here.
        """
        wants_a_pass = False
        for tries_left in reversed(range(_TRIES)):
            try:
                wants_a_pass |= self._try(notices, summary)
                if not (self._left and tries_left):
                    break
                log.warning("%s; trying again", self._left[0])
            except TryLater as error:
                if not tries_left:
                    raise
                log.warning("%s; trying again", error)
            self._clock.sleep(_PAUSE)
        return wants_a_pass

    def check_none_is_left(self) -> None:
        """For after the pass, which one notice that must come again should not cost the others."""
        if self._left:
            raise TryLater("; ".join(self._left))

    def carry_on(self, summary: Summary) -> None:
        """Advances forced drains and answers our hooks, in place of a pass that has failed."""
        if self._settings.dry_run:
            return
        with suppress(TryLater, Refused):
            fault = self._observer.cloud_fault
            if fault and not any(map(forced_record_on, self._cluster.cordoned_nodes())):
                return
            world, state, mode = self._read(Fleet() if fault else self._fleet(), ())
            mode = replace(mode, degraded=mode.degraded or "the reconcile loop failed")
            plan = respond(world, state, (), self._in_force(), self._clock.now(), mode)
            summary.count(self.take(plan.actions(), world.cluster))

    def take(self, actions: Sequence[Action], view: ClusterView) -> list[ActionResult]:
        results = []
        for result in LeaseFreeActions(self._cluster, self._cloud, view, self._clock).take_all(
            actions
        ):
            self._journal.result(result)
            results.append(result)
        self._history.add(entries_of_results(results, view, self._clock.now()))
        self._history.write()
        return results

    def _try(self, notices: Sequence[Notice], summary: Summary) -> bool:
        self._left = []
        heeded = self._sift(notices)
        fleet = self._fleet() if heeded else Fleet()
        ours: list[Notice] = []
        fault = self._observer.cloud_fault if heeded else None
        if fault or of_concern(heeded, fleet) or _doubts(heeded, fleet):
            world, state, mode = self._read(fleet, heeded)
            ours = of_concern(heeded, world.fleet)
            self._left += _doubts(heeded, world.fleet)
            if fault and not ours:
                raise TryLater(fault)
        if not ours:
            log.info("no managed group is affected by %s", count_of(len(notices), "notice"))
            return False
        summary.note_mode(mode)
        self._journal.mode(mode)
        if not mode.takes_lease:
            ours = self._without_dropped(ours, mode)
        if mode.kind == "dry-run":
            return False
        plan = respond(world, state, ours, self._in_force(), self._clock.now(), mode)
        self._journal.warn(plan.warnings())
        summary.count(results := self.take(plan.actions(), world.cluster))
        for action, status, detail, _ in results:
            if isinstance(action, MarkNode) and status != "done":
                raise TryLater(f"could not {describe(action)} ({detail})")
        self._await_nodes(ours, world)
        is_news = bool(plan.actions()) or any(each.kind != "stopping" for each in ours)
        return is_news and mode.takes_lease and not fault

    def _in_force(self) -> Settings:
        return self._observer.args.in_force.settings

    def _fleet(self) -> Fleet:
        """Empty if it cannot be read, and the observer then says why."""
        try:
            return self._observer.fleet()
        except (TryLater, Refused):
            return Fleet()

    def _read(self, fleet: Fleet, notices: Sequence[Notice]) -> tuple[World, State, Mode]:
        """Only the Nodes are essential, and the pods of those that are to be drained."""
        lock, lease = LeaseLock(self._cluster, self._settings, self._clock), Lease("", "")
        with suppress(TryLater, Refused):
            lease = lock.read()
        store = self._observer.state_store(lease)
        if fault := self._observer.cloud_fault:
            log.warning("%s; continuing with the instances in the stored state", fault)
            groups = (Group(name, Size(0, 0, 0), problem=fault) for name in store.state.groups)
            fleet = Fleet(tuple(groups))
        try:
            view = self._cluster.observe()
        except (TryLater, Refused) as error:
            view = self._ending_nodes(fleet, notices, str(error))
        fleet = with_remembered_instances(fleet, store.state, view.nodes, notices)
        view, fleet, mode = self._observer.judge(view, fleet, store, lock, lease)
        return World(view, fleet), store.state, replace(mode, degraded=fault or mode.degraded)

    def _ending_nodes(self, fleet: Fleet, notices: Sequence[Notice], fault: str) -> ClusterView:
        """Each has its pods read, or else it would pass for empty."""
        named = {each.instance for each in notices}
        named |= {i.id for group in fleet.groups for i in group.size.instances if i.held_at}
        nodes = self._cluster.current_nodes()
        ending = [
            n
            for n in nodes
            if n.instance_id in named or forced_record_on(n) or maintenance_on(n).windows
        ]
        pods = [pod for node in ending for pod in self._cluster.pods_on(node.name)]
        unread = dict.fromkeys(("pods", "jobs", "persistentvolumes"), fault)
        return ClusterView(nodes, pods, unread=unread)

    def _sift(self, notices: Sequence[Notice]) -> list[Notice]:
        """Every instance of the account stops some day, and must not cost a call to its APIs."""
        rebalances = self._settings.drain_on_rebalance
        heeded = [each for each in notices if rebalances or each.kind != "rebalance"]
        if not any(each.kind == "stopping" for each in heeded):
            return heeded
        named = {node.instance_id for node in self._cluster.current_nodes()}
        return [each for each in heeded if each.kind != "stopping" or each.instance in named]

    def _without_dropped(self, notices: Sequence[Notice], mode: Mode) -> list[Notice]:
        kinds = _HEEDED_ON_STANDBY if mode.kind == "standby" else ()
        self._drop([each for each in notices if each.kind not in kinds], str(mode.message))
        return [each for each in notices if each.kind in kinds]

    def _await_nodes(self, notices: Sequence[Notice], world: World) -> None:
        """An instance that has yet to register would take pods, and then go without a drain."""
        coming = {i.id for group in world.fleet.groups for i in group.size.instances if i.counts}
        coming -= {node.instance_id for node in world.cluster.nodes}
        for notice in (each for each in notices if each.instance in coming):
            is_ahead = notice.deadline is None or self._clock.now() < notice.deadline
            if notice.kind in ("interruption", "maintenance") and is_ahead:
                self._left.append(f"{notice} has no Node to drain yet")
            else:
                self._drop([notice], "its instance has no Node")

    def _drop(self, notices: Sequence[Notice], why: str) -> None:
        self._journal.warn(
            f"{notice} is dropped, and will not be seen again: {why}"
            for notice in notices
            if notice.kind in _ONLY_IN_EVENTS
        )


def _doubts(notices: Sequence[Notice], fleet: Fleet) -> list[str]:
    """A group that could not be read at all may hold any instance that was not found."""
    listed = {each.id for group in fleet.groups for each in group.size.instances}
    unread = [g for g in fleet.groups if g.problem and not g.size.maximum]
    return [
        f"cannot tell whether {group.id} is affected by {notice}: {group.problem}"
        for notice in notices
        if notice.kind in _ONLY_IN_EVENTS and notice.instance not in listed
        for group in unread[:1]
    ]

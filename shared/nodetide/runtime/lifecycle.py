"""Handles a cloud's notices without the Lease, so that a spot notice never waits for a pass."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError, Refused, TryLater
from nodetide.model.groups import Fleet, Group, Size
from nodetide.model.mode import Mode
from nodetide.model.notices import Notice
from nodetide.model.plan import Action, MarkNode
from nodetide.model.state import State
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView, World
from nodetide.planning import (
    forced_record_on,
    lift_holds,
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
_RETRY_SECONDS = 1.0
_PASS_FAILED = "the reconcile loop failed"
_ONLY_IN_EVENTS = ("interruption", "stopping", "maintenance", "maintenance-off", "rebalance")
"""The notices that no cloud API shows, so that a pass cannot find one that is dropped."""
_HANDLED_ON_STANDBY = ("terminate-hook", "launch-hook", "maintenance", "maintenance-off")

log = logging.getLogger("nodetide")


class Responder:
    """Does the work that needs no Lease: for notices, on standby, and when a pass has failed."""

    def __init__(
        self, cluster: Cluster, cloud: Cloud, observer: Observer, settings: Settings, clock: Clock
    ) -> None:
        self._observer = observer
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._logger = PlanLogger()
        self._history = History(cluster, settings)
        self._unhandled: list[str] = []
        """For each notice that must be delivered again, the reason."""

    def respond(self, notices: Sequence[Notice], summary: Summary) -> bool:
        """Handles the notices, and returns whether a pass should follow.

        Raises if a Node could not be patched, because no later pass would find the notice. A queue
        redelivers only after minutes, so transient errors are first retried here.
        """
        wants_a_pass = False
        for tries_left in reversed(range(_TRIES)):
            try:
                wants_a_pass |= self._respond_once(notices, summary)
                if not (self._unhandled and tries_left):
                    break
                log.warning("%s; trying again", self._unhandled[0])
            except TryLater as error:
                if not tries_left:
                    raise
                log.warning("%s; trying again", error)
            self._clock.sleep(_RETRY_SECONDS)
        return wants_a_pass

    def raise_if_unhandled(self) -> None:
        """Raises if a notice must be redelivered. Call it last, so the others get their pass."""
        if self._unhandled:
            raise TryLater("; ".join(self._unhandled))

    def lift_holds(self, summary: Summary, *, only_ready: bool) -> None:
        """Removes steering taints after a failed pass, as no pass may come to remove them."""
        with suppress(NodetideError):
            nodes = [n for n in self._cluster.watched_nodes() if n.ready_since or not only_ready]
            if not self._settings.dry_run and (lifts := lift_holds(nodes, _PASS_FAILED)):
                summary.count(self.apply(lifts, ClusterView(nodes)))

    def do_urgent_work(self, summary: Summary) -> None:
        """Stands in for a failed pass: untaints Ready nodes, drains if forced, answers hooks."""
        self.lift_holds(summary, only_ready=True)
        if self._settings.dry_run:
            return
        with suppress(TryLater, Refused):
            fault = self._observer.cloud_fault
            if fault and not any(map(forced_record_on, self._cluster.cordoned_nodes())):
                return
            world, state, mode = self._read(Fleet() if fault else self._fleet(), ())
            mode = replace(mode, degraded=mode.degraded or _PASS_FAILED)
            plan = respond(world, state, (), self._effective_settings(), self._clock.now(), mode)
            summary.count(self.apply(plan.actions(), world.cluster))

    def apply(self, actions: Sequence[Action], view: ClusterView) -> list[ActionResult]:
        """Applies actions that need no Lease, and writes them to the log and the history."""
        applier, results = LeaseFreeActions(self._cluster, self._cloud, view, self._clock), []
        for result in applier.apply_all(actions):
            self._logger.result(result)
            results.append(result)
        self._history.add(entries_of_results(results, view, self._clock.now()))
        self._history.write()
        return results

    def _respond_once(self, notices: Sequence[Notice], summary: Summary) -> bool:
        self._unhandled = []
        relevant = self._relevant(notices)
        fleet = self._fleet() if relevant else Fleet()
        ours: list[Notice] = []
        fault = self._observer.cloud_fault if relevant else None
        if fault or of_concern(relevant, fleet) or _undecidable(relevant, fleet):
            world, state, mode = self._read(fleet, relevant)
            ours = of_concern(relevant, world.fleet)
            self._unhandled += _undecidable(relevant, world.fleet)
            if fault and not ours:
                raise TryLater(fault)
        if not ours:
            log.info("no managed group is affected by %s", count_of(len(notices), "notice"))
            return False
        summary.note_mode(mode)
        self._logger.mode(mode)
        if not mode.takes_lease:
            ours = self._without_dropped(ours, mode)
        if mode.kind == "dry-run":
            return False
        plan = respond(world, state, ours, self._effective_settings(), self._clock.now(), mode)
        self._logger.warn(plan.warnings())
        summary.count(results := self.apply(plan.actions(), world.cluster))
        for action, status, detail, _ in results:
            if isinstance(action, MarkNode) and status != "done":
                raise TryLater(f"could not {describe(action)} ({detail})")
        self._defer_unregistered(ours, world)
        needs_pass = bool(plan.actions()) or any(each.kind != "stopping" for each in ours)
        return needs_pass and mode.takes_lease and not fault

    def _effective_settings(self) -> Settings:
        return self._observer.args.effective.settings

    def _fleet(self) -> Fleet:
        """Returns the groups, or none if they cannot be read. `cloud_fault` then says why."""
        try:
            return self._observer.fleet()
        except (TryLater, Refused):
            return Fleet()

    def _read(self, fleet: Fleet, notices: Sequence[Notice]) -> tuple[World, State, Mode]:
        """Reads what it can. It needs only the Nodes, and the pods of those to be drained."""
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
            view = self._view_of_affected_nodes(fleet, notices, str(error))
        fleet = with_remembered_instances(fleet, store.state, view.nodes, notices)
        view, fleet, mode = self._observer.check(view, fleet, store, lock, lease)
        return World(view, fleet), store.state, replace(mode, degraded=fault or mode.degraded)

    def _view_of_affected_nodes(
        self, fleet: Fleet, notices: Sequence[Notice], fault: str
    ) -> ClusterView:
        """Returns every Node, but the pods only of those that may be drained."""
        named = {each.instance for each in notices}
        named |= {i.id for group in fleet.groups for i in group.size.instances if i.held_at}
        nodes = self._cluster.current_nodes()
        affected = [
            n
            for n in nodes
            if n.instance_id in named or forced_record_on(n) or maintenance_on(n).windows
        ]
        pods = [pod for node in affected for pod in self._cluster.pods_on(node.name)]
        unread = dict.fromkeys(("pods", "jobs", "persistentvolumes"), fault)
        return ClusterView(nodes, pods, unread=unread)

    def _relevant(self, notices: Sequence[Notice]) -> list[Notice]:
        """Drops irrelevant notices without a cloud call: every instance in the account stops."""
        rebalances = self._settings.drain_on_rebalance
        relevant = [each for each in notices if rebalances or each.kind != "rebalance"]
        if not any(each.kind == "stopping" for each in relevant):
            return relevant
        named = {node.instance_id for node in self._cluster.current_nodes()}
        return [each for each in relevant if each.kind != "stopping" or each.instance in named]

    def _without_dropped(self, notices: Sequence[Notice], mode: Mode) -> list[Notice]:
        kinds = _HANDLED_ON_STANDBY if mode.kind == "standby" else ()
        self._drop([each for each in notices if each.kind not in kinds], str(mode.message))
        return [each for each in notices if each.kind in kinds]

    def _defer_unregistered(self, notices: Sequence[Notice], world: World) -> None:
        """Defers notices for instances with no Node yet, which would get pods but no drain."""
        unregistered = {
            i.id for group in world.fleet.groups for i in group.size.instances if i.counts
        }
        unregistered -= {node.instance_id for node in world.cluster.nodes}
        for notice in (each for each in notices if each.instance in unregistered):
            is_ahead = notice.deadline is None or self._clock.now() < notice.deadline
            if notice.kind in ("interruption", "maintenance") and is_ahead:
                self._unhandled.append(f"{notice} has no Node to drain yet")
            else:
                self._drop([notice], "its instance has no Node")

    def _drop(self, notices: Sequence[Notice], why: str) -> None:
        self._logger.warn(
            f"{notice} is dropped, and will not be seen again: {why}"
            for notice in notices
            if notice.kind in _ONLY_IN_EVENTS
        )


def _undecidable(notices: Sequence[Notice], fleet: Fleet) -> list[str]:
    """Returns a message for each notice whose instance may be in an unreadable group."""
    listed = {each.id for group in fleet.groups for each in group.size.instances}
    unread = [g for g in fleet.groups if g.problem and not g.size.maximum]
    return [
        f"cannot tell whether {group.id} is affected by {notice}: {group.problem}"
        for notice in notices
        if notice.kind in _ONLY_IN_EVENTS and notice.instance not in listed
        for group in unread[:1]
    ]

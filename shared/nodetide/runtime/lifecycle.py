"""Answers a cloud's notices without the Lease, so that a spot notice never waits behind a pass."""

import logging
from collections.abc import Sequence

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import TryLater
from nodetide.model.groups import Fleet
from nodetide.model.notices import Notice
from nodetide.model.plan import Action, MarkNode
from nodetide.model.text import count_of
from nodetide.model.world import Picture, World
from nodetide.planning import of_concern, respond
from nodetide.runtime import standby
from nodetide.runtime.journal import Journal, describe
from nodetide.runtime.lock import Lock
from nodetide.runtime.outcome import Result, Summary
from nodetide.runtime.state_store import StateStore
from nodetide.runtime.steps import Steps
from nodetide.settings import Settings

_TRIES = 4
_PAUSE = 1.0
_ONLY_IN_EVENTS = ("interruption", "stopping", "maintenance", "maintenance-off", "rebalance")

log = logging.getLogger("nodetide")


class Responder:
    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cluster, self._cloud, self._settings, self._clock = cluster, cloud, settings, clock
        self._journal = Journal()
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

    def _try(self, notices: Sequence[Notice], summary: Summary) -> bool:
        self._left = []
        heeded, picture = self._sift(notices)
        fleet = self._cloud.read_fleet() if heeded else Fleet()
        self._left += _doubts(heeded, fleet)
        ours = of_concern(heeded, fleet)
        if not ours:
            log.info("no managed group is concerned by %s", count_of(len(notices), "notice"))
            return False
        world = World(picture or self._cluster.observe(), fleet)
        lock = Lock(self._cluster, self._settings, self._clock)
        summary.stand_by(why := self._why_stand_by(world, lock))
        if why:
            log.info("standby: %s", why, extra={"standby": why})
            self._drop(ours, why)
            answers = standby.all_that_is_left(world, why, lock, ours)
            self._journal.warn(standby.hook_warnings(why, answers, self._settings))
            self._take(answers, world, summary)
            return False
        state = StateStore(self._cluster, self._settings.namespace).state
        ledger = respond(world, state, ours, self._settings, self._clock.now())
        self._journal.warn(ledger.warnings)
        for action, status, detail in self._take(ledger.actions, world, summary):
            if isinstance(action, MarkNode) and status != "done":
                raise TryLater(f"could not {describe(action)} ({detail})")
        self._await_nodes(ours, world)
        return bool(ledger.actions) or any(each.kind != "stopping" for each in ours)

    def _sift(self, notices: Sequence[Notice]) -> tuple[list[Notice], Picture | None]:
        """Every instance of the account stops some day, and must not cost a call to its APIs."""
        rebalances = self._settings.drain_on_rebalance
        heeded = [each for each in notices if rebalances or each.kind != "rebalance"]
        if not any(each.kind == "stopping" for each in heeded):
            return heeded, None
        picture = self._cluster.observe()
        named = {node.instance_id for node in picture.nodes}
        return [e for e in heeded if e.kind != "stopping" or e.instance in named], picture

    def _await_nodes(self, notices: Sequence[Notice], world: World) -> None:
        """An instance that has yet to register would take pods, and then go without a drain."""
        coming = {i.id for group in world.fleet.groups for i in group.size.instances if i.counts}
        coming -= {node.instance_id for node in world.cluster.nodes}
        for notice in (each for each in notices if each.instance in coming):
            is_ahead = notice.deadline is None or self._clock.now() < notice.deadline
            if notice.kind in ("interruption", "maintenance") and is_ahead:
                self._left.append(f"{notice} has no Node to mark yet")
            else:
                self._drop([notice], "its instance has no Node")

    def _drop(self, notices: Sequence[Notice], why: str) -> None:
        self._journal.warn(
            f"{notice} is dropped, and no pass will find it again: {why}"
            for notice in notices
            if notice.kind in _ONLY_IN_EVENTS
        )

    def _why_stand_by(self, world: World, lock: Lock) -> str | None:
        if self._settings.dry_run:
            return standby.DRY_RUN
        return standby.why_held_back(world, self._cluster, self._settings, lock)

    def _take(self, actions: Sequence[Action], world: World, summary: Summary) -> list[Result]:
        results = []
        for result in Steps(self._cluster, self._cloud, world.cluster, self._clock).take_all(
            actions
        ):
            self._journal.result(result)
            results.append(result)
        summary.count(results)
        return results


def _doubts(notices: Sequence[Notice], fleet: Fleet) -> list[str]:
    """A group that could not be read at all may hold any instance that was not found."""
    listed = {each.id for group in fleet.groups for each in group.size.instances}
    unread = [g for g in fleet.groups if g.problem and not g.size.instances and not g.size.maximum]
    return [
        f"cannot tell whether {group.id} is concerned by {notice}: {group.problem}"
        for notice in notices
        if notice.kind in _ONLY_IN_EVENTS and notice.instance not in listed
        for group in unread[:1]
    ]

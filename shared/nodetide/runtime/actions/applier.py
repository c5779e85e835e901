"""Applies a plan's actions under the Lease, each only if its preconditions still hold."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.errors import Busy, NodetideError, Refused
from nodetide.model.plan import (
    Action,
    DeleteRequest,
    Discard,
    Grow,
    MarkNode,
    Plan,
    Release,
    SetHooks,
    Shrink,
    SteerPods,
    Terminate,
    Unprotect,
    UpdateBuffer,
    UpdateRequest,
)
from nodetide.model.text import count_of
from nodetide.model.world import ClusterView
from nodetide.planning import refused_steering
from nodetide.runtime.actions.group_changes import GroupChanges
from nodetide.runtime.actions.lease_free import LeaseFreeActions
from nodetide.runtime.actions.removals import Removals, Termination, batch_key
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.results import ActionResult, unsuccessful
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings


class Applier:
    """Applies one pass's plan. `view` is the cluster as that pass saw it."""

    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        lock: LeaseLock,
        store: StateStore,
        view: ClusterView,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._lock, self._batch_size = lock, cloud.terminations_per_call
        self._cluster, self._store, self._clock = cluster, store, clock
        self._lease_free = LeaseFreeActions(cluster, cloud, view, clock, lock.ensure)
        self._groups = GroupChanges(cloud, lock, store, settings, clock)
        self._requests = {request.key: request for request in view.requests}
        self._buffers = {buffer.key: buffer for buffer in view.buffers}
        self._removals = Removals(cluster, cloud, self._lease_free, lock, store, clock)
        self._busy: dict[str | None, Busy] = {}
        self._ownership_unrecorded = False

    def apply(self, plan: Plan) -> Iterator[list[ActionResult]]:
        """Yields the results of each batch, in the plan's order. A failure stops nothing else."""
        for key, run in groupby(plan.actions, batch_key):
            actions, size, done = list(run), self._batch_size if key else 1, 0
            while batch := actions[done : done + size]:
                results = self._apply_batch(batch)
                done += len(results)
                yield results

    def _apply_batch(self, batch: Sequence[Action]) -> list[ActionResult]:
        """Applies one action, or several terminations in one group."""
        action = batch[0]
        if self._ownership_unrecorded and isinstance(action, Shrink) and action.protect:
            return [
                ActionResult(action, "skipped", "its scale-in protection could not be recorded")
            ]
        resizes = isinstance(action, Grow | Shrink | Terminate | Discard)
        group: str | None = getattr(action, "group", None) if resizes else None
        if group and group in self._busy:
            return [unsuccessful(each, self._busy[group]) for each in batch]
        try:
            self._lock.ensure()
            if terminations := [each for each in batch if isinstance(each, Termination)]:
                return self._removals.terminate(terminations)
            return [self._apply_one(action)]
        except NodetideError as error:
            if isinstance(error, Busy):
                self._busy[group] = error
            if isinstance(action, MarkNode) and action.purpose == "note-ownership":
                self._ownership_unrecorded = True
            return [unsuccessful(each, error) for each in batch]

    def _apply_one(self, action: Action) -> ActionResult:
        match action:
            case Grow():
                return self._groups.grow(action)
            case Shrink():
                return self._groups.shrink(action)
            case Unprotect():
                return self._groups.unprotect(action)
            case SetHooks():
                return self._groups.set_hooks(action)
            case Release():
                return self._removals.release(action)
            case UpdateRequest():
                request = self._requests[action.request].with_conditions(action.conditions)
                self._cluster.write_request_conditions(request.with_details(action.details))
                return ActionResult(action, "done")
            case DeleteRequest():
                self._cluster.delete_request(self._requests[action.request])
                return ActionResult(action, "done")
            case UpdateBuffer():
                self._cluster.write_buffer_status(self._buffers[action.buffer], action.status)
                return ActionResult(action, "done")
            case SteerPods():
                return self._steer(action)
            case _:
                return self._lease_free.apply(action)

    def _steer(self, action: SteerPods) -> ActionResult:
        try:
            left = len(action.pods) - self._cluster.add_tolerations(action.pods)
        except Refused as error:
            with suppress(NodetideError):
                self._lock.ensure()
                self._store.save(refused_steering(self._store.state, str(error), self._clock.now()))
            raise
        return ActionResult(
            action, "done", f"{count_of(left, 'pod')} left for the next loop" if left else ""
        )

"""Applies the actions on a whole group. Each resize reads the group again, under the Lease."""

from contextlib import suppress

from nodetide.clouds.protocol import WRITE_SECONDS, Cloud
from nodetide.model.clock import Clock
from nodetide.model.errors import Busy, NodetideError, Refused
from nodetide.model.plan import Grow, SetHooks, Shrink, Unprotect
from nodetide.model.state import State
from nodetide.planning import busy_growth, hooks_set, lifted_protection, refused_growth
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.results import ActionResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings


class GroupChanges:
    def __init__(
        self, cloud: Cloud, lock: LeaseLock, store: StateStore, settings: Settings, clock: Clock
    ) -> None:
        self._cloud, self._lock, self._store = cloud, lock, store
        self._settings, self._clock = settings, clock

    def grow(self, action: Grow) -> ActionResult:
        # Renewing first keeps the moment between the read and the write short.
        self._lock.ensure(WRITE_SECONDS)
        size = self._cloud.read_size(action.group)
        target = min(action.target, size.maximum)
        if size.target >= target:
            return ActionResult(action, "skipped", f"its size is already {size.target}")
        self._lock.ensure(WRITE_SECONDS)
        try:
            self._cloud.grow(action.group, target)
        except Busy:
            self._try_to_save(busy_growth(self._store.state, action, size, self._clock.now()))
            raise
        except Refused as error:
            state, now = self._store.state, self._clock.now()
            self._try_to_save(refused_growth(state, action, str(error), self._settings, now))
            raise
        return ActionResult(
            action, "done", "" if target == action.target else f"{target} is its maximum"
        )

    def shrink(self, action: Shrink) -> ActionResult:
        """Cancels a scale-up. The cloud can terminate only an instance launched after the read."""
        if action.protect:
            self._lock.ensure(WRITE_SECONDS)
            self._cloud.protect(action.group, action.protect, on=True)
        self._lock.ensure(WRITE_SECONDS)
        size = self._cloud.read_size(action.group)
        if size.target != action.current or max(size.delivered, size.minimum) != action.target:
            return ActionResult(action, "skipped", f"it now has {size.delivered} of {size.target}")
        if action.protect and any(each.counts and not each.protected for each in size.instances):
            return ActionResult(action, "skipped", "the cloud does not show the protection yet")
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.shrink(action.group, action.target, size.version)
        return ActionResult(action, "done")

    def unprotect(self, action: Unprotect) -> ActionResult:
        self._lock.ensure(WRITE_SECONDS)
        self._cloud.protect(action.group, action.instances, on=False)
        self._try_to_save(lifted_protection(self._store.state, action))
        return ActionResult(action, "done")

    def set_hooks(self, action: SetHooks) -> ActionResult:
        self._cloud.set_hooks(action.group, action.hooks)
        self._try_to_save(hooks_set(self._store.state, action, self._clock.now()))
        return ActionResult(action, "done")

    def _try_to_save(self, state: State) -> None:
        """Saves the state if it can. Otherwise a later pass repeats the call, which is safe."""
        with suppress(NodetideError):
            self._lock.ensure()
            self._store.save(state)

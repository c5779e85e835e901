"""Takes the Lease for an invocation, and hands the cluster over when another autoscaler runs."""

import logging

from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError
from nodetide.model.plan import MarkNode
from nodetide.planning import cancel_own_drains, lift_holds, respond
from nodetide.runtime.lease import LeaseLock, LeaseLost
from nodetide.runtime.lifecycle import Responder
from nodetide.runtime.observer import Observer
from nodetide.runtime.results import ActionResult, PassInput
from nodetide.runtime.state_store import StateStore, without_timers
from nodetide.settings import Settings

_LONGEST_RETRY_PERIOD = 1.0

log = logging.getLogger("nodetide")


class LeaseBusy(LeaseLost):
    """Another invocation holds the Lease, and will handle the event."""


class Leadership:
    """Waits for the Lease until the time `wait_until`, or not at all if that is None."""

    def __init__(
        self,
        cluster: Cluster,
        observer: Observer,
        responder: Responder,
        lock: LeaseLock,
        settings: Settings,
        clock: Clock,
        wait_until: float | None,
    ) -> None:
        self.lock = lock
        self._cluster, self._observer, self._responder = cluster, observer, responder
        self._settings, self._clock, self._wait_until = settings, clock, wait_until

    def observe_and_take_lease(self) -> tuple[PassInput, StateStore]:
        """Reads a pass's input, and takes the Lease unless the mode is standby or dry run.

        The read comes first, because it shows whether Cluster Autoscaler needs the Lease. Taking
        the Lease then fails if anyone has held it since, so nobody has acted after the read.
        """
        lock, has_listed = self.lock, False
        lock.renew_if_held()
        while True:
            lease = lock.held or lock.read()
            is_free = lock.is_free(lease)
            if self._wait_until is None and not is_free:
                raise LeaseBusy(f"{lease.holder} holds the Lease, and will handle the event")
            if is_free or self._settings.dry_run or lock.why_not_ours(lease):
                observed, store = self._observer.read(lock, lease)
                if not observed.mode.takes_lease or lock.is_held or (is_free and lock.take(lease)):
                    return observed, store
            elif not has_listed:
                # A cold start fills its cache while it waits, and not while it holds the Lease.
                self._cluster.observe()
            has_listed = True
            self._pause_before_retry(lease)

    def hand_over(self, observed: PassInput, store: StateStore) -> list[ActionResult]:
        """Does the work of standby, and leaves the Lease to the other autoscaler.

        It removes steering taints, cancels voluntary drains, answers nodetide's own lifecycle
        hooks and resets the scale-down timers.
        """
        world, mode, lock = observed.world, observed.mode, self.lock
        forced = respond(world, observed.state, (), observed.settings, observed.at, mode).actions()
        already_patched = {each.node for each in forced if isinstance(each, MarkNode)}
        nodes = [node for node in world.cluster.nodes if node.name not in already_patched]
        why = str(mode.message)
        actions = [*lift_holds(nodes, why), *cancel_own_drains(nodes, why), *forced]
        results = self._responder.apply(actions, world.cluster)
        if store.state.unneeded_since or store.state.idle:
            lease = lock.read()
            if lock.is_held or (lock.is_free(lease) and lock.take(lease)):
                lock.ensure()
                store.save(without_timers(store.state))
        lock.release()
        return results

    def release(self) -> None:
        """Releases the Lease if it is held. A failure is only logged."""
        try:
            self.lock.release()
        except NodetideError as error:
            log.warning("the Lease is left to expire: %s", error)

    def _pause_before_retry(self, lease: Lease) -> None:
        if self._wait_until is not None and self._clock.now() >= self._wait_until:
            raise LeaseLost(f"{lease.holder or 'another invocation'} still holds the Lease")
        self._clock.sleep(min(self._settings.leader_elect_retry_period, _LONGEST_RETRY_PERIOD))

"""Writes all that an invocation reports. A report that fails is logged, and never raised."""

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster
from nodetide.model.clock import Clock
from nodetide.model.world import World
from nodetide.planning import Decision
from nodetide.runtime.flags.args_from import EffectiveFlags
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.reporting.ca_reporter import CaReporter
from nodetide.runtime.reporting.history import History
from nodetide.runtime.reporting.history_entries import entries_of_pass
from nodetide.runtime.reporting.metrics.prometheus_push import Pusher
from nodetide.runtime.reporting.status.publisher import Publisher
from nodetide.runtime.results import PassResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings


class Reporter:
    """Reports one invocation. A pass that ends after the time `write_until` writes nothing."""

    def __init__(
        self,
        cluster: Cluster,
        cloud: Cloud,
        lock: LeaseLock,
        settings: Settings,
        clock: Clock,
        write_until: float,
        deadline: float,
    ) -> None:
        self._lock, self._clock, self._write_until = lock, clock, write_until
        self._history = History(cluster, settings)
        self._pusher = Pusher(lock, settings, clock, deadline)
        self._ca_reporter = CaReporter(cluster, lock, settings, clock)
        self._publisher = Publisher(cluster, cloud, settings, clock)

    def report_pass(
        self,
        world: World,
        decision: Decision,
        result: PassResult,
        store: StateStore,
        args: EffectiveFlags,
        *,
        is_installed: bool,
    ) -> None:
        """Writes the history, the counters, the Events and both status ConfigMaps."""
        takes_lease = result.mode.takes_lease
        if takes_lease and (is_installed or result.results):
            self._history.add(entries_of_pass(decision.inventory, result.results))
        if takes_lease and self._has_time():
            self._history.write()
        self._pusher.add(result, store, may_write=self._has_time())
        if is_installed and self._lock.is_held and self._has_time():
            self._ca_reporter.report(world, result, store)
        if (self._lock.is_held or not takes_lease) and self._has_time():
            self._publisher.publish(decision, result, store, args)

    def report_failure(self, error: Exception) -> None:
        """Stores the error that ended the invocation, for `nodetide status`."""
        self._publisher.publish_failure(error)

    def push_metrics(self, *, failed: bool, kept_lease: bool) -> None:
        self._pusher.push(failed=failed, kept_lease=kept_lease)

    def write_history(self) -> None:
        """Writes the entries that the passes could not. It needs no Lease."""
        self._history.write()

    def _has_time(self) -> bool:
        return self._clock.now() <= self._write_until

"""The autoscaler of one cluster, which the entry points and the commands call."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import Cluster, Lease
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError, Refused
from nodetide.model.groups import Group, Machine, Price
from nodetide.model.notices import Notice
from nodetide.runtime.invocation import Invocation
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.lifecycle import Responder
from nodetide.runtime.observer import PRICE_WAIT, Observer
from nodetide.runtime.results import PassInput, PassResult, Summary
from nodetide.settings import Settings

_SECONDS_BEYOND_THE_WATCH = 90.0
"""Where the caller gives no deadline, it is this long after --watch-seconds."""

log = logging.getLogger("nodetide")


def _ignore(_: PassResult) -> None:
    pass


class Autoscaler:
    """A warm function reuses it. All that it keeps between invocations is a cache."""

    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self.settings, self.clock = settings, clock
        self._cluster, self._cloud = cluster, cloud
        self._observer = Observer(cluster, cloud, settings, clock)
        self._unlogged_notes = list(settings.notes)

    def invoke(
        self, deadline: float | None = None, on_pass: Callable[[PassResult], object] | None = None
    ) -> Summary:
        """Runs a scheduled invocation. `deadline` is a time by `self.clock`."""
        while self._unlogged_notes:
            log.info("%s", self._unlogged_notes.pop(0))
        summary = Summary()
        with self._session(deadline) as deadline:
            self._invocation(deadline).run(summary, on_pass or _ignore)
        return summary

    def handle(
        self,
        notices: Sequence[Notice],
        deadline: float | None = None,
        on_pass: Callable[[PassResult], object] | None = None,
    ) -> Summary:
        """Handles a cloud's notices, then reconciles if the Lease is free.

        Raises if the notices must be delivered again.
        """
        summary = Summary()
        if not notices:
            return summary
        with self._session(deadline) as deadline:
            responder = Responder(
                self._cluster, self._cloud, self._observer, self.settings, self.clock
            )
            if responder.respond(notices, summary):
                try:
                    self._invocation(deadline, for_event=True).run(summary, on_pass or _ignore)
                except NodetideError as error:
                    log.warning("%s; the next scheduled invocation will continue", error)
            responder.raise_if_unhandled()
        return summary

    def read(self) -> PassInput:
        """Returns the input that a pass would have now. Writes nothing."""
        with self._session():
            lock = LeaseLock(self._cluster, self.settings, self.clock)
            try:
                lease, unknown = lock.read(), ""
            except Refused as error:
                # The `view` ClusterRole has no Leases.
                lease = Lease(self.settings.namespace, self.settings.leader_elect_resource_name)
                unknown = f"another autoscaler may hold the Lease: {error}"
            observed = self._observer.read(lock, lease, PRICE_WAIT)[0]
        fleet = observed.world.fleet
        fleet = replace(fleet, warnings=(*fleet.warnings, unknown)) if unknown else fleet
        return replace(observed, world=replace(observed.world, fleet=fleet))

    def preview(self) -> PassResult:
        """Returns the plan that a pass would make now. Writes nothing."""
        observed = self.read()
        return PassResult(observed.plan(), observed.mode)

    def estimate_type(self, instance_type: str, like: Group) -> Machine:
        """Describes a node of this type in a new group that resembles one of the last `read`."""
        with self._session():
            return self._cloud.estimate_type(instance_type, like)

    def quote(self, groups: Sequence[Group]) -> dict[str, Price]:
        with self._session():
            return self._cloud.quote(groups, {}, PRICE_WAIT)

    def _invocation(self, deadline: float, *, for_event: bool = False) -> Invocation:
        return Invocation(
            self._cluster,
            self._cloud,
            self._observer,
            self.settings,
            self.clock,
            deadline,
            for_event=for_event,
        )

    @contextmanager
    def _session(self, deadline: float | None = None) -> Iterator[float]:
        """Bounds every call in the block by the deadline, and closes the watches afterwards."""
        if deadline is None:
            deadline = self.clock.now() + self.settings.watch_seconds + _SECONDS_BEYOND_THE_WATCH
        self._cluster.begin(deadline)
        self._cloud.begin(deadline)
        try:
            yield deadline
        finally:
            self._cluster.end()

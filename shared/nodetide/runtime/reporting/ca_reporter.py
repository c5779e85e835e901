"""Writes what Cluster Autoscaler would: its status ConfigMap, and Events."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nodetide.cluster.protocol import REPORT_SECONDS, Cluster, StatusMap, Subject
from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError, Refused
from nodetide.model.world import World
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.reporting.ca_status import next_status
from nodetide.runtime.reporting.event_rate import EventRateLimiter
from nodetide.runtime.reporting.events import EventRecorder
from nodetide.runtime.results import PassResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings

RECORD_KEY = "events.json"

_SECONDS_FOR_EVENTS = 1.0

log = logging.getLogger("nodetide")


class CaReporter:
    """Reports the passes of one invocation. A failure is logged once, and never raised."""

    def __init__(self, cluster: Cluster, lock: LeaseLock, settings: Settings, clock: Clock) -> None:
        self._cluster, self._lock, self._settings, self._clock = cluster, lock, settings, clock
        self._status = Subject("ConfigMap", settings.namespace, settings.status_config_map_name)
        self._writes_status = settings.write_status_configmap
        self._stored: StatusMap | None = None
        self._sends_events = True
        self._warned: set[str] = set()

    def report(self, world: World, result: PassResult, store: StateStore) -> None:
        """A write that fails is not tried again in this invocation, so a slow server costs once."""
        if self._writes_status:
            self._writes_status = False
            with self._logging_errors("the status ConfigMap is not written"):
                self._write_status(result)
                self._writes_status = True
        if self._sends_events:
            self._sends_events = False
            with self._logging_errors("Events are not sent"):
                self._send_events(world, result, store)
                self._sends_events = True

    def _write_status(self, result: PassResult) -> None:
        place = self._status.namespace, self._status.name
        stored = self._stored or self._cluster.read_status(*place) or StatusMap(*place)
        if wanted := next_status(stored, result.health, self._clock.now()):
            self._lock.ensure(REPORT_SECONDS)
            stored = self._cluster.write_status(wanted)
        self._stored, self._status = stored, Subject("ConfigMap", *place, stored.uid)

    def _send_events(self, world: World, result: PassResult, store: StateStore) -> None:
        settings, now = result.settings, self._clock.now()
        limiter = EventRateLimiter(
            store.note(RECORD_KEY), now, repeats=settings.record_duplicated_events
        )
        sent = False
        for event in limiter.events(EventRecorder(world, result, settings, self._status)):
            self._lock.ensure(REPORT_SECONDS)
            sent = True
            try:
                self._cluster.create_event(event)
            except Refused as error:
                # A namespace that is being deleted refuses its own pods' Events, and no others.
                self._warn_once("an Event is refused", error)
            if self._clock.now() - now >= _SECONDS_FOR_EVENTS:
                break
        if sent:
            self._lock.ensure()
            store.save_note(RECORD_KEY, limiter.encode())

    @contextmanager
    def _logging_errors(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except NodetideError as error:
            self._warn_once(consequence, error)

    def _warn_once(self, consequence: str, error: NodetideError) -> None:
        if consequence not in self._warned:
            self._warned.add(consequence)
            log.warning("%s: %s", consequence, error)

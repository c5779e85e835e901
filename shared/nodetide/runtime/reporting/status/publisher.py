"""Writes the ConfigMap nodetide-status: the last pass, the flags in effect, and any failure."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec.structs import replace

from nodetide.clouds.protocol import Cloud
from nodetide.cluster.protocol import ANY_VERSION, Cluster, ConfigMap
from nodetide.model import keys
from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput, Conflict, NodetideError
from nodetide.model.text import shortened
from nodetide.planning import Decision
from nodetide.runtime.flags.args_from import EffectiveFlags
from nodetide.runtime.reporting.status.installation import (
    FAILURE_KEY,
    FLAGS_FAULT_KEY,
    FLAGS_KEY,
    LOCATION_KEY,
    STATUS_KEY,
    FailedPass,
    FlagsFault,
)
from nodetide.runtime.reporting.status.last_pass import LastPass, last_pass
from nodetide.runtime.results import PassResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings
from nodetide.settings.published import published_arguments

_REFRESH_SECONDS = 25

log = logging.getLogger("nodetide")


class Publisher:
    """Publishes for one invocation. It never raises, and writes nothing more after a failure."""

    def __init__(self, cluster: Cluster, cloud: Cloud, settings: Settings, clock: Clock) -> None:
        self._cloud = cloud
        self._flags: list[str] = []
        self._cluster, self._settings, self._clock = cluster, settings, clock
        self._is_on = not settings.dry_run
        self._published: LastPass | None = None

    def publish(
        self, decision: Decision, result: PassResult, store: StateStore, args: EffectiveFlags
    ) -> None:
        """Writes the status at once if it has changed, and otherwise about twice a minute."""
        if not self._is_on:
            return
        with self._logging_errors():
            status, before = last_pass(decision, result, store.state), self._published
            flags = published_arguments(result.settings)
            is_same = before and flags == self._flags and replace(before, at=status.at) == status
            if before and is_same and status.at - before.at < _REFRESH_SECONDS:
                return
            data = {STATUS_KEY: msgspec.json.encode(status).decode(), FAILURE_KEY: ""}
            data[FLAGS_KEY] = msgspec.json.encode(flags).decode()
            fault = FlagsFault(args.fault and shortened(args.fault), args.degraded is not None)
            data[FLAGS_FAULT_KEY] = msgspec.json.encode(fault).decode()
            data[LOCATION_KEY] = msgspec.json.encode(self._cloud.location()._asdict()).decode()
            try:
                self._write(data, ANY_VERSION)
            except Conflict:
                # During a pause, what `nodetide uninstall` has removed stays removed.
                if store.exists or result.mode.kind != "paused":
                    self._write(data, None)
            self._published, self._flags = status, flags

    def publish_failure(self, error: Exception) -> None:
        """Writes the error, but never creates the ConfigMap: this may be the wrong cluster."""
        if not self._is_on or isinstance(error, BadInput):
            return
        is_expected = isinstance(error, NodetideError)
        message = shortened(str(error)) if is_expected else f"unexpected {type(error).__name__}"
        with self._logging_errors(), suppress(Conflict):
            failure = msgspec.json.encode(FailedPass(self._clock.now(), message))
            self._write({FAILURE_KEY: failure.decode()}, ANY_VERSION)

    def _write(self, data: dict[str, str], version: str | None) -> None:
        place = self._settings.namespace, keys.STATUS_CONFIG_MAP
        self._cluster.write_report(ConfigMap(*place, data, version))

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_on = False
            log.warning("the ConfigMap %s is not written: %s", keys.STATUS_CONFIG_MAP, error)

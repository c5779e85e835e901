"""Pushes a scheduled invocation's metrics to a Pushgateway, after it has released the Lease.

A function forgets what it has counted, and a Pushgateway does not add. So whichever invocation
holds the Lease adds to totals that are stored beside the state, and those are pushed.
"""

import base64
import http.client
import logging
import os
import socket
import threading
from contextlib import closing, suppress

import msgspec

from nodetide.model.clock import Clock
from nodetide.model.errors import NodetideError
from nodetide.runtime.lease import LeaseLock
from nodetide.runtime.reporting.metrics.prometheus_text import (
    CONTENT_TYPE,
    Totals,
    exposition,
    plus,
)
from nodetide.runtime.results import PassResult
from nodetide.runtime.state_store import StateStore
from nodetide.settings import Settings

TOTALS_KEY = "counters.json"
CREDENTIALS = "NODETIDE_PUSH_AUTH"
PUSH_SECONDS = 2.0

log = logging.getLogger("nodetide")


class Pusher:
    """Serves one invocation. It never raises, and does nothing without --pushgateway."""

    def __init__(self, lock: LeaseLock, settings: Settings, clock: Clock, deadline: float) -> None:
        self._lock, self._settings, self._clock, self._deadline = lock, settings, clock, deadline
        self._last: PassResult | None = None
        self._totals: Totals | None = None

    def add(self, result: PassResult, store: StateStore, *, may_write: bool) -> None:
        """Adds a pass to the stored totals. Unstored ones could fall, and look like a restart."""
        self._last, self._totals = result, None
        if not (self._settings.pushgateway and self._lock.is_held) or store.outage:
            return
        try:
            self._totals = msgspec.json.decode(store.note(TOTALS_KEY), type=Totals)
        except msgspec.DecodeError:
            self._totals = {}
        if may_write and (totals := plus(self._totals, result)) != self._totals:
            try:
                self._lock.ensure()
                store.save_note(TOTALS_KEY, msgspec.json.encode(totals).decode())
                self._totals = totals
            except NodetideError as error:
                log.warning("Prometheus's counters miss this loop: %s", error)

    def push(self, *, failed: bool, kept_lease: bool) -> None:
        seconds = min(PUSH_SECONDS, self._deadline - self._clock.now())
        if not (self._settings.pushgateway and (self._last or failed) and seconds > 0):
            return
        # The totals must arrive in order, and the previous holder may still be pushing its own.
        quiet_from = self._lock.previous_renewal + self._lock.duration + PUSH_SECONDS
        totals = self._totals if kept_lease and self._clock.now() >= quiet_from else None
        # PUT also removes what is no longer reported, and POST keeps what is not known just now.
        is_complete = totals is not None or (self._last and not self._last.mode.takes_lease)
        body = exposition(self._last, totals, failed=failed)
        if fault := _send(
            "PUT" if is_complete else "POST", _group_url(self._settings), body, seconds
        ):
            log.warning("the metrics are not pushed to %s: %s", self._settings.pushgateway, fault)


def _group_url(settings: Settings) -> str:
    if "/metrics/job" in settings.pushgateway:
        return settings.pushgateway
    cluster = base64.urlsafe_b64encode((settings.cluster_name or "unnamed").encode()).decode()
    root = settings.pushgateway.removesuffix("/metrics")
    return f"{root}/metrics/job/nodetide/cluster@base64/{cluster}"


def _send(method: str, url: str, body: bytes, seconds: float) -> str | None:
    """Sends the metrics, and returns any error. It follows no redirect, to protect the credentials.

    It runs in a thread, since a socket's timeout bounds neither DNS nor a reply that trickles.
    """
    headers = {"Content-Type": CONTENT_TYPE}
    if credentials := os.environ.get(CREDENTIALS, "").strip():
        headers["Authorization"] = f"Basic {base64.b64encode(os.fsencode(credentials)).decode()}"
    scheme, _, host, path = url.split("/", 3)
    kind = http.client.HTTPSConnection if scheme == "https:" else http.client.HTTPConnection
    connection, timed_out = kind(host, timeout=seconds), threading.Event()
    faults: list[str | None] = [f"no answer in {seconds:.2g} s"]

    def send() -> None:
        try:
            with closing(connection):
                connection.connect()
                # A function that is thawed a minute later must not send old totals.
                if not timed_out.is_set():
                    connection.request(method, f"/{path}", body, headers)
                    with connection.getresponse() as reply:
                        faults.append(_why_refused(reply.status))
        except (OSError, ValueError, http.client.HTTPException) as error:
            faults.append(str(error) if isinstance(error, OSError) else type(error).__name__)

    thread = threading.Thread(target=send, daemon=True)
    thread.start()
    thread.join(seconds)
    fault = faults[-1]
    timed_out.set()
    if open_socket := connection.sock:
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)
    return fault


def _why_refused(status: int) -> str | None:
    hint = f": check {CREDENTIALS}" if status in (401, 403) else ""
    return None if 200 <= status < 300 else f"it answered {status}{hint}"

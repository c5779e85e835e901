"""Serves /metrics and /health-check for `nodetide run --address`, as Cluster Autoscaler does."""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from nodetide.model.clock import Clock
from nodetide.model.errors import BadInput
from nodetide.runtime.reporting.metrics.prometheus_text import (
    CONTENT_TYPE,
    Totals,
    exposition,
    plus,
)
from nodetide.runtime.results import PassResult
from nodetide.settings import Settings


class Exporter:
    """Holds the metrics of one process's passes. Its counters start at zero."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings, self._clock = settings, clock
        self._last: PassResult | None = None
        self._totals: Totals = {}
        self._failed = False
        self._active_at = self._passed_at = clock.now()

    def add(self, result: PassResult) -> None:
        self._last, self._totals = result, plus(self._totals, result)
        self._active_at = self._passed_at = self._clock.now()

    def end_invocation(self, *, failed: bool) -> None:
        self._failed, self._active_at = failed, self._clock.now()

    def answer(self, path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, exposition(self._last, self._totals, failed=self._failed)
        if path != "/health-check":
            return 404, b"Try /metrics or /health-check"
        idle, failing = self._clock.now() - self._active_at, self._clock.now() - self._passed_at
        if idle > self._settings.max_inactivity or failing > self._settings.max_failing_time:
            return 500, f"Error: no reconcile loop for {failing:.0f} s".encode()
        return 200, b"OK"


@contextmanager
def serving(exporter: Exporter, settings: Settings) -> Iterator[None]:
    """Serves the exporter during the block. Nothing listens without --address."""
    if not (address := settings.address):
        yield
        return
    found = re.fullmatch(r"(?:\[([^]]+)\]|([^:/]*)):([0-9]{1,5})", address)
    if not found:
        raise BadInput(f"--address: {address!r} is not of the form HOST:PORT or :PORT")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = exporter.answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if found and found[1] else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((found[1] or found[2], int(found[3])), Handler)
    except (OSError, OverflowError, TypeError) as error:
        raise BadInput(f"--address: cannot listen on {address}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

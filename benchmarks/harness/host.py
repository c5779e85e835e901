"""Stands in for Lambda: each line of input is an invocation's timeout, and gets a report.

It runs on the artifact's interpreter, so it imports only the standard library.
"""

import importlib
import json
import os
import socket
import sys
import time
from collections import Counter
from http.client import HTTPConnection
from typing import Any


class Context:
    aws_request_id = "benchmark"

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)


class CallCounter:
    """Counts HTTP calls, and their bytes before encryption."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first_call_cpu = 0.0
        urls = (url for name, url in os.environ.items() if name.startswith("AWS_ENDPOINT_URL"))
        self._cloud_ports = {int(url.rpartition(":")[2]) for url in urls}

    def attach(self) -> None:
        request, send, read = (
            HTTPConnection.putrequest,
            HTTPConnection.send,
            socket.SocketIO.readinto,
        )

        def counted_request(connection: Any, method: str, url: str, *a: Any, **k: Any) -> None:
            peer = self._peer(connection.port)
            self.counts[f"{peer}_calls"] += 1
            if peer == "kubernetes":
                self.first_call_cpu = self.first_call_cpu or time.process_time()
                self.counts["list_pages"] += "limit=" in url
            request(connection, method, url, *a, **k)

        def counted_send(connection: Any, data: Any) -> None:
            self.counts[f"{self._peer(connection.port)}_bytes"] += len(data)
            send(connection, data)

        def counted_read(stream: Any, buffer: Any) -> int | None:
            if size := read(stream, buffer):
                self.counts[f"{self._peer(stream._sock.getpeername()[1])}_bytes"] += size
            return size

        for owner, name, counted in (
            (HTTPConnection, "putrequest", counted_request),
            (HTTPConnection, "send", counted_send),
            (socket.SocketIO, "readinto", counted_read),
        ):
            setattr(owner, name, counted)

    def _peer(self, port: int) -> str:
        return "cloud" if port in self._cloud_ports else "kubernetes"


def main() -> None:
    reports, sys.stdout = sys.stdout, sys.stderr
    counter = CallCounter()
    counter.attach()
    handler = importlib.import_module("handler")
    spent = 0.0
    for timeout in sys.stdin:
        started = time.monotonic()
        summary = handler.handle({}, Context(float(timeout)))
        before, spent = spent, time.process_time()
        report = {
            "summary": summary,
            "seconds": time.monotonic() - started,
            "cpu": spent - before,
            "first_call_cpu": counter.first_call_cpu,
            **counter.counts,
        }
        print(json.dumps(report), file=reports, flush=True)
        counter.counts.clear()


if __name__ == "__main__":
    main()

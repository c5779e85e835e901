"""The HTTP server that the replayed API server and the slow proxy are built on."""

import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port of 127.0.0.1 for the length of a `with` block."""

    request_queue_size = 128

    def __init__(self, handler: type["Handler"]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def write_kubeconfig(self, folder: Path) -> Path:
        """Writes a kubeconfig that names this server, and returns its path."""
        config = {
            "clusters": [{"name": "replay", "cluster": {"server": self.url}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
            "current-context": "replay",
        }
        path = folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return path


class Handler(BaseHTTPRequestHandler):
    """Keeps connections open, and ignores a client that hangs up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        self.send_response_only(status)
        for name, value in {**(headers or {}), "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

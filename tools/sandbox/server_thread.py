"""Runs an HTTP server in the background."""

from http.server import HTTPServer
from threading import Thread
from typing import Self


class ServerThread:
    """Serves for the length of a `with` block. The server must be bound to 127.0.0.1."""

    def __init__(self, server: HTTPServer) -> None:
        self._server = server
        self._thread = Thread(target=server.serve_forever, args=[0.01], daemon=True)
        self.url = f"http://127.0.0.1:{server.server_port}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()

"""An API server that replays pages, for clusters that no real one could hold on one machine."""

import gzip
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks.inputs.objects import Item
from nodetide.cluster.cache.lists import PAGE_SIZE
from nodetide.cluster.kinds import ALL_KINDS


class Replay(ThreadingHTTPServer):
    """What it lists never changes. What is written to it, such as the Lease, can be read back."""

    request_queue_size = 128

    def __init__(self, items: Iterable[Item]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.written: dict[str, bytes] = {}
        self.pages: defaultdict[str, list[bytes]] = defaultdict(list)
        filling: dict[str, list[bytes]] = {kind: [] for kind in ALL_KINDS}
        for kind, _, data in items:
            if len(filling[kind]) == PAGE_SIZE:
                self.pages[kind].append(_page(filling[kind], str(len(self.pages[kind]) + 1)))
                filling[kind] = []
            filling[kind].append(data)
        for kind, rest in filling.items():
            self.pages[kind].append(_page(rest))

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


def _page(items: Iterable[bytes], following: str = "") -> bytes:
    metadata = {"resourceVersion": "1", "continue": following}
    page = {"metadata": metadata, "items": list(map(msgspec.Raw, items))}
    return gzip.compress(msgspec.json.encode(page), compresslevel=1)


class _Handler(BaseHTTPRequestHandler):
    server: Replay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        if "limit" in query:
            self._send(200, self.server.pages[name][int(query.get("continue", 0))], zipped=True)
        elif query:
            self._send(200, _page(()), zipped=True)
        elif url.path in self.server.written:
            self._send(200, self.server.written[url.path])
        else:
            self._send(404, msgspec.json.encode({"code": 404, "details": {"kind": "objects"}}))

    def do_PUT(self) -> None:
        item = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])))
        metadata, path = item["metadata"], urlsplit(self.path).path
        metadata["resourceVersion"], metadata["uid"] = "1", "replayed"
        metadata["namespace"] = path.partition("/namespaces/")[2].partition("/")[0]
        if self.command == "POST":
            path += f"/{metadata.get('name')}"
        self.server.written[path] = msgspec.json.encode(item)
        self._send(200, self.server.written[path])

    do_POST = do_PATCH = do_PUT

    def _send(self, status: int, body: bytes, *, zipped: bool = False) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if zipped:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)

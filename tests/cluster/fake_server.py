"""An API server on loopback that lists and watches, and misbehaves on request."""

import gzip
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from nodetide.cluster.kinds import ALL_KINDS


class Request(NamedTuple):
    verb: str
    """As in RBAC, but a list from the cache is a "probe" and a list's later page is a "page"."""
    resource: str
    query: dict
    headers: dict


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.objects = {kind: {} for kind in ALL_KINDS}
        self.events = []
        self.version = 1
        self.cache_lags_at = None
        self.sends_bookmarks = True
        self.keeps_watches_open = False
        self.requests = []
        self.faults = {}
        self.stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def put(self, kind, item, event="MODIFIED"):
        self.version += 1
        name = item["metadata"]["name"]
        metadata = {"uid": f"uid-{name}", **item["metadata"], "resourceVersion": str(self.version)}
        self.objects[kind][name] = item = item | {"metadata": metadata}
        self.events.append((kind, self.version, {"type": event, "object": item}))
        return item

    def delete(self, kind, name):
        self.put(kind, self.objects[kind][name], "DELETED")
        del self.objects[kind][name]

    def fail(self, verb, resource, *faults):
        """Each fault answers one request, given its handler."""
        self.faults[verb, resource] = list(faults)

    def count(self, verb, resource=None):
        return sum(
            each.verb == verb and resource in (None, each.resource) for each in self.requests
        )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        self.query, self.resource = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        verb = self._verb()
        self.server.requests.append(Request(verb, self.resource, self.query, dict(self.headers)))
        if faults := self.server.faults.get((verb, self.resource)):
            faults.pop(0)(self)
        elif verb == "watch" and self.server.keeps_watches_open:
            self.keep_streaming()
        elif verb == "watch":
            self.stream(self.changes())
        elif verb == "get" and self.resource in self.server.objects["nodes"]:
            self.send(200, self.server.objects["nodes"][self.resource])
        elif verb == "get":
            self.send(404, {"code": 404, "details": {"kind": "things"}})
        else:
            self.send(200, self.page())

    do_POST = do_PUT = do_PATCH = do_GET

    def _verb(self):
        if self.command != "GET":
            return {"POST": "create", "PUT": "update", "PATCH": "patch"}[self.command]
        marks = {"watch": "watch", "resourceVersion": "probe", "continue": "page", "limit": "list"}
        return next((verb for key, verb in marks.items() if key in self.query), "get")

    def page(self):
        server = self.server
        if "resourceVersion" in self.query:
            cached = server.cache_lags_at or server.version
            return {"metadata": {"resourceVersion": str(cached)}, "items": []}
        items = list(server.objects[self.resource].values())
        start = int(self.query.get("continue", 0))
        end = start + int(self.query["limit"])
        more = {"continue": str(end)} if end < len(items) else {}
        metadata = {"resourceVersion": str(server.version), **more}
        return {"metadata": metadata, "items": items[start:end]}

    def changes(self):
        server, after = self.server, int(self.query["resourceVersion"])
        events = [each for kind, at, each in server.events if kind == self.resource and at > after]
        if server.sends_bookmarks:
            mark = {"metadata": {"resourceVersion": str(server.version)}}
            events.append({"type": "BOOKMARK", "object": mark})
        return b"".join(json.dumps(each).encode() + b"\n" for each in events)

    def keep_streaming(self):
        sent = self.server.version
        self.stream(self.changes(), finish=False)
        while not self.server.stopping.wait(0.01):
            for kind, at, event in self.server.events:
                if kind == self.resource and at > sent:
                    line, sent = json.dumps(event).encode() + b"\n", at
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def send(self, code, body, headers=(), missing=0):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            data = gzip.compress(data, 1)
            self.send_header("Content-Encoding", "gzip")
        for header in (*headers, ("Content-Length", str(len(data)))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data[: len(data) - missing])
        self.close_connection = bool(missing)

    def stream(self, data, finish=True):
        """In chunks that pay no heed to where lines end."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for start in range(0, len(data), 100):
            chunk = data[start : start + 100]
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n" if finish else b"")
        self.close_connection = not finish


def answer(code, body=b"", **headers):
    named = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return lambda handler: handler.send(code, body, named)


def drop(handler):
    handler.close_connection = True


def hang(handler):
    handler.server.stopping.wait()
    handler.close_connection = True


def drip(handler):
    handler.stream(b" ", finish=False)
    while not handler.server.stopping.wait(0.02):
        handler.wfile.write(b"1\r\n \r\n")

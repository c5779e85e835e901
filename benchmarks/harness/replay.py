"""An API server that replays pages, for clusters that no real one could hold on one machine."""

import gzip
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks.harness.loopback import Handler, LoopbackServer
from benchmarks.inputs.objects import Item
from nodetide.cluster.cache.lists import PAGE_SIZE
from nodetide.cluster.kinds import ALL_KINDS

_ZIPPED = {"Content-Encoding": "gzip"}


class Replay(LoopbackServer):
    """What it lists never changes. What is written to it, such as the Lease, can be read back."""

    def __init__(self, items: Iterable[Item]) -> None:
        super().__init__(_Handler)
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


def _page(items: Iterable[bytes], following: str = "") -> bytes:
    metadata = {"resourceVersion": "1", "continue": following}
    page = {"metadata": metadata, "items": list(map(msgspec.Raw, items))}
    return gzip.compress(msgspec.json.encode(page), compresslevel=1)


class _Handler(Handler):
    server: Replay

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        if "limit" in query:
            self.reply(200, self.server.pages[name][int(query.get("continue", 0))], _ZIPPED)
        elif query:
            self.reply(200, _page(()), _ZIPPED)
        elif url.path in self.server.written:
            self.reply(200, self.server.written[url.path])
        else:
            self.reply(404, msgspec.json.encode({"code": 404, "details": {"kind": "objects"}}))

    def do_PUT(self) -> None:
        item = msgspec.json.decode(self.read_body())
        metadata, path = item["metadata"], urlsplit(self.path).path
        metadata["resourceVersion"], metadata["uid"] = "1", "replayed"
        metadata["namespace"] = path.partition("/namespaces/")[2].partition("/")[0]
        if self.command == "POST":
            path += f"/{metadata.get('name')}"
        self.server.written[path] = msgspec.json.encode(item)
        self.reply(200, self.server.written[path])

    do_POST = do_PATCH = do_PUT

"""Measures the wall time of a cold loop over 200 groups, when every call takes 50 ms.

Each group has its own launch template, and the figure is the median of three processes. The
simulated AWS answers a first process, and its replies are replayed to those that are timed, so
that its own CPU time is left out. The cluster is replayed too.
"""

import http.client
import json
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from urllib.parse import urlsplit

from benchmarks.harness.bench import Bench
from benchmarks.harness.loopback import Handler, LoopbackServer
from benchmarks.harness.measuring import Measurement
from benchmarks.harness.replay import Replay
from benchmarks.inputs import objects
from nodetide.runtime.bootstrap import SystemClock
from nodetide.runtime.state_store import KEY, decode_state
from nodetide.sandbox.aws.simulated import SimulatedAws
from tools.sandbox.aws_server import AwsServer

GROUPS = 200
LATENCY_SECONDS = 0.05
_STARTS = 3
_TYPES = [
    f"{family}.{size}"
    for family in ("m5", "c5", "r5", "m6i", "c6i", "r6i", "m6g", "c6g")
    for size in ("xlarge", "2xlarge", "4xlarge")
]
_START_TIME = re.compile(rb"StartTime=[^&]*")


def run(bench: Bench, groups: int = GROUPS) -> Iterator[Measurement]:
    with closing(SimulatedAws(SystemClock())) as aws, AwsServer(aws) as simulated:
        for number in range(groups):
            _add_group(aws, number)
        items = list(objects.running(aws, bench.seed))
        reports = []
        with _SlowProxy(simulated.url) as cloud:
            for _ in range(1 + _STARTS):
                with Replay(items) as cluster, _SlowProxy(cluster.url, replays=False) as slow:
                    environment = simulated.environment | {"AWS_ENDPOINT_URL": cloud.url}
                    kubeconfig = slow.write_kubeconfig(bench.new_folder())
                    flags = "--watch-seconds=0", f"--kubeconfig={kubeconfig}"
                    with bench.function(environment, *flags) as function:
                        reports.append(function.invoke())
                        if reports[-1].summary["nodes"] != groups or not _all_were_read(cluster):
                            raise function.failure("did not read every group")
    timed = reports[1:]
    detail = (
        f"{timed[-1].cloud_calls} calls to AWS and {timed[-1].kubernetes_calls} to Kubernetes, "
        f"{LATENCY_SECONDS * 1000:g} ms each; {timed[-1].cpu:.1f} CPU s"
    )
    seconds = statistics.median(each.seconds for each in timed)
    yield Measurement(f"{groups} groups: cold loop", seconds, "s", 5.0, detail)


def _add_group(aws: SimulatedAws, number: int) -> None:
    """Each has a node and a template of its own.

    Half are managed, and three in four name a numbered version. One in five is owed an instance,
    so its activities are read, and one in ten has an instance that a hook holds.
    """
    name, kind = f"group-{number}", _TYPES[number % len(_TYPES)]
    add = aws.add_node_group if number % 2 else aws.add_group
    version = "1" if number % 4 else "$Latest"
    group = add(name, (0, 1, 10), instance_type=kind, spot=not number % 3, template_version=version)
    if number % 5 == 1:
        group.set_desired(2)
    if number % 10 == 0:
        aws.add_hook(group, "bootstrap", "launch")
        group.instances[0].state = "Pending:Wait"


def _all_were_read(cluster: Replay) -> bool:
    """Only a group that was read whole has its configuration stored."""
    (stored,) = (v for path, v in cluster.written.items() if path.endswith("/nodetide-state"))
    groups = decode_state(json.loads(stored)["data"][KEY]).groups
    return all(each.configuration for each in groups.values())


class _SlowProxy(LoopbackServer):
    """Delays every reply. With `replays`, it passes each distinct request on only once."""

    def __init__(self, target: str, *, replays: bool = True) -> None:
        super().__init__(_Handler)
        self.target = urlsplit(target).netloc
        self.replays = replays
        self.replies: dict[tuple[str, bytes], tuple[int, dict[str, str], bytes]] = {}


class _Handler(Handler):
    server: _SlowProxy

    def do_GET(self) -> None:
        body = self.read_body()
        key = self.path, _START_TIME.sub(b"", body)
        if not (self.server.replays and key in self.server.replies):
            with closing(http.client.HTTPConnection(self.server.target)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                kept = ("Content-Type", "Content-Encoding")
                headers = {name: reply.headers[name] for name in kept if name in reply.headers}
                self.server.replies[key] = reply.status, headers, reply.read()
        status, headers, content = self.server.replies[key]
        time.sleep(LATENCY_SECONDS)
        self.reply(status, content, headers)

    do_POST = do_PUT = do_PATCH = do_GET

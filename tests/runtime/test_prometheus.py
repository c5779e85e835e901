import base64
import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from nodetide.model.errors import BadInput, Refused, TryLater
from nodetide.runtime.entrypoints.aws_lambda import reconcile
from nodetide.runtime.reporting.metrics import prometheus_push
from nodetide.runtime.reporting.metrics.metric_table import CA
from nodetide.runtime.reporting.metrics.prometheus_server import Exporter, serving
from nodetide.sandbox import clock
from nodetide.settings import parse_settings
from tests.runtime.records import (
    DESCRIBE,
    GROW,
    STATE,
    invoke,
    set_config_map,
    start_cluster_autoscaler,
)
from tests.support.embedded import BIG
from tools import binaries
from tools.paths import ROOT
from tools.sandbox.control_plane import free_ports
from tools.sandbox.processes import ProcessGroup

SCALED_UP = CA + "scaled_up_nodes_total"


def parsed(body):
    """Values by a sample's name, and the value of its label if it has one."""
    families = text_string_to_metric_families(body.decode())
    return {":".join([s.name, *s.labels.values()]): s.value for f in families for s in f.samples}


class Pushgateway(BaseHTTPRequestHandler):
    """Has one group. PUT replaces it, and POST the metrics that it names."""

    def do_PUT(self):
        self.server.values = {}
        self.do_POST()

    def do_POST(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.server.values |= parsed(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.answer(self.wfile)


@pytest.fixture
def gateway(world):
    with ThreadingTCPServer(("127.0.0.1", 0), Pushgateway) as server:
        server.values, server.requests = {}, []
        server.answer = lambda out: out.write(b"HTTP/1.0 200 OK\r\n\r\n")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        world.configure(f"--pushgateway=http://127.0.0.1:{server.server_address[1]}/")
        yield server
        server.shutdown()


def invoke_scheduled(world):
    """Runs a cold scheduled invocation, a minute later."""
    world.clock.sleep(60)
    return invoke(world)


def test_counters_start_at_zero_and_continue_across_cold_starts(world, gateway):
    seen = []
    for name, replicas in (("a", 0), ("b", 2), ("c", 0), ("d", 1)):
        world.deploy(name, replicas, cpu=BIG)
        invoke_scheduled(world)
        seen.append(gateway.values[SCALED_UP])

    assert seen == [0, 2, 2, 3]
    assert gateway.values[CA + "scaled_down_nodes_total:underutilized"] == 0
    assert gateway.requests[0] == ("/metrics/job/nodetide/cluster@base64/dW5uYW1lZA==", None)


def test_an_events_scale_up_is_pushed_by_the_next_scheduled_invocation(world, gateway):
    world.aws.add_group("spot", (0, 1, 5), spot=True)
    world.deploy("app", 4, cpu=BIG)
    world.aws.ec2.interrupt(world.aws.groups["spot"].instances[0])
    notices = [notice for event in world.take_events() for notice in world.notices_in(event)]
    world.new_autoscaler(world.settings).handle(notices)
    assert world.faults.written(GROW) and not gateway.requests

    invoke_scheduled(world)

    assert gateway.values[SCALED_UP] == sum(world.sizes().values()) - 1


def test_an_invocation_right_after_another_leaves_the_counters_to_the_next(world, gateway):
    invoke_scheduled(world)
    world.deploy("app", 2, cpu=BIG)
    invoke(world)
    assert gateway.values[CA + "unschedulable_pods_count:unschedulable"] == 2
    assert gateway.values[SCALED_UP] == 0

    invoke_scheduled(world)
    assert gateway.values[SCALED_UP] == 2


@pytest.mark.parametrize("call", ["read_config_map", "write_config_map"])
def test_a_counter_never_falls_while_the_state_is_out_of_reach(world, gateway, call):
    world.deploy("app", 2, cpu=BIG)
    invoke_scheduled(world)
    world.deploy("more", 1, cpu=BIG)

    def refuse(call):
        if STATE[1] in str(call.params):
            raise TryLater("etcd is slow")

    world.faults.before(call, refuse, times=100)
    invoke_scheduled(world)
    assert (gateway.values["nodetide_degraded"], gateway.values[SCALED_UP]) == (1, 2)

    world.faults.clear()
    invoke_scheduled(world)
    assert gateway.values["nodetide_degraded"] == 0
    assert gateway.values[SCALED_UP] >= 2


def test_unreadable_totals_start_afresh(world, gateway):
    set_config_map(world, STATE, {prometheus_push.TOTALS_KEY: "[1"})
    world.deploy("app", 2, cpu=BIG)
    invoke_scheduled(world)

    assert gateway.values[SCALED_UP] == 2


def test_a_removal_is_counted_with_its_reason_and_its_evictions(world, spare, gateway):
    world.configure(f"--pushgateway={world.settings.pushgateway}", "--scale-down-unneeded-time=1m")
    world.run(8, every=60)

    counted = {k: v for k, v in gateway.values.items() if v and re.search("_total|evicted", k)}
    assert spare not in world.node_names()
    assert counted == {
        CA + "scaled_down_nodes_total:underutilized": 1,
        CA + "evicted_pods_total:succeeded": 2,
    }


def test_standby_withdraws_cluster_autoscalers_names(world, gateway):
    world.aws.add_group("system", (1, 1, 1))
    invoke_scheduled(world)
    assert gateway.values[CA + "nodes_count:ready"] == 1

    start_cluster_autoscaler(world)
    invoke_scheduled(world)

    assert gateway.values["nodetide_standby"] == 1
    assert [name for name in gateway.values if name.startswith(CA)] == []


def test_a_failed_invocation_is_reported_and_changes_nothing_else(world, gateway):
    invoke_scheduled(world)
    before = dict(gateway.values)
    world.faults.before(DESCRIBE, Refused("access denied"), times=100)

    with pytest.raises(Refused):
        invoke_scheduled(world)

    assert before["nodetide_tick_failed"] == 0
    assert gateway.values == before | {"nodetide_tick_failed": 1}


def drip(out):
    """Ends only when the client hangs up, which the fixture's end waits for."""
    with suppress(OSError):
        while out.write(b"H"):
            time.sleep(0.02)


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (drip, "no answer in 0.5 s"),
        (lambda out: None, "closed connection"),
        (lambda out: out.write(b"junk\r\n"), "BadStatusLine"),
        (lambda out: out.write(b"HTTP/1.0 307 Go\r\nLocation: /else\r\n\r\n"), "answered 307"),
        (lambda out: out.write(b"HTTP/1.0 401 No\r\n\r\n"), "401: check NODETIDE_PUSH_AUTH"),
    ],
)
def test_a_bad_endpoint_costs_one_warning_without_the_credentials(
    world, gateway, caplog, monkeypatch, answer, fault
):
    monkeypatch.setattr(prometheus_push, "PUSH_SECONDS", 0.5)
    monkeypatch.setenv("NODETIDE_PUSH_AUTH", "me:hunter2\n")
    gateway.answer, encoded = answer, base64.b64encode(b"me:hunter2").decode()
    world.deploy("app", 2, cpu=BIG)

    assert invoke_scheduled(world).actions == 1
    assert [header for _, header in gateway.requests] == [f"Basic {encoded}"]
    assert fault in caplog.messages[-1]
    assert not re.search(f"hunter2|{encoded}", caplog.text + str(world.cluster.config_maps))


def test_a_dead_endpoint_fails_no_invocation(world, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        world.configure(f"--pushgateway=https://127.0.0.1:{unheard.getsockname()[1]}")

        assert invoke_scheduled(world).passes == 1
    assert "Connection refused" in caplog.messages[-1]


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@host", "hunter2", "http://host?key=hunter2", "http://hunter2:99999"]
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput, match=r"^--pushgateway: (?!.*hunter2)"):
        parse_settings([f"--pushgateway={url}"])


def test_without_the_flag_no_totals_are_stored_and_the_library_is_not_imported(world):
    world.deploy("app", 2, cpu=BIG)
    invoke_scheduled(world)
    code = "import sys, nodetide.runtime.autoscaler; sys.exit('prometheus_client' in sys.modules)"

    assert prometheus_push.TOTALS_KEY not in world.cluster.config_maps[STATE].data
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_function_ignores_address(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        world.configure(f"--address=127.0.0.1:{taken.getsockname()[1]}")
        context = SimpleNamespace(aws_request_id="r", get_remaining_time_in_millis=lambda: 150_000)

        assert reconcile({}, context, world.new_autoscaler(world.settings))["passes"] == 1


def test_the_health_check_fails_when_invocations_hang_or_keep_failing(world):
    exporter, statuses = Exporter(world.settings, world.clock), []
    for seconds in (600, 1, 300):
        world.clock.sleep(seconds)
        statuses.append(exporter.answer("/health-check")[0])
        if seconds == 1:
            exporter.end_invocation(failed=True)
            statuses.append(exporter.answer("/health-check")[0])
    world.new_autoscaler(world.settings).invoke(on_pass=exporter.add)

    assert statuses == [200, 500, 200, 500]
    assert exporter.answer("/health-check") == (200, b"OK")


@pytest.fixture
def lately(monkeypatch):
    """Prometheus runs on the real clock. List this before `world`."""
    monkeypatch.setattr(clock, "START", time.time() - 1000)


def test_a_real_prometheus_scrapes_the_metrics_and_raises_an_alert(lately, world, tmp_path):
    ours, theirs = (f"127.0.0.1:{port}" for port in free_ports(2))
    world.configure(f"--address={ours}", "--emit-per-nodegroup-metrics", "--max-nodes-total=7")
    world.aws.add_group('odd "name\\', (0, 0, 0))
    world.deploy("app", 2, cpu=BIG)
    world.aws.add_group("full", (0, 0, 0), instance_type="m5.24xlarge")
    world.deploy("huge", cpu="60")
    world.settle()
    world.clock.sleep(1000)
    exporter = Exporter(world.settings, world.clock)
    world.new_autoscaler(world.settings).invoke(on_pass=exporter.add)
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(ROOT / "deploy/prometheus/alerts.yaml")],
        "scrape_configs": [{"job_name": "nodetide", "static_configs": [{"targets": [ours]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    program = binaries.install("prometheus-2.34.0", ["prometheus==2.34.0"]) / "prometheus"

    def query(text):
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            url = f"http://{theirs}/api/v1/query"
            reply = urllib3.request("GET", url, fields={"query": text}, retries=False)
            return [float(each["value"][1]) for each in reply.json()["data"]["result"]]
        return None

    with serving(exporter, world.settings), ProcessGroup(tmp_path) as processes:
        processes.start("prometheus", [program, f"--web.listen-address={theirs}"])
        until = time.monotonic() + 60
        while not query('ALERTS{alertname="NodetidePodWait", alertstate="firing"}'):
            processes.check()
            assert time.monotonic() < until
            time.sleep(0.1)

        assert query("count(ALERTS)") == [1]
        assert query(f"sum({SCALED_UP})") == [2]
        assert query(f"sum({CA}nodes_count) / sum({CA}max_nodes_count)") == [0]
        assert query(f"{CA}max_nodes_count") == [7]
        assert query(f"count({CA}node_group_min_count)") == [3]
        assert query(f"{CA}old_unregistered_nodes_removed_count") == [0]
